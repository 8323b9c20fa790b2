"""tgisim hyperprogression."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.cli import options


@options.grouped
def run(
    scans: Annotated[Path, Argument(help="Scans: id, time and size, with one before baseline.")],
    reading: options.TrialFiles,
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
    out: options.Out = Path("hyperprogression"),
    no_report: options.NoReport = False,
) -> None:
    """Classify hyperprogression from three scans, by each published definition."""
    from tgisim.prognostic import hyperprogression

    data = reading.read(scans)
    result = hyperprogression(
        data,
        definitions=options.items(definitions) or None,
        earlier_days=earlier_days,
        baseline_days=baseline_days,
        first_days=first_days,
    )
    result.save(out)
    options.finish(result, out, no_report, data=data)
