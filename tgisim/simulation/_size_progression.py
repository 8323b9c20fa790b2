"""When the model's size first reaches 120% of its nadir (Kerioui et al. 2022)."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from tgisim_kernels.lanes import add, spread
from tgisim_kernels.special import floored_log

from tgisim.data import PROGRESSION_RATIO
from tgisim.simulation._patients import Lives

_GRID = 96


def size_progression(lives: Lives) -> Array:
    """The time for the total size and then for each organ; infinite if not within follow-up.

    The log size is interpolated on a grid that is even in the square root of time.
    """
    course, end = lives.course, lives.end
    times = (jnp.arange(1, _GRID + 1, dtype=end.dtype)[:, None, None] / _GRID) ** 2 * end[None]
    if lives.dosing is not None:
        changes = jnp.minimum(spread(lives.dosing.times, end.shape), end[None])
        times = jnp.sort(jnp.concatenate([times, changes]), axis=0)

    def log_sizes(time: Array, position: Any) -> Array:
        sizes = course.sizes(time, position)
        return floored_log(jnp.concatenate([add(sizes)[None], sizes]))

    def step(carry: Any, time: Array) -> Any:
        before, position, previous, nadir, found = carry
        position = position._replace(
            state=course.trajectory.advance(position.state, before, time, [])[0]
        )
        current, threshold = (
            log_sizes(time, position),
            nadir + jnp.log(PROGRESSION_RATIO).astype(end.dtype),
        )
        crossing = before + (time - before) * (threshold - previous) / (current - previous)
        found = jnp.where(jnp.isinf(found) & (current >= threshold), crossing, found)
        return (time, position, current, jnp.minimum(nadir, current), found), None

    zero = jnp.zeros_like(end)
    first = log_sizes(zero, course.start())
    return lax.scan(step, (zero, course.start(), first, first, first * 0 + jnp.inf), times)[0][-1]
