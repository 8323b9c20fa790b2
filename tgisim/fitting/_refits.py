"""Many fits near one that is known, which share its compilation and its adapted proposals."""

from typing import NamedTuple, final

import numpy as np

from tgisim.fitting._marginal import Machine, Marginal
from tgisim.fitting._optimiser import Objective, Stopping, maximise, settle
from tgisim.fitting._problem import pose
from tgisim.fitting._result import Fit
from tgisim.fitting._space import space_of

# Noise worth 1 in -2 log-likelihood, over all parameters, widens a bootstrap by a percent or two.
_RESAMPLE_STOPPING = Stopping(tolerance=1.0, min_draws=256)
_CHUNKS_FOR_EACH = 2**14


class Refit(NamedTuple):
    """Every parameter's value, and why it is not a maximum if it is not."""

    values: dict[str, float]
    problem: str | None


@final
class Refitter:
    """Refits a joint fit's model to resamples of its patients. Use one from one thread at a time."""

    def __init__(self, fit: Fit, machine: Machine) -> None:
        self.problem = pose(fit.model, fit.data)
        self.space, self.marginal = space_of(self.problem), Marginal(self.problem, machine)
        self.theta = self.space.theta(self.space.start[self.space.free])
        objective = Objective(self.marginal, self.space, np.ones(len(fit.data.patients)))
        settle(objective, self.theta)
        for count in (2, 4):
            point = objective.at(self.theta, self.marginal.fresh_chunks(count))
            self.marginal.adapt(point.evaluation, hasty=False)
        self._adapted = self.marginal.snapshot()

    def resampled(self, counts: np.ndarray, number: int) -> Refit:
        """The fit when each patient of `problem.data` counts this many times.

        It depends on the counts and on `number`, and not on what was refitted before.
        """
        self.marginal.restore(self._adapted, (number + 1) * _CHUNKS_FOR_EACH % 2**32)
        objective = Objective(self.marginal, self.space, counts.astype(float))
        maximum = maximise(objective, self.theta, _RESAMPLE_STOPPING, warm=True)
        values = self.space.values(maximum.theta).tolist()
        return Refit(dict(zip(self.problem.model.values, values, strict=True)), maximum.problem)
