"""The result of developing a score."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, final

import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError, unknown
from tgisim.prognostic._candidates import Candidates
from tgisim.prognostic._resampling import Bootstrap
from tgisim.prognostic._results.nomogram import Nomogram, save_with_nomogram
from tgisim.prognostic._results.validation import Validation
from tgisim.prognostic._sample import Data, patient_table
from tgisim.prognostic._saving import Folder
from tgisim.prognostic._score import Missing, Score
from tgisim.prognostic._tables import (
    optimism_table,
    prediction_limits,
)


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prognosis(AbstractShown):
    """The result of `develop`.

    Attributes
    ----------
    coefficients
        One row for each candidate term, with 0 where it was dropped. With the lasso or a screen,
        `selected` is the share of replicates that kept it.
    intervals
        Where the coefficients' intervals come from, in a sentence.
    baseline
        Baseline tables: by "cohort", and for a binary outcome by "outcome".
    cohorts
        The `Validation` in the "training" set, which flatters, and any "test" or "external" one.
    penalty, bic
        The lasso's chosen penalty, and the BIC of the score.
    """

    score: Score
    coefficients: pd.DataFrame
    intervals: str
    univariate: pd.DataFrame
    baseline: Mapping[str, pd.DataFrame]
    cohorts: Mapping[str, Validation]
    penalty: float
    bic: float
    notes: tuple[str, ...]
    settings: Mapping[str, Any]
    resamples: Bootstrap | None
    candidates: Candidates

    def _parts(self) -> Parts:
        lines = (f"{name.capitalize()}: {each.headline}" for name, each in self.cohorts.items())
        internal = [self.internal] if self.resamples else []
        return [self.score.title, self.summary(), self.intervals, *internal, *lines, *self.notes]

    @cached_property
    def nomogram(self) -> Nomogram:
        """The score's nomogram."""
        return Nomogram(self.score)

    @property
    def internal(self) -> pd.DataFrame:
        """Each measure in the training set: `apparent`, its `optimism` with `mc_se`, and `corrected`."""
        return optimism_table(self.cohorts["training"].measures, self.resamples)

    def to_frame(self) -> pd.DataFrame:
        """The coefficients."""
        return self.coefficients.copy()

    def summary(self) -> pd.DataFrame:
        """The coefficients in short: `lower` and `upper` are those of the hazard or odds ratio."""
        table = self.coefficients.drop(columns=["lower", "upper"])
        return table.rename(columns=lambda name: name.split("_ratio_")[-1])

    def predict(self, data: Data, *, missing: Missing = "refuse") -> pd.DataFrame:
        """`Score.predict`, with 95% limits from the bootstrap of the whole pipeline.

        The limits need every candidate term's columns, since a resample may select any of them.
        """
        table = patient_table(data)[0]
        found = self.score.predict(table, missing=missing)
        if self.resamples is None:
            return found
        limits = prediction_limits(self.score, self.candidates, self.resamples, table, missing)
        return found.assign(**limits)

    def plot(self, kind: str = "nomogram", cohort: str | None = None) -> Any:
        """The "nomogram", "effects" or "coefficients"; or a `Validation.plot` of the last cohort."""
        from tgisim.plots import nomograms

        if kind == "coefficients":
            return nomograms.forest(self.coefficients)
        if kind in ("nomogram", "effects"):
            return self.nomogram.plot(kind)
        if cohort is not None and cohort not in self.cohorts:
            raise InputError(unknown("cohort", cohort, self.cohorts))
        return self.cohorts[cohort or list(self.cohorts)[-1]].plot(kind)

    def save(self, folder: Folder) -> None:
        """Write `coefficients.csv`, every other table, `score.json`, the nomogram and calculator."""
        tables = {
            "coefficients": self.coefficients[self.coefficients["term"] != "(intercept)"],
            "univariate": self.univariate,
            "internal": self.internal,
            **{f"baseline_by_{name}": table for name, table in self.baseline.items()},
        }
        by_cohort = {name: each.tables() for name, each in self.cohorts.items()}
        for name in dict.fromkeys(name for own in by_cohort.values() for name in own):
            parts = {cohort: own[name] for cohort, own in by_cohort.items() if name in own}
            tables[name] = pd.concat(parts, names=["cohort"]).reset_index(0)
        record = {
            **self.settings,
            "lasso_penalty": self.penalty,
            "bic": self.bic,
            "intervals": self.intervals,
            "notes": self.notes,
        }
        record["intercept"] = self.score.intercept
        if self.resamples is not None:
            record |= {"failed": self.resamples.failed, "separated": self.resamples.separated}
        save_with_nomogram(self.nomogram, Path(folder), "prognosis", record, tables)
