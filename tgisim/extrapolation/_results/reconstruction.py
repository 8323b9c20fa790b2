"""The result of rebuilding patients from a published curve."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.data import Patients
from tgisim.io import claim_folder, write_csv, write_json
from tgisim.survival import SurvivalAnalysis


@final
@dataclass(frozen=True, eq=False, repr=False)
class Reconstruction(AbstractShown):
    """Pseudo-patients, and how closely they give back what was published.

    Attributes
    ----------
    patients
        Ready for `extrapolate` and `analyse_survival`.
    survival
        Their Kaplan-Meier figures and hazard ratios.
    points
        `arm`, `time` and `survival` as digitised, with the `reconstructed` survival.
    at_risk
        `arm`, `time`, and the `published` and `reconstructed` numbers.
    arms
        By arm: `patients`, `events`, and the mean and largest gap from the cleaned curve.
    notes
        What was cleaned, and what had to be assumed.
    """

    patients: Patients
    survival: SurvivalAnalysis
    points: pd.DataFrame
    at_risk: pd.DataFrame
    arms: pd.DataFrame
    notes: tuple[str, ...]

    def _parts(self) -> Parts:
        ratios = self.survival.comparisons.iloc[:, :3].reset_index()
        return [self.arms.reset_index(), ratios, *self.notes]

    def to_frame(self) -> pd.DataFrame:
        """`id`, `time`, `event` and `arm`."""
        return self.patients.table.astype({"event": int}).reset_index(names="id")

    def plot(self) -> Any:
        """The reconstructed curves over the digitised points, as a matplotlib figure."""
        from tgisim.plots import extrapolation

        return extrapolation.overlay(self.survival.curves, self.points, self.patients.time_unit)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `patients.csv`, the two checks, and `reconstruction.json`."""
        folder = Path(folder)
        tables = {
            "patients.csv": self.to_frame(),
            "points_check.csv": self.points,
            "at_risk_check.csv": self.at_risk,
        }
        claim_folder(folder, "reconstruction.json", list(tables))
        content = {
            "format": 1,
            **self.survival.to_dict(),
            "fit": self.arms.to_dict("index"),
            "notes": self.notes,
        }
        write_json(folder / "reconstruction.json", content)
        for name, table in tables.items():
            write_csv(folder / name, table)
