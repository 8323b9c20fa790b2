"""A go rule, its decision and its rates."""

import os
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import notebook_html
from tgisim.base.errors import InputError
from tgisim.campaign import summarise
from tgisim.design._results.base import as_text, save_result
from tgisim.fitting import Fit

_PLAN = ["patients_per_arm", "follow_up"]
# The direction in which each early measure is worse.
_WORSE = {"growth_ratio": 1, "response_difference": -1, "pfs_hazard_ratio": 1}


@final
@dataclass(frozen=True, kw_only=True)
class GoRule:
    """When an early trial says go. The defaults are ours; calibrate them with `calibrate_go_rule`.

    Parameters
    ----------
    growth_ratio, pfs_hazard_ratio, response_difference
        Each measure says go if it is at least this good.
    level
        Of the growth ratio's interval.
    """

    growth_ratio: float = 0.8
    pfs_hazard_ratio: float = 0.7
    response_difference: float = 0.1
    level: float = 0.8

    def __post_init__(self) -> None:
        if not (0 < self.level < 1 and self.growth_ratio > 0 and self.pfs_hazard_ratio > 0):
            raise InputError(
                "A go rule needs ratios above 0, and a level between 0 and 1, such as 0.8."
            )


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GoNoGo:
    """The result of `go_no_go`: a `table` of estimates with intervals, and the early `fit`."""

    table: pd.DataFrame
    rule: GoRule
    fit: Fit

    def _repr_html_(self) -> str:
        return notebook_html(f"{self.decision.capitalize()}.", self.to_frame())

    def __repr__(self) -> str:
        return f"{self.decision.capitalize()}. Intervals are {self.rule.level:.0%}.\n{as_text(self.table)}"

    @property
    def decision(self) -> str:
        """One of "go", "consider" and "stop".

        Go needs a growth ratio that meets the rule, with an interval under 1. Stop means that the
        interval rules such a ratio out.
        """
        ratio = self.table.loc["growth_ratio"]
        if ratio["estimate"] <= self.rule.growth_ratio and ratio["upper"] < 1:
            return "go"
        return "stop" if ratio["lower"] > self.rule.growth_ratio else "consider"

    def to_frame(self) -> pd.DataFrame:
        """The estimates."""
        return self.table.reset_index()

    def plot(self) -> Any:
        """The ratios with their intervals, as a matplotlib figure."""
        from tgisim.plots import designs

        return designs.ratios(self.table[self.table.index.str.endswith("ratio")], self.decision)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `go_no_go.json`, `summary.csv`, and the early fit's `estimates.csv`."""
        content = {"decision": self.decision, "rule": vars(self.rule), "seed": self.fit.seed}
        tables = {"summary.csv": self.to_frame(), "estimates.csv": self.fit.to_frame()}
        save_result(folder, "go_no_go.json", content, tables)


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GoRates:
    """The result of `calibrate_go_rule`: each small trial's three measures, in `trials`."""

    trials: pd.DataFrame
    rule: GoRule
    seed: int

    def _repr_html_(self) -> str:
        return notebook_html(self.to_frame())

    def __repr__(self) -> str:
        return as_text(self.to_frame().set_index([*_PLAN, "measure"]))

    def to_frame(self, false_go: float | None = None) -> pd.DataFrame:
        """Each measure's rates of go, at the rule's thresholds or at those that allow a rate of false go.

        A growth ratio also needs an interval under 1. A trial without a value, as after a refit that
        did not converge, does not go.
        """
        return pd.DataFrame(
            dict(zip(_PLAN, plan, strict=True)) | self._rates(trials, measure, false_go)
            for plan, trials in self.trials.groupby(_PLAN)
            for measure in _WORSE
        )

    def _rates(self, trials: pd.DataFrame, measure: str, false_go: float | None) -> dict[str, Any]:
        sign, limit = _WORSE[measure], trials.get(f"{measure}_upper", trials[measure])
        badness = (sign * trials[measure]).fillna(np.inf)
        if measure == "growth_ratio":
            badness = badness.where(limit < 1, np.inf)
        effective, null = (badness[trials["truth"] == truth] for truth in ("effective", "null"))
        threshold = sign * getattr(self.rule, measure) + 1e-9
        if false_go is not None:
            threshold = np.sort(null)[min(int(false_go * len(null)), len(null) - 1)] - 1e-9
            threshold = min(threshold, badness[np.isfinite(badness)].max() + 1e-9)
        row = {"measure": measure, "threshold": sign * threshold}
        for name, values in (("correct_go", effective), ("false_go", null)):
            summary = summarise(((values <= threshold) & np.isfinite(values)).to_numpy(float))
            row |= {name: summary["mean"], f"{name}_mc_se": summary["mc_se"]}
        return {**row, "without_value": int(limit.isna().sum())}

    def plot(self) -> Any:
        """Correct go against false go for each measure, as a matplotlib figure."""
        from tgisim.plots import designs

        curves = pd.concat(self.to_frame(rate) for rate in np.linspace(0, 1, 41))
        return designs.go_rates(curves, self.to_frame())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `go_rates.json`, `summary.csv` and `trials.csv`."""
        tables = {"summary.csv": self.to_frame(), "trials.csv": self.trials}
        save_result(folder, "go_rates.json", {"rule": vars(self.rule), "seed": self.seed}, tables)
