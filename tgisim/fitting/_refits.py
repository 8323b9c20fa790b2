"""Many fits near one that is known, which share its compilation and its adapted proposals."""

from typing import NamedTuple, final

import numpy as np

from tgisim.fitting._closing import refine
from tgisim.fitting._fit import MOST_SPLITS
from tgisim.fitting._group import Machine
from tgisim.fitting._marginal import Marginal
from tgisim.fitting._optimiser import Objective, Stopping, maximise, settle
from tgisim.fitting._problem import Problem, pose
from tgisim.fitting._result import Fit
from tgisim.fitting._space import space_of

# Noise worth 1 in -2 log-likelihood, over all parameters, widens a bootstrap by a percent or two.
_RESAMPLE_STOPPING = Stopping(tolerance=1.0, min_draws=256)
_CHUNKS_FOR_EACH = 2**14


class Refit(NamedTuple):
    """Every parameter's value, and why it is not a maximum if it is not."""

    values: dict[str, float]
    problem: str | None


def adapted_objective(problem: Problem, machine: Machine) -> Objective:
    """The likelihood, with its proposals and its numerics suited to the model's own values."""
    space, marginal = space_of(problem), Marginal(problem, machine)
    objective = Objective(marginal, space, np.ones(len(problem.data.patients)))
    theta = space.theta(space.start[space.free])
    settle(objective, theta)
    for count in (2, 4):
        marginal.adapt(objective.at(theta, marginal.fresh_chunks(count)).evaluation, hasty=False)
    while marginal.splits < MOST_SPLITS and refine(marginal, space.start, Stopping().tolerance):
        marginal.adapt(objective.at(theta, marginal.fresh_chunks(2)).evaluation, hasty=False)
    return objective


@final
class Refitter:
    """Refits a joint fit's model to resamples of its patients. Use one from one thread at a time."""

    def __init__(self, fit: Fit, machine: Machine) -> None:
        self.problem = pose(fit.model, fit.data)
        objective = adapted_objective(self.problem, machine)
        self.space, self.marginal = objective.space, objective.marginal
        self.theta = self.space.theta(self.space.start[self.space.free])
        self._adapted = self.marginal.snapshot()

    def resampled(self, counts: np.ndarray, number: int) -> Refit:
        """The fit when each patient of `problem.data` counts this many times.

        It depends on the counts and on `number`, and not on what was refitted before.
        """
        self.marginal.restore(self._adapted, (number + 1) * _CHUNKS_FOR_EACH % 2**32)
        objective = Objective(self.marginal, self.space, counts.astype(float))
        maximum = maximise(objective, self.theta, _RESAMPLE_STOPPING, warm=True)
        values = self.space.values(maximum.theta).tolist()
        problem = self._unsupported(counts > 0) or maximum.problem
        return Refit(dict(zip(self.problem.model.values, values, strict=True)), problem)

    def _unsupported(self, drawn: np.ndarray) -> str | None:
        """A parameter of which a resample says nothing would seem to converge where it started."""
        for name, (_, event) in self.problem.outcomes.items():
            if not event[drawn].any():
                return f"The resample has no event of the hazard {name}."
        rows = np.repeat(drawn, self.marginal.n_classes)
        for entry in self.space.entries:
            column = entry.source and self.problem.columns.get(entry.source.column)
            if column is not None and not entry.value.shared and not np.ptp(column[rows]):
                return (
                    f"The covariate of {entry.name} is the same for every patient of the resample."
                )
        return None
