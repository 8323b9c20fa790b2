"""Fitting Royston-Parmar splines, among those whose survival never rises."""

import dataclasses
import itertools
from typing import final

import numpy as np

from tgisim.extrapolation._forms import Spline
from tgisim.extrapolation._sample import Sample
from tgisim.extrapolation._solution import Solution, coefficient_names, undetermined
from tgisim.extrapolation._trust_region import Derivatives, Maxima, maximise

# The barrier holds the slope above this margin on a grid, and so above 0 between its points.
_MARGIN = 5e-4
_GRID = 200
_POINTS_AT_ONCE = 1 << 15


@final
class _Problem:
    """One spline's likelihood, in a basis that is orthonormal over the data."""

    def __init__(self, form: Spline, sample: Sample) -> None:
        self.form, self.sample, self.size = form, sample, len(form.terms)
        self.log_time = np.log(sample.time)
        basis, derivative = form.basis(self.log_time + np.log(sample.span))
        share = sample.weight / sample.weight.sum()
        self.matrix = np.eye(self.size + len(sample.covariates))
        self.matrix[: self.size, : self.size] = np.linalg.inv(
            np.linalg.qr((basis * np.sqrt(share)).T, "r")
        )
        self.value = self.matrix.T @ np.vstack([basis, sample.covariates])
        self.slope = self.matrix[: self.size].T @ derivative
        grid = np.concatenate([np.linspace(a, b, _GRID) for a, b in itertools.pairwise(form.knots)])
        self.grid = self.matrix[: self.size].T @ form.basis(grid)[1]

    def line(self) -> np.ndarray:
        """The working point of a straight line near the exponential fit."""
        sample, gamma = self.sample, np.zeros(len(self.matrix))
        rate = (sample.weight @ sample.event) / (sample.weight @ sample.time) / sample.span
        gamma[:2] = np.array([np.log(rate), 1]) * (0.6 if self.form.scale == "probit" else 1)
        return np.linalg.solve(self.matrix, gamma)

    def solve(
        self, start: np.ndarray, weights: np.ndarray, tolerance: float
    ) -> tuple[Maxima, np.ndarray]:
        """The maximum under each row of weights, and whether it is held back from rising."""
        found = self._climb(np.tile(start, (len(weights), 1)), weights, 0, tolerance)
        held = ~(found.converged & self.form.valid(found.point @ self.matrix[: self.size].T))
        if held.any():
            point = np.tile(self.line(), (held.sum(), 1))
            for barrier in (1, 3e-2, 1e-3, 3e-5):
                again = self._climb(point, weights[held], barrier, tolerance)
                point = again.point
            # A steep spline can still dip between the grid's points; a little of the line lifts it.
            least = self.form.least_slope(point @ self.matrix[: self.size].T)
            point += 2 * np.maximum(-least, 0)[:, None] * (self.line() - point)
            for kept, new in zip(found, again, strict=True):
                kept[held] = new
            found.value[held] = self._derivatives(point, weights[held], 0)[0]
            found.converged[held] &= self.form.valid(point @ self.matrix[: self.size].T)
            held[held] = least < 20 * _MARGIN
        return found, held

    def _climb(
        self, start: np.ndarray, weights: np.ndarray, barrier: float, tolerance: float
    ) -> Maxima:
        def objective(points: np.ndarray, lanes: np.ndarray) -> Derivatives:
            return self._derivatives(points, weights[lanes], barrier)

        limit = np.full(start.shape[1], np.inf)
        return maximise(objective, start, -limit, limit, iterations=150, tolerance=tolerance)

    def _derivatives(self, points: np.ndarray, weight: np.ndarray, barrier: float) -> Derivatives:
        dead, s = self.sample.event > 0, points @ self.value
        slope = np.where(dead, points @ self.slope, 1)
        cumulative, log_rate = self.form.link(s)
        rate = np.exp(log_rate)
        # The first and second derivatives of log_rate in s.
        if self.form.scale == "probit":
            first, second = rate - s, rate * (rate - s) - 1
        else:
            first, second = (
                (1 - rate, rate * (rate - 1)) if self.form.scale == "odds" else (1 + 0 * s, 0 * s)
            )
        log_hazard = log_rate + np.log(slope) - self.log_time
        total = np.logaddexp(log_hazard, self.sample.log_background)
        excess = dead * np.exp(log_hazard - total)
        doubt = excess * (1 - excess)
        value = (weight * (dead * total - cumulative)).sum(axis=1)
        gradient = (weight * (excess * first - rate)) @ self.value.T + (
            weight * excess / slope
        ) @ self.slope.T
        crossed = _outer(weight * doubt * first / slope, self.value, self.slope)
        hessian = (
            _outer(
                weight * (doubt * first**2 + excess * second - rate * first), self.value, self.value
            )
            - _outer(weight * (excess / slope) ** 2, self.slope, self.slope)
            + crossed
            + crossed.transpose(0, 2, 1)
        )
        if barrier:
            room, strength = points @ self.grid - _MARGIN, barrier / self.grid.shape[1]
            value = value + strength * np.log(room).sum(axis=1)
            gradient += strength / room @ self.grid.T
            hessian -= _outer(strength / room**2, self.grid, self.grid)
        return value, gradient, hessian


def _outer(weight: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (weight[:, None] * left) @ right.T


def fit_spline(form: Spline, sample: Sample, covariates: list[str]) -> Solution:
    """The maximum, with knots at equally spaced quantiles of the log death times."""
    knots = sample.death_quantiles(np.linspace(0, 1, form.n_inner + 2)) + np.log(sample.span)
    form = dataclasses.replace(form, knots=tuple(knots.tolist()))
    names = coefficient_names(form, covariates)
    if np.diff(knots).min() < 1e-8 or len(np.unique(sample.time[sample.event > 0])) < len(knots):
        nothing, note = (
            np.full(len(names), np.nan),
            "too few distinct death times to place the knots",
        )
        return Solution(form, nothing, None, np.nan, False, False, False, note, nothing)
    problem = _Problem(form, sample)
    found, held = problem.solve(problem.line(), sample.weight[None], 1e-9)
    jacobian, converged = sample.unstandardise(form) @ problem.matrix, bool(found.converged[0])
    if not converged:
        note = "no maximum was reached"
    elif held[0]:
        note = "the excess hazard touches 0: a free spline would make survival rise"
    else:
        note = undetermined(-found.hessian[0], names)
    covariance = None if note else jacobian @ np.linalg.inv(-found.hessian[0]) @ jacobian.T
    flags, value = (
        (converged, converged and bool(note), False),
        float(found.value[0]) + sample.constant,
    )
    return Solution(
        form, jacobian @ found.point[0], covariance, value, *flags, note, found.point[0]
    )


def refit_spline(
    solution: Solution, sample: Sample, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Estimates at the same knots under each row of weights, and whether they converged."""
    assert isinstance(solution.form, Spline)
    problem, step = _Problem(solution.form, sample), max(1, _POINTS_AT_ONCE // len(sample.time))
    found = [
        problem.solve(solution.working, weights[i : i + step], 1e-6)[0]
        for i in range(0, len(weights), step)
    ]
    jacobian = sample.unstandardise(solution.form) @ problem.matrix
    return np.concatenate([f.point for f in found]) @ jacobian.T, np.concatenate(
        [f.converged for f in found]
    )
