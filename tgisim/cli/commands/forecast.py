"""tgisim forecast."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tgisim.base.errors import InputError
from tgisim.cli import options


@options.grouped
def run(
    study: Annotated[str, Argument(help="A study with the model and the protocol.")],
    reading: options.TrialFiles,
    scans: Annotated[
        Path | None, Option(help="The scans so far, unless the study has a [data] table.")
    ] = None,
    date: Annotated[
        str | None, Option(help="The data cut, as a time or a calendar date. By default, the last.")
    ] = None,
    method: Annotated[
        str, Option(help="complete (this trial) or repeat (a new one).")
    ] = "complete",
    events: Annotated[int | None, Option(help="A number of deaths whose date is wanted.")] = None,
    no_refit: Annotated[
        bool, Option("--no-refit", help="Take the study's model as certain.")
    ] = False,
    replicates: Annotated[int, Option(help="Simulated endings.")] = 2000,
    seed: options.Seed = None,
    device: options.Device = "auto",
    out: options.Out = Path("forecast"),
    no_report: options.NoReport = False,
) -> None:
    """Forecast a running trial's hazard ratio, chance of success, and the date of its target event."""
    from tgisim.design import forecast
    from tgisim.io import claim_folder
    from tgisim.study import load_study

    claim_folder(out, "forecast.json", ["summary.csv", "trials.csv"])
    loaded = load_study(study)
    design, data = loaded.design, loaded.data
    if design is None or (data is None and scans is None):
        raise InputError(
            "A forecast needs a [design] table, and a [data] table or --scans and --patients."
        )
    if scans is not None:
        own: Any = {"time_unit": loaded.model.time_unit, "control": next(iter(design.arms))}
        reading = dataclasses.replace(
            reading, **{name: getattr(reading, name) or x for name, x in own.items()}
        )
        data = reading.read(scans).in_unit(own["time_unit"])
    assert data is not None
    settings: Any = {
        "date": date,
        "method": method,
        "events": events,
        "replicates": replicates,
        "device": device,
    }
    seed = loaded.seed if seed is None else seed
    result = forecast(
        loaded.model, data, design, refit=not no_refit, seed=seed, solver=loaded.solver, **settings
    )
    result.save(out)
    options.finish(result, out, no_report, notes=loaded.notes, data=data)
