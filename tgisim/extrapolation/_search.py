"""The search for every parametric model's maximum.

Several starts run on binned data, and the best go on to the full data. A model that then lies
below one nested in it starts again from that one's maximum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tgisim.extrapolation._forms import PARAMETRIC, Parametric
from tgisim.extrapolation._likelihood import Likelihood
from tgisim.extrapolation._sample import Sample
from tgisim.extrapolation._solution import Solution, coefficient_names, undetermined
from tgisim.extrapolation._starts import embed, nested_in, start_summary, starts
from tgisim.extrapolation._trust_region import maximise

_FEWEST_DEATHS = 5
_NARROWEST = 0.1
_SLACK = 1e-5


class _Peak(NamedTuple):
    working: np.ndarray
    value: float
    information: np.ndarray
    converged: bool
    at_bound: np.ndarray
    collapse: str


def fit_parametric(
    names: Sequence[str], sample: Sample, covariates: list[str]
) -> dict[str, Solution]:
    """The maxima of these models. Nested ones are fitted too, so no result depends on the list."""
    needed = [name for name in PARAMETRIC if any(name == n or name in nested_in(n) for n in names)]
    if not needed:
        return {}
    summary = start_summary(sample)
    tried = [(name, start) for name in needed for start in starts(PARAMETRIC[name], *summary)]
    rough = _climb(tried, sample.coarse(), iterations=25, tolerance=1e-3)
    peaks = _climb([(name, x) for name in needed for x in _promising(rough[name])], sample)
    while True:
        best: dict[str, _Peak] = {}
        behind = []
        for name in sorted(needed, key=lambda name: len(nested_in(name))):
            rival = max(nested_in(name), key=lambda other: best[other].value, default="")
            floor = best[rival].value - _SLACK if rival else -np.inf
            best[name] = max(peaks[name], key=lambda peak: _merit(peak, floor))
            if best[name].value < floor and len(peaks[name]) < 8:
                behind.append((name, embed(rival, name, best[rival].working)))
        if not behind:
            return {
                name: _solution(PARAMETRIC[name], best[name], sample, covariates) for name in names
            }
        for name, more in _climb(behind, sample).items():
            peaks[name] += more


def refit_parametric(
    solution: Solution, sample: Sample, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Estimates under each row of weights, and whether they converged."""
    assert isinstance(solution.form, Parametric)
    likelihood = Likelihood([solution.form] * len(weights), sample, weights)
    start = likelihood.spread([solution.working] * len(weights))
    found = maximise(likelihood, start, likelihood.lower, likelihood.upper, tolerance=1e-6)
    return _estimates(solution.form, found.point[:, likelihood.places[0]], sample)[
        0
    ], found.converged


def _merit(peak: _Peak, floor: float) -> tuple[bool, bool, bool, float]:
    # A mixture's likelihood grows without limit on a spike, so a spike's height is no merit.
    return peak.value >= floor, peak.converged, not peak.collapse, peak.value


def _promising(peaks: list[_Peak]) -> list[np.ndarray]:
    """The best rough peak, and a different one that is close behind."""
    first, *rest = sorted(peaks, key=lambda peak: (bool(peak.collapse), -peak.value))
    others = [p for p in rest if not p.collapse and 0.02 < first.value - p.value < 1]
    return [peak.working for peak in (first, *others[:1])]


def _climb(
    tried: list[tuple[str, np.ndarray]], sample: Sample, **options: float
) -> dict[str, list[_Peak]]:
    forms = [PARAMETRIC[name] for name, _ in tried]
    likelihood = Likelihood(forms, sample)
    start = likelihood.spread([start for _, start in tried])
    found = maximise(likelihood, start, likelihood.lower, likelihood.upper, **options)  # type: ignore[arg-type]
    at_bound = (found.point <= likelihood.lower) | (found.point >= likelihood.upper)
    with np.errstate(all="ignore"):
        collapses = _collapses(likelihood.membership(found.point), sample)
    peaks: dict[str, list[_Peak]] = {}
    for lane, ((name, _), own) in enumerate(zip(tried, likelihood.places, strict=True)):
        peak = _Peak(
            found.point[lane, own],
            float(found.value[lane]),
            -found.hessian[lane][np.ix_(own, own)],
            bool(found.converged[lane]),
            at_bound[lane, own],
            collapses[lane] if forms[lane].group == "mixture" else "",
        )
        peaks.setdefault(name, []).append(peak)
    return peaks


def _collapses(second: np.ndarray, sample: Sample) -> list[str]:
    """For each lane, how a part rests on too few deaths or too narrow a stretch of time."""
    x = np.log(sample.time)
    deaths = np.stack([1 - second, second]) * (sample.weight * sample.event)
    count = deaths.sum(axis=2)
    variance = deaths @ x**2 / count - (deaths @ x / count) ** 2
    notes = [""] * len(second)
    for side, lane in np.argwhere(variance < _NARROWEST**2):
        notes[lane] = f"component {side + 1} is a spike on {count[side, lane]:.1f} deaths"
    for side, lane in np.argwhere(count < _FEWEST_DEATHS):
        notes[lane] = f"component {side + 1} rests on {count[side, lane]:.1f} deaths"
    return notes


def _estimates(
    form: Parametric, working: np.ndarray, sample: Sample
) -> tuple[np.ndarray, np.ndarray]:
    """[lanes, coefficients] in the user's units, and the slope of each in its working value."""
    estimate, slope = working.copy(), np.ones_like(working)
    powers = [0] * form.mixed + [power for part in form.parts for power in part.time_powers]
    for index, (term, power) in enumerate(zip(form.terms, powers, strict=True)):
        if term.transform == "identity":
            estimate[:, index] = np.sinh(working[:, index]) * sample.span**power
            slope[:, index] = np.cosh(working[:, index]) * sample.span**power
        else:
            estimate[:, index] += power * np.log(sample.span)
    return estimate @ sample.unstandardise(form).T, slope


def _solution(form: Parametric, peak: _Peak, sample: Sample, covariates: list[str]) -> Solution:
    names = coefficient_names(form, covariates)
    (estimate,), (slope,) = _estimates(form, peak.working[None], sample)
    edge, covariance = "", None
    if peak.converged:
        edge = undetermined(peak.information, names)
        if peak.at_bound.any():
            edge = f"{names[peak.at_bound.argmax()]} is at the end of its range"
        if form.group == "cure" and peak.working[0] < -7:
            edge = "the cure fraction is 0"
        if form.group == "standard" and edge and _no_excess(peak, sample):
            edge = "the excess hazard is 0: background mortality explains every death"
    notes = [
        note
        for note in ("no maximum was reached" * (not peak.converged), edge, peak.collapse)
        if note
    ]
    if not notes:
        jacobian = sample.unstandardise(form) * slope
        covariance = jacobian @ np.linalg.inv(peak.information) @ jacobian.T
    flags = peak.converged, bool(edge), bool(peak.collapse)
    return Solution(
        form,
        estimate,
        covariance,
        peak.value + sample.constant,
        *flags,
        "; ".join(notes),
        peak.working,
    )


def _no_excess(peak: _Peak, sample: Sample) -> bool:
    return abs(peak.value - (sample.weight * sample.event) @ sample.log_background) < 1e-3
