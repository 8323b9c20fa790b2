"""The free parameters, on scales where a step of 1 is large but not absurd."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np

from tgisim.base.errors import Problems
from tgisim.fitting._curves import metric_values
from tgisim.fitting._problem import Problem
from tgisim.models import Entry, Solver

_LIMITS = {"real": math.inf, "positive": math.inf, "share": 9.0, "correlation": 3.0}
# A spread or an error this far under its usual size is 0 for every purpose.
_NEGLIGIBLE = 1e-3


@final
@dataclass(frozen=True, eq=False)
class Space:
    """theta is the log, logit, inverse hyperbolic tangent or plain value, over its usual size."""

    entries: list[Entry]
    """The free parameters."""
    free: np.ndarray
    """Their positions among the model's values."""
    scale: np.ndarray
    start: np.ndarray
    """All the model's values."""
    automatic: np.ndarray
    """The same, had the user given no starting values."""
    centring: np.ndarray
    """From theta to what it would be with every covariate centred on its mean.

    Steps and vagueness are judged there, or an intercept at age 0 would look unidentified.
    """

    @cached_property
    def domains(self) -> np.ndarray:
        """Each free parameter's domain."""
        return np.array([entry.domain for entry in self.entries], object)

    @cached_property
    def lower(self) -> np.ndarray:
        """The least theta: the user's bound, or where the value is at its domain's end."""
        limit = np.where(self.has_role("sd", "error"), math.log(_NEGLIGIBLE), -self._limits())
        return np.fmax(limit, self.theta(np.array([e.value.lower for e in self.entries], float)))

    @cached_property
    def upper(self) -> np.ndarray:
        """The greatest theta."""
        asked = self.theta(np.array([entry.value.upper for entry in self.entries], float))
        return np.fmin(self._limits(), asked)

    def _limits(self) -> np.ndarray:
        return np.array([_LIMITS[domain] for domain in self.domains])

    def natural(self, theta: np.ndarray) -> np.ndarray:
        """The free parameters' values."""
        with np.errstate(over="ignore"):
            choices = [np.exp(theta), 1 / (1 + np.exp(-theta)), np.tanh(theta)]
        return self.scale * self._by_domain(choices, theta)

    def values(self, theta: np.ndarray) -> np.ndarray:
        """All the model's values."""
        values = self.start.copy()
        values[self.free] = self.natural(theta)
        return values

    def slopes(self, theta: np.ndarray) -> np.ndarray:
        """The derivative of each free value by its theta."""
        x = self.natural(theta)
        return self._by_domain([x, x * (1 - x), 1 - x * x], self.scale)

    def theta(self, natural: np.ndarray) -> np.ndarray:
        """Undo `natural`."""
        x = natural / self.scale
        with np.errstate(all="ignore"):
            return self._by_domain([np.log(x), np.log(x / (1 - x)), np.arctanh(x)], x)

    def has_role(self, *roles: str) -> np.ndarray:
        """Which free parameters have one of these roles."""
        return np.array([entry.role in roles for entry in self.entries], bool)

    def _by_domain(self, choices: list[np.ndarray], real: np.ndarray) -> np.ndarray:
        return np.select(
            [self.domains == d for d in ("positive", "share", "correlation")], choices, real
        )


def space_of(problem: Problem) -> Space:
    """Find the free parameters, their scales, and starting values for those that have none."""
    entries = list(problem.model.entries().values())
    usual = [_usual_size(entry, problem) for entry in entries]
    automatic = np.array(
        [_guess(entry, size, problem) for entry, size in zip(entries, usual, strict=True)]
    )
    start = np.array([entry.value.value for entry in entries])
    start = np.where(np.isnan(start), automatic, start)
    columns = problem.columns | _likely_metrics(
        problem, dict(zip(problem.model.values, start, strict=True))
    )
    scales = np.array(
        [size / _spread(entry, columns) for entry, size in zip(entries, usual, strict=True)]
    )
    # A 0 on a log scale, such as no delay, is part of the model's structure.
    free = np.flatnonzero(
        [
            not entry.value.fixed
            and not (entry.domain in ("positive", "share") and value in _ends(entry))
            for entry, value in zip(entries, start, strict=True)
        ]
    )
    entries = [entries[index] for index in free]
    problems = Problems()
    for entry, scale in zip(entries, scales[free], strict=True):
        problems.require(
            np.isfinite(scale),
            f"{entry.name} cannot be estimated: its covariate is the same for every patient.",
        )
    problems.raise_if_any()
    bounded = np.array([entry.domain in ("share", "correlation") for entry in entries], bool)
    scale = np.where(bounded, 1.0, scales[free])
    return Space(entries, free, scale, start, automatic, _centring(entries, scale, columns))


