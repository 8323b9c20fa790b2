"""The logistic model."""

from typing import final

import numpy as np

from tgisim.survival import AbstractLikelihood


def expit(x: np.ndarray) -> np.ndarray:
    """The chance that has these log odds. SciPy's is not vectorised, and slows the bootstrap."""
    return 1 / (1 + np.exp(-np.maximum(x, -700)))


@final
class LogisticLikelihood(AbstractLikelihood):
    """The log likelihood of [lanes or 1, patients] outcomes. `x` holds the intercept's column."""

    def __init__(
        self, x: np.ndarray, outcome: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        self.x, self._outcome = x, outcome.astype(float, copy=False)
        self._weights = np.ones((1, x.shape[1])) if weights is None else weights

    def take(self, lanes: np.ndarray) -> "LogisticLikelihood":
        if lanes.all():
            return self
        parts = (self.x, self._outcome, self._weights)
        return LogisticLikelihood(*(part if len(part) == 1 else part[lanes] for part in parts))

    def value_and_gradient(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predictor = np.minimum(self.predictor(coefficients), 700)
        odds = np.exp(predictor)
        total = 1 + odds
        value = np.vecdot(self._weights, self._outcome * predictor - np.log(total))
        return value, self.summed(self._weights * (self._outcome - odds / total))

    def information(self, coefficients: np.ndarray) -> np.ndarray:
        chance = expit(self.predictor(coefficients))
        return (self.x * (self._weights * chance * (1 - chance))[..., None]).mT @ self.x
