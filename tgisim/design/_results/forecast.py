"""The result of a forecast."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.campaign import summarise
from tgisim.data import TrialData, column_numbers, convert_time
from tgisim.design._results.base import save_result
from tgisim.fitting import Fit

_LEVELS = {"lower_95": 0.025, "lower_90": 0.05, "median": 0.5, "upper_90": 0.95, "upper_95": 0.975}


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast(AbstractShown):
    """The result of `forecast`.

    Attributes
    ----------
    data, fit
        The trial as known at the cut, and the fit to it.
    trials
        Each simulated ending.
    event_dates
        For some numbers of deaths up to the target, each ending's date; infinite if never reached.
    n_draws
        The endings take turns among so many draws of the parameters and the patients' effects.
    """

    method: str
    date: float
    data: TrialData
    fit: Fit | None
    observed_hazard_ratio: float
    trials: pd.DataFrame
    event_dates: pd.DataFrame
    target_events: int | None
    reporting_delay: float
    n_draws: int
    seed: int

    def _parts(self) -> Parts:
        return [*self.answer, self.to_frame()]

    @property
    def answer(self) -> list[str]:
        """The forecast in sentences."""
        table, patients = self.to_frame().set_index("quantity"), self.data.patients
        subject = "This trial" if self.method == "complete" else "A repeat of this trial"
        lines = [
            f"By {self.when(self.date)}: {len(patients):,} patients, of whom "
            f"{patients['event'].sum():,} have died and {self._lost.sum():,} are lost to follow-up."
        ]
        if self.reporting_delay:
            lines.append(
                "To allow for late reports, those deaths and all follow-up count only up to "
                f"{self.when(self.date - self.reporting_delay)}."
            )
        if "success" in table.index:
            success, ratio = table.loc["success"], table.loc["hazard_ratio"]
            lines += [
                f"{subject} succeeds with probability {success['mean']:.1%} "
                f"(Monte Carlo SE {success['mc_se']:.1%}).",
                f"The final hazard ratio is {ratio['median']:.2f} (90% interval {ratio['lower_90']:.2f} to "
                f"{ratio['upper_90']:.2f}); so far it is {self.observed_hazard_ratio:.2f}.",
            ]
        if "target_date" in table.index:
            date = table.loc["target_date"]
            lines.append(
                f"Death number {self.target_events:,} comes by {self.when(date['median'])} (90% interval "
                f"{self.when(date['lower_90'])} to {self.when(date['upper_90'])})."
            )
        return lines

    @property
    def _lost(self) -> np.ndarray:
        return column_numbers(self.data.patients, "lost") == 1

    @property
    def days_unseen(self) -> float:
        """The median time since the last news of the patients who are still followed."""
        followed = self.data.patients[~self.data.patients["event"] & ~self._lost]
        gaps = self.date - self.reporting_delay - followed["entry"] - followed["time"]
        return convert_time(float(gaps.clip(lower=0).median()), self.data.time_unit, "day")

    @property
    def settings(self) -> dict[str, Any]:
        """What a saved result records of how it was made. Times count from the `opening`."""
        opening = self.data.opening
        return {
            **{n: getattr(self, n) for n in ("method", "target_events", "reporting_delay", "seed")},
            "time_unit": self.data.time_unit,
            "opening": None if opening is None else f"{opening:%Y-%m-%d}",
        }

    def dated(self, table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
        """A table with these columns as calendar dates, if the trial has them."""
        if self.data.opening is None:
            return table
        return table.assign(**{name: table[name].map(self.when) for name in columns})

    def when(self, time: float) -> str:
        """A time since the trial opened, by the calendar if the trial has dates."""
        opening, unit = self.data.opening, self.data.time_unit
        if not np.isfinite(time):
            return "no date within follow-up"
        if opening is None:
            return f"{unit} {time:.4g}"
        return f"{opening + pd.Timedelta(days=round(convert_time(time, unit, 'day'))):%Y-%m-%d}"

    def to_frame(self) -> pd.DataFrame:
        """Each quantity's mean with its Monte Carlo error, and its median and prediction intervals."""
        columns = dict(self.trials.set_index("replicate").drop(columns="screened").items())
        if len(self.event_dates):
            dates = self.event_dates.set_index("replicate")
            columns["target_date"] = dates["date"][dates["events"] == self.target_events]
        rows = {}
        for name, values in columns.items():
            # Endings that share a draw are alike, so the error counts the draws.
            by_draw = values.groupby(values.index % self.n_draws).mean().to_numpy()
            rows[name] = {
                "mean": summarise(values.to_numpy())["mean"],
                "mc_se": summarise(by_draw)["mc_se"],
                **_quantiles(values),
            }
        return pd.DataFrame(rows).T.rename_axis("quantity").reset_index()

    def _fan(self) -> pd.DataFrame:
        by_count = self.event_dates.groupby("events")["date"]
        rows = [{"events": count, **_quantiles(dates)} for count, dates in by_count]
        return pd.DataFrame(rows, columns=["events", *_LEVELS])

    def death_dates(self) -> pd.DataFrame:
        """The median date of some numbers of deaths up to the target, with prediction intervals."""
        return self.dated(self._fan(), _LEVELS)

    def plot(self) -> Any:
        """The final hazard ratio's distribution, and the fan of deaths to come, as a matplotlib figure."""
        from tgisim.plots import forecasts

        ratios = self.trials.get("hazard_ratio")
        return forecasts.forecast(
            ratios, self.observed_hazard_ratio, self._fan(), self.data, self.date
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `forecast.json`, `summary.csv`, `death_dates.csv` and `trials.csv`."""
        table = self.to_frame()
        content = {
            **self.settings,
            "date": self.date,
            "observed_hazard_ratio": self.observed_hazard_ratio,
            "quantities": table.set_index("quantity").to_dict("index"),
        }
        tables = {
            "summary.csv": table,
            "death_dates.csv": self.death_dates(),
            "trials.csv": self.trials,
        }
        save_result(folder, "forecast.json", content, tables)


def _quantiles(values: pd.Series) -> dict[str, float]:
    known = values.dropna().to_numpy(float)
    # An order statistic, not an interpolation, so that an infinite date stays infinite.
    found = (
        np.quantile(known, list(_LEVELS.values()), method="inverted_cdf")
        if len(known)
        else [np.nan] * len(_LEVELS)
    )
    return dict(zip(_LEVELS, found, strict=True))
