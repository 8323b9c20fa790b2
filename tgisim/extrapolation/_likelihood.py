"""The likelihood of parametric models, with a different model in each lane if need be.

With background hazard b, a distribution gives a record the likelihood (b + h)^event exp(-H), and a
mixture gives it the weighted sum of its parts' likelihoods. The cured have h = H = 0.
"""

from collections.abc import Sequence
from typing import final

import numpy as np
from scipy.special import expit

from tgisim.extrapolation._distributions import pairs
from tgisim.extrapolation._forms import Parametric
from tgisim.extrapolation._sample import Sample
from tgisim.extrapolation._trust_region import Derivatives

LIMIT = 20.0
"""The bound on log rates, log scales, logits and effects, on the working scale."""
_POINTS_AT_ONCE = 1 << 15
_SHAPE = (-np.log(50), np.log(50))
_BOUNDS = {
    ("weibull", "shape"): _SHAPE,
    ("loglogistic", "shape"): _SHAPE,
    ("lognormal", "sigma"): _SHAPE,
    ("generalized_gamma", "sigma"): _SHAPE,
    ("generalized_gamma", "q"): (-np.arcsinh(12), np.arcsinh(12)),
    ("gamma", "shape"): (np.log(0.01), np.log(2500)),
    # The family holds exp(shape t) at e^30.
    ("gompertz", "shape"): (-np.arcsinh(1000), np.arcsinh(29.9)),
}


