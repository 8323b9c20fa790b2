"""Patients' own courses: as observed, and as predicted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.diagnostics._results.base import AbstractResult, Tables, chosen_plot
from tgisim.survival import SurvivalAnalysis


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FirstLook(AbstractResult):
    """Percent `changes` from baseline, each of the `patients`' best, and the `baseline` table."""

    changes: pd.DataFrame
    patients: pd.DataFrame
    baseline: pd.DataFrame
    survival: SurvivalAnalysis | None
    by_response: SurvivalAnalysis | None
    groups: tuple[str, ...]
    landmark: float | None
    time_unit: str

    MARKER, FILES = "first_look.json", ("baseline.csv", "best_changes.csv", "changes.csv")

    @property
    def answer(self) -> list[str]:
        best = self.patients["best_response"].value_counts()
        counts = ", ".join(
            f"{best.get(name, 0):,} {name}" for name in ("CR", "PR", "SD", "PD", "NE")
        )
        lines = [
            f"Best response of {len(self.patients):,} patients, without confirmation: {counts}."
        ]
        if absent := self.patients["best_change"].isna().sum():
            lines.append(
                f"{absent:,} lack a baseline or any later scan, so they are not in the spider and "
                "waterfall plots."
            )
        return lines

    def details(self) -> Tables:
        return [self.baseline]

    def tables(self) -> Tables:
        return [self.baseline, self.patients, self.changes]

    def record(self) -> Mapping[str, Any]:
        return {"landmark": self.landmark, "time_unit": self.time_unit}

    @property
    def plots(self) -> list[str]:
        """The kinds of plot that these data allow."""
        curves = {"survival": self.survival, "response": self.by_response}
        return ["spider", "waterfall"] * bool(len(self.changes)) + [
            k for k, x in curves.items() if x
        ]

    def plot(self, kind: str = "spider") -> Any:
        """One of `plots`. "response" is survival by best response at the landmark."""
        from tgisim.plots import trajectories

        curves: Any = self.survival, self.by_response
        figures = {
            "spider": lambda: trajectories.spider(self.changes, self.groups, self.time_unit),
            "waterfall": lambda: trajectories.waterfall(self.patients, self.groups),
            "survival": lambda: curves[0].plot(),
            "response": lambda: trajectories.from_landmark(
                curves[1].curves, self.landmark, self.time_unit
            ),
        }
        return chosen_plot(kind, {name: figures[name] for name in self.plots})


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction(AbstractResult):
    """Patients' futures, given what was known of them.

    Attributes
    ----------
    survival
        The probability of being alive at each `time`, given alive at the patient's `landmark`.
    sizes
        The median `size` if alive. `lower` and `upper` hold the true size with probability 0.95,
        and `scan_lower` and `scan_upper` a new measurement of it.
    """

    survival: pd.DataFrame
    sizes: pd.DataFrame
    scans: pd.DataFrame
    draws: int
    time_unit: str

    MARKER, FILES = "prediction.json", ("predicted_sizes.csv", "predicted_survival.csv")

    @property
    def answer(self) -> list[str]:
        return [
            f"Predictions for {self.sizes['id'].nunique():,} patients, from {self.draws:,} draws."
        ]

    def details(self) -> Tables:
        return []

    def tables(self) -> Tables:
        return [self.sizes, self.survival]

    def record(self) -> Mapping[str, Any]:
        return {"draws": self.draws, "time_unit": self.time_unit}

    def plot(self, patients: Sequence[object] | None = None) -> Any:
        """Scans so far, and future size and survival, of these patients or the first four."""
        from tgisim.plots import trajectories

        known = list(self.sizes["id"].unique())
        shown = known[:4] if patients is None else list(map(str, patients))
        if strangers := [patient for patient in shown if patient not in known]:
            raise InputError(f"There is no prediction for patient {listing(strangers)}.")
        return trajectories.predictions(
            self.scans, self.sizes, self.survival, shown, self.time_unit
        )
