"""One model at its maximum: parameters, their uncertainty, and the curves that follow."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError, ResultWarning
from tgisim.base.keys import seed_words
from tgisim.extrapolation._cohort import Cohort
from tgisim.extrapolation._curve import SurvivalCurve
from tgisim.extrapolation._forms import Spline, effects_of, natural, with_covariates
from tgisim.extrapolation._search import refit_parametric
from tgisim.extrapolation._solution import Solution, coefficient_names
from tgisim.extrapolation._splines import refit_spline
from tgisim.extrapolation._standardisation import PROFILES, PROFILES_FOR_DRAWS, profiles_of
from tgisim.survival import Z_95

MOST_DRAWS = 100_000
_WEIGHTS_AT_ONCE = 1 << 22
_MOST_ROUNDS = 50
_PROBE = 127
_RULED_OUT = 4
"""Standard errors."""


@final
@dataclass(frozen=True, eq=False, repr=False)
class FittedModel(AbstractShown):
    """A model fitted to one arm, or to all arms with a treatment effect."""

    name: str
    solution: Solution
    cohort: Cohort

    def _parts(self) -> Parts:
        note = f" ({self.solution.note})" if self.solution.note else ""
        unit = self.cohort.time_unit
        title = f"{self.name}, in {unit}s: log-likelihood {self.log_likelihood:.3f}{note}"
        return [title, self.to_frame().iloc[:, :4]]

    @property
    def log_likelihood(self) -> float:
        """The full log-likelihood in the data's time unit, with the background's cumulative hazard."""
        return self.solution.log_likelihood

    @property
    def names(self) -> list[str]:
        """The parameters, and then their effects as `parameter:covariate`."""
        return coefficient_names(self.solution.form, self.cohort.terms)

    @property
    def transforms(self) -> list[str]:
        """The scale on which each parameter is estimated. An effect adds to its parameter's."""
        own = [term.transform for term in self.solution.form.terms]
        return own + ["identity"] * (len(self.names) - len(own))

    @property
    def parameters(self) -> dict[str, float]:
        """The estimates on their natural scale."""
        return dict(
            zip(self.names, natural(self.solution.estimate, self.transforms).tolist(), strict=True)
        )

    @property
    def knots(self) -> tuple[float, ...]:
        """A spline's knots in log time, with the boundary ones."""
        return self.solution.form.knots

    @property
    def covariance(self) -> pd.DataFrame:
        """The inverse of the observed information, on the scales of `transforms`; NaN if labelled."""
        matrix = self.solution.covariance
        return pd.DataFrame(math.nan if matrix is None else matrix, self.names, self.names)

    @property
    def cholesky(self) -> pd.DataFrame:
        """The lower triangular L with L L' = covariance."""
        matrix = self.solution.covariance
        return pd.DataFrame(
            math.nan if matrix is None else np.linalg.cholesky(matrix), self.names, self.names
        )

    def status(self) -> dict[str, Any]:
        """The columns of `models.csv` that describe the fit."""
        solution, count = self.solution, len(self.names)
        return {
            "converged": solution.converged,
            "log_likelihood": self.log_likelihood,
            "aic": 2 * count - 2 * self.log_likelihood,
            "bic": math.log(self.cohort.n_patients) * count - 2 * self.log_likelihood,
            "group": solution.form.group,
            "parameters": count,
            "boundary": solution.boundary,
            "collapsed": solution.collapsed,
            "ranked": not solution.note,
            "note": solution.note,
        }

    def to_frame(self) -> pd.DataFrame:
        """Estimates with 95% Wald intervals; then each on its estimation scale, with its standard error."""
        theta, error = self.solution.estimate, np.sqrt(np.diag(self.covariance))
        limits = natural(theta + np.outer([-Z_95, Z_95], error), self.transforms)
        columns = {
            "estimate": list(self.parameters.values()),
            "lower": limits[0],
            "upper": limits[1],
        }
        return pd.DataFrame(
            {
                "parameter": self.names,
                **columns,
                "transform": self.transforms,
                "transformed": theta,
                "se": error,
            }
        )

    def curve(self, arm: object = None, *, at: Mapping[str, Any] | None = None) -> SurvivalCurve:
        """An arm's curve: the mean over the trial's patients, all given the covariates in `at`."""
        if not np.isfinite(self.solution.estimate).all():
            raise InputError(f"{self.name} has no curve: {self.solution.note}.")
        return self.curves(self.solution.estimate[None], arm, at)

    def curves(
        self, coefficients: np.ndarray, arm: object, at: Mapping[str, Any] | None
    ) -> SurvivalCurve:
        """The same, with a lane for each row of coefficients. Several lanes have fewer profiles."""
        form, cohort = self.solution.form, self.cohort
        profiles, members = profiles_of(
            cohort.covariates(arm, at),
            effects_of(form, self.solution.estimate[None])[0],
            PROFILES if len(coefficients) == 1 else PROFILES_FOR_DRAWS,
        )
        return SurvivalCurve(
            self.name,
            form,
            with_covariates(form, coefficients, profiles),
            cohort.time_unit,
            cohort.population_at(at),
            members if len(profiles) > 1 else None,
        )

    def draw(self, count: int, seed: int = 0) -> np.ndarray:
        """[draws, parameters] from the estimate's normal distribution; none if the fit is labelled.

        Draws are replaced if a spline's survival would rise, or if the data rule them out.
        """
        check_draws(count, seed)
        estimate, form = self.solution.estimate, self.solution.form
        kept, generator = np.empty((0, len(estimate))), self._generator(seed)
        if self.solution.covariance is not None:
            # A change of unit adds a spline's slope to its intercept. With the intercept factored
            # last, the same draws give the same curves in any unit.
            factor = np.flip(np.linalg.cholesky(np.flip(self.solution.covariance)))
            for _ in range(_MOST_ROUNDS):
                if (needed := count - len(kept)) <= 0:
                    break
                size = min(count, 2 * needed + 32)
                draws = estimate + generator.standard_normal((size, len(estimate))) @ factor.T
                draws = draws[form.valid(draws[:, : len(form.terms)])]
                # Most fits have no such draws, which a few are enough to show.
                if len(kept) or not self._credible(draws[:_PROBE]).all():
                    draws = draws[self._credible(draws)]
                kept = np.vstack([kept, draws])
        return kept[:count]

    def refit(self, replicates: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Estimates from resampled patients, on the scales of `transforms`, and which converged."""
        check_draws(replicates, seed)
        if not (replicates and self.solution.converged):
            raise InputError(
                f"A bootstrap of {self.name} needs at least one replicate and a fit that converged."
            )
        sample, generator = self.cohort.sample, self._generator(seed)
        refit = refit_spline if isinstance(self.solution.form, Spline) else refit_parametric
        step = max(1, _WEIGHTS_AT_ONCE // len(sample.time))
        found = [
            refit(self.solution, sample, sample.resample(min(step, replicates - done), generator))
            for done in range(0, replicates, step)
        ]
        estimates, converged = (np.concatenate(part) for part in zip(*found, strict=True))
        if converged.mean() < 0.95:
            message = (
                f"{(~converged).sum():,} of {replicates:,} refits of {self.name} did not converge."
            )
            warnings.warn(message, ResultWarning, stacklevel=3)
        return estimates, converged

    def bootstrap(self, replicates: int = 1000, *, seed: int = 0) -> pd.DataFrame:
        """`replicate`, `converged` and the parameters, refitted to patients resampled within arms.

        Each refit starts from this fit and keeps its knots.
        """
        estimates, converged = self.refit(replicates, seed)
        table = pd.DataFrame(natural(estimates, self.transforms), columns=self.names)
        return pd.concat(
            [pd.DataFrame({"replicate": range(replicates), "converged": converged}), table], axis=1
        )

    def _credible(self, draws: np.ndarray) -> np.ndarray:
        """Which draws stay near the fitted survival while patients are at risk.

        A poorly known parameter is far from normal: a cure fraction of 3% gets draws near 100%.
        """
        credible, sample = np.ones(len(draws), bool), self.cohort.sample
        for number, arm in zip(np.unique(sample.arm), self.cohort.arms, strict=False):
            own = sample.arm == number
            ends = np.repeat(sample.time[own], sample.weight[own].astype(int)) * sample.span
            shares = np.linspace(0.1, 0.9, 9)
            curve = self.curves(np.vstack([self.solution.estimate, draws]), arm, None)
            survival = np.exp(-curve.hazards(np.quantile(ends, shares))[1]).clip(max=1)
            # Peto's error of a Kaplan-Meier curve, on the scale where it is nearly constant.
            error = np.sqrt(survival[0] / (4 * len(ends) * (1 - shares)))
            angle = np.arcsin(np.sqrt(survival))
            credible &= (np.abs(angle[1:] - angle[0]) <= _RULED_OUT * error).all(axis=1)
        return credible

    def _generator(self, seed: int) -> np.random.Generator:
        # Arms that are fitted apart need independent draws, or their difference would seem too sure.
        return np.random.default_rng([seed, int(self.cohort.sample.arm.min())])


def check_draws(count: int, seed: int) -> None:
    """Refuse a number of draws, or a seed, that cannot be used."""
    seed_words(seed)
    if not (isinstance(count, int | np.integer) and 0 <= count <= MOST_DRAWS):
        raise InputError(
            f"Draws and replicates must be a whole number from 0 to {MOST_DRAWS:,}, not {count}."
        )
