"""The whole of development (impute, screen, fit, select), on the training set or its resamples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, final

import numpy as np

from tgisim.prognostic._baseline import group_test
from tgisim.prognostic._candidates import Candidates
from tgisim.prognostic._imputation import impute_by_svm, typical_values
from tgisim.prognostic._lasso import Selection, adaptive_lasso
from tgisim.prognostic._logistic import LogisticLikelihood, expit
from tgisim.prognostic._sample import Sample
from tgisim.survival import AbstractLikelihood, CoxLikelihood, Maximum, maximise, solve_within


class Prepared(NamedTuple):
    """Each lane's data, ready to fit. Terms are standardised, and a logistic model's first is 1."""

    rows: np.ndarray
    x: np.ndarray
    typical: np.ndarray
    """[lanes, variables]: what stands in for a missing value when scoring."""
    p: np.ndarray | None
    """[lanes, variables]: the univariate screen's p-values."""
    free: np.ndarray
    """[lanes, terms]: past the screen, and not constant."""


@final
@dataclass(frozen=True, eq=False)
class Pipeline:
    """A training set and the choices that turn it into a score."""

    sample: Sample
    candidates: Candidates
    lasso: bool
    svm: bool
    screen: float | None
    continuous: str = "rank"

    @property
    def n_fixed(self) -> int:
        """The number of intercepts, which come before the terms."""
        return int(self.sample.slots is None)

    def prepare(self, rows: np.ndarray, *, whole: bool = False) -> Prepared:
        """Impute and screen [lanes, patients] sorted rows. `whole` also finds what only reports need."""
        candidates, sample = self.candidates, self.sample
        gaps: Any = np.isnan(candidates.values).any(axis=0)
        typical = typical_values(candidates, rows, gaps | whole)
        known, absent = self._design
        x = known[rows]
        if self.svm and gaps.any():
            for lane, own in enumerate(rows):
                slots = None if sample.slots is None else sample.slots[own]
                filled = impute_by_svm(candidates, own, typical[lane], sample.event[own], slots)
                x[lane, :, self.n_fixed :] = candidates.standard(filled)
        elif gaps.any():
            lanes, places = np.nonzero(absent.sum(axis=1)[rows])
            x[lanes, places] += absent[rows[lanes, places]] * self.padded(typical)[lanes]
        # A term is constant if no patient differs from the first.
        free: Any = (x != x[:, :1]).any(axis=1)
        free[:, : self.n_fixed] = True
        p = self._univariate(rows, x, free) if whole or self.screen is not None else None
        if p is not None and self.screen is not None:
            free[:, self.n_fixed :] &= (p < self.screen)[:, candidates.owner]
        return Prepared(rows, x, typical, p, free)

    def likelihood(
        self, x: np.ndarray, rows: np.ndarray, weights: np.ndarray | None = None
    ) -> AbstractLikelihood:
        """The Cox or logistic likelihood of some rows."""
        if self.sample.slots is None:
            return LogisticLikelihood(x, self.sample.event[rows], weights)
        return CoxLikelihood(x, self.sample.slots[rows], weights)

    def select(
        self, likelihood: AbstractLikelihood, full: Maximum, prepared: Prepared, rough: bool
    ) -> Selection:
        """The adaptive lasso's choice, or without a penalty the full model."""
        free = np.broadcast_to(prepared.free, full.coefficients.shape)
        # A Cox model's information grows with its events, so they are the sample size of its BIC.
        event = self.sample.event[prepared.rows]
        size = np.broadcast_to((event | bool(self.n_fixed)).sum(axis=1), len(free))
        log_size = np.log(np.maximum(size, 1))
        if not self.lasso:
            bic = log_size * (free.sum(axis=1) - self.n_fixed) - 2 * full.log_likelihood
            return Selection(full.coefficients, full.coefficients, 0 * bic, bic, full.converged)
        fixed = np.arange(free.shape[1])[None] < self.n_fixed
        chosen = adaptive_lasso(likelihood, full, free, fixed, log_size, rough=rough)
        return chosen._replace(converged=chosen.converged & full.converged)

    def refit(
        self, prepared: Prepared, start: np.ndarray, weights: np.ndarray | None = None
    ) -> tuple[AbstractLikelihood, Maximum, Selection]:
        """Fit resamples, or reweightings of one sample, from the training set's full model."""
        likelihood = self.likelihood(prepared.x, prepared.rows, weights)
        n_lanes = len(prepared.x if weights is None else weights)
        free = np.broadcast_to(prepared.free, (n_lanes, len(start)))
        full = maximise(likelihood, start[None] * free, free, rough=True)
        return likelihood, full, self.select(likelihood, full, prepared, rough=True)

    def scores(self, coefficients: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """[lanes, patients]: each lane's score of the training set, blind to its outcomes."""
        known, absent = self._design
        return coefficients @ known.T + (coefficients * self.padded(typical)) @ absent.T

    def risks(self, scores: np.ndarray, hazards: np.ndarray) -> np.ndarray:
        """[horizons, lanes, patients] risks, given the [lanes, horizons] `hazards`."""
        if self.n_fixed:
            return expit(scores)[None]
        return 1 - np.exp(-hazards.T[..., None] * np.exp(scores))

    def hazards(
        self, likelihood: Any, coefficients: np.ndarray, rows: np.ndarray, times: Any
    ) -> np.ndarray:
        """[lanes, times]: the cumulative hazard at the centre. A logistic model has none."""
        if self.n_fixed:
            return np.zeros((len(rows), 0))
        steps = np.pad(likelihood.cumulative_hazard(coefficients), ((0, 0), (1, 0)))
        passed = np.searchsorted(self.sample.time, times, side="right")
        return np.take_along_axis(steps, np.stack([own.searchsorted(passed) for own in rows]), 1)

    def padded(self, values: np.ndarray) -> np.ndarray:
        """The model's columns from [rows, variables]."""
        terms = self.candidates.standard(values)
        return np.pad(terms, ((0, 0), (self.n_fixed, 0)), constant_values=1)

    @cached_property
    def _design(self) -> tuple[np.ndarray, np.ndarray]:
        """The model's columns with 0 for a missing value, and 1 where there is one."""
        x = self.padded(self.candidates.values)
        return np.nan_to_num(x), np.isnan(x).astype(float)

    def _univariate(self, rows: np.ndarray, x: np.ndarray, free: np.ndarray) -> np.ndarray:
        from scipy.special import chdtrc

        candidates = self.candidates
        p = np.empty((len(rows), len(candidates.names)))
        if self.n_fixed:
            for lane, variable in np.ndindex(p.shape):
                values, outcome = (
                    candidates.values[rows[lane], variable],
                    self.sample.event[rows[lane]],
                )
                p[lane, variable] = group_test(
                    values, outcome, candidates.discrete[variable], self.continuous
                )[1]
            return p
        likelihood, zero = self.likelihood(x, rows), np.zeros(free.shape)
        gradient, information = likelihood.value_and_gradient(zero)[1], likelihood.information(zero)
        for variable in range(p.shape[1]):
            own = np.flatnonzero(candidates.owner == variable)
            block = information[:, own[:, None], own]
            step = solve_within(block, gradient[:, own, None], free[:, own])[..., 0]
            p[:, variable] = chdtrc(free[:, own].sum(axis=1), np.vecdot(step, gradient[:, own]))
        return p
