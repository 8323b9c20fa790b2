"""The adaptive lasso, tuned on BIC along its exact path, with one data set in each lane.

It maximises ``loglik(b) - penalty * sum(|b| / |unpenalised b|)``. While the same terms are in the
model, a smaller penalty only raises the likelihood, so BIC is least at a knot, where the next term
is about to enter. The path is therefore walked from knot to knot, and needs no grid.
"""

from typing import NamedTuple

import numpy as np

from tgisim.survival import AbstractLikelihood, Maximum, solve_within

_LONGEST_STEP = 4.0
_STEPS_PER_TERM = 40


class Selection(NamedTuple):
    """Each lane's best knot."""

    coefficients: np.ndarray
    unshrunk: np.ndarray
    """The selected terms after one Newton step without the penalty."""
    penalty: np.ndarray
    bic: np.ndarray
    converged: np.ndarray


def adaptive_lasso(
    likelihood: AbstractLikelihood,
    full: Maximum,
    free: np.ndarray,
    unpenalised: np.ndarray,
    log_size: np.ndarray,
    *,
    rough: bool = False,
) -> Selection:
    """Select among the `free` terms of [lanes, terms]. BIC charges `log_size` for each."""
    weights = np.where(unpenalised, 0, 1 / np.maximum(np.abs(full.coefficients), 1e-12))
    deviance, reach = -2 * full.log_likelihood, likelihood.reach()
    best = Selection(
        full.coefficients.copy(),
        full.coefficients.copy(),
        np.zeros(len(free)),
        deviance + log_size * (free & ~unpenalised).sum(axis=1),
        np.zeros(len(free), bool),
    )
    active = free & unpenalised
    point, signs = full.coefficients * active, np.zeros(free.shape)
    lanes, before, damping = np.arange(len(free)), np.full(len(free), np.inf), np.ones(len(free))
    done = (active == free).all(axis=1)
    with np.errstate(all="ignore"):
        information = likelihood.information(point)
        for _ in range(_STEPS_PER_TERM * (free.shape[1] + 2)):
            if done.any():
                best.converged[lanes[done]] = True
                if done.all():
                    break
                likelihood = likelihood.take(~done)
                state = (lanes, point, signs, active, information, before, damping)
                lanes, point, signs, active, information, before, damping = (
                    part[~done] for part in state
                )
            value, gradient = likelihood.value_and_gradient(point)
            knot = _next_knot(
                point, gradient, information, active, signs, weights[lanes], free[lanes]
            )
            step = knot.coefficients - point
            gain = np.vecdot(step, (information @ step[..., None])[..., 0])
            arrived = gain < (4e-3 if rough else 1e-14)
            bic = -2 * (value + np.vecdot(gradient, step)) + gain
            bic += log_size[lanes] * (signs != 0).sum(axis=1)
            improved = arrived & (bic < best.bic[lanes])
            for whole, part in zip(best[:4], (*knot[:3], bic), strict=True):
                whole[lanes[improved]] = part[improved]

            damping = np.where(gain < before, np.minimum(1, 1.5 * damping), damping / 2)
            length = np.minimum(damping, _LONGEST_STEP / (np.abs(step) * reach).max(axis=1))
            point = point + np.where(arrived, 1, length)[:, None] * step
            rows = np.flatnonzero(arrived)
            signs[rows, knot.term[rows]] = knot.sign[rows]
            active[rows, knot.term[rows]] = knot.sign[rows] != 0
            point *= active
            stale = ((gain > 0.15 * before) & ~arrived) | (not rough)
            if stale.any():
                information[stale] = likelihood.take(stale).information(point[stale])
            before = np.where(arrived, np.inf, gain)
            # No model with this many terms can win, even with the full model's likelihood.
            hopeless = (
                deviance[lanes] + log_size[lanes] * (signs != 0).sum(axis=1) > best.bic[lanes]
            )
            whole_model = (active == free[lanes]).all(axis=1) | (knot.penalty == 0)
            done = arrived & (whole_model | (hopeless & rough))
    return best


class _Knot(NamedTuple):
    coefficients: np.ndarray
    unshrunk: np.ndarray
    penalty: np.ndarray
    term: np.ndarray
    sign: np.ndarray
    """The sign with which the term enters, or 0 if it leaves."""


def _next_knot(
    point: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
    active: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    free: np.ndarray,
) -> _Knot:
    """Where a term next enters or leaves, if the likelihood is quadratic around the point."""
    pull = gradient + (information @ point[..., None])[..., 0]
    # At a penalty of t the coefficients are base - t drift, and each gradient is linear in t.
    line = solve_within(information, np.stack([pull, signs * weights], -1), active)
    base, drift, change = line[..., 0], line[..., 1], information @ line
    offset, slope = (pull - change[..., 0]) / weights, change[..., 1] / weights
    side = np.sign(offset)
    enters = np.where(free & ~active & (side * slope < 1), np.abs(offset) / (1 - side * slope), 0)
    penalties = np.where(signs * drift < 0, base / drift, enters)
    term, rows = penalties.argmax(axis=1), np.arange(len(point))
    penalty = np.maximum(penalties[rows, term], 0)
    sign = np.where(active[rows, term], 0, side[rows, term])
    coefficients = base - penalty[:, None] * drift
    coefficients[rows, term] *= penalty == 0
    return _Knot(coefficients, base, penalty, term, sign)
