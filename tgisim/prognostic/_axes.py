"""The axes of a nomogram: which values to mark, and at how many points."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.prognostic._columns import evaluate_term
from tgisim.prognostic._score import Predictor, Score, Term

_CHANCES = (0.5, 0.9, 0.1, 0.7, 0.3, 0.8, 0.2, 0.6, 0.4, 0.95, 0.05, 0.99, 0.01, 0.02)
_FINER = tuple(n / 20 for n in range(1, 20))
_CLOSEST = 0.055
"""The least distance between two labels, as a share of the page."""


class Effect(NamedTuple):
    """What one variable adds to the score, at each level or over a grid of its values."""

    title: str
    values: np.ndarray
    scores: np.ndarray
    at: Callable[[np.ndarray], np.ndarray] | None = None


class Layout(NamedTuple):
    """Total points are ``points_per_unit * (score - lowest)``."""

    effects: pd.DataFrame
    marks: pd.DataFrame
    scales: pd.DataFrame
    points_per_unit: float
    lowest: float
    most: float


def effects_of(score: Score) -> list[Effect]:
    """One effect for each variable. Terms of the same column, such as x and x^2, are added up."""
    by_input: dict[Predictor, list[Term]] = {}
    effects: list[Effect] = []
    order = []
    for term in score.terms:
        inputs = list(dict.fromkeys(score.reads(term).values()))
        if len(inputs) == 1 and (inputs[0].levels or not (term.levels or term.span == (0, 1))):
            by_input.setdefault(inputs[0], []).append(term)
            order.append(inputs[0].title)
            continue
        order.append(term.expression)
        if term.levels or term.span == (0, 1):
            levels = np.array(term.levels or ("0", "1"), object)
            effects.append(
                Effect(term.expression, _worded(levels), term.contribution(pd.Series(levels)))
            )
        else:
            effects.append(
                _over(term.expression, term.span, partial(np.multiply, term.coefficients[0]))
            )
    for source, terms in by_input.items():

        def total(
            values: np.ndarray, source: Predictor = source, terms: list[Term] = terms
        ) -> np.ndarray:
            table = source.read(pd.DataFrame({source.name: values}), False).to_frame(source.name)
            return np.sum(
                [t.contribution(evaluate_term(table, t.expression)) for t in terms], axis=0
            )

        if source.levels:
            levels = np.array(source.levels, object)
            effects.append(Effect(source.title, _worded(levels), total(levels)))
        else:
            effects.append(_over(source.title, source.span, total))
    return sorted(effects, key=lambda effect: order.index(effect.title))


def lay_out(score: Score) -> Layout:
    """Scale the widest effect to 100 points, unless the score has a scale of its own."""
    effects = effects_of(score)
    if not effects:
        raise InputError("This score has no terms, so there is no nomogram to draw.")
    per_unit = score.points_per_unit or 100 / max(np.ptp(each.scores) for each in effects)
    lowest = score.intercept + sum(each.scores.min() for each in effects)
    most = per_unit * sum(np.ptp(each.scores) for each in effects)
    marks = [row for each in effects for row in _marks(each, per_unit)]
    curves = [
        pd.DataFrame(
            {"variable": e.title, "value": e.values.astype(object), "score": e.scores}
        ).assign(score=e.scores - e.scores.min(), continuous=e.at is not None)
        for e in effects
    ]
    scales = []
    for title, labels, scores in _scales(score):
        points = per_unit * (scores - lowest)
        inside = np.flatnonzero((points >= 0) & (points <= most))
        kept = inside[_spaced(points[inside], _CLOSEST * most)]
        scales += [(title, labels[i], points[i]) for i in kept[np.argsort(points[kept])]]
    return Layout(
        pd.concat(curves, ignore_index=True),
        pd.DataFrame(marks, columns=["variable", "branch", "value", "points", "labelled"]),
        pd.DataFrame(scales, columns=["scale", "value", "total_points"]),
        float(per_unit),
        float(lowest),
        float(most),
    )


def _worded(levels: np.ndarray) -> np.ndarray:
    if set(levels) != {"0", "1"}:
        return levels
    return np.array([{"0": "no", "1": "yes"}[level] for level in levels], object)


def _over(title: str, span: tuple[float, ...], at: Callable) -> Effect:
    low, high = span
    grid = np.linspace(low, high, 401)
    grid = np.union1d(grid, np.geomspace(low, high, 201)[1:-1]) if low > 0 else grid
    return Effect(title, grid, at(grid), at)


def _marks(effect: Effect, per_unit: float) -> Iterator[tuple[str, int, str, float, bool]]:
    least = effect.scores.min()
    if effect.at is None:
        for index in np.argsort(effect.scores, kind="stable"):
            yield (
                effect.title,
                0,
                effect.values[index],
                per_unit * (effect.scores[index] - least),
                True,
            )
        return
    # An effect that turns round gets a line of its own for each direction.
    change = np.diff(effect.scores)
    moving = np.flatnonzero(np.abs(change) > 1e-12)
    turns = moving[1:][np.diff(np.sign(change[moving])) != 0]
    for branch, (start, stop) in enumerate(itertools.pairwise([0, *turns, len(change)])):
        ends = effect.values[[start, stop]]
        values = _round_values(ends, lambda x: per_unit * effect.at(x))  # type: ignore[misc]
        ends = np.array([float(f"{x:.{max(3, len(f'{abs(x):.0f}'))}g}") for x in ends])
        labelled = dict.fromkeys(ends.tolist(), False) | dict.fromkeys(values.tolist(), True)
        if len(values) < 2:
            labelled = dict.fromkeys(ends.tolist(), True)
        values = np.sort(list(labelled))
        for value, points in zip(values, per_unit * (effect.at(values) - least), strict=True):
            yield effect.title, branch, f"{value:.10g}", max(points, 0.0), labelled[value]


def _round_values(ends: np.ndarray, points: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Round values between two ends whose labels do not touch: evenly spaced where that suits."""
    low, high = ends
    power = math.floor(math.log10(high - low))
    steps = [size * 10.0**p for p in range(power - 2, power + 2) for size in (1, 2, 5)]
    ladders = [
        np.arange(math.ceil(low / s - 1e-9), math.floor(high / s + 1e-9) + 1) * s for s in steps
    ]
    ladders = [np.clip(ladder, low, high) for ladder in ladders if len(ladder)]
    quarters = np.abs(np.diff(points(np.linspace(low, high, 5))))
    if quarters.max() < 1.5 * quarters.min():
        fitting = (x for x in ladders if (np.abs(np.diff(points(x))) >= 100 * _CLOSEST).all())
        return next(fitting, np.array([]))
    decades = [size * 10.0**p for size in (1, 5, 2) for p in range(power + 1, power - 8, -1)]
    values = np.concatenate(ladders[::-1])
    if low < high / 20:
        values = np.array([*decades, *(x for x in values if math.isclose(x, float(f"{x:.1g}")))])
    values = values[(values >= low) & (values <= high)]
    return values[_spaced(points(values), 100 * _CLOSEST)]


