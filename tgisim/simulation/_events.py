"""Event times: each falls where its cumulative hazard reaches a drawn level."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from tgisim_kernels.lanes import largest, once, select
from tgisim_kernels.quadrature import N_NODES, interpolant, panel, roughness

from tgisim.models import Course, PatientHazard, Position

_MAX_PANELS = 2000
_MAX_NEWTON_STEPS = 30
# Newton's method squares this error in the step that it takes after meeting it.
_ROOT_TOLERANCE = 4e-3


class Followed(NamedTuple):
    """What happened to each patient."""

    event_times: dict[str, Array]
    """Infinite for an event that did not happen before death or the end of follow-up."""
    sizes: Array
    """[stops, organs, *lanes]. Meaningless after death or the end of follow-up."""
    failed: Array


class _Bracket(NamedTuple):
    """The panel in which an event fell."""

    start: Array
    end: Array
    log_risks: list[Array]
    target: Array
    """The hazard's integral from the start to the event."""


class _March(NamedTuple):
    time: Array
    position: Position
    stride: Array
    """The next panel's length, in the square root of time."""
    remaining: dict[str, Array]
    brackets: dict[str, _Bracket]
    failed: Array


def follow(
    course: Course,
    levels: dict[str, Array],
    stops: Array,
    is_scan: Array,
    end: Array,
    since: Any = 0.0,
) -> Followed:
    """Follow patients from time 0 to death or `end`.

    Panels adapt to each patient's own hazards, so no result depends on a neighbour, and end at
    every one of `stops`, which must rise to `end` or beyond. Hazards count from `since` on, which
    must be 0 or a stop.
    """
    zero, position = jnp.zeros_like(course.baseline), course.start()
    brackets = {
        name: _Bracket(zero, zero, [zero] * (N_NODES if hazard.links else 0), zero)
        for name, hazard in course.hazards.items()
    }
    march = _March(zero, position, zero + jnp.sqrt(end) / 3, levels, brackets, zero > 0)

    def visit(march: _March, stop: tuple[Array, Array]) -> tuple[_March, Array]:
        time = jnp.minimum(stop[0], end)
        march = _march_to(course, march, time, since)
        sizes = course.sizes(time, march.position)
        failed = march.failed | (_alive(march) & jnp.isnan(largest(sizes)))
        position = course.scan(march.position, time, sizes, stop[1])
        return march._replace(position=position, failed=failed), sizes

    march, sizes = lax.scan(visit, march, (stops, is_scan))
    times, failed = {}, march.failed
    for name, bracket in march.brackets.items():
        times[name] = _event_time(
            course.hazards[name], bracket, levels[name], -march.remaining[name]
        )
        failed |= jnp.isnan(times[name])
    if "death" in times:
        death = times["death"]
        times = {name: jnp.where(time <= death, time, jnp.inf) for name, time in times.items()}
    return Followed(times, sizes, failed)


def _alive(march: _March) -> Array:
    return march.remaining["death"] > 0 if "death" in march.remaining else ~march.failed


def _march_to(course: Course, march: _March, stop: Array, since: Any) -> _March:
    def moving(march: _March) -> Array:
        return (march.time < stop) & _alive(march) & ~march.failed

    def step(loop: tuple[int, _March]) -> tuple[int, _March]:
        count, march = loop
        active, root = moving(march), jnp.sqrt(march.time)
        last = (root + 1.1 * march.stride) ** 2 >= stop
        end = once(jnp.where(active, jnp.where(last, stop, (root + march.stride) ** 2), march.time))
        stride = jnp.sqrt(end) - root
        crossing = course.cross(march.position, march.time, end)
        # A NaN, as from a failed solve, makes the panel shorter until that is hopeless.
        concerns = [0 * integral for integral in crossing.integrals.values()]
        concerns += [
            jnp.where(march.remaining[name] > 0, roughness(log_risks), 0)
            for name, log_risks in crossing.log_risks.items()
        ]
        rough = once(largest([0 * root, *concerns]))
        shortest = march.stride < 1e-5 * jnp.sqrt(stop)
        accept = active & ((rough <= 1) | (shortest & ~jnp.isnan(rough)))
        remaining, brackets = {}, {}
        for name, before in march.remaining.items():
            integral = jnp.where(accept & (march.time >= since), crossing.integrals[name], 0)
            remaining[name] = jnp.where(before > 0, before - integral, before)
            found = _Bracket(march.time, end, crossing.log_risks.get(name, []), before)
            brackets[name] = select(
                (before > 0) & (integral >= before), found, march.brackets[name]
            )
        factor = jnp.where(rough < 12, jnp.minimum(0.85 * lax.rsqrt(rough), 2.5), 0.25)
        proposed = jnp.where(
            accept & last, jnp.maximum(factor * stride, march.stride), factor * stride
        )
        return count + 1, _March(
            jnp.where(accept, end, march.time),
            select(accept, crossing.position, march.position),
            jnp.where(active, proposed, march.stride),
            remaining,
            brackets,
            march.failed | (active & shortest & ~accept),
        )

    _, march = lax.while_loop(
        lambda loop: (loop[0] < _MAX_PANELS) & moving(loop[1]).any(), step, (0, march)
    )
    return march._replace(failed=march.failed | moving(march))


def _event_time(hazard: PatientHazard, bracket: _Bracket, level: Array, excess: Array) -> Array:
    """Newton's method on log(integral) against log(time since the panel's start).

    Within the panel the log risk is the polynomial through its nodes, so nothing is solved again.
    """
    start, end, log_risks, target = bracket
    happened, length = excess >= 0, end - start
    log_risk = interpolant(start, end, log_risks) if log_risks else lambda _: hazard.predictor

    def step(loop: Any) -> Any:
        count, elapsed, searching = loop
        nodes = panel(start, start + elapsed)
        integral = once(hazard.integrate(nodes, [log_risk(root) for root in nodes.roots]))
        rate = jnp.exp(hazard.log_baseline(nodes.end) + log_risk(jnp.sqrt(nodes.end)))
        factor = jnp.exp(jnp.log(target / integral) / jnp.clip(rate * elapsed / integral, 0.05, 50))
        better = jnp.where(integral > 0, jnp.minimum(elapsed * factor, length), elapsed)
        # Below the second limit, rounding in the time itself is all that is left.
        unsettled = (jnp.abs(integral - target) > _ROOT_TOLERANCE * level) & (
            jnp.abs(better - elapsed) > 1e-6 * nodes.end
        )
        return count + 1, jnp.where(searching, better, elapsed), searching & unsettled

    guess = jnp.where(happened, length * target / (target + excess), 0)
    _, elapsed, searching = lax.while_loop(
        lambda loop: (loop[0] < _MAX_NEWTON_STEPS) & loop[2].any(), step, (0, guess, happened)
    )
    return jnp.where(happened, jnp.where(searching, jnp.nan, start + elapsed), jnp.inf)
