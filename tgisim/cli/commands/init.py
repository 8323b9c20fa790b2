"""tgisim init."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tgisim.cli.options import NoReport, Out


def run(
    name: Annotated[
        str | None, Argument(help="A bundled study. Without it, they are listed.")
    ] = None,
    out: Out = Path(),
    no_report: NoReport = False,
) -> None:
    """Write out a bundled study, to be edited."""
    from tgisim.study import bundled_studies, write_study

    print(*(bundled_studies() if name is None else write_study(name, out)), sep="\n")
