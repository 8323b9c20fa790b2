"""Maximising a likelihood that is only known with Monte Carlo noise.

The work goes in rounds. Each draws afresh, holds the draws fixed, and takes a few L-BFGS steps in
coordinates whitened by the patients' scores. Draws are doubled as the gains sink into the noise.
"""

import functools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import jax
import numpy as np

from tgisim.base.errors import listing
from tgisim.base.runtime import find_devices, on_device
from tgisim.fitting._group import Machine
from tgisim.fitting._likelihood import IMPOSSIBLE
from tgisim.fitting._marginal import DRAWS_PER_CHUNK, Evaluation, Marginal
from tgisim.fitting._space import Space

_WARM_UP_CHUNKS = 4
_MOST_ROUGH_ROUNDS = 80
_LONGEST_STEP = 1.0
_REMEMBERED_STEPS = 12
# With more parameters than this, remembered steps make a fit stop short on its flat ridges.
_FEW_PARAMETERS = 20
_HOPELESS = -1e3
# With this much noise for each parameter, the mean of two rounds is off by about an eighth of an SE.
_NOISE_FOR_EACH = 0.03
# Until the other parameters have settled, no spread or error may collapse below this share.
_ROUGH_FLOOR = np.log(0.08)
RIDGE = 0.2
"""Added to the information, so that a flat direction neither runs away nor counts as noise."""
Secants = deque[tuple[np.ndarray, np.ndarray]]
"""Steps in theta, each with the fall in the gradient over it on fixed draws."""


@final
@dataclass(frozen=True, kw_only=True)
class Stopping:
    """When a fit stops.

    Parameters
    ----------
    tolerance
        Rounds must gain less than this in -2 log-likelihood, and Monte Carlo noise must be
        expected to cost less than twice this, or than 0.03 for each parameter.
    min_draws, max_draws
        The fewest draws for each patient in a round that confirms the maximum, and the most.
    max_rounds
        The most rounds.
    """

    tolerance: float = 0.2
    min_draws: int = 1024
    max_draws: int = 16384
    max_rounds: int = 200


class Point(NamedTuple):
    """An evaluation in terms of the free parameters' theta."""

    theta: np.ndarray
    evaluation: Evaluation
    log_likelihood: float
    scores: np.ndarray
    """[parameters, patients]."""
    weights: np.ndarray

    @property
    def gradient(self) -> np.ndarray:
        """The total score."""
        return self.scores @ self.weights

    @property
    def information(self) -> np.ndarray:
        """The scores' outer product."""
        return (self.scores * self.weights) @ self.scores.T


@final
@dataclass(frozen=True, eq=False)
class Objective:
    """The log likelihood as a function of theta, with a weight for each patient."""

    marginal: Marginal
    space: Space
    weights: np.ndarray

    def at(self, theta: np.ndarray, chunks: range) -> Point:
        """Evaluate with given draws. The likelihood is -inf where the model breaks down."""
        evaluation = self.marginal.evaluate(self.space.values(theta), chunks)
        scores = evaluation.score[self.space.free] * self.space.slopes(theta)[:, None]
        total = float(evaluation.log_likelihood @ self.weights)
        sound = np.isfinite(total) and np.isfinite(scores).all()
        return Point(theta, evaluation, total if sound else -np.inf, scores, self.weights)

    def score_noise(self, point: Point) -> np.ndarray:
        """[parameters, chunks x patients], whose outer product is the scores' Monte Carlo variance."""
        errors = point.evaluation.score_errors[:, self.space.free]
        errors = errors * self.space.slopes(point.theta)[:, None] * point.weights
        return np.concatenate(list(errors), axis=1)

    def noise(self, point: Point) -> float:
        """The -2 log-likelihood that the draws' noise is expected to cost."""
        errors = self.score_noise(point)
        curvature = point.information + RIDGE * self.space.centring.T @ self.space.centring
        return float(np.trace(np.linalg.solve(curvature, errors @ errors.T)))


class Maximum(NamedTuple):
    """Where the search ended."""

    theta: np.ndarray
    problem: str | None
    """Why it is not a maximum, and what to try."""
    rounds: int
    noise: float


