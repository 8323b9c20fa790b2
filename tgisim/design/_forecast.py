"""How a running trial will end."""

import datetime
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tgisim.base.errors import InputError, unknown
from tgisim.campaign import Campaign, prepare_scenarios, run_campaign, solver_for
from tgisim.data import TrialData
from tgisim.design._results.backtest import Backtest
from tgisim.design._results.forecast import Forecast
from tgisim.fitting import DEFAULT_DRAWS, Fit, covariate_table, fit, posterior_draws
from tgisim.models import Model, Solver
from tgisim.survival import analyse_survival
from tgisim.trial import (
    Cut,
    Design,
    Prepared,
    analyse_trial,
    as_known_at,
    enrolling_from,
    entry_dates,
    prepare_running,
)

_FEWEST_DRAWS, _MOST_DRAWS, _ENDINGS_PER_DRAW = 200, 5000, 10
_FAN_POINTS = 8


def forecast(
    source: Model | Fit,
    data: TrialData,
    design: Design,
    *,
    date: float | str | datetime.date | None = None,
    method: Literal["complete", "repeat"] = "complete",
    refit: bool = True,
    events: int | None = None,
    reporting_delay: float = 0,
    replicates: int = 2000,
    seed: int = 0,
    solver: Solver | None = None,
    device: Any = "auto",
    progress: bool = True,
) -> Forecast:
    """Forecast a trial's verdict from its data so far.

    Parameters
    ----------
    source
        The model, whose numbers start the refit. Fix those that early data cannot show.
    data
        With the patients' column `entry`, and `lost` if that is known; see `as_known_at`.
    design
        The protocol. Its population is replaced by the trial's own patients.
    date
        The data cut, such as "2016-08-13" if the data were dated. By default, the last date in the data.
    method
        "complete" asks how *this* trial will end: observed deaths stay, each living patient goes on
        from their own scans and survival, and the rest enrol. "repeat" asks what a new trial
        would show, as Kerioui et al. did.
    refit
        Fit the model to the data as known at the cut. With a fit, its uncertainty is carried into
        the forecast; a model that is not refitted is taken as certain.
    events
        A number of deaths whose date is wanted. By default the last look's target, if it has one.
    reporting_delay
        The longest that a death, or news that a patient lives, takes to reach the data. Follow-up
        in that last stretch is incomplete, so it is set aside and simulated.
    """
    if method not in ("complete", "repeat"):
        raise InputError(unknown("method", method, ["complete", "repeat"]))
    if date is None and "time" in data.patients:
        date = float((entry_dates(data) + data.patients["time"]).max())
    date = data.time_of(date or 0)
    known = as_known_at(data, date, reporting_delay=reporting_delay)
    solver = solver_for(source, solver)
    if len(design.arms) > 1 and not known.arms and method == "complete":
        raise InputError(
            "The patients have no column arm. For a blinded trial, give the design one arm and the "
            "model no effect of the arm: that forecasts the dates of events."
        )
    settings: Any = {"seed": seed, "solver": solver, "device": device}
    model = source.model if isinstance(source, Fit) else source
    fitted = (
        fit(model, known, progress=progress, **settings)
        if refit
        else source
        if isinstance(source, Fit)
        else None
    )
    if fitted is not None and not fitted.converged:
        raise InputError(
            f"The fit to the data at {data.time_unit} {date:g} did not converge. {fitted.problem}"
        )
    model = model if fitted is None else fitted.model
    n_draws = int(np.clip(replicates // _ENDINGS_PER_DRAW, _FEWEST_DRAWS, _MOST_DRAWS))
    n_draws = n_draws if method == "complete" else DEFAULT_DRAWS
    draws = None if fitted is None else fitted.draws(n_draws, seed=seed)

    design = enrolling_from(covariate_table(model, known), design)
    if method == "repeat":
        designs = {"verdict": {"design": design}, **_event_designs(design, events, known, date=0)}
        scenarios = prepare_scenarios(model, design, designs, draws)
    else:
        values = np.tile(list(model.values.values()), (n_draws, 1))
        if draws is not None:
            values[:, [list(model.values).index(name) for name in draws]] = draws
        posterior = posterior_draws(model, known, values, **settings)

        def running(design: Design) -> Prepared:
            return prepare_running(model, design, known, date, values, *posterior)

        designs = {"verdict": {"design": design}, **_event_designs(design, events, known, date)}
        scenarios = {name: running(changes["design"]) for name, changes in designs.items()}
    trials = run_campaign(
        Campaign(scenarios, seed, solver, "float32", False),
        replicates,
        device=device,
        progress=progress,
    )

    table = trials.to_frame()
    waits = table[table["scenario"] != "verdict"]
    reached = waits.reindex(columns=["target_reached"])["target_reached"] != 0
    waits = waits.assign(
        events=waits["scenario"].astype(int), date=waits["duration"].where(reached, np.inf)
    )
    observed = analyse_survival(known, strata=design.strata)
    return Forecast(
        method=method,
        date=date,
        data=known,
        fit=fitted,
        observed_hazard_ratio=observed.hazard_ratio,
        trials=table[table["scenario"] == "verdict"]
        .dropna(axis=1, how="all")
        .drop(columns="scenario"),
        event_dates=waits[["events", "replicate", "date"]].reset_index(drop=True),
        target_events=_target(design, events),
        reporting_delay=reporting_delay,
        n_draws=n_draws,
        seed=seed,
    )


def backtest_forecast(
    source: Model | Fit,
    data: TrialData,
    design: Design,
    *,
    dates: Sequence[float | str | datetime.date],
    **options: Any,
) -> Backtest:
    """Forecast from each of several cuts, and compare with what all the data show.

    Each refit starts from the one before. The options are those of `forecast`. For a trial that is
    still running, give as `events` a number of deaths that it has reached.
    """
    if isinstance(dates, str) or not len(dates):
        raise InputError("Give a list of dates.")
    forecasts = []
    for date in sorted({data.time_of(date) for date in dates}):
        forecasts.append(latest := forecast(source, data, design, date=date, **options))
        # A parameter that has run to the end of its range would be a poor start.
        if latest.fit is not None and not (latest.fit.boundary or latest.fit.unidentified):
            source = latest.fit
    deaths = np.sort((entry_dates(data) + data.patients["time"])[data.patients["event"]])
    target, compared = latest.target_events, len(data.arms) > 1 and "hazard_ratio" in latest.trials
    return Backtest(
        forecasts=forecasts,
        hazard_ratio=analyse_trial(data, design)["hazard_ratio"] if compared else math.nan,
        target_date=float(deaths[target - 1]) if target and target <= len(deaths) else math.nan,
    )


def _target(design: Design, events: int | None) -> int | None:
    last = design.looks[-1]
    return events or (last.events if last.endpoint == "os" and last.within is None else None)


def _event_designs(
    design: Design, events: int | None, known: TrialData, date: float
) -> dict[str, dict[str, Any]]:
    """Designs that only wait for a number of deaths, from those seen so far up to the target."""
    if not (target := _target(design, events)):
        return {}
    seen = int(known.patients["event"].sum()) if date else 0
    counts = np.unique(np.linspace(min(seen + 1, target), target, _FAN_POINTS).round().astype(int))
    waiting = design.replace(tests={}, quantities={}, subgroups={}, spending="obrien-fleming")
    return {
        str(count): {"design": waiting.replace(looks=Cut(events=count.item()))} for count in counts
    }
