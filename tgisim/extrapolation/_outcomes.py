"""What an economic model needs from a curve: landmarks, the median and life-years."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tgisim.extrapolation._curve import SurvivalCurve, quadrature


class Outcomes(NamedTuple):
    """The quantities to report. Every time here is in years."""

    horizon: float
    landmarks: Sequence[float]
    rmst: float
    discount: float
    """The annual rate."""

    @property
    def names(self) -> list[str]:
        """The quantities, in the order of `of`."""
        landmarks = [f"survival_{years:g}y" for years in self.landmarks]
        return [
            *landmarks,
            "median_years",
            "rmst_years",
            "mean_survival_years",
            "discounted_life_years",
            "cure_fraction",
        ]

    def of(self, curve: SurvivalCurve) -> np.ndarray:
        """The quantities at the estimate."""
        values = self._on_grid(curve.point(), 8, 30)[0]
        values[len(self.landmarks)] = curve.time_at(0.5, self.horizon * curve.year) / curve.year
        return values

    def of_draws(self, curve: SurvivalCurve, estimates: np.ndarray) -> np.ndarray:
        """[draws, quantities], on a coarser grid and over fewer profiles.

        The error of those is much the same in every lane, so it is divided out at the `estimates`.
        """
        values, count = self._on_grid(curve, 1, 11), len(self.landmarks)
        with np.errstate(all="ignore"):
            ratio = estimates / values[0]
        draws = values[1:] * np.where((ratio > 0) & np.isfinite(ratio), ratio, 1)
        draws[:, :count] = np.minimum(draws[:, :count], 1)
        return draws

    def _on_grid(self, curve: SurvivalCurve, fineness: int, halvings: int) -> np.ndarray:
        years, weights = quadrature([self.horizon, self.rmst], fineness, halvings)
        cumulative = curve.hazards(np.concatenate([years, self.landmarks]) * curve.year)[1]
        survival, lifetime = np.exp(-cumulative), weights * (years < self.horizon)
        areas = np.stack(
            [weights * (years < self.rmst), lifetime, lifetime * (1 + self.discount) ** -years]
        )
        cure = curve.cure_fractions()
        median = _median(years, cumulative[:, : len(years)])
        return np.column_stack(
            [survival[:, len(years) :], median, survival[:, : len(years)] @ areas.T, cure]
        )


def _median(times: np.ndarray, cumulative: np.ndarray) -> np.ndarray:
    """Interpolated in the logs of time and cumulative hazard, where curves are nearly straight."""
    after = np.clip((cumulative < math.log(2)).sum(axis=1), 1, len(times) - 1)
    with np.errstate(all="ignore"):
        low, high = (
            np.log(cumulative[np.arange(len(after)), index] / math.log(2))
            for index in (after - 1, after)
        )
        share = np.fmin(np.fmax(low / (low - high), 0), 1)
    return np.where(high >= 0, times[after - 1] ** (1 - share) * times[after] ** share, np.inf)


def with_interval(values: np.ndarray) -> np.ndarray:
    """[quantities, 3]: the first lane's estimates, and the other lanes' 2.5% and 97.5% points."""
    if len(values) == 1:
        return np.column_stack([values[0], np.full((values.shape[1], 2), np.nan)])
    # Without interpolation, a median that is not reached stays infinite.
    return np.column_stack(
        [values[0], np.quantile(values[1:], [0.025, 0.975], axis=0, method="inverted_cdf").T]
    )
