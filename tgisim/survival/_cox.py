"""The Cox model for any covariates and weights, with Efron's rule for ties.

`Comparison.cox` is its special case of one binary covariate, which the simulator runs on a device.
"""

from typing import final

import numpy as np

from tgisim.survival._newton import AbstractLikelihood


def tie_ranks(time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, and each time's rank. As in R, times that differ by rounding are ties."""
    distinct = np.unique(time)
    distinct = distinct[np.diff(distinct, prepend=-np.inf) > 1e-12 * distinct]
    return distinct, np.searchsorted(distinct, time, side="right") - 1


def time_slots(time: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Integers that order patients by time, with events (even) ahead of tied censorings (odd)."""
    return 2 * tie_ranks(time)[1] + ~event


def runs(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each place's run of equal keys starts and stops, along the last axis."""
    n = keys.shape[-1]
    starts = np.ones(keys.shape, bool)
    starts[..., 1:] = keys[..., 1:] != keys[..., :-1]
    edges = np.flatnonzero(starts)
    lengths = np.diff(edges, append=keys.size)
    first = np.repeat(edges % n, lengths).reshape(keys.shape)
    return first, first + np.repeat(lengths, lengths).reshape(keys.shape)


def censoring_weights(event: np.ndarray) -> np.ndarray:
    """One over the chance of being uncensored just before each patient, in `time_slots` order.

    Each censored patient hands their weight to those after them, so an event is weighted by
    1 / G(t-), and the weighted share of events is the Kaplan-Meier risk.
    """
    later = np.arange(event.shape[-1] - 1, 0, -1)
    weights = np.ones(event.shape)
    np.cumprod(1 + ~event[..., :-1] / later, axis=-1, out=weights[..., 1:])
    return weights


@final
class CoxLikelihood(AbstractLikelihood):
    """The partial log likelihood. With weights it is that of R's `coxph`.

    Parameters
    ----------
    x
        Covariates, as [lanes or 1, patients, terms].
    slots
        [lanes or 1, patients] `time_slots`. Patients must be sorted by them.
    weights
        [lanes or 1, patients] case weights above 0.
    """

    def __init__(self, x: np.ndarray, slots: np.ndarray, weights: np.ndarray | None = None) -> None:
        event = slots & 1 == 0
        first, stop = runs(slots)
        self.x, self._weights = x, np.ones((1, slots.shape[1])) if weights is None else weights
        self._events, self._first, self._stop = self._weights * event, first, stop
        # The kth of d tied events sees the risk set less k / d of those d.
        self._gone = (np.arange(slots.shape[1]) - first) / (stop - first) * event
        self._shares = self._events
        if weights is not None:
            total = _from_end(self._events)
            self._shares = (_pick(total, first) - _pick(total, stop)) / (stop - first) * event

    def take(self, lanes: np.ndarray) -> "CoxLikelihood":
        if lanes.all():
            return self
        part = object.__new__(CoxLikelihood)
        vars(part).update({k: v if len(v) == 1 else v[lanes] for k, v in vars(self).items()})
        return part

    def value_and_gradient(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        predictor, risk, at_risk = self._risks(coefficients)
        value = np.vecdot(self._events, predictor) - np.vecdot(self._shares, np.log(at_risk))
        residual = self._events - risk * self._exposure(at_risk)
        return value, self.summed(residual)

    def information(self, coefficients: np.ndarray) -> np.ndarray:
        from scipy.sparse import csr_array

        _, risk, at_risk = self._risks(coefficients)
        (n_lanes, n), weighted = risk.shape, risk[..., None] * self.x
        sums = _from_end(weighted).reshape(n_lanes * (n + 1), -1)
        # One sparse product gathers, blends and scales the two sums that each event needs.
        scale, offset = np.sqrt(self._shares) / at_risk, (n + 1) * np.arange(n_lanes)[:, None]
        blend = np.stack([scale * (1 - self._gone), scale * self._gone], -1).ravel()
        places = np.stack([self._first + offset, self._stop + offset], -1).ravel()
        rows = np.arange(0, len(blend) + 1, 2)
        means = csr_array((blend, places, rows), shape=(n_lanes * n, len(sums))) @ sums
        means = means.reshape(weighted.shape)
        weighted *= self._exposure(at_risk)[..., None]
        return weighted.mT @ self.x - means.mT @ means

    def cumulative_hazard(self, coefficients: np.ndarray) -> np.ndarray:
        """The cumulative hazard at covariates of 0, up to and including each patient."""
        highest = self.predictor(coefficients).max(axis=1, keepdims=True)
        return np.cumsum(self._shares / self._risks(coefficients)[2], axis=1) * np.exp(-highest)

    def _risks(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        predictor = self.predictor(coefficients)
        predictor -= predictor.max(axis=1, keepdims=True)
        risk = np.exp(predictor) * self._weights
        total = _from_end(risk)
        whole = _pick(total, self._first)
        return predictor, risk, whole - self._gone * (whole - _pick(total, self._stop))

    def _exposure(self, at_risk: np.ndarray) -> np.ndarray:
        """The baseline hazard that each patient met. A tied event meets only part of its own."""
        (n_lanes, n), steps = at_risk.shape, self._shares / at_risk
        offset, late = (n + 1) * np.arange(n_lanes)[:, None], steps * self._gone
        size = n_lanes * (n + 1)
        starts = np.bincount((self._first + offset).ravel(), (steps - late).ravel(), size)
        starts += np.bincount((self._stop + offset).ravel(), late.ravel(), size)
        return np.cumsum(starts.reshape(n_lanes, n + 1)[:, :-1], axis=1)


def _from_end(values: np.ndarray) -> np.ndarray:
    """Sums over each patient and those after, with a closing 0."""
    total = np.empty((len(values), values.shape[1] + 1, *values.shape[2:]))
    total[:, -1] = 0
    np.cumsum(values[:, ::-1], axis=1, out=total[:, -2::-1])
    return total


def _pick(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    if len(places) == 1:
        return values.take(places[0], axis=1)
    return values.take(places + values.shape[1] * np.arange(len(values))[:, None])
