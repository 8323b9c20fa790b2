"""Results: a nomogram, a validation, a developed score, and a cohort's hyperprogression."""

import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, unknown
from tgisim.base.expressions import Expression
from tgisim.data import as_labels, convert_time, event_columns
from tgisim.io import write_csv, write_text
from tgisim.prognostic._axes import Layout, lay_out
from tgisim.prognostic._calculator import calculator_page
from tgisim.prognostic._candidates import Candidates
from tgisim.prognostic._columns import named_column
from tgisim.prognostic._definitions import FAILURE_MONTHS, FAILURE_QUANTITIES
from tgisim.prognostic._resampling import Bootstrap
from tgisim.prognostic._sample import Data, patient_table
from tgisim.prognostic._saving import save_figure, save_tables
from tgisim.prognostic._score import Missing, Score
from tgisim.prognostic._shown import AbstractShown, Parts
from tgisim.prognostic._tables import (
    agreement_table,
    cohort_tables,
    optimism_table,
    prediction_limits,
    with_ids,
)
from tgisim.survival import SurvivalAnalysis, survival_by

Folder = str | os.PathLike[str]
_NOMOGRAM_FILES = ("points.csv", "scales.csv", "calculator.html", "nomogram.svg", "nomogram.pdf")


@final
@dataclass(frozen=True, eq=False, repr=False)
class Nomogram(AbstractShown):
    """The nomogram of any score, with its points table and calculator."""

    score: Score

    def _parts(self) -> Parts:
        return [self.score.title, *([self.to_frame(), self.scales()] if self.score.terms else [])]

    @cached_property
    def layout(self) -> Layout:
        """The axes, as the figure draws them."""
        return lay_out(self.score)

    def total_points(self, score: Any) -> Any:
        """The total points that go with a score."""
        return self.layout.points_per_unit * (score - self.layout.lowest)

    def to_frame(self) -> pd.DataFrame:
        """The `points` of each `variable` at round values."""
        return self.layout.marks[["variable", "value", "points"]].drop_duplicates(
            ["variable", "value"]
        )

    def scales(self) -> pd.DataFrame:
        """The `total_points` at which each prediction has a round value."""
        return self.layout.scales.copy()

    def plot(self, kind: str = "nomogram") -> Any:
        """The "nomogram", or each variable's "effects" on the score, as a matplotlib figure."""
        from tgisim.plots import nomograms

        layout, score = self.layout, self.score
        if kind == "effects":
            return nomograms.effects(layout.effects, "Log hazard" if score.baseline else "Log odds")
        if kind != "nomogram":
            raise InputError(unknown("plot", kind, ["nomogram", "effects"]))
        edges = np.clip([0, *self.total_points(np.array(score.cuts)), layout.most], 0, layout.most)
        groups = (
            dict(zip(score.groups, itertools.pairwise(edges), strict=True)) if score.cuts else {}
        )
        return nomograms.nomogram(layout.marks, layout.scales, layout.most, groups, score.notes)

    def write_calculator(self, path: Folder) -> None:
        """Write the score as one HTML file that works offline."""
        write_text(Path(path), calculator_page(self.score, self.layout))

    def save(self, folder: Folder, predictions: pd.DataFrame | None = None) -> None:
        """Write `score.json`, the points tables, the calculator, and the figure as SVG and PDF.

        Any `predictions` go in `predictions.csv`, with their total points.
        """
        tables = {}
        if predictions is not None:
            tables["predictions"] = with_ids(
                predictions.assign(points=self.total_points(predictions["score"]))
            )
        save_tables(Path(folder), "nomogram", {}, tables, ("score.json", *_NOMOGRAM_FILES))
        _write_nomogram(self, Path(folder))


