"""The result of testing a score on a cohort."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError, unknown
from tgisim.prognostic._results.nomogram import Nomogram, save_with_nomogram
from tgisim.prognostic._saving import Folder
from tgisim.prognostic._score import Score
from tgisim.prognostic._tables import (
    cohort_tables,
)
from tgisim.survival import SurvivalAnalysis


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(AbstractShown):
    """How a score does in one cohort. Tables have a `horizon`, which is empty where none applies.

    Attributes
    ----------
    patients
        Each patient's predictions.
    measures
        Discrimination, Brier score and calibration, with 95% bootstrap limits.
    cutoffs
        Sensitivity, specificity and predictive values at the frozen cutoff and at Youden's.
    survival
        Kaplan-Meier curves by risk group, if the cohort has follow-up.
    """

    score: Score
    patients: pd.DataFrame
    outcomes: np.ndarray
    measures: pd.DataFrame
    roc: pd.DataFrame
    cutoffs: pd.DataFrame
    calibration: pd.DataFrame
    hosmer_lemeshow: pd.DataFrame
    decision: pd.DataFrame
    survival: SurvivalAnalysis | None

    def _parts(self) -> Parts:
        return [self.headline, self.measures, self.cutoffs, self.tables()["groups"]]

    @property
    def headline(self) -> str:
        """The cohort and the score's discrimination in it, in one line."""
        first, counts = self.measures.iloc[0], self.patients[["imputed", "extrapolated"]].sum()
        limits = f" (95% interval {first.lower:.3f} to {first.upper:.3f})" * bool(
            pd.notna(first.lower)
        )
        return (
            f"{len(self.patients):,} patients, {self.outcomes.sum():,} events: "
            f"{'C-index' if self.score.baseline else 'AUC'} {first.estimate:.3f}{limits}."
            + f" {counts.imputed:,} had a value imputed." * bool(counts.imputed)
            + f" {counts.extrapolated:,} had a value outside the score's range."
            * bool(counts.extrapolated)
        )

    def to_frame(self) -> pd.DataFrame:
        """The measures."""
        return self.measures.copy()

    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table, by the name of its file."""
        names = ("measures", "roc", "cutoffs", "calibration", "hosmer_lemeshow", "decision")
        own = {name: getattr(self, name) for name in names}
        return own | cohort_tables(self.patients, self.outcomes, self.survival)

    def plot(self, kind: str = "calibration") -> Any:
        """The "calibration", "roc", "decision" or "survival" curves, as a matplotlib figure."""
        from tgisim.plots import survival, validation

        unit = self.score.time_unit or ""
        if kind == "calibration":
            return validation.calibration(self.calibration, self.hosmer_lemeshow, unit)
        if kind == "roc":
            return validation.roc(self.roc, self.cutoffs, self.measures, unit)
        if kind == "decision":
            return validation.decision(self.decision, unit)
        if kind != "survival":
            raise InputError(unknown("plot", kind, ["calibration", "roc", "decision", "survival"]))
        if self.survival is None:
            raise InputError("Survival by risk group needs time and event columns, and their unit.")
        return survival.kaplan_meier(self.survival.curves, self.survival.time_unit)

    def save(self, folder: Folder) -> None:
        """Write every table, and the score's nomogram files."""
        save_with_nomogram(Nomogram(self.score), Path(folder), "validation", {}, self.tables())
