"""After the climb: an accurate likelihood, standard errors, and what the data leave open."""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from tgisim.fitting._marginal import Marginal, softmax
from tgisim.fitting._optimiser import Objective, Point
from tgisim.models import solves_exactly

StandardErrors = Literal["auto", "scores", "hessian", "sandwich"]
STANDARD_ERRORS = ("auto", "scores", "hessian", "sandwich")

_MOST_CHUNKS = 512
_HESSIAN_CHUNKS = 8
# The scores' outer product overstates errors unless there are many patients for each parameter.
_PATIENTS_FOR_SCORES = 12
_PROBE_CHUNKS = 4
# Of the curvature that the scores promise. Under it, their errors are a quarter or more too small.
_LEAST_CURVATURE = 0.75
# On theta's scale, a standard error of 2 is an interval of 50 times either way.
_VAGUE = 2.0


def target_error(n_patients: int) -> float:
    """The Monte Carlo error to aim for, which is just under 0.3 in -2 log-likelihood.

    Beyond 1,000 patients it grows with the root of their number, or the work would with its square.
    """
    return 0.14 * max(n_patients / 1000, 1) ** 0.5


def accurate_log_likelihood(
    marginal: Marginal, values: np.ndarray, first: np.ndarray, *, refined: bool
) -> tuple[float, float]:
    """The log likelihood and its Monte Carlo error, from the `first` chunks and, if it is to be
    `refined`, as many more as bring that to its target."""
    by_chunk, target = first, target_error(first.shape[1]) ** 2
    while True:
        shares, total = softmax(by_chunk)
        n = len(by_chunk)
        variance = ((shares - 1 / n) ** 2).sum() * n / max(n - 1, 1)
        needed = min(int(n * variance / target), _MOST_CHUNKS, 4 * n)
        if not (refined and needed > 1.2 * n):
            # The log of an unbiased mean is low by half its variance.
            return float((total - np.log(n)).sum() + variance / 2), float(np.sqrt(variance))
        more = marginal.log_likelihoods(values, marginal.fresh_chunks(needed - n))
        by_chunk = np.concatenate([by_chunk, more])


def _changed_by(
    marginal: Marginal, values: np.ndarray, setting: Callable[[int], None], finer: int, present: int
) -> float:
    """How much a finer setting moves -2 log-likelihood, on the same draws."""
    chunks, totals = marginal.fresh_chunks(2), []
    for each in (finer, present):
        setting(each)
        totals.append(softmax(marginal.log_likelihoods(values, chunks))[1].sum())
    return float(2 * abs(totals[0] - totals[1]))


def refine(marginal: Marginal, values: np.ndarray, tolerance: float) -> bool:
    """Allow more ODE steps, or halve the hazards' panels, if that matters here. Says whether it did."""
    model, solver = marginal.problem.model, marginal.machine.solver
    checks = []
    if not solves_exactly(model.kinetics, solver, marginal.problem.data.doses is not None):
        set_limit = functools.partial(setattr, marginal, "step_limit")
        checks.append(
            (set_limit, min(4 * marginal.step_limit, solver.max_steps), marginal.step_limit)
        )
    if any(hazard.links for hazard in model.hazards.values()):
        checks.append((marginal.split_panels, 2 * marginal.splits, marginal.splits))  # type: ignore[arg-type]
    for setting, finer, present in checks:
        if (
            finer > present
            and not _changed_by(marginal, values, setting, finer, present) < tolerance
        ):
            setting(finer)
            return True
    return False


class Uncertainty(NamedTuple):
    """On theta's scale. Rows are NaN for a parameter on a boundary or not identified."""

    covariance: np.ndarray
    boundary: np.ndarray
    unidentified: np.ndarray
    method: str


