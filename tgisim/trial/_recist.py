"""RECIST 1.1, from sums of target lesions. The first axis of every array is the visit."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from tgisim.data import has_progressed

# A fall of exactly 30%, or a wait of exactly the least time, must count despite rounding.
_ROUNDING = 1e-6


class Response(IntEnum):
    """A visit's response, from worst to best."""

    NE = 0
    PD = 1
    SD = 2
    PR = 3
    CR = 4


class Visits(NamedTuple):
    """What was seen at each visit."""

    times: Array
    taken: Array
    sizes: Array
    """The sum of the target lesions that were measured."""
    whole: Array
    """Whether all of them were. A partial sum can show progression and nothing else."""
    cleared: Array
    """Whether all disease has gone. Normal lymph nodes may leave the sum above 0."""
    other_progression: Array
    """A new lesion, or unequivocal progression of non-target lesions."""


class Milestones(NamedTuple):
    """When each thing was first seen, up to progression. Infinite if never."""

    progression: Array
    stable: Array
    """Stable disease or better, late enough to count."""
    response: Array
    complete: Array
    confirmed_response: Array
    """The visit that confirmed a response."""
    confirmed_complete: Array
    response_start: Array
    """The first visit of the response that was confirmed."""


def visit_responses(visits: Visits, baseline: Array) -> Array:
    """Each visit's `Response`."""

    def assess(carry: Any, visit: Visits) -> Any:
        nadir, was_cleared = carry
        size, evaluable = visit.sizes, visit.taken & visit.whole
        grown = has_progressed(size, nadir)
        reappeared = was_cleared & visit.whole & ~visit.cleared
        response = jnp.where(
            (size <= 0.7 * baseline * (1 + _ROUNDING)) & (baseline > 0), Response.PR, Response.SD
        )
        response = jnp.where(visit.cleared, Response.CR, response)
        response = jnp.where(evaluable, response, Response.NE)
        progressed = (grown & ~visit.cleared) | reappeared | visit.other_progression
        response = jnp.where(visit.taken & progressed, Response.PD, response)
        nadir = jnp.where(evaluable, jnp.minimum(nadir, size), nadir)
        return (nadir, was_cleared | (evaluable & visit.cleared)), response.astype(jnp.int32)

    return lax.scan(assess, (baseline, jnp.zeros(baseline.shape, bool)), visits)[1]


def milestones(
    times: Array, responses: Array, confirm_after: Array, stable_after: Array
) -> Milestones:
    """The times from which best response follows, at any data cut.

    Stable disease between two responses breaks their confirmation; a missed visit does not.
    """
    never = jnp.full(responses.shape[1:], jnp.inf, times.dtype)

    def note(carry: Any, visit: tuple[Array, Array]) -> Any:
        (seen, responding_since, complete_since), (time, response) = carry, visit
        response = jnp.where(jnp.isinf(seen.progression), response, Response.NE)

        def first(old: Array, happened: Array, when: Array = time) -> Array:
            return jnp.where(jnp.isinf(old) & happened, when, old)

        def run(since: Array, level: Response) -> tuple[Array, Array]:
            broken = (response != Response.NE) & (response < level)
            since = jnp.where(broken, jnp.inf, first(since, response >= level))
            return since, (response >= level) & (time >= (since + confirm_after) * (1 - _ROUNDING))

        responding_since, confirmed = run(responding_since, Response.PR)
        complete_since, confirmed_complete = run(complete_since, Response.CR)
        seen = Milestones(
            first(seen.progression, response == Response.PD),
            first(
                seen.stable, (response >= Response.SD) & (time >= stable_after * (1 - _ROUNDING))
            ),
            first(seen.response, response >= Response.PR),
            first(seen.complete, response == Response.CR),
            first(seen.confirmed_response, confirmed),
            first(seen.confirmed_complete, confirmed_complete),
            first(seen.response_start, confirmed, responding_since),
        )
        return (seen, responding_since, complete_since), None

    start = Milestones(*[never] * len(Milestones._fields))
    return lax.scan(note, (start, never, never), (times, responses))[0][0]
