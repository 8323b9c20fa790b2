"""Visual predictive checks and residuals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.diagnostics._results.base import AbstractResult, Tables, chosen_plot

_OF_SCANNING = ["scanned", "below_loq"]


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VisualCheck(AbstractResult):
    """Visual predictive checks.

    `table` has each `quantity` at each `time`, by `stratum` and `organ`: its `observed` value, the
    simulated `median` with the 95% band from `lower` to `upper`, and the `n` scans or patients seen.
    """

    table: pd.DataFrame
    by: tuple[str, ...]
    prediction_corrected: bool
    replicates: int
    stop_at_progression: float
    findings: tuple[str, ...]
    assumptions: tuple[str, ...]
    time_unit: str

    MARKER, FILES = "vpc.json", ("vpc.csv", "scanning.csv")

    @property
    def coverage(self) -> pd.DataFrame:
        """How many `points` each kind of quantity has, and the share `inside` their bands."""
        table = self.table
        inside = table["observed"].between(table["lower"], table["upper"])
        kinds = table["quantity"].str.replace(r"^size_p.*", "size", regex=True)
        return inside.groupby(kinds, sort=False).agg(points="size", inside="mean")

    @property
    def answer(self) -> list[str]:
        shares = self.coverage.drop(index=_OF_SCANNING, errors="ignore").itertuples()
        parts = [f"{row.inside:.0%} of {row.points} for {row.Index}" for row in shares]
        sentence = f"Observed points inside the 95% bands of {self.replicates:,} simulated trials"
        return [f"{sentence}: {'; '.join(parts) or 'none to judge'}.", *self.findings]

    def details(self) -> Tables:
        return []

    def tables(self) -> Tables:
        aside = self.table["quantity"].isin(_OF_SCANNING)
        return [self.table[~aside], self.table[aside]]

    def record(self) -> Mapping[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "table"}

    def plot(self) -> Any:
        """Each quantity's observed course over its simulated bands."""
        from tgisim.plots import checks

        return checks.visual_check(self.table, self.time_unit, self.prediction_corrected)


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Diagnostics(AbstractResult):
    """Residuals.

    Attributes
    ----------
    scans
        `population` (no random effects) and individual `predicted` sizes; `iwres`, `pwres`, `npd`
        and `npde`; and the number of `copies` that the last three rest on.
    events
        `cox_snell`, `martingale` and `deviance` residuals, by patient and hazard.
    associations
        Tests of `effects` (random effects and martingale residuals) against `covariates`.
    """

    scans: pd.DataFrame
    events: pd.DataFrame
    effects: pd.DataFrame
    covariates: pd.DataFrame
    associations: pd.DataFrame
    curves: pd.DataFrame
    cumulative_hazards: pd.DataFrame
    """Of the Cox-Snell residuals, which should follow the line of identity."""
    time_unit: str

    MARKER, FILES = "residuals.json", ("residuals.csv", "event_residuals.csv", "associations.csv")

    def record(self) -> Mapping[str, Any]:
        npde = self.scans["npde"].dropna()
        mean, sd = npde.mean(), npde.std()
        # One patient's NPDE are only roughly independent, so the errors count patients.
        mean_se, sd_se = (
            np.linalg.norm(influence.groupby(self.scans["id"]).sum()) / len(npde)
            for influence in (npde - mean, ((npde - mean) ** 2 - sd**2) / (2 * sd))
        )
        return {"npde_mean": mean, "npde_mean_se": mean_se, "npde_sd": sd, "npde_sd_se": sd_se}

    @property
    def answer(self) -> list[str]:
        sentence = (
            "The NPDE have mean {:.2f} (SE {:.2f}) and SD {:.2f} (SE {:.2f}); 0 and 1 are expected."
        )
        return [sentence.format(*self.record().values())]

    def details(self) -> Tables:
        return []

    def tables(self) -> Tables:
        return [self.scans, self.events, self.associations]

    @property
    def plots(self) -> list[str]:
        """The kinds of plot that this fit has."""
        kinds = {
            "scans": 1,
            "patients": 1,
            "covariates": len(self.associations),
            "events": len(self.events),
        }
        return [kind for kind, count in kinds.items() if count]

    def plot(self, kind: str = "scans", *, patients: Sequence[object] | None = None) -> Any:
        """One of `plots`. "patients" shows these, or else the worst-fitted and a spread of others."""
        from tgisim.plots import checks

        worst = (self.scans["iwres"] ** 2).groupby(self.scans["id"]).sum().sort_values().index[::-1]
        shown = worst[
            np.unique([0, 1, 2, 3, *np.linspace(0, 0.7 * len(worst), 13, dtype=int)]) % len(worst)
        ]
        shown = shown.unique() if patients is None else list(map(str, patients))
        if strangers := [patient for patient in shown if patient not in worst]:
            raise InputError(f"Patient {listing(strangers)} has no scans in this fit.")
        figures = {
            "scans": lambda: checks.scan_residuals(self.scans, self.time_unit),
            "patients": lambda: checks.patients(self.scans, self.curves, shown, self.time_unit),
            "covariates": lambda: checks.associations(
                self.effects, self.covariates, self.associations
            ),
            "events": lambda: checks.event_residuals(
                self.events, self.cumulative_hazards, self.time_unit
            ),
        }
        return chosen_plot(kind, {name: figures[name] for name in self.plots})


@final
@dataclass(frozen=True, eq=False, repr=False)
class Check(AbstractResult):
    """The result of `check`."""

    vpc: VisualCheck
    diagnostics: Diagnostics | None
    seed: int

    MARKER, FILES = "check.json", (*VisualCheck.FILES, *Diagnostics.FILES)

    @property
    def answer(self) -> list[str]:
        return self.vpc.answer + (self.diagnostics.answer if self.diagnostics else [])

    def details(self) -> Tables:
        return []

    def tables(self) -> Tables:
        return self.vpc.tables() + (self.diagnostics.tables() if self.diagnostics else [None] * 3)

    def record(self) -> Mapping[str, Any]:
        residuals = self.diagnostics.record() if self.diagnostics else {}
        return {"seed": self.seed, **self.vpc.record(), **residuals}

    def plot(self, kind: str = "vpc") -> Any:
        """The visual checks, or one of the diagnostics' `plots`."""
        if kind == "vpc" or self.diagnostics is None:
            return chosen_plot(kind, {"vpc": self.vpc.plot})
        return self.diagnostics.plot(kind)
