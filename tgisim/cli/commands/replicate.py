"""tgisim replicate."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.cli import options


def run(
    folder: Annotated[Path, Argument(help="A campaign's folder.")],
    replicate: Annotated[int, Argument(help="The replicate's number.")],
    scenario: Annotated[str | None, Option(help="By default, the first.")] = None,
    layout: Annotated[str, Option(help="plain, adam or nonmem.")] = "plain",
    out: options.Out = Path("replicate"),
    no_report: options.NoReport = False,
) -> None:
    """Simulate one trial of a campaign again, and write its patients and scans."""
    from tgisim.io import LAYOUTS, claim_folder, export_tables, write_csv, write_json
    from tgisim.study import load_campaign
    from tgisim.survival import analyse_survival

    trials = load_campaign(folder)
    data = trials.trial(replicate, scenario)
    tables = export_tables(data, layout)
    files = list(dict.fromkeys(f"{name}.csv" for names in LAYOUTS.values() for name in names))
    claim_folder(out, "replicate.json", files)
    for file in files:
        # Tables in another layout would be those of an earlier replicate.
        (out / file).unlink(missing_ok=True)
    record = {
        "replicate": replicate,
        "scenario": scenario or trials.scenarios[0],
        "seed": trials.campaign.seed,
    }
    write_json(
        out / "replicate.json",
        {
            "format": 1,
            **record,
            "layout": layout,
            "time_unit": "day" if layout == "adam" else data.time_unit,
        },
    )
    for name, table in tables.items():
        write_csv(out / f"{name}.csv", table)
    options.finish(analyse_survival(data), out, no_report, title=f"Replicate {replicate}")
