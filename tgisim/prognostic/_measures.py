"""Discrimination, accuracy and calibration as single figures, with one sample in each lane."""

import math
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.data import column_numbers
from tgisim.prognostic._logistic import LogisticLikelihood
from tgisim.prognostic._ranking import binary_auc, rank_times
from tgisim.prognostic._sample import Sample, check_horizons, read_sample, require_events
from tgisim.survival import AbstractLikelihood, CoxLikelihood, censoring_weights, maximise, runs

Measures = dict[tuple[str, float], np.ndarray]
"""By name and horizon, which is NaN for a measure that has none."""


def concordance(score: Any, time: Any, event: Any) -> float:
    """Harrell's C of a score in which higher means more risk; NaN if no pair can be ordered.

    Tied scores count as half. A patient censored at the time of an event outlives it, and two
    events at one time are no pair.
    """
    sample, values = _scored(score, time=time, event=event)
    with np.errstate(all="ignore"):
        return float(rank_times(values, sample.slots[None], np.ones(values.shape)).concordance[0])


def auc(score: Any, event: Any, *, time: Any = None, horizon: float | None = None) -> float:
    """The area under the ROC curve; with `time`, the cumulative/dynamic one at a horizon."""
    if (time is None) != (horizon is None):
        raise InputError("Give both the times and a horizon, or neither.")
    sample, values = _scored(score, event=event, **({} if time is None else {"time": time}))
    require_events(sample, 1, "an AUC needs")
    if horizon is None:
        return float(binary_auc(values, sample.event[None])[0])
    check_horizons(sample, (horizon,), "time unit")
    with np.errstate(all="ignore"):
        ranking = rank_times(values, sample.slots[None], censoring_weights(sample.event[None]))
    return float(ranking.auc[0, sample.passed(horizon).sum() - 1])


def _scored(score: Any, **outcomes: Any) -> tuple[Sample, np.ndarray]:
    columns = {name: np.ravel(values) for name, values in {"score": score, **outcomes}.items()}
    if len({len(values) for values in columns.values()}) > 1 or len(columns["score"]) < 2:
        raise InputError("Give one score and one outcome for each of two or more patients.")
    sample = read_sample(
        pd.DataFrame(columns), None if "time" in columns else "event", "time", "event"
    )
    return sample, column_numbers(sample.table, "score")[None]


def weighted_outcomes(
    sample: Sample, rows: np.ndarray, horizon: float
) -> tuple[np.ndarray, np.ndarray]:
    """[lanes, patients] weights as a case and as a control. Those censored sooner are neither."""
    event = sample.event[rows]
    if sample.time is None:
        return event.astype(float), (~event).astype(float)
    return _split_weights(censoring_weights(event), event, sample.passed(horizon)[rows])


def measure(
    sample: Sample,
    rows: np.ndarray,
    score: np.ndarray,
    risks: np.ndarray,
    horizons: tuple[float, ...],
    *,
    rough: bool = False,
) -> Measures:
    """Measure [lanes, patients] scores and [horizons, lanes, patients] risks of some sorted rows.

    `rows` has one lane if all lanes share it. A measure that a resample cannot give is NaN.
    """
    event, found = sample.event[rows], {}
    with np.errstate(all="ignore"):
        if sample.time is None:
            found["auc", math.nan] = binary_auc(score, event)
            outcomes = {math.nan: weighted_outcomes(sample, rows, math.nan)}
            x = np.stack([np.ones_like(score), score], axis=-1)
            intercept, slope = _recalibrate(LogisticLikelihood(x, event), score, rough).T
            found["calibration_intercept", math.nan] = intercept
        else:
            slots, weights = sample.slots[rows], censoring_weights(event)
            passed = {t: sample.passed(t)[rows] for t in horizons}
            ranking = rank_times(score, slots, weights)
            found["c_index", math.nan] = ranking.concordance
            outcomes = {t: _split_weights(weights, event, passed[t]) for t in horizons}
            # The AUC of a time is reached once all the events of that time have passed.
            own_auc = np.take_along_axis(ranking.auc, runs(slots)[1] - 1, axis=1)
            cases = outcomes[horizons[-1]][0]
            total = np.vecdot(cases, np.where(cases > 0, own_auc, 0))
            found["integrated_auc", horizons[-1]] = total / cases.sum(axis=1)
            for horizon in horizons:
                last = passed[horizon].sum(axis=1, keepdims=True) - 1
                found["auc", horizon] = np.take_along_axis(ranking.auc, last, axis=1)[:, 0]
            centred = score - score.mean(axis=1, keepdims=True)
            slope = _recalibrate(CoxLikelihood(centred[..., None], slots), score, rough)[:, 0]
        for (horizon, (cases, controls)), risk in zip(outcomes.items(), risks, strict=True):
            errors = np.vecdot(cases, (1 - risk) ** 2) + np.vecdot(controls, risk**2)
            found["brier", horizon] = errors / score.shape[1]
            found["observed_expected", horizon] = cases.sum(axis=1) / risk.sum(axis=1)
        found["calibration_slope", math.nan] = slope
    order = list(dict.fromkeys(name for name, _ in found))
    return {
        key: np.where(np.isfinite(found[key]), found[key], np.nan)
        for key in sorted(found, key=lambda key: order.index(key[0]))
    }


def _split_weights(
    weights: np.ndarray, event: np.ndarray, passed: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    cases = weights * (event & passed)
    # The weights add up to the number of patients, and those still followed share what is left.
    each = (event.shape[1] - cases.sum(axis=1)) / (~passed).sum(axis=1)
    return cases, ~passed * each[:, None]


def _recalibrate(likelihood: AbstractLikelihood, score: np.ndarray, rough: bool) -> np.ndarray:
    start = np.zeros((len(score), likelihood.x.shape[-1]))
    start[:, -1] = 1
    best = maximise(likelihood, start, rough=rough)
    usable = best.converged & ~best.infinite.any(axis=1) & (np.ptp(score, axis=1) > 1e-9)
    return np.where(usable[:, None], best.coefficients, np.nan)
