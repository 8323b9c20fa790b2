"""Starting values, and simpler models' maxima as points of the models that contain them."""

import functools
import math

import numpy as np

from tgisim.extrapolation._forms import PARAMETRIC, Parametric
from tgisim.extrapolation._likelihood import LIMIT
from tgisim.extrapolation._sample import Sample

_WITHIN = {
    "exponential": ("weibull", "gompertz", "gamma", "generalized_gamma"),
    "weibull": ("generalized_gamma",),
    "lognormal": ("generalized_gamma",),
    "gamma": ("generalized_gamma",),
}
_BY_RATE = ("exponential", "gompertz", "gamma")


def starts(form: Parametric, quantiles: np.ndarray, dead: float) -> list[np.ndarray]:
    """Working points from the 10%, 30%, 50% and 85% points of log death time, and the share dead."""
    first, early, middle, late = quantiles
    overall, family = middle - math.log(dead), form.parts[0].family
    alive = math.log((1.02 - dead) / dead)
    if form.group == "standard":
        skews = (0.5, -1.5) if family == "generalized_gamma" else (0.0,)
        return [np.array(_part(family, overall, 1, q)) for q in skews]
    if form.group != "mixture":
        guesses = [(alive - 0.3, middle, 0.8, 0.8), (alive - 2, overall, 1, -0.5)]
        return [np.array([logit, *_part(family, *rest)]) for logit, *rest in guesses]
    # The second part's logit, then the centre and spread of each part.
    splits = [
        (alive, (middle, 0.8), (overall + 2.5, 1.0)),
        (2.0, (first, 0.6), (overall + 0.2, 0.9)),
        (0.7, (early, 0.5), (overall + 0.5, 0.6)),
        (1.7, (late, 0.3), (overall, 1.2)),
    ]
    if family != form.parts[1].family:
        splits += [(-logit, b, a) for logit, a, b in splits]
    return [
        np.array([logit, *_part(family, *a), *_part(form.parts[1].family, *b)])
        for logit, a, b in splits
    ]


def start_summary(sample: Sample) -> tuple[np.ndarray, float]:
    """What `starts` needs to know of the data."""
    dead = float(sample.weight @ sample.event / sample.weight.sum())
    return sample.death_quantiles(np.array([0.1, 0.3, 0.5, 0.85])), dead


def _part(family: str, centre: float, spread: float, q: float = 0.5) -> list[float]:
    """A member of the family with about this centre and spread of log time."""
    if family == "gompertz":
        rise = 2 * max(1 / spread - 1, 0)
        return [-centre - 0.7 * rise - 0.2, math.asinh(min(rise * math.exp(-centre), 20))]
    log = math.log(spread)
    return {
        "exponential": [-centre - 0.2],
        "weibull": [centre + 0.3 * spread, 0.1 - log],
        "lognormal": [centre, log + 0.1],
        "loglogistic": [centre, 0.5 - log],
        "gamma": [-2 * log - centre, 0.2 - 2 * log],
        "generalized_gamma": [centre + 0.3 * q * spread, log, math.asinh(q)],
    }[family]


@functools.cache
def nested_in(name: str) -> dict[str, bool]:
    """The models that are special cases or limits of this one, and whether their parts swap."""
    outer, found = PARAMETRIC[name], {}
    groups = {"cure": ("standard",), "mixture": ("standard", "cure")}.get(outer.group, ())
    for other, inner in PARAMETRIC.items():
        if other != name and inner.group in (outer.group, *groups):
            for swapped in (True, False)[len(outer.parts) == 1 :]:
                hosts = outer.parts[::-1] if swapped else outer.parts
                if all(
                    host.family in (part.family, *_WITHIN.get(part.family, ()))
                    for part, host in zip(inner.parts, hosts, strict=False)
                ):
                    found[other] = swapped
    return found


def embed(inner_name: str, outer_name: str, working: np.ndarray) -> np.ndarray:
    """The working point at which the outer model gives the inner one's curve."""
    inner, outer = PARAMETRIC[inner_name], PARAMETRIC[outer_name]
    swapped = nested_in(outer_name)[inner_name]
    rows = list(working[len(inner.terms) :].reshape(inner.mixed + len(inner.parts), -1))
    none = np.zeros_like(rows[0])
    share = (working[:1], rows.pop(0)) if inner.mixed else (np.array([-LIMIT]), none)
    hosts, place, parts = outer.parts[::-1] if swapped else outer.parts, int(inner.mixed), []
    for part, host, effects in zip(inner.parts, hosts, rows, strict=False):
        own = working[place : place + len(part.names)]
        place += len(part.names)
        flips = not part.bounded and (part.family in _BY_RATE) != (host.family in _BY_RATE)
        widened = _widen(part.family, host.family, list(own[int(part.bounded) :]))
        parts.append(
            (np.array([*own[: int(part.bounded)], *widened]), -effects if flips else effects)
        )
    if len(parts) < len(hosts):
        # A part that never fails stands for the cured.
        parts.append((np.array(_part(hosts[1].family, LIMIT, 1)), none))
    if swapped:
        share, parts = (-share[0], -share[1]), parts[::-1]
    values, effects = zip(*[share] * outer.mixed, *parts, strict=True)
    return np.concatenate([*values, *effects])


def _widen(family: str, host: str, x: list[float]) -> list[float]:
    if family == host:
        return x
    if family == "exponential":
        return [x[0], 0] if host in _BY_RATE else _widen("weibull", host, [-x[0], 0])
    if family == "gamma":
        return [x[1] - x[0], -x[1] / 2, math.asinh(math.exp(-x[1] / 2))]
    return [x[0], -x[1], math.asinh(1)] if family == "weibull" else [*x, 0]
