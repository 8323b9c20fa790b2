"""Bootstraps, profiles, covariate effects and searches."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, final

import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.diagnostics._results.base import AbstractResult, Tables
from tgisim.fitting import Fit, compare_fits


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
    """Profile-likelihood `intervals` beside the fit's Wald intervals, and the `points` that found them."""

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