def _spaced(points: np.ndarray, gap: float) -> list[int]:
    """The places, in order of preference, that keep their distance from those before."""
    kept: list[int] = []
    for index, point in enumerate(points):
        if (np.abs(points[kept] - point) >= gap).all():
            kept.append(index)
    return kept


def _scales(score: Score) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """Each prediction's title, its round values in order of preference, and their scores."""
    chances, baseline = np.array(_CHANCES + _FINER), score.baseline
    labels = [f"{x:g}" for x in chances]
    if baseline is None:
        yield f"Probability of {score.outcome}", labels, np.log(chances / (1 - chances))
        return
    for horizon in score.horizons:
        scores = baseline.centre + np.log(-np.log(chances) / baseline.at(horizon))
        yield f"Survival at {horizon:g} {score.time_unit}s", labels, scores
    power = math.floor(math.log10(baseline.end))
    steps = (
        (12, 6, 3) if score.time_unit == "month" and power < 3 else (10.0**power, 10.0**power / 10)
    )
    times = np.concatenate([np.arange(1, baseline.end // step + 1) * step for step in steps])
    times = times[baseline.at(times) > 0]
    scores = baseline.centre + np.log(math.log(2) / baseline.at(times))
    yield f"Median survival ({score.time_unit}s)", [f"{time:g}" for time in times], scores
