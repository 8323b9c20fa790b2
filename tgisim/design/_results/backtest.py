"""Forecasts from several cuts of one trial, beside what came after."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, final

import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.design._results.base import save_result
from tgisim.design._results.forecast import Forecast

_FIGURES = {"": "median", "_lower": "lower_90", "_upper": "upper_90"}


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Backtest(AbstractShown):
    """The result of `backtest_forecast`.

    Attributes
    ----------
    forecasts
        One for each cut, in order.
    hazard_ratio, target_date
        What all the data show: the planned analysis, as far as they reach, and the date of the
        target death. NaN if there is none.
    """

    forecasts: Sequence[Forecast]
    hazard_ratio: float
    target_date: float

    def _parts(self) -> Parts:
        return [*self.answer, self.to_frame()]

    @property
    def answer(self) -> list[str]:
        """How the forecasts did, in sentences."""
        table, last = self._numbers(), self.forecasts[-1]
        outcomes = {
            "hazard_ratio": f"the hazard ratio is {self.hazard_ratio:.2f}",
            "target_date": f"death number {last.target_events} came on {last.when(self.target_date)}",
        }
        lines = [f"Forecasts from {len(table)} cuts, the last on {last.when(last.date)}."]
        for name, outcome in outcomes.items():
            if name in table and not math.isnan(actual := getattr(self, name)):
                held = (table[f"{name}_lower"] <= actual) & (actual <= table[f"{name}_upper"])
                lines.append(
                    f"In all the data, {outcome}. {held.sum()} of the 90% intervals hold it."
                )
        return lines

    def to_frame(self) -> pd.DataFrame:
        """For each cut: what was seen, the chance of success, and medians with 90% intervals."""
        table, first = self._numbers(), self.forecasts[0]
        return first.dated(table, [name for name in table if "date" in str(name)])

    def _numbers(self) -> pd.DataFrame:
        rows = []
        for forecast in self.forecasts:
            table, patients = forecast.to_frame().set_index("quantity"), forecast.data.patients
            row = {"date": forecast.date, "patients": len(patients)}
            row["deaths"] = patients["event"].sum()
            if "success" in table.index:
                row["success"] = table.loc["success", "mean"]
                row["observed_hazard_ratio"] = forecast.observed_hazard_ratio
            for name in table.index.intersection(["hazard_ratio", "target_date"]):
                row |= {name + end: table.loc[name, figure] for end, figure in _FIGURES.items()}
            rows.append(row)
        return pd.DataFrame(rows)

    def plot(self) -> Any:
        """The hazard ratio and the target's date by the date of the cut, as a matplotlib figure."""
        from tgisim.plots import forecasts

        actual = {"hazard_ratio": self.hazard_ratio, "target_date": self.target_date}
        last = self.forecasts[-1]
        return forecasts.by_cut(self._numbers(), actual, last.target_events, last.data)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `backtest.json` and `summary.csv`."""
        last = self.forecasts[-1]
        content = {"hazard_ratio": self.hazard_ratio, "target_date": self.target_date}
        content |= last.settings
        save_result(folder, "backtest.json", content, {"summary.csv": self.to_frame()})
