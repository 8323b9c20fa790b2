"""tgisim survival."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.cli import options


@options.grouped
def run(
    file: Annotated[Path, Argument(help="Patients: time, event, and perhaps arm and covariates.")],
    time_unit: options.TimeUnit,
    reading: options.PatientFile,
    control: options.Control = None,
    strata: Annotated[
        list[str] | None, Option(metavar="COL", help="Columns to stratify by.")
    ] = None,
    rmst: Annotated[
        float | None, Option(metavar="TIME", help="The restricted mean's horizon.")
    ] = None,
    out: options.Out = Path("survival"),
    no_report: options.NoReport = False,
) -> None:
    """Kaplan-Meier figures, the log-rank test and the Cox hazard ratio."""
    from tgisim.io import claim_folder, write_csv, write_json
    from tgisim.survival import analyse_survival

    patients = reading.read(file, time_unit, control)
    result = analyse_survival(patients, strata=options.items(strata), rmst_time=rmst)
    claim_folder(out, "survival.json", ["curves.csv"])
    write_json(out / "survival.json", result.to_dict())
    write_csv(out / "curves.csv", result.curves)
    options.finish(result, out, no_report, data=patients)