def maximise(
    objective: Objective,
    theta: np.ndarray,
    stopping: Stopping,
    *,
    warm: bool = False,
    tick: Callable[[int], None] = lambda _: None,
) -> Maximum:
    """Climb from theta. `warm` says that it is near the maximum, with proposals adapted there."""
    marginal, space = objective.marginal, objective.space
    most_chunks = max(stopping.max_draws, stopping.min_draws) // DRAWS_PER_CHUNK
    theta = np.clip(theta, space.lower, space.upper)
    # Without random effects there is no noise, and the maximum can be found precisely.
    tolerance = min(stopping.tolerance, 1e-3) if marginal.exact else stopping.tolerance
    rounds = 0
    if not warm:
        theta = _settled_start(objective, theta)
        theta, rounds = _rough_phase(
            objective, theta, min(stopping.max_rounds, _MOST_ROUGH_ROUNDS), tick
        )
    fewest = max(marginal.fewest_chunks, 2)
    n_chunks, quiet, noise = fewest, [], np.inf  # type: ignore[var-annotated]
    secants: Secants = deque(maxlen=_REMEMBERED_STEPS * (len(theta) <= _FEW_PARAMETERS))
    while rounds < stopping.max_rounds:
        rounds += 1
        tick(1)
        chunks = marginal.fresh_chunks(n_chunks)
        first = objective.at(theta, chunks)
        if not first.log_likelihood > IMPOSSIBLE:
            return Maximum(theta, BROKEN, rounds, noise)
        noise = objective.noise(first)
        negligible = max(4 * noise, tolerance)
        many = len(chunks) * DRAWS_PER_CHUNK >= stopping.min_draws
        # With many parameters the noise is worth several units, which a flat ridge can hide behind.
        on_trust = min(negligible / 2, 5 * tolerance if many else np.inf)
        theta, gain, last = climb(
            objective, first, chunks, space.lower, RIDGE, 8, on_trust, secants
        )
        if not warm or gain >= 4 * len(theta) or len(chunks) > 2 * fewest:
            marginal.adapt(last.evaluation, hasty=False)
        unsettled = marginal.problem.data.patients.index[last.evaluation.unsettled]
        enough = (
            many and noise < max(2 * tolerance, _NOISE_FOR_EACH * len(theta)) and unsettled.empty
        )
        if gain >= negligible:
            quiet = []
        elif enough or len(chunks) >= most_chunks:
            quiet.append(theta)
            if len(quiet) == 2:
                problem = _DRAW_LIMIT.format(noise=noise)
                if not unsettled.empty:
                    problem = _UNSETTLED.format(patients=listing(unsettled))
                return Maximum(np.mean(quiet, axis=0), None if enough else problem, rounds, noise)
        else:
            quiet, n_chunks = [], 2 * len(chunks)
    return Maximum(theta, _ROUND_LIMIT, rounds, noise)


BROKEN = (
    "The likelihood is 0 or not a number for some patient. Check the equations for a log or a "
    "division that can fail, and give starting values nearer the data."
)
_DRAW_LIMIT = (
    "The draw limit was reached with Monte Carlo noise still worth {noise:.1f} in -2 "
    "log-likelihood. Raise max_draws, or fix the parameters that the data say little about."
)
_UNSETTLED = (
    "The draws never found the random effects of patient {patients}. Check those scans for a "
    "mistake, and that the residual error is not held far under what the scans need."
)
_ROUND_LIMIT = (
    "The likelihood was still rising at the limit on rounds. Fit again from these estimates, or "
    "simplify the model: a parameter may be running off to 0 or infinity."
)


def _settled_start(objective: Objective, theta: np.ndarray) -> np.ndarray:
    """The given start; or the automatic one, if the given one all but rules out some patient."""
    marginal, space = objective.marginal, objective.space
    fresh, point = marginal.snapshot(), settle(objective, theta)
    automatic = np.clip(space.theta(space.automatic[space.free]), space.lower, space.upper)
    if point.evaluation.log_likelihood.min() > _HOPELESS or np.array_equal(automatic, theta):
        return theta
    adapted = marginal.snapshot()
    marginal.restore(fresh, marginal.fresh_chunks(1).stop)
    if settle(objective, automatic).log_likelihood > point.log_likelihood:
        return automatic
    marginal.restore(adapted, marginal.fresh_chunks(1).stop)
    return theta


def settle(objective: Objective, theta: np.ndarray) -> Point:
    """Adapt the proposals at fixed parameters, until the effective sample size stops rising."""
    marginal, before = objective.marginal, 0.0
    for count in range(1, 41):
        point = objective.at(theta, marginal.fresh_chunks(1))
        marginal.adapt(point.evaluation, hasty=True)
        size = _typical_size(point.evaluation) / marginal.fewest_chunks
        if marginal.exact or (count >= _WARM_UP_CHUNKS and not size < 12 and size < 1.3 * before):
            break
        before = size
    return point


def _rough_phase(
    objective: Objective, theta: np.ndarray, most_rounds: int, tick: Callable[[int], None]
) -> tuple[np.ndarray, int]:
    marginal, space = objective.marginal, objective.space
    floor = np.where(space.has_role("sd", "error"), np.minimum(_ROUGH_FLOOR, theta), -np.inf)
    lower, calm = np.maximum(space.lower, floor), 0
    rounds = 0
    while rounds < most_rounds and calm < 2:
        rounds += 1
        tick(1)
        chunks = marginal.fresh_chunks(1)
        last = first = objective.at(theta, chunks)
        if first.log_likelihood == -np.inf:
            break
        gain = np.inf
        if first.log_likelihood > IMPOSSIBLE:
            theta, gain, last = climb(objective, first, chunks, lower, 0.5, 3, 0)
        marginal.adapt(last.evaluation, hasty=True)
        calm = calm + 1 if gain <= len(theta) else 0
    return theta, rounds


