"""When things happen in a trial: accrual, scans and doses. Times are in the model's unit."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import jax.numpy as jnp
import numpy as np
from jax import Array
from tgisim_kernels.special import TINY

from tgisim.base.errors import InputError, Problems

MAX_SCANS = 1000


def _floats(owner: object, *names: str) -> None:
    for name in names:
        object.__setattr__(owner, name, tuple(map(float, np.atleast_1d(getattr(owner, name)))))


def _rising(times: Sequence[float], start: float = 0) -> bool:
    return all(a < b for a, b in itertools.pairwise((start, *times, math.inf)))


class AccrualCurve(NamedTuple):
    """A rate that is linear on each of a few segments."""

    starts: Array
    rates: Array
    slopes: Array
    totals: Array
    """The rate's integral up to each segment's start."""
    fixed_total: Array
    """The integral over the accrual period if that is fixed, and 0 if the rates are absolute."""

    def date_of(self, total: Array) -> Array:
        """The date at which the rate's integral reaches a total."""
        date = jnp.zeros_like(total)
        for start, rate, slope, before in zip(*self[:4], strict=True):
            more = jnp.maximum(total - before, 0)
            elapsed = 2 * more / (rate + jnp.sqrt(rate * rate + 2 * slope * more) + TINY)
            date = jnp.where(total > before, start + elapsed, date)
        return date


@final
@dataclass(frozen=True, kw_only=True)
class Accrual:
    """How patients arrive. Give `duration`, `rates`, or both.

    Parameters
    ----------
    duration
        Everyone enters within this time, however many they are. `rates` then only give the shape.
    rates
        Without a duration: patients *screened* per unit of time, who arrive at random. A stricter
        eligibility rule then makes accrual slower.
    changes
        The dates at which the second and later rates begin.
    ramp
        The time over which the rate rises linearly from 0 to the first rate.
    """

    duration: float | None = None
    rates: Sequence[float] = ()
    changes: Sequence[float] = ()
    ramp: float = 0.0

    def __post_init__(self) -> None:
        _floats(self, "rates", "changes")
        problems, rates = Problems(), self.rates or (1.0,)
        problems.require(self.duration is not None or self.rates, "Give a duration, or rates.")
        problems.require(
            self.duration is None or 0 <= self.duration < 1e12, "duration must be from 0 to 1e12."
        )
        problems.require(
            all(0 <= rate < math.inf for rate in rates) and rates[-1] > 0,
            "rates must be 0 or more, and the last one above 0.",
        )
        problems.require(
            len(self.changes) == len(rates) - 1,
            "Give one date in changes for each rate but the first.",
        )
        problems.require(
            self.ramp >= 0 and _rising(self.changes, self.ramp - TINY),
            "ramp must be 0 or more, and changes must rise from the end of the ramp.",
        )
        problems.require(
            not self.duration or not self.changes or self.changes[-1] < self.duration,
            "Every change must come before the end of the duration.",
        )
        problems.raise_if_any()

    def total_by(self, date: float) -> float:
        """The rate's integral up to a date."""
        starts, rates, slopes = self._segments()
        elapsed = np.clip(date - starts, 0, np.diff(starts, append=np.inf))
        return float(rates @ elapsed + slopes @ elapsed**2 / 2)

    def curve(self) -> AccrualCurve:
        """The rate as arrays."""
        segments: Any = self._segments()
        fixed = 0.0 if self.duration is None else max(self.total_by(self.duration), TINY)
        totals: Any = np.array([self.total_by(start) for start in segments[0]]), np.array(fixed)
        return AccrualCurve(*segments, *totals)

    def _segments(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        rates = np.array([0, *(self.rates or (1.0,))])
        slopes = np.zeros_like(rates)
        slopes[0] = rates[1] / self.ramp if self.ramp else 0
        return np.array([0, self.ramp, *self.changes], float), rates, slopes


@final
@dataclass(frozen=True)
class Scans:
    """When tumours are measured, after the baseline scan at time 0.

    Parameters
    ----------
    times
        The first scans.
    every
        The gap between the scans after those.
    until
        No scan is planned later than this.
    window
        Each scan falls up to this much before or after its planned time, uniformly.
    missed
        The probability that a scan is missed.
    stop_at_progression
        Whether scans end at RECIST progression. Survival follow-up goes on either way.
    """

    times: Sequence[float] = ()
    every: float | None = None
    until: float | None = None
    window: float = 0.0
    missed: float = 0.0
    stop_at_progression: bool = False

    def __post_init__(self) -> None:
        _floats(self, "times")
        problems = Problems()
        problems.require(_rising(self.times), "Scan times must rise from above 0.")
        problems.require(self.every is None or 0 < self.every < math.inf, "every must be above 0.")
        problems.require(self.until is None or self.until > 0, "until must be above 0.")
        problems.require(0 <= self.missed < 1, "missed must be a probability below 1.")
        problems.raise_if_any()
        gap = min([*np.diff([0, *self.times]), self.every or math.inf])
        if not 0 <= self.window < gap / 2:
            raise InputError(
                f"window must be 0 or more, and under half the shortest gap of {gap:g}."
            )

    def planned(self, horizon: float) -> np.ndarray:
        """The planned times of the scans that may fall within a horizon."""
        horizon = min(horizon + self.window, self.until or math.inf) * (1 + 1e-9)
        last = self.times[-1] if self.times else 0.0
        n_more = 0 if self.every is None else int(np.clip((horizon - last) / self.every, 0, 1e9))
        if len(self.times) + n_more > MAX_SCANS:
            raise InputError(
                f"The design has {len(self.times) + n_more:,} scans a patient; the limit is "
                f"{MAX_SCANS:,}. Check the time unit, or end the scans with until."
            )
        times = np.array([*self.times, *(last + (self.every or 0) * np.arange(1, n_more + 1))])
        return times[times <= horizon]


@final
@dataclass(frozen=True)
class Regimen:
    """An arm's exposure: `exposures[k]` from `times[k]` on, and 0 before the first dose.

    An exposure is whatever the model's kill rate multiplies: a dose, concentration or AUC.
    """

    times: Sequence[float]
    exposures: Sequence[float]

    def __post_init__(self) -> None:
        _floats(self, "times", "exposures")
        problems = Problems()
        problems.require(
            0 < len(self.times) == len(self.exposures), "Give one exposure for each time."
        )
        problems.require(_rising(self.times, -TINY), "Dose times must rise from 0 or later.")
        problems.require(
            all(0 <= x < math.inf for x in self.exposures), "Exposures must be 0 or more."
        )
        problems.raise_if_any()
