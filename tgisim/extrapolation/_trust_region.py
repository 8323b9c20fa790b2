"""Many small maximisations at once, by Newton's method in a trust region with bounds.

These likelihoods have saddles and ridges. `survival.maximise` is for concave ones only.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]
Objective = Callable[[np.ndarray, np.ndarray], Derivatives]
"""From [lanes, parameters] and those lanes' numbers to values, gradients and Hessians."""

_FLAT = 1e-3
_PATIENCE = 6


class Maxima(NamedTuple):
    """Where each lane ended."""

    point: np.ndarray
    value: np.ndarray
    hessian: np.ndarray
    converged: np.ndarray


def maximise(
    objective: Objective,
    start: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    *,
    iterations: int = 200,
    tolerance: float = 1e-9,
) -> Maxima:
    """Climb until the gain that Newton's method still expects is below the tolerance.

    No lane ever ends below its start. A parameter with equal bounds is fixed.
    """
    point, lanes = np.clip(start, lower, upper), np.arange(len(start))
    lower, upper = np.broadcast_to(lower, point.shape), np.broadcast_to(upper, point.shape)
    radius, converged = np.ones(len(point)), np.zeros(len(point), bool)
    idle, identity = np.zeros(len(point), int), np.eye(point.shape[1])
    with np.errstate(all="ignore"):
        value, gradient, hessian = _checked(objective(point, lanes))
        lanes = lanes[np.isfinite(value)]
        for iteration in range(iterations + 1):
            x, g, low, high = point[lanes], gradient[lanes], lower[lanes], upper[lanes]
            free = ~(((x <= low) & (g <= 0)) | ((x >= high) & (g >= 0)))
            information = np.where(free[:, None] & free[..., None], -hessian[lanes], identity)
            curvature, axes = np.linalg.eigh(information)
            slope = ((g * free)[:, None] @ axes)[:, 0]
            expected = 0.5 * (slope**2 / (np.abs(curvature) + _FLAT)).sum(axis=1)
            # Along a ridge that runs off to a limit, the gains only dwindle.
            stalled = idle[lanes] >= _PATIENCE
            done = ((expected < tolerance) & (curvature[:, 0] > -_FLAT)) | (
                stalled & (expected < 1e-3)
            )
            converged[lanes] = done
            going = ~done & (radius[lanes] > 1e-9)
            if iteration == iterations or not going.any():
                break
            lanes, x, g = lanes[going], x[going], g[going]
            move = axes[going] @ _step(slope[going], curvature[going], radius[lanes])[..., None]
            trial = np.clip(x + move[..., 0] * free[going], low[going], high[going])
            step = trial - x
            hoped = (step * (g + 0.5 * (hessian[lanes] @ step[..., None])[..., 0])).sum(axis=1)
            found = _checked(objective(trial, lanes))
            gain, length = found[0] - value[lanes], np.linalg.norm(move[..., 0], axis=1)
            better = gain > 0
            grown = np.where(
                gain > 0.7 * hoped, np.maximum(radius[lanes], 2 * length), radius[lanes]
            )
            radius[lanes] = np.where(
                better & (gain > 0.2 * hoped), np.minimum(grown, 8), 0.35 * length
            )
            idle[lanes] = np.where(gain > 2e-5, 0, idle[lanes] + 1)
            for kept, new in zip((point, value, gradient, hessian), (trial, *found), strict=True):
                kept[lanes[better]] = new[better]
    return Maxima(point, value, hessian, converged)


def _checked(found: Derivatives) -> Derivatives:
    value, gradient, hessian = found
    finite = np.isfinite(value + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))
    return np.where(finite, value, -np.inf), gradient, hessian


def _step(slope: np.ndarray, curvature: np.ndarray, radius: np.ndarray) -> np.ndarray:
    """The step along each axis of the Hessian, damped until it is no longer than the radius."""
    size = np.abs(curvature) + 1e-9
    # At a saddle the slope gives no lead, so lean the way that the surface bends upwards.
    least = np.where(curvature < -_FLAT, 0.1 * size * radius[:, None], 0)
    slope = np.copysign(np.maximum(np.abs(slope), least), slope)
    for _ in range(4):
        squares = (slope / size) ** 2
        total = squares.sum(axis=1)
        damping = (np.sqrt(total) / radius - 1) * total / (squares / size).sum(axis=1)
        size = size + np.fmax(damping, 0)[:, None]
    return slope / size