def uncertainty(objective: Objective, point: Point, method: StandardErrors) -> Uncertainty:
    """The estimates' covariance. Nothing is repaired: a flat direction loses its errors."""
    space, theta = objective.space, point.theta
    noise = objective.score_noise(point)
    scores = point.information - noise @ noise.T
    boundary = (theta <= space.lower + 1e-6) | (theta >= space.upper - 1e-6)
    if method == "auto":
        method = "scores" if len(point.weights) >= _PATIENTS_FOR_SCORES * len(theta) else "hessian"
        if _misfits(objective, theta, *_inverse(scores, ~boundary, space.centring)):
            method = "sandwich"
    curvature = scores if method == "scores" else _hessian(objective, point, ~boundary)
    near_zero = space.has_role("sd", "error", "share") & (theta < np.log(0.3))
    near_one = space.has_role("correlation", "share") & (np.abs(theta) > 2)
    boundary |= (near_zero | near_one) & _inverse(curvature, ~boundary, space.centring)[1]
    covariance, unidentified = _inverse(curvature, ~boundary, space.centring)
    if method == "sandwich":
        covariance = covariance @ scores @ covariance
    withheld = boundary | unidentified
    covariance[withheld], covariance[:, withheld] = np.nan, np.nan
    return Uncertainty(covariance, boundary, unidentified, method)


def _misfits(
    objective: Objective, theta: np.ndarray, covariance: np.ndarray, vague: np.ndarray
) -> bool:
    """Whether the scores spread more than the likelihood's curvature allows under a right model.

    Only the errors, the spreads and each hazard's baseline are probed, where outliers show first.
    """
    marginal, space = objective.marginal, objective.space
    groups = [space.has_role("error"), space.has_role("sd")]
    groups += [
        space.has_role("typical")
        & np.array([entry.hazard == name for entry in space.entries], bool)
        for name in marginal.problem.model.hazards
    ]
    chunks, errors = marginal.fresh_chunks(_PROBE_CHUNKS), np.sqrt(np.diag(covariance))

    def height(at: np.ndarray) -> float:
        return softmax(marginal.log_likelihoods(space.values(at), chunks))[1] @ objective.weights

    top = functools.cache(lambda: height(theta))
    for group in groups:
        # The likelihood is far from quadratic in a parameter that is poorly known.
        known = group & ~vague & (errors > 0) & (errors < 0.2)
        if known.any():
            weights = known / np.where(known, errors, 1)
            step = covariance @ weights / np.sqrt(weights @ covariance @ weights)
            if 2 * top() - height(theta + step) - height(theta - step) < _LEAST_CURVATURE:
                return True
    return False


def _inverse(
    curvature: np.ndarray, chosen: np.ndarray, centring: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The inverse among the chosen parameters, and which of them it leaves vague.

    A direction that does not curve down counts as very wide, so it marks all who share in it.
    """
    inner = np.ix_(chosen, chosen)
    back = np.linalg.inv(centring[inner])
    values, vectors = np.linalg.eigh(back.T @ curvature[inner] @ back)
    centred = vectors / np.maximum(values, 0.01) @ vectors.T
    inverse, vague = np.zeros_like(curvature), np.zeros_like(chosen)
    inverse[inner], vague[chosen] = back @ centred @ back.T, np.diag(centred) > _VAGUE**2
    return inverse, vague


def _hessian(objective: Objective, point: Point, free: np.ndarray) -> np.ndarray:
    """Minus the Hessian, by differences of the score on fixed draws, a quarter of an SE apart."""
    marginal, inner = objective.marginal, np.ix_(free, free)
    chunks = marginal.fresh_chunks(1 if marginal.exact else _HESSIAN_CHUNKS)
    values, vectors = np.linalg.eigh(point.information[inner])
    steps = np.zeros((len(free), free.sum()))
    steps[free] = 0.25 * vectors / np.sqrt(np.maximum(values, 0) + 4)
    changes = [
        (
            objective.at(point.theta - step, chunks).gradient
            - objective.at(point.theta + step, chunks).gradient
        )
        / 2
        for step in steps.T
    ]
    whitened = np.nan_to_num(np.reshape(changes, steps.T.shape) @ steps)
    back = np.linalg.inv(steps[free])
    hessian = np.zeros((len(free), len(free)))
    hessian[inner] = back.T @ (whitened + whitened.T) / 2 @ back
    return hessian
