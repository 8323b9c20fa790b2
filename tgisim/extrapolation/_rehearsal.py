"""Which family would extrapolate a planned trial best: the sweep, on simulated trials cut early."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems
from tgisim.data import Patients, TrialData, column_numbers, convert_time, find_column
from tgisim.extrapolation._cohort import as_patients
from tgisim.extrapolation._observed import prediction_errors
from tgisim.extrapolation._results.rehearsal import ERRORS, Rehearsal
from tgisim.extrapolation._settings import Reporting
from tgisim.extrapolation._sweep import extrapolate
from tgisim.survival import analyse_survival


def rehearse_extrapolation(
    trials: Iterable[TrialData | Patients],
    *,
    date: float | None = None,
    events: int | None = None,
    **options: Any,
) -> Rehearsal:
    """Cut each trial early, fit the models, and score them against the trial's whole follow-up.

    Parameters
    ----------
    trials
        Trials with a long follow-up, such as ``map(simulated.trial, range(50))``.
    date, events
        The cut: a calendar time in the trials' unit, or a number of events. Patients enter at their
        column `entry`; without one, at 0.
    options
        Those of `extrapolate`. Without an age, the horizon is by default the whole follow-up.
    """
    problems = Problems()
    problems.require(
        (date is None) != (events is None), "Give the cut as either a date or a number of events."
    )
    problems.require(
        all(x is None or 0 < x < math.inf for x in (date, events)), "The cut must be above 0."
    )
    problems.raise_if_any()
    tables, skipped, weights = [], {}, options.pop("weights", None)
    for number, trial in enumerate(trials):
        whole = as_patients(trial, weights)
        year = convert_time(1, "year", whole.time_unit)
        try:
            end = None if options.get("age") is not None else whole.table["time"].max() / year
            own = {"reporting": Reporting(horizon=end), **options}
            sweep = extrapolate(_cut(whole, date, events), **own)
        except InputError as error:
            skipped[number] = str(error)
            continue
        truth = analyse_survival(whole)
        steps, ends = (
            dict(list(truth.curves.groupby("arm"))),
            sweep.patients.table.groupby("arm")["time"].max(),
        )
        table = sweep.to_frame()
        errors: list[dict[str, float]] = []
        for model, arm, fitted in zip(
            table["model"], table["arm"], table["survival_5y"].notna(), strict=True
        ):
            errors.append({})
            if fitted:
                curve = sweep.curve(model, arm)
                errors[-1] = prediction_errors(curve, steps[arm], ends[arm])
                errors[-1]["rmst_error"] = (
                    curve.mean(truth.rmst_time) - truth.arms.loc[arm, "rmst"]
                ) / year
        table = table.assign(trial=number)[
            ["trial", "arm", "model", "group", "ranked", "plausible", "aic"]
        ]
        tables.append(table.join(pd.DataFrame(errors, columns=ERRORS, dtype=float)))
    if not tables:
        raise InputError(*list(skipped.values())[:3] or ["There are no trials."])
    return Rehearsal(pd.concat(tables, ignore_index=True), skipped)


def _cut(patients: Patients, date: float | None, events: int | None) -> Patients:
    table = patients.table
    entry = column_numbers(table, "entry") if find_column(table, "entry") else np.zeros(len(table))
    ends = entry + table["time"].to_numpy()
    if date is None:
        dates = np.sort(ends[table["event"]])
        date = dates[int(events) - 1] if events and events <= len(dates) else math.inf
    if date >= ends.max():
        raise InputError(
            "The trial ends before the cut, so nothing is left to predict. Simulate a longer follow-up."
        )
    seen = ends <= date
    table = table.assign(
        time=np.where(seen, table["time"], date - entry), event=table["event"] & seen
    )
    return Patients(table[entry < date], patients.arms, patients.time_unit)
