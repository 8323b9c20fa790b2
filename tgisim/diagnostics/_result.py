"""The results of checks, bootstraps, searches and predictions. `plot` gives a matplotlib figure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing, unknown
from tgisim.diagnostics._saving import AbstractResult
from tgisim.fitting import Fit, compare_fits
from tgisim.survival import SurvivalAnalysis

Tables = list[Any]
_OF_SCANNING = ["scanned", "below_loq"]


def _chosen(kind: str, figures: Mapping[str, Any]) -> Any:
    if kind not in figures:
        raise InputError(unknown("plot", kind, figures))
    return figures[kind]()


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
        return _chosen(kind, {name: figures[name] for name in self.plots})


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
            return _chosen(kind, {"vpc": self.vpc.plot})
        return self.diagnostics.plot(kind)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(AbstractResult):
    """Refits. `table` has `replicate`, `converged`, the `problem` if any, and every parameter."""

    fit: Fit
    table: pd.DataFrame
    strata: tuple[str, ...]
    seed: int
    seconds: Mapping[str, float]

    MARKER, FILES = "resamples.json", ("bootstrap.csv", "intervals.csv", "failures.csv")

    @property
    def failures(self) -> pd.DataFrame:
        """The refits that did not converge, and why."""
        return self.table.loc[~self.table["converged"], ["replicate", "problem"]]

    @property
    def answer(self) -> list[str]:
        failed = self.failures["replicate"]
        rest = f" These failed and are left out: {listing(failed)}." if len(failed) else ""
        return [f"{len(self.table) - len(failed):,} of {len(self.table):,} refits converged.{rest}"]

    def draws(self) -> pd.DataFrame:
        """The converged refits' estimates, for `simulate` to use as `uncertainty`."""
        return self.table.loc[self.table["converged"], self.fit.covariance.index].reset_index(
            drop=True
        )

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """Bootstrap errors and percentile intervals, beside the fit's own errors."""
        draws, fit = self.draws(), self.fit
        lower, median, upper = (draws.quantile(0.5 + side * level / 2) for side in (-1, 0, 1))
        columns = {
            "estimate": fit.estimates,
            "median": median,
            "se": draws.std(),
            "asymptotic_se": fit.se,
        }
        table = pd.DataFrame({**columns, "lower": lower, "upper": upper}, draws.columns)
        return table.rename_axis("parameter").reset_index()

    def details(self) -> Tables:
        return [self.summary()]

    def tables(self) -> Tables:
        return [self.table.drop(columns="problem"), self.summary(), self.failures]

    def record(self) -> Mapping[str, Any]:
        counts = {"replicates": len(self.table), "failed": len(self.failures)}
        return {**counts, "seed": self.seed, "strata": self.strata, "seconds": dict(self.seconds)}

    def plot(self) -> Any:
        """Each parameter's refits, with both kinds of interval."""
        from tgisim.plots import estimates

        return estimates.bootstrap(self.draws(), self.summary(), self.fit.to_frame())


@final
@dataclass(frozen=True, eq=False, repr=False)
class Profile(AbstractResult):
    """Profile-likelihood `intervals` beside estimate ± z SE, and the `points` that found them."""

    intervals: pd.DataFrame
    points: pd.DataFrame
    level: float
    threshold: float

    MARKER, FILES = "profile.json", ("profile.csv", "profile_points.csv")

    @property
    def answer(self) -> list[str]:
        return [
            f"{100 * self.level:g}% limits: where -2 log-likelihood has risen by {self.threshold:.2f}."
        ]

    def details(self) -> Tables:
        return [self.intervals]

    def tables(self) -> Tables:
        return [self.intervals, self.points]

    def record(self) -> Mapping[str, Any]:
        return {"level": self.level}

    def plot(self) -> Any:
        """Each parameter's profile."""
        from tgisim.plots import estimates

        return estimates.profiles(self.points, self.intervals, self.threshold)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Forest(AbstractResult):
    """Covariate effects: each `contrast`'s `estimate` of a `measure`, with its 95% interval."""

    table: pd.DataFrame

    MARKER, FILES = "effects.json", ("effects.csv",)

    @property
    def answer(self) -> list[str]:
        return [
            f"The model has {len(self.table.groupby(['target', 'covariate']))} covariate effects."
        ]

    def details(self) -> Tables:
        return [self.table]

    def tables(self) -> Tables:
        return [self.table]

    def record(self) -> Mapping[str, Any]:
        return {}

    def plot(self) -> Any:
        """The forest plot."""
        from tgisim.plots import estimates

        if not len(self.table):
            raise InputError("The model has no covariate effects to plot.")
        return estimates.forest(self.table)


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Selection(AbstractResult):
    """A search: the final `fit`, the fit at the `start`, and every test of every one of the `steps`."""

    fit: Fit
    start: Fit
    steps: pd.DataFrame
    selected: tuple[str, ...]
    forest: Forest
    method: str
    notes: tuple[str, ...]
    seconds: Mapping[str, float]

    MARKER, FILES = "selection.json", ("steps.csv", "effects.csv", "models.csv", "fit.json")

    @property
    def moves(self) -> pd.DataFrame:
        """The steps that changed the model."""
        return self.steps[self.steps["decision"].isin(["added", "dropped"])]

    @property
    def answer(self) -> list[str]:
        chosen = ", ".join(self.selected) or "none"
        return [f"Selected, of {self.steps['term'].nunique()} candidates: {chosen}.", *self.notes]

    def details(self) -> Tables:
        return [self.moves, self.fit.to_frame()]

    def tables(self) -> Tables:
        return [
            self.steps,
            self.forest.table,
            compare_fits({"start": self.start, "final": self.fit}),
            self.fit,
        ]

    def record(self) -> Mapping[str, Any]:
        return {"method": self.method, "selected": self.selected, "seconds": dict(self.seconds)}

    def plot(self) -> Any:
        """The final model's forest plot."""
        return self.forest.plot()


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
        return [
            f"Best response of {len(self.patients):,} patients, without confirmation: {counts}.",
            f"{self.patients['best_change'].isna().sum():,} lack a baseline or any later scan, so "
            "they are not in the spider and waterfall plots.",
        ]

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
        return _chosen(kind, {name: figures[name] for name in self.plots})
