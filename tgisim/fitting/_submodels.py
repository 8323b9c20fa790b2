"""Models nested in one large model, compared on common draws with one compilation.

A submodel holds some of the large model's parameters at given values. Two submodels are climbed on
the very same draws, so most of the Monte Carlo noise cancels in their likelihood ratio.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import NamedTuple, final

import numpy as np

from tgisim.base.errors import InputError
from tgisim.data import TrialData
from tgisim.fitting._closing import Uncertainty, uncertainty
from tgisim.fitting._group import Machine
from tgisim.fitting._marginal import softmax
from tgisim.fitting._optimiser import RIDGE, Objective, Point, Stopping, climb, maximise
from tgisim.fitting._problem import pose
from tgisim.fitting._refits import adapted_objective
from tgisim.models import Model

Held = Mapping[str, float]
"""The parameters that a submodel does not estimate, with their values."""

LEVELS = (2, 8, 48)
"""The chunks of draws at each level of accuracy."""
_NEGLIGIBLE = (0.4, 0.1, 0.01)
_MOST_CLIMBS = 12
_MOVING = Stopping(tolerance=2.0, min_draws=256, max_rounds=60)


class Statistic(NamedTuple):
    """A chi-square statistic, and its error from Monte Carlo noise and an unfinished climb."""

    value: float
    error: float


class _Summit(NamedTuple):
    """A submodel's maximum on one set of draws."""

    values: np.ndarray
    log_likelihood: float
    shares: np.ndarray
    """[chunks, patients]: each chunk's share of the patient's likelihood."""
    unfinished: float


