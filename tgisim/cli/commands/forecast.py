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
        list[str] | None,
        Option(
            help="The data cut, as a time or a calendar date. By default, the last. Repeat it to "
            "compare the forecasts from several cuts."
        ),
    ] = None,
    method: Annotated[
        str, Option(help="complete (this trial) or repeat (a new one).")
    ] = "complete",
    events: Annotated[int | None, Option(help="A number of deaths whose date is wanted.")] = None,
    reporting_delay: Annotated[
        float, Option(help="The longest that news of a patient takes, in the study's time unit.")
    ] = 0,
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
    from tgisim.design import backtest_forecast, forecast
    from tgisim.io import claim_folder
    from tgisim.study import load_study

    dates = date or []
    marker = "backtest.json" if len(dates) > 1 else "forecast.json"
    claim_folder(out, marker, ["summary.csv", "death_dates.csv", "trials.csv"])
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
        "method": method,
        "refit": not no_refit,
        "events": events,
        "reporting_delay": reporting_delay,
        "replicates": replicates,
        "seed": loaded.seed if seed is None else seed,
        "solver": loaded.solver,
        "device": device,
    }
    result = (
        backtest_forecast(loaded.model, data, design, dates=dates, **settings)
        if len(dates) > 1
        else forecast(loaded.model, data, design, date=next(iter(dates), None), **settings)
    )
    result.save(out)
    options.finish(result, out, no_report, notes=loaded.notes, data=data)
