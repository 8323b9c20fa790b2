"""The Kaplan-Meier estimator, on sorted records with one trial in each lane."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from tgisim_kernels.risk_sets import running


class Curve(NamedTuple):
    """One row for each record, from the last time to the first.

    Tied events are taken one at a time, which gives the same product as taking them together.
    """

    time: Array
    member: Array
    event: Array
    at_risk: Array
    survival: Array

    def at(self, times: Array) -> Array:
        """Survival at [n, lanes] times. It is NaN beyond follow-up, unless it has reached 0."""
        times = jnp.broadcast_to(times, (len(times), self.time.shape[1]))
        search = jax.vmap(lambda time, at: jnp.searchsorted(-time, -at), in_axes=1, out_axes=1)
        later = search(self.time, times)
        survival = jnp.take_along_axis(self.survival, later, axis=0, mode="fill", fill_value=1)
        return jnp.where(self._known(times), survival, jnp.nan)

    def median(self) -> Array:
        """The first time at which survival is 0.5 or less; infinite if it never is.

        As in R, a curve that rests exactly on 0.5 gives the middle of that stretch.
        """
        tolerance = 1e-5 if self.survival.dtype == jnp.float32 else 1.5e-8
        reached, passed = (
            jnp.where(self.survival < 0.5 + margin, self.time, jnp.inf).min(axis=0)
            for margin in (tolerance, -tolerance)
        )
        median = jnp.where(jnp.isfinite(passed), (reached + passed) / 2, reached)
        return jnp.where(self.at_risk[-1] > 0, median, jnp.nan)

    def variance_at(self, time: Array) -> Array:
        """Greenwood's variance of survival at one time."""
        survival = self.at(jnp.reshape(time, (1, -1)))[0]
        return survival**2 * jnp.where(self.time <= time, self._greenwood(), 0).sum(axis=0)

    def restricted_mean(self, horizon: Array) -> tuple[Array, Array]:
        """The area under the curve up to a time, and its variance; NaN beyond follow-up."""
        left = jnp.maximum(horizon - self.time, 0)
        earlier = jnp.concatenate([self.survival[1:], jnp.ones_like(self.survival[:1])])
        lost = (earlier - self.survival) * left
        lost_from_here = running(jnp.add, lost, 0)
        area_after = self.survival * left - (lost_from_here - lost)
        variance = (area_after**2 * self._greenwood()).sum(axis=0)
        known = self._known(horizon)
        return jnp.where(known, horizon - lost_from_here[-1], jnp.nan), jnp.where(
            known, variance, jnp.nan
        )

    def _greenwood(self) -> Array:
        counted = self.event & (self.at_risk > 1)
        return jnp.where(counted, 1 / (self.at_risk * (self.at_risk - 1)), 0)

    def _known(self, time: Array) -> Array:
        last = jnp.where(self.member, self.time, -1).max(axis=0)
        return (time <= last) | (self.survival[0] == 0)


def kaplan_meier(time: Array, event: Array, member: Array) -> Curve:
    """The curve of the members of a group, from records in the order of `sort_records`."""
    at_risk = running(jnp.add, member.astype(time.dtype), 0)
    factor = jnp.where(event & member, 1 - 1 / at_risk, 1)
    return Curve(time, member, event & member, at_risk, running(jnp.multiply, factor, 1, True))
