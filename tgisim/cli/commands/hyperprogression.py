"""tgisim hyperprogression."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.cli import options


def run(
    scans: Annotated[Path, Argument(help="Scans: id, size, and time or date.")],
    time_unit: options.TimeUnit,
    patients: Annotated[
        Path | None, Option(metavar="FILE", help="Start, survival, failure, new lesions.")
    ] = None,
    definitions: Annotated[
        list[str] | None, Option(metavar="NAME", help="By default, all that the columns allow.")
    ] = None,
    earlier_days: Annotated[
        tuple[float, float], Option(help="The earlier scan's window before baseline.")
    ] = (14, 183),
    baseline_days: Annotated[float, Option(help="The most days from baseline to treatment.")] = 42,
    first_days: Annotated[
        tuple[float, float], Option(help="The first scan's window on treatment.")
    ] = (14, 122),
    encoding: options.Encoding = None,
    out: options.Out = Path("hyperprogression"),
    no_report: options.NoReport = False,
) -> None:
    """Classify hyperprogression from three scans, by each published definition."""
    from tgisim.io import read_table
    from tgisim.prognostic import hyperprogression

    result = hyperprogression(
        read_table(scans, encoding=encoding),
        None if patients is None else read_table(patients, encoding=encoding),
        time_unit=time_unit,
        definitions=options.items(definitions) or None,
        earlier_days=earlier_days,
        baseline_days=baseline_days,
        first_days=first_days,
    )
    result.save(out)
    options.finish(result, out, no_report)
