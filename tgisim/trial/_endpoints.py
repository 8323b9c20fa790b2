"""Endpoints, in a form that can be cut at any date. Times count from each patient's entry."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from tgisim_kernels.lanes import largest

from tgisim.trial._recist import Milestones, Response, Visits, milestones, visit_responses


class RecistTimes(NamedTuple):
    """The settings of `Recist`, in the model's unit."""

    confirm_after: Array
    stable_after: Array
    longest_gap: Array


class Observation(NamedTuple):
    """An endpoint as known at a date."""

    time: Array
    event: Array
    included: Array


class History(NamedTuple):
    """A time to an event, with unlimited time to wait for it."""

    time: Array
    """Infinite if the event is never observed."""
    censoring: Array
    """The end of follow-up. For an endpoint seen at scans: [visits, ...] evaluable scan times."""
    origin: Array | None = None
    """When the clock starts, if not at entry."""
    known: Array | None = None
    """When the patient is first known to belong in the analysis, if not at entry."""

    def at(self, entry: Array, date: Array) -> Observation:
        """What is known at a data cut.

        Dates are compared, never durations: (entry + time) - entry need not equal time, and the
        event that triggers a cut must count.
        """
        event = (entry + self.time <= date) & jnp.isfinite(self.time)
        if self.censoring.ndim == self.time.ndim:
            censored = jnp.minimum(self.censoring, date - entry)
        else:
            censored = largest(jnp.where(entry + t <= date, t, 0) for t in self.censoring)
        time = jnp.where(event, self.time, censored)
        included = reached(entry, 0.0 if self.known is None else self.known, date)
        if self.origin is not None:
            time = time - self.origin
        return Observation(jnp.where(included, jnp.maximum(time, 0), 0), event & included, included)


def reached(entry: Array, time: Array | float, date: Array) -> Array:
    """Whether something that happens at a time after entry has happened by a date."""
    return (entry + time <= date) & jnp.isfinite(entry + time)


class Assessed(NamedTuple):
    """All that RECIST says about some patients."""

    responses: Array
    milestones: Milestones
    pfs: History
    dor: History


def assess(
    visits: Visits, baseline: Array, death: Array, new_therapy: Array | float, rules: RecistTimes
) -> Assessed:
    """Responses, progression-free survival and the duration of confirmed response.

    Both are censored at the last evaluable scan if nothing happens, if a new therapy comes
    first, or if the event follows too long a gap.
    """
    visits = visits._replace(taken=visits.taken & (visits.times <= new_therapy))
    responses = visit_responses(visits, baseline)
    seen = milestones(visits.times, responses, rules.confirm_after, rules.stable_after)
    time = jnp.minimum(seen.progression, jnp.where(death <= new_therapy, death, jnp.inf))
    scans = jnp.where((responses >= Response.SD) & (visits.times <= time[None]), visits.times, 0)
    time = jnp.where(time - largest(scans) <= rules.longest_gap, time, jnp.inf)
    pfs = History(time, scans)
    dor = pfs._replace(origin=seen.response_start, known=seen.confirmed_response)
    return Assessed(responses, seen, pfs, dor)


def achieved(seen: Milestones, kind: str, confirmed: bool) -> Array:
    """When a patient first counts towards a RECIST rate."""
    if kind == "complete_response":
        return seen.confirmed_complete if confirmed else seen.complete
    response = seen.confirmed_response if confirmed else seen.response
    return response if kind == "response" else jnp.minimum(response, seen.stable)


def shrinkage_time(visits: Visits, baseline: Array, percent: Array) -> Array:
    """The first scan that is more than a percentage under the baseline."""
    under = visits.taken & visits.whole & (visits.sizes < (baseline * (1 - percent / 100))[None])
    return -largest(jnp.where(under, -visits.times, -jnp.inf))
