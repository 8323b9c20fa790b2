"""The result of a survival analysis."""

import math
from dataclasses import dataclass
from typing import Any, final

import pandas as pd

from tgisim.base.display import AbstractShown, Parts


@final
@dataclass(frozen=True, eq=False, repr=False)
class SurvivalAnalysis(AbstractShown):
    """Kaplan-Meier curves by arm, and each arm against the control.

    Attributes
    ----------
    arms
        By arm: `patients`, `events`, `median` (infinite if not reached), `rmst` and `rmst_se`.
    comparisons
        By active arm: `hazard_ratio` with its 95% `lower` and `upper` limits,
        `log_hazard_ratio_se`, and the log-rank test's `logrank_z` (positive when the active arm
        does better), `logrank_variance` and two-sided `logrank_p`.
    curves
        `arm`, `time`, `at_risk`, `events` and `survival`, at every observed time.
    """

    arms: pd.DataFrame
    comparisons: pd.DataFrame
    curves: pd.DataFrame
    rmst_time: float
    strata: tuple[str, ...]
    time_unit: str

    def _parts(self) -> Parts:
        title = f"Survival in {self.time_unit}s; restricted mean to {self.rmst_time:g}"
        return [title, self.arms.reset_index(), self.comparisons.reset_index()]

    @property
    def hazard_ratio(self) -> float:
        """The first active arm's hazard ratio; NaN with a single arm."""
        return next(iter(self.comparisons["hazard_ratio"]), math.nan)

    @property
    def logrank_p(self) -> float:
        """The first active arm's two-sided log-rank p-value; NaN with a single arm."""
        return next(iter(self.comparisons["logrank_p"]), math.nan)

    def to_frame(self) -> pd.DataFrame:
        """One row for each arm."""
        return self.arms.join(self.comparisons).reset_index()

    def to_dict(self) -> dict[str, Any]:
        """The content of `survival.json`."""
        return {
            "hazard_ratio": self.hazard_ratio,
            "logrank_p": self.logrank_p,
            "arms": self.arms.to_dict("index"),
            "comparisons": self.comparisons.to_dict("index"),
            **{name: getattr(self, name) for name in ("rmst_time", "strata", "time_unit")},
        }

    def plot(self) -> Any:
        """The Kaplan-Meier curves with their numbers at risk, as a matplotlib figure."""
        from tgisim.plots import survival

        return survival.kaplan_meier(self.curves, self.time_unit)
