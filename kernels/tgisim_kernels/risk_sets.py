"""Risk sets of censored times: one sort, then running counts down the first axis."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

MAX_STRATA = 2**16
MAX_LABELS = 2**15


class Records(NamedTuple):
    """Patients from the last time to the first, so that a running count is a risk set."""

    rank: Array
    """The time as an integer that keeps its order."""
    stratum: Array
    event: Array
    label: Array
    """Whatever the caller packed, such as the arm."""


class RiskSets(NamedTuple):
    """Counts for two groups at each record's time, within its stratum: (reference, other)."""

    event: Array
    """Whether this record is an event in either group. Other counts mean nothing elsewhere."""
    at_risk: tuple[Array, Array]
    tied: tuple[Array, Array]
    """Events at this very time."""
    earlier_ties: Array
    """How many of the tied events were listed before this one."""


def time_to_rank(time: Array) -> Array:
    """The bits of a 32-bit float that is not negative, which sort as it does."""
    return lax.bitcast_convert_type(jnp.abs(time).astype(jnp.float32), jnp.int32)


def rank_to_time(rank: Array) -> Array:
    """Undo `time_to_rank`."""
    return lax.bitcast_convert_type(rank, jnp.float32)


def sort_records(records: Records) -> Records:
    """Sort by falling time, with censored records ahead of events, then by stratum.

    Everything is packed in one 64-bit word, because XLA sorts plain integers nine times faster
    than keys with a payload.
    """
    rank, stratum, event, label = (x.astype(jnp.uint64) for x in jnp.broadcast_arrays(*records))
    word = (2**31 - 1 - rank) << 32 | event << 31 | stratum << 15 | label
    word = lax.sort(word.T, dimension=1, is_stable=False).T
    high, low = (word >> 32).astype(jnp.int32), word.astype(jnp.uint32)
    return Records(
        2**31 - 1 - high,
        (low >> 15 & MAX_STRATA - 1).astype(jnp.int32),
        (low >> 31).astype(bool),
        (low & MAX_LABELS - 1).astype(jnp.int32),
    )


def running(
    operation: Callable[[Array, Array], Array], values: Array, start: float, reverse: bool = False
) -> Array:
    """Accumulate down the first axis.

    A CPU is four to twenty times faster with a plain loop than with XLA's cumulative operators.
    """

    def step(total: Array, value: Array) -> tuple[Array, Array]:
        total = operation(total, value)
        return total, total

    def loop(values: Array) -> Array:
        return lax.scan(step, jnp.full_like(values[0], start), values, reverse=reverse)[1]

    def tree(values: Array) -> Array:
        return lax.associative_scan(operation, values, reverse=reverse)

    return lax.platform_dependent(values, cpu=loop, default=tree)


def running_sum_by_stratum(
    values: Array, stratum: Array, n_strata: Array, reverse: bool = False
) -> Array:
    """Each row's running sum over the rows of its own stratum."""

    def add_stratum(index: Array, sums: Array) -> Array:
        inside = stratum == index
        return jnp.where(inside, running(jnp.add, jnp.where(inside, values, 0), 0, reverse), sums)

    return lax.fori_loop(0, n_strata, add_stratum, jnp.zeros_like(values))


def at_end_of_tie(records: Records, values: Array, *, last: bool) -> Array:
    """For each record, the value (0 or more) at the first or last record tied with it."""
    differs = (
        (records.rank[1:] != records.rank[:-1])
        | (records.stratum[1:] != records.stratum[:-1])
        | (records.event[1:] != records.event[:-1])
    )
    edge = jnp.ones_like(records.event[:1])
    marked = jnp.where(jnp.concatenate([differs, edge] if last else [edge, differs]), values, -1)
    return running(lambda old, new: jnp.where(new < 0, old, new), marked, 0, reverse=last)


def count_risk_sets(records: Records, groups: tuple[Array, Array], n_strata: Array) -> RiskSets:
    """Count two groups' patients at risk, and their tied events, at every record."""
    # Both counts ride in one word, so each pass down the records serves both groups.
    own = groups[0].astype(jnp.int64) + (groups[1].astype(jnp.int64) << 32)
    through = running_sum_by_stratum(own, records.stratum, n_strata)
    before = at_end_of_tie(records, through - own, last=False)
    at_risk = at_end_of_tie(records, through, last=True)

    def unpack(word: Array) -> tuple[Array, Array]:
        return word.astype(jnp.int32), (word >> 32).astype(jnp.int32)

    earlier = unpack(through - own - before)
    return RiskSets(
        records.event & (groups[0] | groups[1]),
        unpack(at_risk),
        unpack(at_risk - before),
        earlier[0] + earlier[1],
    )
