"""The result of a forecast."""

import os
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import notebook_html
from tgisim.campaign import summarise
from tgisim.data import TrialData, convert_time
from tgisim.design._results.base import as_text, save_result
from tgisim.fitting import Fit

_LEVELS = {"lower_95": 0.025, "lower_90": 0.05, "median": 0.5, "upper_90": 0.95, "upper_95": 0.975}


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Forecast:
    """The result of `forecast`.

    Attributes
    ----------
    data, fit
        The trial as known at the cut, and the fit to it.
    trials
        Each simulated ending.
    event_dates
        For some numbers of deaths up to the target, each ending's date; infinite if never reached.
    """

    method: str
    date: float
    data: TrialData
    fit: Fit | None
    observed_hazard_ratio: float
    trials: pd.DataFrame
    event_dates: pd.DataFrame
    target_events: int | None
    seed: int

    def _repr_html_(self) -> str:
        return notebook_html(*self.answer, self.to_frame())

    def __repr__(self) -> str:
        return "\n".join([*self.answer, as_text(self.to_frame().set_index("quantity"))])

    @property
    def answer(self) -> list[str]:
        """The forecast in sentences."""
        table, patients = self.to_frame().set_index("quantity"), self.data.patients
        subject = "This trial" if self.method == "complete" else "A repeat of this trial"
        lines = [
            f"By {self._when(self.date)}: {len(patients):,} patients and {patients['event'].sum():,} deaths."
        ]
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
                f"Death number {self.target_events:,} comes by {self._when(date['median'])} (90% interval "
                f"{self._when(date['lower_90'])} to {self._when(date['upper_90'])})."
            )
        return lines

    def _when(self, time: float) -> str:
        opening, unit = self.data.opening, self.data.time_unit
        if not np.isfinite(time):
            return "no date within follow-up"
        if opening is None:
            return f"{unit} {time:.4g}"
        return f"{opening + pd.Timedelta(days=round(convert_time(time, unit, 'day'))):%Y-%m-%d}"

    def to_frame(self) -> pd.DataFrame:
        """Each quantity's mean with its Monte Carlo error, and its median and prediction intervals."""
        columns = dict(self.trials.drop(columns=["replicate", "screened"]).items())
        if len(self.event_dates):
            columns["target_date"] = self.event_dates["date"][
                self.event_dates["events"] == self.target_events
            ]
        rows = {
            name: {key: summarise(x.to_numpy())[key] for key in ("mean", "mc_se")} | _quantiles(x)
            for name, x in columns.items()
        }
        return pd.DataFrame(rows).T.rename_axis("quantity").reset_index()

    def plot(self) -> Any:
        """The final hazard ratio's distribution, and the fan of deaths to come, as a matplotlib figure."""
        from tgisim.plots import designs

        fan = pd.DataFrame(
            {n: _quantiles(x) for n, x in self.event_dates.groupby("events")["date"]}
        ).T
        dead = self.data.patients[self.data.patients["event"]]
        deaths = np.sort(dead["entry"] + dead["time"])
        ratios = self.trials.get("hazard_ratio", pd.Series(dtype=float))
        return designs.forecast(
            ratios, self.observed_hazard_ratio, deaths, fan, self.data.time_unit
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `forecast.json`, `summary.csv` and `trials.csv`."""
        table = self.to_frame()
        content = {
            name: getattr(self, name)
            for name in ("method", "date", "observed_hazard_ratio", "target_events", "seed")
        }
        content["quantities"] = table.set_index("quantity").to_dict("index")
        save_result(
            folder, "forecast.json", content, {"summary.csv": table, "trials.csv": self.trials}
        )


def _quantiles(values: pd.Series) -> dict[str, float]:
    known = values.dropna().to_numpy(float)
    # An order statistic, not an interpolation, so that an infinite date stays infinite.
    found = (
        np.quantile(known, list(_LEVELS.values()), method="inverted_cdf")
        if len(known)
        else [np.nan] * len(_LEVELS)
    )
    return dict(zip(_LEVELS, found, strict=True))
