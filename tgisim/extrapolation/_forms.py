"""The catalogue of models: their names, their parameters and the curves that these give."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, final

import numpy as np
from scipy.special import expit, log_expit, log_ndtr

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.extrapolation._distributions import STANDARD, Distribution

SCALES = ("hazard", "odds", "probit")
MOST_KNOTS = 10
_PAIRS = tuple(itertools.combinations_with_replacement(STANDARD, 2))
GROUPS = {
    "standard": STANDARD,
    "cure": tuple(f"cure_{family}" for family in STANDARD),
    "spline": tuple(f"spline_{scale}_{knots}" for scale in SCALES for knots in (1, 2)),
    "mixture": tuple(f"mixture_{first}_{second}" for first, second in _PAIRS),
    "nonmixture": tuple(f"nonmixture_{family}" for family in STANDARD),
}
MODELS = (*GROUPS["standard"], *GROUPS["cure"], *GROUPS["spline"], *GROUPS["mixture"])
"""The 48 models that are fitted by default."""

_SURVIVAL = {
    "exponential": "exp(-rate t)",
    "weibull": "exp(-(t / scale)^shape)",
    "gompertz": "exp(-rate (exp(shape t) - 1) / shape)",
    "lognormal": "1 - Phi(ln(t / scale) / sigma)",
    "loglogistic": "1 / (1 + (t / scale)^shape)",
    "gamma": "1 - P(shape, rate t), P being the regularised lower incomplete gamma function",
    "generalized_gamma": "1 - P(a, u) if q > 0 and P(a, u) if q < 0, with a = 1 / q^2, "
    "u = a (t / scale)^(q / sigma) and P the regularised lower incomplete gamma function",
}


class Term(NamedTuple):
    """A parameter before covariates: its name, its estimate's scale, and whether they act on it."""

    name: str
    transform: str
    shifted: bool


