"""Newton's method for concave regression likelihoods, with one data set in each lane.

This is NumPy: a thousand refits finish sooner than one kernel would compile.
"""

import abc
from typing import NamedTuple, Self

import numpy as np

_MOST_STEPS = 100
_LONGEST_STEP = 8.0
# Keeps the step finite along a direction that a resample leaves without information.
_RIDGE = 1e-10


class AbstractLikelihood(abc.ABC):
    """A log likelihood of ``x @ coefficients``. `x` is [lanes or 1, patients, terms]."""

    x: np.ndarray

    @abc.abstractmethod
    def value_and_gradient(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log likelihood and its gradient, at [lanes, terms] coefficients."""

    @abc.abstractmethod
    def information(self, coefficients: np.ndarray) -> np.ndarray:
        """The negative Hessian, as [lanes, terms, terms]."""

    @abc.abstractmethod
    def take(self, lanes: np.ndarray) -> Self:
        """The likelihood of the lanes where a mask is true."""

    def predictor(self, coefficients: np.ndarray) -> np.ndarray:
        """The linear predictor, as [lanes, patients]."""
        if len(self.x) == 1:
            return coefficients @ self.x[0].T
        return (self.x @ coefficients[..., None])[..., 0]

    def summed(self, weights: np.ndarray) -> np.ndarray:
        """Each term's sum over the patients, with [lanes, patients] weights."""
        return weights @ self.x[0] if len(self.x) == 1 else (weights[:, None] @ self.x)[:, 0]

    def reach(self) -> np.ndarray:
        """How far a unit of each coefficient moves the predictor of the first lane's patients."""
        return np.abs(self.x[:1]).max(axis=1)


class Maximum(NamedTuple):
    """Each lane's estimate."""

    coefficients: np.ndarray
    log_likelihood: np.ndarray
    information: np.ndarray
    """From a late step. Call `information` at the coefficients for standard errors."""
    converged: np.ndarray
    infinite: np.ndarray
    """By lane and term: the likelihood keeps rising as this coefficient grows without bound."""


def solve_within(information: np.ndarray, right: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Solve for the free terms of [lanes, terms, columns]; the others get 0."""
    matrix = np.where(free[:, :, None] & free[:, None, :], information, 0)
    diagonal = np.arange(free.shape[1])
    matrix[:, diagonal, diagonal] += np.where(free, _RIDGE, 1)
    return np.linalg.solve(matrix, right * free[..., None])


def maximise(
    likelihood: AbstractLikelihood,
    start: np.ndarray,
    free: np.ndarray | None = None,
    *,
    rough: bool = False,
) -> Maximum:
    """Maximise over the `free` terms, from [lanes, terms] starting values.

    Columns should be centred and of about unit spread. `rough` is for resamples: it stops within
    a hundredth of a standard error, and keeps a Hessian for as long as it converges quickly.
    """
    free = np.ones(start.shape, bool) if free is None else free
    point, reach = start.astype(float), likelihood.reach()
    with np.errstate(all="ignore"):
        value, gradient = likelihood.value_and_gradient(point)
        information = likelihood.information(point)
        best = Maximum(
            point.copy(), value.copy(), information.copy(), value > np.inf, np.zeros_like(free)
        )
        lanes, damping, before = np.arange(len(point)), np.ones(len(point)), value * 0 + np.inf
        for count in range(_MOST_STEPS + 1):
            step = solve_within(information, gradient[..., None], free)[..., 0]
            gain, moves = np.abs((step * gradient).sum(axis=1)), np.abs(step) * reach
            converged = gain < (1e-4 if rough else 1e-8)
            done = converged | ~np.isfinite(gain) | (count == _MOST_STEPS)
            if done.any():
                size = np.abs(point) * reach
                largest = size >= 0.5 * size.max(axis=1, keepdims=True)
                infinite = np.where(converged[:, None], moves > 0.2, largest)
                last = (point + step, value + gain / 2, information, converged, infinite)
                for whole, part in zip(best, last, strict=True):
                    whole[lanes[done]] = part[done]
                if done.all():
                    break
                likelihood = likelihood.take(~done)
                state = (lanes, point, value, gradient, information, free, step, moves)
                lanes, point, value, gradient, information, free, step, moves = (
                    part[~done] for part in state
                )
                gain, before, damping = gain[~done], before[~done], damping[~done]
            length = damping * np.minimum(1, _LONGEST_STEP / moves.max(axis=1))
            trial = point + length[:, None] * step
            new_value, new_gradient = likelihood.value_and_gradient(trial)
            better = np.isfinite(new_value) & (new_value >= value - 1e-12 * np.abs(value))
            point[better], value[better] = trial[better], new_value[better]
            gradient[better], damping = new_gradient[better], np.where(better, 1, damping / 2)
            stale = (gain > 0.1 * before) | (not rough)
            if stale.any():
                information[stale] = likelihood.take(stale).information(point[stale])
            before = gain
    return best
