"""tgisim replicate."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.cli import options


def run(
    folder: Annotated[Path, Argument(help="A campaign's folder.")],
    replicate: Annotated[int, Argument(help="The replicate's number.")],
    scenario: Annotated[str | None, Option(help="By default, the first.")] = None,
    out: options.Out = Path("replicate"),
    no_report: options.NoReport = False,
) -> None:
    """Simulate one trial of a campaign again, and write its patients and scans."""
    from tgisim.io import claim_folder, write_csv, write_json
    from tgisim.study import load_campaign
    from tgisim.survival import analyse_survival

    trials = load_campaign(folder)
    data = trials.trial(replicate, scenario)
    claim_folder(out, "replicate.json", ["patients.csv", "scans.csv", "doses.csv"])
    record = {
        "replicate": replicate,
        "scenario": scenario or trials.scenarios[0],
        "seed": trials.campaign.seed,
    }
    write_json(out / "replicate.json", {**record, "time_unit": data.time_unit})
    tables = {
        "patients": data.patients.rename_axis("id").reset_index(),
        "scans": data.scans,
        "doses": data.doses,
    }
    for name, table in options.given(**tables).items():
        write_csv(out / f"{name}.csv", table)
    options.finish(analyse_survival(data), out, no_report, title=f"Replicate {replicate}")