@final
@dataclass(frozen=True)
class Parametric:
    """One distribution; or a mixture of it with a cured share, or with a second distribution."""

    group: str
    parts: tuple[Distribution, ...]
    knots: tuple[float, ...] = ()

    @property
    def mixed(self) -> bool:
        """Whether the first parameter is the share that does not follow the first distribution."""
        return self.group in ("cure", "mixture")

    @functools.cached_property
    def terms(self) -> tuple[Term, ...]:
        """The parameters, in order."""
        terms = [Term("cure" if self.group == "cure" else "share_2", "logit", True)] * self.mixed
        for number, part in enumerate(self.parts, start=1):
            suffix = f"_{number}" * (len(self.parts) > 1)
            for index, (name, transform) in enumerate(
                zip(part.names, part.transforms, strict=True)
            ):
                terms.append(Term(name + suffix, transform, index == 0))
        return tuple(terms)

    @property
    def equation(self) -> str:
        """Relative survival, spelled out."""
        outer = {
            "standard": "S1",
            "cure": "cure + (1 - cure) S1",
            "nonmixture": "cure^(1 - S1)",
            "mixture": "(1 - share_2) S1 + share_2 S2",
        }
        parts = (f"S{n} = {_SURVIVAL[part.family]}" for n, part in enumerate(self.parts, start=1))
        return "; ".join([f"R(t) = {outer[self.group]}", *parts])

    def hazards(self, theta: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log excess hazard and the cumulative excess hazard, each as [lanes, times]."""
        split = self.mixed + len(self.parts[0].names)
        log_hazard, cumulative = self.parts[0].hazards(theta[:, int(self.mixed) : split], time)
        if not self.mixed:
            return log_hazard, cumulative
        other = self.parts[1].hazards(theta[:, split:], time) if self.parts[1:] else (-np.inf, 0.0)
        first, second = log_expit(-theta[:, :1]) - cumulative, log_expit(theta[:, :1]) - other[1]
        total = _log_sum(first, second)
        return _log_sum(first - total + log_hazard, second - total + other[0]), -total

    def valid(self, theta: np.ndarray) -> np.ndarray:
        """Which lanes give a survival curve."""
        return np.isfinite(theta).all(axis=1)

    def cure_fraction(self, theta: np.ndarray) -> np.ndarray:
        """The share with no excess hazard, in a cure model."""
        return expit(theta[:, 0]) if self.terms[0].name == "cure" else np.full(len(theta), np.nan)


def _log_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    # Several times faster than np.logaddexp, which is not vectorised.
    return np.maximum(a, b) + np.log1p(np.exp(np.fmax(-np.abs(a - b), -700)))


@final
@dataclass(frozen=True)
class Spline:
    """Royston and Parmar's model: a transform of survival is a natural cubic spline in log time."""

    scale: str
    n_inner: int
    knots: tuple[float, ...] = ()
    """In log time, with the two boundary knots."""
    group: str = "spline"

    @functools.cached_property
    def terms(self) -> tuple[Term, ...]:
        """The parameters, in order."""
        return tuple(Term(f"gamma{j}", "identity", j == 0) for j in range(self.n_inner + 2))

    @property
    def equation(self) -> str:
        """Relative survival, spelled out."""
        outer = {"hazard": "exp(-exp(s))", "odds": "1 / (1 + exp(s))", "probit": "1 - Phi(s)"}
        return (
            f"R(t) = {outer[self.scale]}; s = gamma0 + gamma1 x + sum over inner knots k_j of "
            "gamma(j+1) ((x - k_j)+^3 - w_j (x - k_first)+^3 - (1 - w_j) (x - k_last)+^3), with "
            "x = ln t and w_j = (k_last - k_j) / (k_last - k_first)"
        )

    def basis(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The basis at log times, and its derivative, each as [parameters, times]."""
        knots = np.array(self.knots)[:, None]
        past, share = np.maximum(x - knots, 0), (knots[-1] - knots[1:-1]) / (knots[-1] - knots[0])
        cubes, squares = (
            p[1:-1] - share * p[0] - (1 - share) * p[-1] for p in (past**3, 3 * past**2)
        )
        return np.vstack([np.ones_like(x), x, cubes]), np.vstack([0 * x, np.ones_like(x), squares])

    def link(self, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cumulative hazard at the spline's values, and the log of its derivative in them."""
        if self.scale == "hazard":
            return np.exp(np.minimum(s, 300)), s
        if self.scale == "odds":
            return -log_expit(-s), log_expit(s)
        cumulative = -log_ndtr(-s)
        return cumulative, cumulative - 0.5 * (s * s + np.log(2 * np.pi))

    def hazards(self, theta: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log excess hazard and the cumulative excess hazard, each as [lanes, times]."""
        x = np.log(np.maximum(time, 1e-30))
        basis, derivative = self.basis(x)
        cumulative, log_rate = self.link(theta @ basis)
        return log_rate + np.log(theta @ derivative) - x, cumulative

    def least_slope(self, theta: np.ndarray) -> np.ndarray:
        """The spline's smallest slope. It is quadratic between knots, and constant beyond them."""
        knots = np.array(self.knots)
        ends, middle = (theta @ self.basis(x)[1] for x in (knots, (knots[1:] + knots[:-1]) / 2))
        tilt, bend = (ends[:, 1:] - ends[:, :-1]) / 2, (ends[:, 1:] + ends[:, :-1]) / 2 - middle
        inside = np.abs(tilt) < 2 * bend
        vertex = np.where(inside, middle - tilt**2 / (4 * np.where(inside, bend, 1)), np.inf)
        return np.minimum(ends.min(axis=1), vertex.min(axis=1))

    def valid(self, theta: np.ndarray) -> np.ndarray:
        """Which lanes give a survival curve: one that never rises."""
        return self.least_slope(theta) > 0

    def cure_fraction(self, theta: np.ndarray) -> np.ndarray:
        """A spline has none."""
        return np.full(len(theta), np.nan)


Form: TypeAlias = Parametric | Spline
PARAMETRIC = {
    name: Parametric(group, tuple(Distribution(family, group == "nonmixture") for family in parts))
    for group, names in GROUPS.items()
    if group != "spline"
    for name, parts in zip(names, _PAIRS if group == "mixture" else zip(STANDARD), strict=True)
}


def form_of(name: str) -> Form:
    """The model of that name."""
    if name in PARAMETRIC:
        return PARAMETRIC[name]
    if match := re.fullmatch(rf"spline_({'|'.join(SCALES)})_(0|[1-9]\d?)", str(name)):
        if int(match[2]) > MOST_KNOTS:
            raise InputError(f"{name}: the limit is {MOST_KNOTS} inner knots.")
        return Spline(match[1], int(match[2]))
    raise InputError(unknown("model", name, ["all", *GROUPS, *MODELS, *GROUPS["nonmixture"]]))


def model_names(models: Sequence[str] | str) -> tuple[str, ...]:
    """The models that some names of models and groups stand for."""
    groups, problems = {"all": MODELS, **GROUPS}, Problems()
    asked = [models] if isinstance(models, str) else models
    names = tuple(dict.fromkeys(name for item in asked for name in groups.get(item, [item])))
    problems.require(names, "Name at least one model.")
    for name in names:
        with problems.collect():
            form_of(name)
    problems.raise_if_any()
    return names


def effects_of(form: Form, coefficients: np.ndarray) -> np.ndarray:
    """[lanes, parameters that covariates act on, terms], from [lanes, parameters then effects]."""
    effects, count = coefficients[:, len(form.terms) :], sum(t.shifted for t in form.terms)
    return effects.reshape(len(effects), count, effects.shape[1] // count)


def with_covariates(form: Form, coefficients: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """[profiles, lanes, parameters], at [profiles, terms] covariates."""
    theta = np.repeat(coefficients[None, :, : len(form.terms)], len(profiles), axis=0)
    shifts = np.moveaxis(effects_of(form, coefficients) @ profiles.T, -1, 0)
    theta[..., [term.shifted for term in form.terms]] += shifts
    return theta


def natural(theta: np.ndarray, transforms: Sequence[str]) -> np.ndarray:
    """[..., parameters] on their own scale."""
    kinds = np.array(transforms)
    with np.errstate(over="ignore"):
        return np.select([kinds == "log", kinds == "logit"], [np.exp(theta), expit(theta)], theta)