@final
class Submodels:
    """Stands at the maximum of one submodel, and weighs its neighbours."""

    def __init__(self, model: Model, data: TrialData, held: Held, machine: Machine) -> None:
        """The model's values must be at or near a maximum, with "auto" for effects of 0."""
        self.problem = pose(model, data)
        self.whole = adapted_objective(self.problem, machine)
        self.marginal, self.names = self.whole.marginal, list(self.problem.model.values)
        self.values = self.whole.space.start
        self._stand(held)

    def _stand(self, held: Held) -> None:
        self.held = dict(held)
        self._draws = [self.marginal.fresh_chunks(1 if self.marginal.exact else n) for n in LEVELS]
        self._summits: dict[tuple[frozenset[tuple[str, float]], int], _Summit] = {}
        self._covariances: dict[int, tuple[Uncertainty, np.ndarray]] = {}
        self._scored: Point | None = None

    def move(self, held: Held) -> None:
        """Go to the maximum of another submodel, and adapt the proposals there."""
        known = self._summits.get((frozenset(held.items()), 0))
        objective, theta = self._objective(held, self.values if known is None else known.values)
        if known is None:
            maximum = maximise(objective, theta, _MOVING, warm=True)
            if maximum.problem is not None:
                raise InputError(f"A fit along the way did not converge. {maximum.problem}")
            theta = maximum.theta
        else:
            point = objective.at(theta, self.marginal.fresh_chunks(2))
            self.marginal.adapt(point.evaluation, hasty=False)
        self.values = objective.space.values(theta)
        self._stand(held)

    def estimates(self, held: Held | None = None, level: int = 0) -> dict[str, float]:
        """Every parameter's value at a submodel's maximum; by default the present one's."""
        values = self._summit(self.held if held is None else held, level).values
        return dict(zip(self.names, values.tolist(), strict=True))

    def likelihood_ratio(self, held: Held, level: int) -> Statistic:
        """Twice the log likelihood of another submodel's maximum, less the present one's."""
        here, there = self._summit(self.held, level), self._summit(held, level)
        n = len(here.shares)
        variance = 4 * ((there.shares - here.shares) ** 2).sum() * n / max(n - 1, 1)
        error = np.sqrt(variance + here.unfinished**2 + there.unfinished**2)
        return Statistic(2 * (there.log_likelihood - here.log_likelihood), float(error))

    def foresee(self, names: Collection[str]) -> float:
        """The likelihood ratio that the patients' scores lead one to expect from freeing these held
        parameters (a score test), or from holding these free ones at 0 (a Wald test)."""
        space = self.whole.space
        if self._scored is None:
            theta = space.theta(self._summit(self.held, 0).values[space.free])
            self._scored = self.whole.at(theta, self._draws[0])
        point, labels = self._scored, np.array([entry.name for entry in space.entries])
        asked = np.isin(labels, list(names))
        used = asked | ~np.isin(labels, list(self.held))
        curvature = point.information + RIDGE * space.centring.T @ space.centring
        inverse = np.linalg.inv(curvature[np.ix_(used, used)])
        freeing = all(name in self.held for name in names)
        step = (inverse @ point.gradient[used] if freeing else point.theta[used])[asked[used]]
        return float(step @ np.linalg.solve(inverse[np.ix_(asked[used], asked[used])], step))

    def wald(self, names: Collection[str], level: int) -> Statistic:
        """The Wald test that these free parameters are 0; itself 0 if they are not identified."""
        objective, theta = self._objective(self.held, self._summit(self.held, level).values)
        if level not in self._covariances:
            point = objective.at(theta, self._draws[level])
            found = self._covariances[0][0] if level else None
            # A Hessian takes its own draws, so it is as good at the first level as at the last.
            if found is None or found.method == "scores":
                found = uncertainty(objective, point, "auto")
            noise = np.nan_to_num(found.covariance) @ objective.score_noise(point)
            self._covariances[level] = found, noise
        (covariance, *_), noise = self._covariances[level]
        asked = np.array([entry.name in names for entry in objective.space.entries])
        block = covariance[np.ix_(asked, asked)]
        if np.isnan(block).any():
            return Statistic(0.0, 0.0)
        slope = np.linalg.solve(block, theta[asked])
        return Statistic(
            float(theta[asked] @ slope), float(2 * np.linalg.norm(slope @ noise[asked]))
        )

    def _objective(self, held: Held, values: np.ndarray) -> tuple[Objective, np.ndarray]:
        whole, start = self.whole.space, values.copy()
        start[[self.names.index(name) for name in held]] = list(held.values())
        kept = np.flatnonzero([entry.name not in held for entry in whole.entries])
        space = dataclasses.replace(
            whole,
            entries=[whole.entries[index] for index in kept],
            free=whole.free[kept],
            scale=whole.scale[kept],
            start=start,
            centring=whole.centring[np.ix_(kept, kept)],
        )
        theta = np.clip(space.theta(start[space.free]), space.lower, space.upper)
        return dataclasses.replace(self.whole, space=space), theta

    def _summit(self, held: Held, level: int) -> _Summit:
        key = frozenset(held.items()), level
        if key not in self._summits:
            start = self.values
            if level:
                start = self._summit(held, level - 1).values
            elif held != self.held:
                start = self._summit(self.held, 0).values
            self._summits[key] = self._climb(held, start, level)
        return self._summits[key]

    def _climb(self, held: Held, start: np.ndarray, level: int) -> _Summit:
        objective, theta = self._objective(held, start)
        chunks, negligible = self._draws[level], _NEGLIGIBLE[-1 if self.marginal.exact else level]
        scored = self._scored
        if level == 0 and scored is not None and held.items() < self.held.items():
            # A larger model starts where this one ends, and that point has every score.
            kept = np.isin(self.whole.space.free, objective.space.free)
            last = scored._replace(theta=scored.theta[kept], scores=scored.scores[kept])
        else:
            last = objective.at(theta, chunks)
        top, left = last.log_likelihood, np.inf
        for _ in range(_MOST_CLIMBS if np.isfinite(top) else 0):
            first = last
            theta, gain, last = climb(
                objective, first, chunks, objective.space.lower, RIDGE, 12, negligible
            )
            top = first.log_likelihood + gain / 2
            # A last step taken on trust shows that little was left; so does a climb that stalls.
            left = gain if np.array_equal(theta, last.theta) else 2 * (top - last.log_likelihood)
            if left < negligible:
                break
        with np.errstate(all="ignore"):
            shares = np.nan_to_num(softmax(last.evaluation.by_chunk)[0])
        unfinished = max(left / 2, negligible / 4) if np.isfinite(top) else 0.0
        return _Summit(objective.space.values(theta), top, shares, unfinished)
