"""Log-rank tests and the Cox model for two arms, with one trial in each lane.

Every z is positive when the active arm does better.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri
from tgisim_kernels.risk_sets import Records, RiskSets, at_end_of_tie, running_sum_by_stratum

_MAXCOMBO_WEIGHTS = ((0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0))
_DIRECTIONS = 1024


class Statistic(NamedTuple):
    """A test's standard normal statistic, and the information behind it."""

    z: Array
    information: Array


class Comparison(NamedTuple):
    """The risk sets of the control and the active arm."""

    sets: RiskSets
    active: Array
    dtype: Any

    def terms(self) -> tuple[Array, Array]:
        """Each event's expected minus observed active deaths, and its share of the variance."""
        control, active = (count.astype(self.dtype) for count in self.sets.at_risk)
        total, tied = control + active, (self.sets.tied[0] + self.sets.tied[1]).astype(self.dtype)
        share = active / jnp.maximum(total, 1)
        variance = share * (1 - share) * (total - tied) / jnp.maximum(total - 1, 1)
        event = self.sets.event
        return jnp.where(event, share - self.active, 0), jnp.where(event, variance, 0)

    def log_rank(self, weight: Array | float = 1.0) -> Statistic:
        """The stratified log-rank test, with a weight for each record."""
        score, variance = self.terms()
        information = (weight * weight * variance).sum(axis=0)
        return Statistic((weight * score).sum(axis=0) / jnp.sqrt(information), information)

    def pooled_survival(self, records: Records, n_strata: Array) -> Array:
        """Both arms' Kaplan-Meier survival just before each record's time, in its stratum."""
        left = self.sets.at_risk[0] + self.sets.at_risk[1] - self.sets.earlier_ties
        steps = jnp.where(self.sets.event & (left > 1), -jnp.log1p(-1 / left.astype(self.dtype)), 0)
        earlier = running_sum_by_stratum(steps, records.stratum, n_strata, reverse=True) - steps
        return jnp.exp(-at_end_of_tie(records, jnp.maximum(earlier, 0), last=True))

    def max_combo(self, survival: Array) -> Statistic:
        """The largest of four Fleming-Harrington statistics, as the z of its adjusted p-value."""
        weights = [fleming_harrington(survival, *powers) for powers in _MAXCOMBO_WEIGHTS]
        tests = [self.log_rank(weight) for weight in weights]
        variance = self.terms()[1]
        covariance = [[(a * b * variance).sum(axis=0) for b in weights] for a in weights]
        largest = jnp.stack([test.z for test in tests]).max(axis=0)
        return Statistic(-ndtri(_maximum_exceeds(covariance, largest)), tests[0].information)

    def cox(self, efron: bool = True) -> tuple[Array, Array]:
        """The stratified log hazard ratio and its standard error.

        It is infinite if the partial likelihood has no maximum, and NaN if that is flat.
        """
        sets, dtype = self.sets, self.dtype
        tied = jnp.maximum(sets.tied[0] + sets.tied[1], 1).astype(dtype)
        gone = sets.earlier_ties.astype(dtype) / tied * efron
        control, active = (sets.at_risk[arm] - gone * sets.tied[arm] for arm in (0, 1))
        informative = sets.event & (control > 0) & (active > 0)
        # With one binary covariate, each event is a logistic observation with these odds at 0.
        odds = jnp.where(informative, active / control, 0)
        n_active = (informative & self.active).astype(dtype).sum(axis=0)
        n_control = informative.astype(dtype).sum(axis=0) - n_active
        tolerance = 2e-3 if dtype == jnp.float32 else 1e-9

        def newton(loop: Any) -> Any:
            count, estimate, information, moving = loop
            risk = odds * jnp.exp(estimate)
            share = risk / (1 + risk)
            curvature = (share * (1 - share)).sum(axis=0)
            step = jnp.clip((n_active - share.sum(axis=0)) / curvature, -1, 1)
            return (
                count + 1,
                jnp.where(moving, estimate + step, estimate),
                jnp.where(moving, curvature, information),
                moving & (jnp.abs(step) > tolerance),
            )

        finite, zero = (n_active > 0) & (n_control > 0), jnp.zeros_like(n_active)
        _, estimate, information, _ = lax.while_loop(
            lambda loop: (loop[0] < 60) & loop[3].any(), newton, (0, zero, zero, finite)
        )
        estimate = jnp.where(finite, estimate, jnp.sign(n_active - n_control) * jnp.inf)
        return estimate, lax.rsqrt(information)


def fleming_harrington(survival: Array, rho: Any, gamma: Any) -> Array:
    """The weight S^rho (1 - S)^gamma."""
    return survival**rho * jnp.maximum(1 - survival, 0) ** gamma


def difference(control: Sequence[Array], active: Sequence[Array]) -> Statistic:
    """The test of a difference between two independent (estimate, variance) pairs."""
    variance = control[1] + active[1]
    return Statistic((active[0] - control[0]) * lax.rsqrt(variance), 1 / variance)


def mantel_haenszel(
    outcome: Array, groups: tuple[Array, Array], stratum: Array, n_strata: Array, dtype: Any
) -> Statistic:
    """The Cochran-Mantel-Haenszel test that an outcome is more common in the second group."""

    def add_stratum(index: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        def count(chosen: Array) -> Array:
            return (chosen & (stratum == index)).astype(dtype).sum(axis=0)

        total, active = count(groups[0] | groups[1]), count(groups[1])
        hits = count(outcome & (groups[0] | groups[1]))
        share = active / jnp.maximum(total, 1)
        variance = share * (1 - share) * hits * (total - hits) / jnp.maximum(total - 1, 1)
        return sums[0] + count(outcome & groups[1]) - share * hits, sums[1] + variance

    zero = jnp.zeros(outcome.shape[1:], dtype)
    score, variance = lax.fori_loop(0, n_strata, add_stratum, (zero, zero))
    return Statistic(score * lax.rsqrt(variance), variance)


def _maximum_exceeds(covariance: list[list[Array]], level: Array) -> Array:
    """P(the largest of the four standardised statistics > level).

    The first weight is the sum of the next two, so the statistics span three dimensions. Along
    each direction of that space the radius is chi-distributed, which has a closed tail.
    """
    matrix = jnp.stack([jnp.stack(row, -1) for row in covariance], -2)
    scale = lax.rsqrt(jnp.diagonal(matrix, axis1=-2, axis2=-1))
    values, vectors = jnp.linalg.eigh(jnp.nan_to_num(matrix * scale[:, None] * scale[..., None]))
    loadings = vectors[..., 1:] * jnp.sqrt(jnp.maximum(values[:, None, 1:], 0))
    index = np.arange(_DIRECTIONS) + 0.5
    height, turn = 1 - 2 * index / _DIRECTIONS, np.pi * (1 + 5**0.5) * index
    ring = np.sqrt(1 - height**2)
    directions = np.stack([ring * np.cos(turn), ring * np.sin(turn), height]).astype(level.dtype)
    reach = (loadings[..., None] * directions).sum(axis=-2).max(axis=-2)
    radius = jnp.minimum(jnp.abs(level[:, None] / reach), 40)
    tail = 2 * ndtr(-radius) + (2 / np.pi) ** 0.5 * radius * jnp.exp(-0.5 * radius**2)
    outward, high = reach > 0, level[:, None] > 0
    return jnp.where(outward, jnp.where(high, tail, 1), jnp.where(high, 0, 1 - tail)).mean(axis=-1)