def _write_nomogram(nomogram: Nomogram, folder: Path) -> None:
    nomogram.score.save(folder / "score.json")
    if nomogram.score.terms:
        write_csv(folder / "points.csv", nomogram.to_frame())
        write_csv(folder / "scales.csv", nomogram.scales())
        nomogram.write_calculator(folder / "calculator.html")
        save_figure(nomogram.plot(), folder / "nomogram.svg", folder / "nomogram.pdf")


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
        save_tables(Path(folder), "validation", {}, self.tables(), ("score.json", *_NOMOGRAM_FILES))
        _write_nomogram(Nomogram(self.score), Path(folder))


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prognosis(AbstractShown):
    """The result of `develop`.

    Attributes
    ----------
    coefficients
        One row for each candidate term, with 0 where it was dropped. With the lasso, `selected` is
        the share of perturbations that kept it.
    baseline
        Baseline tables: by "cohort", and for a binary outcome by "outcome".
    cohorts
        The `Validation` in the "training" set, which flatters, and any "test" or "external" one.
    penalty, bic
        The lasso's chosen penalty, and the BIC of the score.
    """

    score: Score
    coefficients: pd.DataFrame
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
        table = self.coefficients.drop(columns=["lower", "upper"])
        internal = [self.internal] if self.resamples else []
        return [self.score.title, table, *internal, *lines, *self.notes]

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
            "notes": self.notes,
        }
        record["intercept"] = self.score.intercept
        if self.resamples is not None:
            record |= {"failed": self.resamples.failed, "separated": self.resamples.separated}
        save_tables(Path(folder), "prognosis", record, tables, ("score.json", *_NOMOGRAM_FILES))
        _write_nomogram(self.nomogram, Path(folder))


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Hyperprogression(AbstractShown):
    """The result of `hyperprogression`.

    Attributes
    ----------
    kinetics
        By patient: the three scans, growth before and after, and the `reason` if there is no ratio.
    status
        By patient and definition: "yes", "no" or "not evaluable".
    """

    kinetics: pd.DataFrame
    status: pd.DataFrame
    rules: Mapping[str, str]
    patients: pd.DataFrame
    time_unit: str
    notes: tuple[str, ...]

    def _parts(self) -> Parts:
        return [f"Hyperprogression in {len(self.status):,} patients", self.summary(), *self.notes]

    def to_frame(self) -> pd.DataFrame:
        """One row for each patient, with the kinetics and every status."""
        return self.kinetics.join(self.status).rename_axis("id").reset_index()

    def summary(self) -> pd.DataFrame:
        """Each definition's counts, and the `share` of evaluable patients who meet it."""
        counts = pd.DataFrame(
            {name: own.value_counts(sort=False) for name, own in self.status.items()}
        ).T
        counts = counts.set_axis(["no", "yes", "not_evaluable"], axis=1)
        counts["share"] = counts["yes"] / (counts["yes"] + counts["no"])
        return counts.rename_axis("definition").reset_index()

    def agreement(self) -> pd.DataFrame:
        """Each pair of definitions, among patients evaluable by both: counts, Jaccard and kappa."""
        return agreement_table(self.status)

    def survival(
        self,
        definition: str | None = None,
        *,
        endpoint: str = "",
        by: str | None = None,
        landmark: float | None = None,
    ) -> SurvivalAnalysis:
        """Survival by status, against patients without hyperprogression.

        Parameters
        ----------
        endpoint
            A name such as "pfs", for the columns `pfs_time` and `pfs_event`.
        by
            A column, such as the response, that splits those without hyperprogression.
        landmark
            Count from this time, among those still followed. By default, from when each patient's
            status is known: their first scan, and no sooner than 2 months if the rule reads treatment
            failure. From 0, a group is credited with the time that it had to live to be classified.
        """
        definition = self._definition(definition)
        names = (
            named_column(self.patients, f"{endpoint}_{n}".lstrip("_")) for n in ("time", "event")
        )
        time, event = (column.to_numpy() for column in event_columns(self.patients, *names))
        status = self.status[definition]
        labels = status.astype(object).replace(
            {"no": "no hyperprogression", "yes": "hyperprogression"}
        )
        if by is not None:
            own = as_labels(self.patients[named_column(self.patients, by)]).fillna("missing")
            labels = labels.mask(status == "no", own)
        order = pd.DataFrame({"code": status.cat.codes, "label": labels}).sort_values(
            ["code", "label"]
        )
        start = self._known_at(definition) if landmark is None else np.full(len(time), landmark)
        kept = (time > start) | (start == 0)
        if (start < 0).any() or not kept.any():
            raise InputError(
                "Nobody is followed beyond the landmark, which by default is their first scan. Give "
                f"one from 0 to the end of follow-up, {time.max():g}."
            )
        group = pd.Categorical(labels[kept], order["label"].unique())
        return survival_by(group, (time - start)[kept], event[kept], self.time_unit)

    def survivals(self) -> dict[str, SurvivalAnalysis]:
        """`survival` by each definition under which someone is followed after being classified."""
        if "event" not in self.patients:
            return {}
        time = self.patients["time"].to_numpy()
        return {n: self.survival(n) for n in self.rules if (time > self._known_at(n)).any()}

    def _definition(self, name: str | None) -> str:
        if name is not None and name not in self.rules:
            raise InputError(unknown("definition", name, self.rules))
        return name or next(iter(self.rules))

    def _known_at(self, definition: str) -> np.ndarray:
        """When each patient's status is known; NaN without a first scan."""
        waits = bool(FAILURE_QUANTITIES & set(Expression(self.rules[definition]).names))
        least = waits * convert_time(FAILURE_MONTHS, "month", self.time_unit)
        return np.maximum(self.kinetics["first_time"].to_numpy(float), least)

    def plot(self, definition: str | None = None) -> Any:
        """Growth on treatment against growth before it, by status, as a matplotlib figure."""
        from tgisim.plots import validation

        definition = self._definition(definition)
        return validation.growth(self.kinetics, self.status[definition])

    def save(self, folder: Folder) -> None:
        """Write `status.csv`, `summary.csv`, `agreement.csv`, and with follow-up `survival.csv`."""
        tables = {
            "status": self.to_frame(),
            "summary": self.summary(),
            "agreement": self.agreement(),
        }
        if parts := {name: each.to_frame() for name, each in self.survivals().items()}:
            table = pd.concat(parts, names=["definition"]).reset_index(0)
            tables["survival"] = table.rename(columns={"arm": "status"})
        record = {"rules": dict(self.rules), "time_unit": self.time_unit, "notes": self.notes}
        save_tables(Path(folder), "hyperprogression", record, tables)
