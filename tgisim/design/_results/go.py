"""A go rule, its decision and its rates."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError
from tgisim.campaign import summarise
from tgisim.data import TrialData
from tgisim.design._results.base import save_result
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
        Of the intervals.
    arms_differ_in
        Other tumour parameters whose ratio is estimated, such as "kill". Otherwise a deeper
        shrinkage is partly taken for slower growth.
    """

    growth_ratio: float = 0.8
    pfs_hazard_ratio: float = 0.7
    response_difference: float = 0.1
    level: float = 0.8
    arms_differ_in: Sequence[str] = ()

    def __post_init__(self) -> None:
        names = self.arms_differ_in
        names = [names] if isinstance(names, str) else names
        object.__setattr__(self, "arms_differ_in", tuple(dict.fromkeys(names)))
        if not (0 < self.level < 1 and self.growth_ratio > 0 and self.pfs_hazard_ratio > 0):
            raise InputError(
                "A go rule needs ratios above 0, and a level between 0 and 1, such as 0.8."
            )

    @property
    def z(self) -> float:
        """An interval's half-width, in standard errors."""
        return NormalDist().inv_cdf((1 + self.level) / 2)


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GoNoGo(AbstractShown):
    """The result of `go_no_go`.

    Attributes
    ----------
    table
        The estimates, with intervals.
    data, fit
        The early trial, and the fit to its scans, which includes any historical control.
    """

    table: pd.DataFrame
    rule: GoRule
    data: TrialData
    fit: Fit

    def _parts(self) -> Parts:
        return [*self.answer, self.to_frame()]

    @property
    def answer(self) -> list[str]:
        """The decision and its grounds, in sentences."""

        def figure(name: str, form: str = ".2f") -> str:
            estimate, *limits = self.table.loc[name]
            interval = " to ".join(format(limit, form) for limit in limits)
            return f"{estimate:{form}}" + f" ({interval})" * bool(np.isfinite(limits).all())

        control, active = self.fit.data.arms
        return [
            f"{self.decision.capitalize()}. The growth ratio of {active} over {control} is "
            f"{figure('growth_ratio')}. Go needs {self.rule.growth_ratio:g} or less, with the "
            f"{self.rule.level:.0%} interval under 1.",
            f"It predicts a hazard ratio of death of {figure('predicted_hazard_ratio')}, and a "
            f"phase III power of {figure('phase_3_power', '.0%')}.",
            f"The difference in response is {figure('response_difference', '+.0%')}, and the hazard "
            f"ratio of progression or death is {figure('pfs_hazard_ratio')}.",
        ]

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
class GoRates(AbstractShown):
    """The result of `calibrate_go_rule`: each small trial's three measures, in `trials`."""

    trials: pd.DataFrame
    rule: GoRule
    controls: int | None
    time_unit: str
    seed: int

    def _parts(self) -> Parts:
        return [*self.answer, self.to_frame()]

    @property
    def answer(self) -> list[str]:
        """The rates at the rule's thresholds, in a sentence for each size and follow-up."""
        return [
            f"With {self._plan(*plan)}, correct and false go are "
            + "; ".join(
                f"{row.correct_go:.0%} and {row.false_go:.0%} on {row.measure}"
                for row in rows.itertuples()
            )
            + "."
            for plan, rows in self.to_frame().groupby(_PLAN)
        ]

    def _plan(self, size: int, follow_up: float) -> str:
        against = "an arm" if self.controls is None else f"against {self.controls:,}"
        return f"{size:,} {against}, followed for {follow_up:g} {self.time_unit}s"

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
        return designs.go_rates(curves, self.to_frame(), self._plan)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `go_rates.json`, `summary.csv` and `trials.csv`."""
        tables = {"summary.csv": self.to_frame(), "trials.csv": self.trials}
        content = {name: getattr(self, name) for name in ("controls", "time_unit", "seed")}
        save_result(folder, "go_rates.json", {"rule": vars(self.rule), **content}, tables)
