"""Patients as the likelihood reads them."""

from typing import NamedTuple

import numpy as np

from tgisim.extrapolation._distributions import ROW
from tgisim.extrapolation._forms import Form

NO_BACKGROUND = -1e4
"""The log of a hazard of 0; it is finite so that differences are too."""
_DEATH_BINS = 42


class Sample(NamedTuple):
    """Distinct records with their counts, padded with records of weight 0.

    Time is in units of the longest follow-up and covariates are standardised, so that no fit
    depends on the user's units.
    """

    time: np.ndarray
    event: np.ndarray
    log_background: np.ndarray
    weight: np.ndarray
    arm: np.ndarray
    covariates: np.ndarray
    """[covariates, points]."""
    centres: np.ndarray
    spreads: np.ndarray
    span: float
    constant: float
    """What the log-likelihood gains from the user's time unit and the expected survival."""

    def coarse(self) -> "Sample":
        """One row of binned records without covariates, on which starts are cheap to try."""
        binned = []
        for event, bins in ((1, _DEATH_BINS), (0, ROW - _DEATH_BINS)):
            chosen = (self.event == event) & (self.weight > 0)
            weight = self.weight[chosen]
            place = (np.cumsum(weight) - weight / 2) / max(weight.sum(), 1)
            # Bins are narrowest at both ends, where single records say most about the tails.
            index = (np.arccos(1 - 2 * place) / np.pi * bins).astype(int)
            index = np.unique(index, return_inverse=True)[1]
            total = np.bincount(index, weight)
            time, background = (
                np.bincount(index, weight * x[chosen]) / total
                for x in (self.time, self.log_background)
            )
            binned.append([time, np.full(len(total), event), background, total])
        time, events, background, weight = np.concatenate(binned, axis=1)
        time, events, background = (np.resize(x, ROW) for x in (time, events, background))
        weight, none = np.pad(weight, (0, ROW - len(weight))), np.zeros(0)
        return Sample(
            time, events, background, weight, 0 * time, np.zeros((0, ROW)), none, none, self.span, 0
        )

    def death_quantiles(self, shares: np.ndarray) -> np.ndarray:
        """Quantiles of the log death times, as R's default rule gives them."""
        counts = (self.weight * self.event).astype(int)
        return np.quantile(np.repeat(np.log(self.time), counts), shares)

    def resample(self, replicates: int, generator: np.random.Generator) -> np.ndarray:
        """[replicates, points] counts from drawing each arm's patients with replacement."""
        counts = np.zeros((replicates, len(self.time)))
        for arm in np.unique(self.arm[self.weight > 0]):
            own = (self.arm == arm) & (self.weight > 0)
            total = self.weight[own].sum()
            counts[:, own] = generator.multinomial(int(total), self.weight[own] / total, replicates)
        return counts

    def unstandardise(self, form: Form) -> np.ndarray:
        """The matrix that turns coefficients of standardised covariates into the user's."""
        shifted, width = [i for i, term in enumerate(form.terms) if term.shifted], len(self.centres)
        matrix = np.diag(
            np.concatenate([np.ones(len(form.terms)), np.tile(1 / self.spreads, len(shifted))])
        )
        for number, index in enumerate(shifted):
            start = len(form.terms) + number * width
            matrix[index, start : start + width] = -self.centres / self.spreads
        return matrix


def make_sample(
    time: np.ndarray,
    event: np.ndarray,
    arm: np.ndarray,
    covariates: np.ndarray,
    expected: tuple[np.ndarray, np.ndarray],
) -> Sample:
    """`covariates` is [covariates, patients]; `expected` is the background's h and H at each time."""
    span = float(time.max())
    centres, spreads = covariates.mean(axis=1), covariates.std(axis=1)
    with np.errstate(divide="ignore"):
        log_background = np.maximum(np.log(expected[0] * span * event), NO_BACKGROUND)
    columns = [time / span, event, log_background, arm, *((covariates.T - centres) / spreads).T]
    # A patient censored at time 0 adds nothing to the likelihood.
    records, counts = np.unique(np.column_stack(columns)[time > 0], axis=0, return_counts=True)
    padding = -len(records) % ROW
    x = np.pad(records, ((0, padding), (0, 0)), mode="edge").T.copy()
    constant = -event.sum() * np.log(span) - expected[1].sum()
    weight = np.pad(counts.astype(float), (0, padding))
    return Sample(x[0], x[1], x[2], weight, x[3], x[4:], centres, spreads, span, float(constant))
