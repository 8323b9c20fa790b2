"""A survival curve over a lifetime, with the draws that carry its uncertainty."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import numpy as np
from scipy.special import logit

from tgisim.base.errors import InputError, Problems, listing
from tgisim.data import check_time_unit, convert_time
from tgisim.extrapolation._forms import Form, Spline, form_of
from tgisim.extrapolation._population import Population, pooled

LONGEST_YEARS = 100.0
_WANING_POINTS = 64
_VALUES_AT_ONCE = 1 << 22


class Waning(NamedTuple):
    """From `start` to `end`, the excess hazard moves linearly to that of `control`."""

    control: "SurvivalCurve"
    start: float
    end: float


@final
@dataclass(frozen=True, eq=False, repr=False)
class SurvivalCurve:
    """All-cause survival: a model's relative survival, times the population's if there is one.

    Times are in `time_unit`. Get one from a fitted model's `curve`, or from `survival_curve`.
    """

    model: str
    form: Form
    theta: np.ndarray
    """[profiles, lanes, parameters]. The lanes are the estimate, and then any draws."""
    time_unit: str
    population: Population | None = None
    members: np.ndarray | None = None
    """Each patient's profile, if the curve is the mean over several."""
    waning: Waning | None = None

    def __repr__(self) -> str:
        background = (
            f"background mortality {self.population}"
            if self.population
            else "no background mortality"
        )
        waning = (
            f"; waning from {self.waning.start:g} to {self.waning.end:g}" if self.waning else ""
        )
        return f"SurvivalCurve({self.model}, in {self.time_unit}s; {background}{waning})"

    @property
    def year(self) -> float:
        """One year, in the curve's unit."""
        return convert_time(1, "year", self.time_unit)

    @property
    def lifetime(self) -> float:
        """The time until the youngest is 100; without a population, 100 years."""
        return (LONGEST_YEARS - (self.population.youngest if self.population else 0)) * self.year

    @property
    def cure_fraction(self) -> float:
        """The share with no excess hazard; NaN unless this is a cure model, without waning."""
        return float(self.cure_fractions()[0])

    def cure_fractions(self) -> np.ndarray:
        """The same in each lane."""
        cured = np.stack([self.form.cure_fraction(own) for own in self.theta])
        return self._shares @ cured * (math.nan if self.waning else 1)

    def survival(self, time: Any, *, relative: bool = False) -> np.ndarray:
        """All-cause survival; or, with `relative`, its ratio to the population's."""
        return np.exp(-self.point().hazards(_times(time), excess=relative)[1]).reshape(
            np.shape(time)
        )

    def hazard(self, time: Any, *, excess: bool = False) -> np.ndarray:
        """The all-cause hazard, or its `excess` over the population's, per unit of time."""
        return self.point().hazards(_times(time), excess=excess)[0].reshape(np.shape(time))

    def median(self) -> float:
        """The time at which survival is a half; infinite if that is not within `lifetime`."""
        return self.time_at(0.5, self.lifetime)

    def time_at(self, survival: float, horizon: float) -> float:
        """When survival falls to a level; infinite if that is beyond the horizon."""
        times = horizon * np.append(0, np.geomspace(1e-9, 1, 127))
        for _ in range(3):
            values = self.survival(times)
            if values[-1] > survival:
                return math.inf
            after = max(int(np.argmax(values <= survival)), 1)
            around = slice(after - 1, after + 1)
            found = np.interp(-survival, -values[around], times[around])
            times = np.linspace(times[after - 1], times[after], 128)
        return float(found)

    def mean(self, horizon: float | None = None, *, discount: float = 0.0) -> float:
        """The area under the curve up to a horizon (by default `lifetime`), discounted at an annual rate.

        An infinite horizon gives the unrestricted mean, which may be infinite.
        """
        horizon = self.lifetime if horizon is None else horizon
        if not (horizon > 0 and discount >= 0):
            raise InputError("The mean needs a horizon above 0 and a discount rate of 0 or more.")
        unbounded = math.isinf(horizon) and self.population is None
        if self.population is not None and math.isinf(horizon):
            horizon = (self.population.life_table.edges[-1] - self.population.youngest) * self.year
        times, weights = quadrature([1e20 if unbounded else horizon], 8, 140 if unbounded else 30)
        areas = weights * self.survival(times) * np.exp(-math.log1p(discount) * times / self.year)
        # An area that still grows over the last thousandfold of time has no limit.
        return (
            math.inf
            if unbounded and areas[times > 1e17].sum() > 1e-2 * areas.sum()
            else float(areas.sum())
        )

    def wane(
        self, control: "SurvivalCurve", start: float, end: float | None = None
    ) -> "SurvivalCurve":
        """This curve with its hazard moving linearly to the control's, from `start` to `end`."""
        end = start if end is None else end
        if not 0 <= start <= end < math.inf:
            raise InputError(
                f"Waning must start at 0 or later and end no earlier, not run from {start:g} to {end:g}."
            )
        if control.time_unit != self.time_unit:
            raise InputError(
                f"The control's curve is in {control.time_unit}s, and this one in {self.time_unit}s."
            )
        if self.waning or control.waning:
            raise InputError("One of these curves wanes already.")
        lanes = min(self.theta.shape[1], control.theta.shape[1])
        control = dataclasses.replace(control, theta=control.theta[:, :lanes])
        return dataclasses.replace(
            self, theta=self.theta[:, :lanes], waning=Waning(control, start, end)
        )

    def point(self) -> "SurvivalCurve":
        """The curve without its draws."""
        waning = self.waning and self.waning._replace(control=self.waning.control.point())
        return dataclasses.replace(self, theta=self.theta[:, :1], waning=waning)

    def hazards(self, time: np.ndarray, *, excess: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The hazard and the cumulative hazard, each as [lanes, times]."""
        hazard, cumulative = self._excess(time)
        if self.waning:
            hazard, cumulative = self._waned(self.waning, time, hazard, cumulative)
        if self.population is not None and not excess:
            expected = self.population.hazards(time / self.year)
            hazard, cumulative = hazard + expected[0] / self.year, cumulative + expected[1]
        return hazard, cumulative

    @functools.cached_property
    def _shares(self) -> np.ndarray:
        return np.ones(1) if self.members is None else np.bincount(self.members) / len(self.members)

    def _excess(self, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The excess over the population, of the mean of the profiles' all-cause survival."""
        profiles, lanes, size = self.theta.shape
        if profiles * lanes * len(time) > _VALUES_AT_ONCE and len(time) > 1:
            first, second = (self._excess(half) for half in np.array_split(time, 2))
            return np.hstack([first[0], second[0]]), np.hstack([first[1], second[1]])
        with np.errstate(all="ignore"):
            log_hazard, cumulative = self.form.hazards(self.theta.reshape(-1, size), time)
            hazard = np.exp(log_hazard)
            if self.members is not None:
                by_profile = (x.reshape(profiles, lanes, -1) for x in (hazard, cumulative))
                hazard, cumulative = self._averaged(self.members, time, *by_profile)
        return hazard, np.where(time > 0, cumulative, 0)

    def _averaged(
        self, members: np.ndarray, time: np.ndarray, hazard: np.ndarray, cumulative: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        shares = self._shares[:, None, None]
        if self.population is not None and self.population.varied:
            # Those who are likelier to be cured may also be younger.
            shares, rate = (
                x[:, None] for x in self.population.survivors(time / self.year, members)
            )
            hazard = hazard + (rate - (shares * rate).sum(axis=0)) / self.year
        return pooled(shares, hazard, cumulative)

    def _waned(
        self, waning: Waning, time: np.ndarray, hazard: np.ndarray, cumulative: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        # By parts, the integral of (1 - w) dH is (1 - w) H plus that of H dw; the control's likewise.
        control, start, end = waning
        share = (
            np.clip((time - start) / (end - start), 0, 1) if end > start else 1.0 * (time > start)
        )
        grid = np.linspace(start, end, _WANING_POINTS)
        other_hazard, other = control.hazards(np.concatenate([time, grid]), excess=True)
        gap = (
            dataclasses.replace(self, waning=None).hazards(grid, excess=True)[1]
            - other[:, len(time) :]
        )
        place = share * (_WANING_POINTS - 1)
        index = np.minimum(place.astype(int), _WANING_POINTS - 2)
        part, left, right = place - index, gap[:, index], gap[:, index + 1]
        whole = np.cumsum(gap, axis=1) - (gap + gap[:, :1]) / 2
        kept = (whole[:, index] + part * (left + part * (right - left) / 2)) / (_WANING_POINTS - 1)
        with np.errstate(invalid="ignore"):
            hazard = np.where(share < 1, (1 - share) * hazard, 0) + np.where(
                share > 0, share * other_hazard[:, : len(time)], 0
            )
        return hazard, (1 - share) * cumulative + share * other[:, : len(time)] + kept


def quadrature(
    ends: Sequence[float], fineness: int, halvings: int
) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre times and weights up to the last end. No panel crosses an end.

    Panels shrink geometrically towards 0, where survival can fall steeply.
    """
    geometric = np.geomspace(2.0**-halvings, 1, halvings * fineness + 1)
    edges = np.unique(
        np.concatenate([max(ends) * geometric, np.linspace(0, max(ends), 4 * fineness + 1), ends])
    )
    nodes, weights = np.polynomial.legendre.leggauss(4)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()


def _times(time: Any) -> np.ndarray:
    times = np.ravel(time).astype(float)
    if not (len(times) and ((times >= 0) & np.isfinite(times)).all()):
        raise InputError("Give one or more times, each finite and 0 or more.")
    return times


def survival_curve(
    model: str,
    parameters: Mapping[str, float],
    *,
    time_unit: str,
    knots: Sequence[float] = (),
    population: Population | None = None,
) -> SurvivalCurve:
    """A curve from published parameters, on their natural scale. A spline's knots are in log time."""
    form = form_of(model)
    names = [term.name for term in form.terms]
    if set(parameters) != set(names):
        raise InputError(
            f"{model} has the parameters {listing(names, 20)}, not {listing(parameters, 20)}."
        )
    problems, theta = Problems(), []
    for name, transform, _ in form.terms:
        low, high = {"log": (0, math.inf), "logit": (0, 1), "identity": (-math.inf, math.inf)}[
            transform
        ]
        if low < (value := parameters[name]) < high:
            theta.append({"log": math.log, "logit": logit, "identity": float}[transform](value))
        else:
            problems.add(f"{name} must lie between {low:g} and {high:g}, but is {value:g}.")
    if isinstance(form, Spline):
        problems.require(
            len(knots) == len(names) and (np.diff(knots) > 0).all(),
            f"{model} needs {len(names)} rising knots in log time, with the boundary ones.",
        )
        form = dataclasses.replace(form, knots=tuple(map(float, knots)))
    else:
        problems.require(not len(knots), "Only a spline has knots.")
    problems.raise_if_any()
    if isinstance(form, Spline) and (slope := form.least_slope(np.array([theta]))[0]) <= 0:
        raise InputError(
            f"This spline's slope falls to {slope:.3g}, so its survival would rise. It must stay above 0."
        )
    return SurvivalCurve(model, form, np.array([[theta]]), check_time_unit(time_unit), population)
