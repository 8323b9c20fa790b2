"""Trials before their analysis, one in each lane. Arrays are [patients, trials]."""

from collections import OrderedDict
from typing import Any, NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax
from tgisim_kernels.risk_sets import (
    Records,
    count_risk_sets,
    rank_to_time,
    sort_records,
    time_to_rank,
)

from tgisim.survival import (
    Comparison,
    Curve,
    kaplan_meier,
)
from tgisim.trial._endpoints import History, RecistTimes, achieved, reached, shrinkage_time
from tgisim.trial._recist import Milestones, Visits
from tgisim.trial._rules import SHARE_KINDS, Cut, Quantity, Test


@final
class Plan(eqx.Module):
    """An analysis plan, as arrays."""

    arms: tuple[str, ...] = eqx.field(static=True)
    subgroups: tuple[str, ...] = eqx.field(static=True)
    hierarchical: bool = eqx.field(static=True)
    looks: tuple[Cut, ...]
    tests: OrderedDict[str, Test]
    quantities: OrderedDict[str, Quantity]
    recist: RecistTimes
    spent: Array
    """[tests, looks]: cumulative alpha."""
    strata: Array
    """By row of the pool."""
    n_strata: Array
    patterns: Array
    """By row of the pool: which combination of subgroups it is in."""
    membership: Array
    """[1 + subgroups, patterns]; everyone is in the first."""
    curve_times: Array

    def subgroup(self, name: str | None) -> int:
        """A subgroup's row of `membership`."""
        return 0 if name is None else 1 + self.subgroups.index(name)


class Outcomes(NamedTuple):
    """Patients' endpoints, before any data cut."""

    histories: dict[str, History]
    achieved: dict[str, Array]
    """When each patient first counts towards a share; keyed by quantity, or by "test NAME"."""


@final
class Trials(eqx.Module):
    """Trials that are ready to be cut and analysed."""

    plan: Plan
    entry: Array
    row: Array
    arm: Array
    outcomes: Outcomes

    def cut(self, look: Cut, sorted_dates: dict[Any, Array]) -> tuple[Array, Array]:
        """A look's date, and whether its conditions were met. `sorted_dates` is a cache."""
        conditions = (
            [] if look.date is None else [jnp.broadcast_to(look.date, self.entry.shape[1:])]
        )
        if look.follow_up is not None:
            conditions.append(self.last_entry() + look.follow_up)
        if look.events is not None:
            key = (look.endpoint, look.within)
            if key not in sorted_dates:
                dates = self.entry + self.outcomes.histories[look.endpoint].time
                dates = jnp.where(self.in_subgroup(self.plan.subgroup(look.within)), dates, jnp.inf)
                sorted_dates[key] = lax.sort(time_to_rank(dates).T, is_stable=False).T
            target = jnp.asarray(look.events, jnp.int32) - 1
            rank = sorted_dates[key][jnp.minimum(target, len(self.entry) - 1)]
            conditions.append(
                jnp.where(target < len(self.entry), self._date_of(rank, look), jnp.inf)
            )
        if not conditions:
            conditions = [jnp.full(self.entry.shape[1:], jnp.inf, self.entry.dtype)]
        date = jnp.stack(conditions).max(axis=0)
        latest = jnp.inf if look.latest is None else look.latest
        return jnp.minimum(date, latest), jnp.isfinite(date) & (date <= latest)

    def _date_of(self, rank: Array, look: Cut) -> Array:
        """The exact date of the event with a rank, which has only 32 bits."""
        dates = self.entry + self.outcomes.histories[look.endpoint].time
        return jnp.where(time_to_rank(dates) == rank[None], dates, -jnp.inf).max(axis=0)

    def last_entry(self) -> Array:
        """The date on which accrual ends."""
        return jnp.where(jnp.isfinite(self.entry), self.entry, 0).max(axis=0)

    def in_subgroup(self, subgroup: Any) -> Array:
        """Who is in a subgroup, enrolled or not."""
        if not self.plan.subgroups:
            return jnp.ones((1, 1), bool)
        return self.plan.membership[subgroup][self.plan.patterns[self.row]]

    def records(self, endpoint: str, date: Array) -> Records:
        """An endpoint's sorted records at a date. Labels hold the arm and the subgroups."""
        seen = self.outcomes.histories[endpoint].at(self.entry, date[None])
        label = jnp.where(seen.included, self.arm, len(self.plan.arms))
        if self.plan.subgroups:
            label |= self.plan.patterns[self.row] << len(self.plan.arms).bit_length()
        return sort_records(
            Records(time_to_rank(seen.time), self.plan.strata[self.row], seen.event, label)
        )

    def group(self, records: Records, subgroup: Any, arm: Any) -> Array:
        """Which records are in a subgroup and an arm; the arm -1 is all of them."""
        bits = len(self.plan.arms).bit_length()
        own = records.label & (1 << bits) - 1
        chosen = jnp.where(arm < 0, own < len(self.plan.arms), own == arm)
        if self.plan.subgroups:
            chosen &= self.plan.membership[subgroup][records.label >> bits]
        return chosen

    def curve(self, records: Records, subgroup: Any, arm: Any) -> Curve:
        """A group's Kaplan-Meier curve."""
        time = rank_to_time(records.rank).astype(self.entry.dtype)
        return kaplan_meier(time, records.event, self.group(records, subgroup, arm))

    def comparison(self, records: Records, subgroup: Any, arm: Any) -> Comparison:
        """An arm's risk sets against the control's."""
        groups = self.group(records, subgroup, 0), self.group(records, subgroup, arm)
        return Comparison(
            count_risk_sets(records, groups, self.plan.n_strata), groups[1], self.entry.dtype
        )

    def enrolled(self, date: Array, subgroup: Any, arm: Any) -> Array:
        """Who in a group has entered by a date."""
        chosen = self.in_subgroup(subgroup) & ((arm < 0) | (self.arm == arm))
        return reached(self.entry, 0.0, date[None]) & chosen


def curve_figure(curve: Curve, kind: str, time: Array) -> tuple[Array, Array]:
    """The restricted mean up to a time, or else the survival at it, with its variance."""
    # Rounded as the records' times are, so that it equals a follow-up of the same length.
    time = lax.reduce_precision(time, exponent_bits=8, mantissa_bits=23)
    if kind == "rmst":
        return curve.restricted_mean(time)
    return curve.at(jnp.reshape(time, (1, 1)))[0], curve.variance_at(time)


def share(outcome: Array, group: Array, dtype: Any) -> Array:
    """The share of a group that has an outcome."""
    return (outcome & group).astype(dtype).sum(axis=0) / group.astype(dtype).sum(axis=0)


def shares_of(plan: Plan, visits: Visits, baseline: Array, seen: Milestones) -> dict[str, Array]:
    """When each patient first counts towards each share that the plan reports or tests."""
    shares = {
        f"test {name}": achieved(seen, "response", test.confirmed)
        for name, test in plan.tests.items()
        if test.method == "response"
    }
    for name, quantity in plan.quantities.items():
        if quantity.kind == "shrinkage":
            shares[name] = shrinkage_time(visits, baseline, quantity.percent)
        elif quantity.kind in SHARE_KINDS:
            shares[name] = achieved(seen, quantity.kind, quantity.confirmed)
    return shares