def _centring(
    entries: list[Entry], scale: np.ndarray, columns: dict[str, np.ndarray]
) -> np.ndarray:
    centring = np.eye(len(entries))
    for j, effect in enumerate(entries):
        if effect.source is None or effect.source.form == "linear" or effect.value.shared:
            continue
        shift = scale[j] * effect.source.regressor(columns[effect.source.column], np).mean()
        target = effect.name.partition(":")[0]
        for i, intercept in enumerate(entries):
            if intercept.name == target:
                centring[i, j] = shift / scale[i] if intercept.domain == "real" else shift
            elif (
                intercept.role == "typical"
                and intercept.hazard == target
                and intercept.domain == "positive"
            ):
                # A rate multiplies the hazard, and a time scale roughly divides it.
                centring[i, j] = -intercept.dimension.time * shift
    return centring


def _ends(entry: Entry) -> tuple[int, ...]:
    return (0, 1) if entry.domain == "share" else (0,)


def _usual_size(entry: Entry, problem: Problem) -> float:
    """A parameter's usual size, from its unit and the data's own sizes and times."""
    scans, data, dimension = problem.scans, problem.data, entry.dimension
    sizes = np.abs(scans["size"].to_numpy())
    times = np.abs(scans["time"].to_numpy())
    size = np.median(sizes[sizes > 0]) if sizes.any() else 1.0
    time = np.quantile(times[times > 0], 0.75) if times.any() else 1.0
    if entry.hazard is not None and entry.role == "typical":
        follow_up, events = problem.outcomes[entry.hazard]
        time = follow_up.sum() / max(events.sum(), 1) / 2
    doses = np.ones(1) if data.doses is None else data.doses["exposure"].to_numpy()
    exposure = np.median(doses[doses > 0]) if doses.any() else 1.0
    scale = (
        dimension.magnitude
        * size**dimension.size
        * time**dimension.time
        * exposure**dimension.exposure
    )
    return float(scale)


def _spread(entry: Entry, columns: dict[str, np.ndarray]) -> np.floating:
    """How widely an effect's covariate varies; 1 for other parameters."""
    if entry.source is None:
        return np.float64(1)
    regressor = entry.source.regressor(columns[entry.source.column], np)
    if not np.ptp(regressor):
        return np.float64(1 if entry.value.shared else np.nan)
    return 2 * (np.abs(regressor).max() if entry.source.form == "linear" else regressor.std())


def _likely_metrics(problem: Problem, start: dict[str, float]) -> dict[str, np.ndarray]:
    """Metrics of patients like those at the start of the fit, to size the steps of their effects."""
    model, generator = problem.model, np.random.default_rng(0)
    if not model.metrics:
        return {}

    def likely(name: str, organ: Any) -> np.ndarray:
        parameter = organ.parameters[name]
        if parameter.column is not None:
            return problem.columns[parameter.column]
        typical = start[parameter.typical.shared or name + organ.suffix]
        return typical * generator.uniform(0.3, 1.7, len(problem.table))

    parameters = {
        n: np.array([likely(n, organ) for organ in model.organs]) for n in model.kinetics.parameters
    }
    return {
        name: np.nan_to_num(x) for name, x in metric_values(model, Solver(), parameters).items()
    }


def _guess(entry: Entry, scale: float, problem: Problem) -> float:
    value = entry.value

    guess = scale
    if entry.role == "share":
        guess = 1 / len(problem.model.class_names)
    elif entry.role == "sd":
        guess = 0.8 * scale
    elif entry.domain in ("real", "correlation"):
        guess = scale if entry.role == "typical" and entry.dimension[:2] == (1, 0) else 0.0
    for rank, label in enumerate(problem.model.classes, start=1):
        # Classes that start alike would stay alike.
        if entry.role == "typical" and entry.name.endswith(f"_{label}"):
            guess = guess + rank * scale if entry.domain == "real" else guess * 0.3**rank
    lower = -math.inf if value.lower is None else value.lower
    return min(max(guess, lower), math.inf if value.upper is None else value.upper)