@final
class Likelihood:
    """An objective for `maximise`.

    Every lane has the same places: the share's logit, two parts of `width` parameters, and the
    effects on the share and on each part. Those that a lane's model lacks are fixed at 0.
    """

    def __init__(
        self, forms: Sequence[Parametric], sample: Sample, weights: np.ndarray | None = None
    ) -> None:
        self.sample, self.weights = sample, weights
        distinct = {form: number for number, form in enumerate(dict.fromkeys(forms))}
        own = np.array([distinct[form] for form in forms])
        self.parts = list(dict.fromkeys(part for form in distinct for part in form.parts))
        self.width = max(len(part.names) for part in self.parts)
        self.size = 1 + 2 * self.width + 3 * len(sample.covariates)
        numbers = [[*map(self.parts.index, form.parts), -1][:2] for form in distinct]
        self.part = np.array(numbers)[own]
        self.mixed = np.array([form.mixed for form in distinct])[own]
        places = [self._places(form) for form in distinct]
        self.places = [places[number] for number in own]
        """For each lane, where its model's own coefficients go."""
        bounds = np.zeros((len(distinct), self.size, 2))
        for form, number in distinct.items():
            bounds[number, places[number]] = -LIMIT, LIMIT
            for side, part in enumerate(form.parts):
                for place, name in enumerate(part.names, start=1 + side * self.width):
                    bounds[number, place] = _BOUNDS.get((part.family, name), (-LIMIT, LIMIT))
        self.lower, self.upper = bounds[own, :, 0], bounds[own, :, 1]

    def _places(self, form: Parametric) -> np.ndarray:
        places = [0] * form.mixed
        for side, part in enumerate(form.parts):
            places += range(1 + side * self.width, 1 + side * self.width + len(part.names))
        for target in range(not form.mixed, 1 + len(form.parts)):
            places += range(self.size)[self._effects(target)]
        return np.array(places)

    def _effects(self, target: int) -> slice:
        count = len(self.sample.covariates)
        return slice(1 + 2 * self.width + target * count, 1 + 2 * self.width + (target + 1) * count)

    def spread(self, starts: Sequence[np.ndarray]) -> np.ndarray:
        """Each lane's own coefficients in their places. Effects that are left off start at 0."""
        points = np.zeros((len(starts), self.size))
        for point, places, start in zip(points, self.places, starts, strict=True):
            point[places[: len(start)]] = start
        return points

    def __call__(self, points: np.ndarray, lanes: np.ndarray) -> Derivatives:
        step = max(1, _POINTS_AT_ONCE // len(self.sample.time))
        found = [
            self._derivatives(points[i : i + step], lanes[i : i + step])
            for i in range(0, len(lanes), step)
        ]
        value, gradient, hessian = (np.concatenate(x) for x in zip(*found, strict=True))
        return value, gradient, hessian

    def membership(self, points: np.ndarray) -> np.ndarray:
        """[lanes, records]: the chance that a record belongs to the second part."""
        lanes = np.arange(len(points))
        terms = self._terms(points, lanes, 2)
        return expit(self._logit(points) + terms[0, 1] - terms[0, 0])

    def _logit(self, points: np.ndarray) -> np.ndarray:
        x = self.sample.covariates
        return points[:, :1] + points[:, self._effects(0)] @ x if len(x) else points[:, :1]

    def _terms(self, points: np.ndarray, lanes: np.ndarray, sides: int) -> np.ndarray:
        """[value, gradient and Hessian; sides; lanes; records] of each part's log-likelihood."""
        sample, width, x = self.sample, self.width, self.sample.covariates
        part = self.part[lanes, :sides].T.ravel()
        working = np.concatenate(
            [points[:, 1 + s * width : 1 + (s + 1) * width] for s in range(sides)]
        )
        effects = np.concatenate([points[:, self._effects(1 + s)] for s in range(sides)])
        terms = np.zeros((1 + width + len(pairs(width)), len(part), len(sample.time)))
        terms[0, part < 0] = sample.event * sample.log_background
        columns = sample.time[None], sample.event[None], sample.log_background[None]
        for number in np.unique(part[part >= 0]):
            rows, size = np.flatnonzero(part == number), len(self.parts[number].names)
            offset = effects[rows] @ x if len(x) else 0 * columns[0]
            found = self.parts[number].log_likelihoods(working[rows, :size], offset, *columns)
            terms[: 1 + size, rows] = found[: 1 + size]
            terms[1 + width : width + len(found) - size, rows] = found[1 + size :]
        return terms.reshape(len(terms), sides, len(lanes), -1)

    def _derivatives(self, points: np.ndarray, lanes: np.ndarray) -> Derivatives:
        width, x, mixed = self.width, self.sample.covariates, self.mixed[lanes, None]
        weight = self.sample.weight[None] if self.weights is None else self.weights[lanes]
        terms = self._terms(points, lanes, 1 + mixed.any())
        gradient, hessian = np.zeros_like(points), np.zeros((len(points), self.size, self.size))
        value, shares = terms[0, 0], [weight]
        if mixed.any():
            logit = np.where(mixed, self._logit(points), -np.inf)
            prior, odds = expit(logit), logit + terms[0, 1] - value
            small = np.exp(-np.minimum(np.abs(odds), 300))
            value = (
                np.where(odds > 0, logit + terms[0, 1], value)
                + np.log1p(small)
                - np.logaddexp(0, logit)
            )
            second = np.where(odds > 0, 1, small) / (1 + small) * (odds > -300)
            shares = [weight * (1 - second), weight * second]
            # The derivative of the log odds of membership.
            lean = np.empty((self.size, *value.shape))
            lean[0], lean[1 : 1 + width] = 1, -terms[1 : 1 + width, 0]
            lean[1 + width : 1 + 2 * width] = terms[1 : 1 + width, 1]
            for target, place in enumerate((0, 1, 1 + width)):
                lean[self._effects(target)] = lean[place] * x[:, None]
            hessian += (lean * (shares[0] * second)).transpose(1, 0, 2) @ lean.transpose(1, 2, 0)
            own = np.stack([shares[1] - weight * prior, -weight * prior * (1 - prior) + 0 * value])
            self._add(gradient, hessian, own, np.ones_like(weight), 0, 0, 1)
        for side, share in enumerate(shares):
            self._add(gradient, hessian, terms[1:, side], share, 1 + side, 1 + side * width, width)
        return (value * weight).sum(axis=1), gradient, hessian

    def _add(
        self,
        gradient: np.ndarray,
        hessian: np.ndarray,
        terms: np.ndarray,
        weight: np.ndarray,
        target: int,
        start: int,
        width: int,
    ) -> None:
        """Add up the records' derivatives in one block of parameters, and in its effects."""
        sums = (terms.transpose(1, 0, 2) @ weight[..., None])[..., 0]
        rows, columns = start + np.array(pairs(width)).T
        gradient[:, start : start + width] += sums[:, :width]
        hessian[:, rows, columns] += sums[:, width:]
        hessian[:, columns, rows] = hessian[:, rows, columns]
        if len(x := self.sample.covariates):
            effects = self._effects(target)
            gradient[:, effects] += (terms[0] * weight) @ x.T
            hessian[:, effects, effects] += ((terms[width] * weight)[:, None] * x) @ x.T
            for index in range(width):
                crossed = (terms[width + pairs(width).index((index, 0))] * weight) @ x.T
                hessian[:, start + index, effects] += crossed
                hessian[:, effects, start + index] += crossed
