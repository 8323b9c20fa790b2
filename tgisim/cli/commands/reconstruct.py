"""tgisim reconstruct."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tgisim.base.errors import InputError
from tgisim.cli import options


def run(
    curves: Annotated[
        list[Path],
        Argument(help="Digitised time and survival: one file for each arm, the control first."),
    ],
    time_unit: options.TimeUnit,
    at_risk: Annotated[
        list[Path] | None,
        Option(help="time and at_risk, once for each curve; or one file with a column for each."),
    ] = None,
    patients: Annotated[
        list[int] | None, Option(help="The number at time 0, once for each curve.")
    ] = None,
    events: Annotated[
        list[int] | None, Option(help="The published events, once for each curve.")
    ] = None,
    arms: Annotated[
        list[str] | None,
        Option(metavar="LABELS", help="The arms' labels. By default 0, 1 and so on."),
    ] = None,
    encoding: options.Encoding = None,
    out: options.Out = Path("reconstruction"),
    no_report: options.NoReport = False,
) -> None:
    """Rebuild patients from a published Kaplan-Meier curve."""
    from tgisim.extrapolation import reconstruct

    labels = options.items(arms) or (
        [str(n) for n in range(len(curves))] if curves[1:] else ["all"]
    )
    if not len(set(labels)) == len(labels) == len(curves):
        raise InputError(f"--arms needs {len(curves)} different labels, one for each curve.")

    def by_arm(option: str, values: Sequence[Any] | None) -> Any:
        if values and len(values) != len(labels):
            raise InputError(f"Give {option} once for each of the {len(labels)} curves.")
        return dict(zip(labels, values, strict=True)) if values else None

    result = reconstruct(
        by_arm("a file", curves),
        at_risk[0] if at_risk and len(at_risk) == 1 else by_arm("--at-risk", at_risk),
        time_unit=time_unit,
        patients=by_arm("--patients", patients),
        events=by_arm("--events", events),
        encoding=encoding,
    )
    result.save(out)
    options.finish(result, out, no_report)
