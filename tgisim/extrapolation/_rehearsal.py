"""Which family would extrapolate a planned trial best: the sweep, on simulated trials cut early."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems
from tgisim.data import Patients, TrialData, column_numbers, convert_time, find_column
from tgisim.extrapolation._cohort import as_patients
from tgisim.extrapolation._observed import prediction_errors
from tgisim.extrapolation._sweep import extrapolate
from tgisim.io import claim_folder, write_csv, write_json
from tgisim.survival import analyse_survival

_ERRORS = ["mae", "rmse", "mae_beyond", "rmst_error"]


@final
@dataclass(frozen=True, eq=False, repr=False)
class Rehearsal:
    """Each model's errors in each simulated trial.

    Attributes
    ----------
    trials
        By `trial`, `arm` and `model`: `ranked`, `plausible`, `aic`, `mae`, `rmse`, `mae_beyond`, and
        `rmst_error`, the model's less the trial's restricted mean in years over all its follow-up.
    skipped
        By trial, why it could not be fitted at the cut.
    """

    trials: pd.DataFrame
    skipped: dict[int, str]

    def __repr__(self) -> str:
        skipped = [
            f"Trial {trial} was left out: {reason}" for trial, reason in self.skipped.items()
        ]
        return "\n".join(
            [self.to_frame().to_string(index=False, float_format="{:.4f}".format), *skipped]
        )

    def to_frame(self, by: str = "model") -> pd.DataFrame:
        """By arm and "model" or "group", the most accurate first.

        `usable` is the share of fits that were ranked and plausible; the errors are means over those.
        The row "lowest AIC" follows the usable model with the lowest AIC in each trial.
        """
        if by not in ("model", "group"):
            raise InputError(f"Summarise by 'model' or 'group', not by {by!r}.")
        table = self.trials.assign(usable=self.trials["ranked"] & self.trials["plausible"])
        picked = table[table["usable"]].sort_values("aic").groupby(["trial", "arm"]).head(1)
        table = pd.concat([table, picked.assign(**{by: "lowest AIC"})], ignore_index=True)
        table[_ERRORS] = table[_ERRORS].where(table["usable"], axis=0)
        # Fits to one trial are not independent, so each trial counts once.
        by_trial = (
            table.groupby(["arm", by, "trial"])[["usable", *_ERRORS]].mean().groupby(["arm", by])
        )
        summary = by_trial.mean().rename(columns={"rmst_error": "rmst_bias"})
        summary.insert(2, "mae_mc_se", by_trial["mae"].sem())
        return summary.reset_index().sort_values(["arm", "mae"], ignore_index=True)

    def plot(self) -> Any:
        """Each model's mean absolute error, as a matplotlib figure."""
        from tgisim.plots import extrapolation

        return extrapolation.rehearsal(self.to_frame())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `errors.csv`, `models.csv` and `rehearsal.json`."""
        folder = Path(folder)
        claim_folder(folder, "rehearsal.json", ["errors.csv", "models.csv"])
        write_json(folder / "rehearsal.json", {"format": 1, "skipped": self.skipped})
        write_csv(folder / "errors.csv", self.trials)
        write_csv(folder / "models.csv", self.to_frame())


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
        Those of `extrapolate`.
    """
    problems = Problems()
    problems.require(
        (date is None) != (events is None), "Give the cut as either a date or a number of events."
    )
    problems.require(
        all(x is None or 0 < x < math.inf for x in (date, events)), "The cut must be above 0."
    )
    problems.raise_if_any()
    tables, skipped = [], {}
    for number, trial in enumerate(trials):
        whole = as_patients(trial)
        try:
            sweep = extrapolate(_cut(whole, date, events), **options)
        except InputError as error:
            skipped[number] = str(error)
            continue
        truth, year = analyse_survival(whole), convert_time(1, "year", whole.time_unit)
        steps, ends = (
            dict(list(truth.curves.groupby("arm"))),
            sweep.patients.table.groupby("arm")["time"].max(),
        )
        table, errors = sweep.to_frame(), []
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
        tables.append(table.join(pd.DataFrame(errors, columns=_ERRORS, dtype=float)))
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