def climb(
    objective: Objective,
    first: Point,
    chunks: range,
    lower: np.ndarray,
    ridge: float,
    most_steps: int,
    negligible: float,
    secants: Secants | None = None,
) -> tuple[np.ndarray, float, Point]:
    """L-BFGS on fixed draws: the new theta, its gain in 2 x log-likelihood, and the last point.

    A step that promises a negligible gain is taken on trust, and ends the round. `secants`
    carries what is learnt of the curvature from one round to the next.
    """
    upper, centring, gradient = objective.space.upper, objective.space.centring, first.gradient
    blocked = ((first.theta <= lower) & (gradient < 0)) | ((first.theta >= upper) & (gradient > 0))
    secants = deque() if secants is None else secants
    basis = _whitening(_curvature(first.information, secants), gradient, ~blocked, ridge, centring)
    search = _Lbfgs(objective.marginal.machine, basis.shape[1])
    point, position, trusted = first, np.zeros(basis.shape[1]), 0.0
    theta = first.theta
    for _ in range(most_steps if basis.size else 0):
        slope = basis.T @ point.gradient
        step = search.direction(position, slope)
        step = step if step @ slope > 0 else slope
        step = step * min(1, _LONGEST_STEP / max(np.abs(centring @ basis @ step).max(), 1e-300))
        if step @ slope < negligible and np.abs(centring @ basis @ step).max() < 0.3:
            theta, trusted = np.clip(point.theta + basis @ step, lower, upper), step @ slope
            break
        for _ in range(5):
            trial = objective.at(np.clip(point.theta + basis @ step, lower, upper), chunks)
            if trial.log_likelihood > IMPOSSIBLE:
                secants.append((trial.theta - point.theta, point.gradient - trial.gradient))
            promised = max((trial.theta - point.theta) @ point.gradient, 0)
            risen = trial.log_likelihood > point.log_likelihood + 0.05 * promised
            if risen or promised < negligible / 2:
                break
            step = 0.35 * step
        if not risen:
            break
        rise = 2 * (trial.log_likelihood - point.log_likelihood)
        point, position, theta = trial, position + step, trial.theta
        if (
            _typical_size(point.evaluation) < 0.5 * _typical_size(first.evaluation)
            or rise < 0.25 * negligible
        ):
            break
    return theta, 2 * (point.log_likelihood - first.log_likelihood) + trusted, point


def _curvature(information: np.ndarray, secants: Secants) -> np.ndarray:
    """The scores' information, with a BFGS update for each step that does not contradict it wildly.

    The information alone can be off by a factor of 2 along a ridge, and rounds then zigzag.
    """
    for step, fall in secants:
        expected = information @ step
        if step @ fall > 0.2 * step @ expected > 0:
            information = information + np.outer(fall, fall) / (step @ fall)
            information = information - np.outer(expected, expected) / (step @ expected)
    return information


def _whitening(
    information: np.ndarray,
    gradient: np.ndarray,
    free: np.ndarray,
    ridge: float,
    centring: np.ndarray,
) -> np.ndarray:
    """Columns along which the curvature is about 1, with damping for any overlong Newton step."""
    information, gradient = information[np.ix_(free, free)], gradient[free]
    centring, damping = centring[np.ix_(free, free)], ridge + 1e-12 * np.diag(information)
    for _ in range(10):
        damped = information + (centring.T * damping) @ centring
        step = np.abs(centring @ np.linalg.solve(damped, gradient)) / _LONGEST_STEP
        if not (step > 1).any():
            break
        damping = damping * np.where(step > 1, 2 * step, 1)
    basis = np.zeros((len(free), free.sum()))
    basis[free] = np.linalg.inv(np.linalg.cholesky(damped)).T
    return basis


def _typical_size(evaluation: Evaluation) -> float:
    return float(np.exp(np.log(evaluation.sample_size).mean()))


def prepare_optimiser(machine: Machine) -> None:
    """Compile the optimiser's step, which another thread can do beside the likelihood's kernel."""
    _Lbfgs(machine, 1).direction(np.zeros(1), np.ones(1))


@functools.cache
def _lbfgs() -> Any:
    import optax  # Only fitting needs it, and it takes a tenth of a second to import.

    return optax.lbfgs(learning_rate=1.0, memory_size=8, scale_init_precond=False, linesearch=None)


def _next_step(_: None, position: Any, gradient: Any, state: Any) -> Any:
    return _lbfgs().update(gradient, state, position)


@final
class _Lbfgs:
    """Ascent directions from `optax.lbfgs`, padded so that most models share its compilation."""

    def __init__(self, machine: Machine, size: int) -> None:
        self.machine, self.padding, self.size = machine, (0, -size % 128), size
        self.state: Any = None

    def direction(self, position: np.ndarray, slope: np.ndarray) -> np.ndarray:
        arguments = [np.pad(position, self.padding), np.pad(-slope, self.padding)]
        device = find_devices("cpu")[0]
        with on_device(device):
            if self.state is None:
                self.state = _initial_state(len(arguments[0]))
            kernel = self.machine.compiler.kernel(_next_step, None, device, *arguments, self.state)
            step, self.state = kernel(*arguments, self.state)
        return np.asarray(step)[: self.size]


@functools.cache
def _initial_state(size: int) -> Any:
    shapes = jax.eval_shape(_lbfgs().init, np.zeros(size))
    return jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)
