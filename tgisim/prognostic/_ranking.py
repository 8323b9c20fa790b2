"""Concordance and AUC in n log n, with one sample in each lane.

A higher score means a higher risk, and a pair with tied scores counts as half.
"""

from typing import NamedTuple

import numpy as np

from tgisim.survival import runs

_TIED = 1e-12


class Ranking(NamedTuple):
    """How well a score orders censored times."""

    concordance: np.ndarray
    """Harrell's C. A censored patient outlives an event at the same time; tied events are no pair."""
    auc: np.ndarray
    """[lanes, patients]: the cumulative/dynamic AUC once the patients up to each have passed."""


def dense_ranks(score: np.ndarray) -> np.ndarray:
    """Ranks from 0 along each lane, equal for scores that differ only by rounding."""
    order = _flat(np.argsort(score, axis=1))
    ranks = np.zeros(score.shape, np.int64)
    ranks.ravel()[order[:, 1:]] = np.cumsum(np.diff(score.take(order), axis=1) > _TIED, axis=1)
    return ranks


def binary_auc(score: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """The area under the ROC curve of [lanes, patients] scores."""
    (n_lanes, n), ranks = score.shape, _flat(dense_ranks(score)).ravel()
    cases, controls = (
        np.bincount(ranks, np.broadcast_to(chosen, score.shape).ravel(), score.size).reshape(
            n_lanes, n
        )
        for chosen in (outcome, ~outcome)
    )
    below = np.cumsum(controls, axis=1) - controls / 2
    return np.vecdot(cases, below) / (cases.sum(axis=1) * controls.sum(axis=1))


def rank_times(score: np.ndarray, slots: np.ndarray, weights: np.ndarray) -> Ranking:
    """For [lanes, patients] scores of patients sorted by `time_slots`, with `censoring_weights`."""
    n, event = score.shape[1], slots & 1 == 0
    # Patients of one slot are interchangeable, so put them in the order of their scores. Then a
    # pair within a slot is never taken for concordant, and only its ties need taking back.
    keys = np.sort(slots * n + dense_ranks(score), axis=1)
    place, cases = np.arange(n), np.broadcast_to(weights * event, score.shape)
    later_lower, earlier_higher = _count_pairs(keys - slots * n, cases)
    twins = runs(keys)[1] - 1 - place
    pairs = np.vecdot(event, n - runs(slots)[1])
    concordance = np.vecdot(event, later_lower - twins / 2) / pairs
    # A patient who passes brings their pairs as a case, and takes away those as a control.
    total = np.cumsum(cases * later_lower - earlier_higher, axis=1)
    return Ranking(concordance, total / (np.cumsum(cases, axis=1) * (n - 1 - place)))


def _count_pairs(ranks: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each place: the later places of lower rank, and the weight of earlier ones of higher.

    This is a merge sort run backwards. The places are listed from the highest rank down, and the
    list is split on each bit of the place in turn, which meets every pair exactly once.
    """
    n_lanes, n = ranks.shape
    bits = max(n - 1, 1).bit_length()
    size = 1 << bits
    keys = np.sort((n - 1 - ranks) << bits | np.arange(n), axis=1)
    places: np.ndarray = np.empty((n_lanes, size), np.int32)
    places[:, :n], places[:, n:] = keys & (size - 1), np.arange(n, size)
    # A count and a weight travel as one complex number, so that each pass serves both.
    own, found = np.zeros((2, n_lanes, size), complex)
    own[:, :n] = 1 + 1j * weights.take(_flat(places[:, :n]))
    first, stop = runs(keys >> bits)
    before = np.cumsum(own[:, :n], axis=1) - own[:, :n]
    # The splitting counts an earlier equal rank whole, so half of it is taken back. The count
    # starts from all the lower ranks: less the earlier ones, that leaves the later ones.
    found[:, :n] = n - (first + stop + 1) / 2 - (before - before.take(_flat(first))) / 2
    places, own, found = places.ravel(), own.ravel(), found.ravel()
    for bit in reversed(range(bits)):
        half = 1 << bit
        late = (places >> bit & 1).astype(bool)
        early = np.cumsum((own * ~late).reshape(-1, 2 * half), axis=1).ravel()
        found += early * late
        halves = np.flatnonzero(~late).reshape(-1, half), np.flatnonzero(late).reshape(-1, half)
        index = np.concatenate(halves, axis=1).ravel()
        places, own, found = places.take(index), own.take(index), found.take(index)
    found = found.reshape(n_lanes, size)[:, :n]
    return found.real - np.arange(n), found.imag


def _flat(places: np.ndarray) -> np.ndarray:
    return places + places.shape[1] * np.arange(len(places))[:, None]
