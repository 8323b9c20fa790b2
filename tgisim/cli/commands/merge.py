"""tgisim merge."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tgisim.cli import options


def run(
    folders: Annotated[
        list[Path], Argument(help="The shards' folders, or the one that they shared.")
    ],
    out: options.Out = Path("simulation"),
    table_format: options.TableFormat = "csv",
    no_report: options.NoReport = False,
) -> None:
    """Join the shards of a campaign."""
    from tgisim.io import check_table_format
    from tgisim.study import merge_campaigns

    check_table_format(table_format)
    trials = merge_campaigns(folders, out)
    trials.save(out, format=table_format)
    options.finish(trials, out, no_report)
