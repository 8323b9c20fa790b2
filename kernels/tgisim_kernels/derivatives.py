"""Derivatives that stay finite, and reverse mode through code that only has forward mode."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from tgisim_kernels.lanes import add

Tree = TypeVar("Tree")


def finite_or_zero(x: Array) -> Array:
    """Replace NaN and infinities by 0."""
    return jnp.where(jnp.isfinite(x), x, 0)


@jax.custom_vjp
def finite_gradient(x: Array) -> Array:
    """The identity, except that it zeroes the gradient of lanes that overflowed.

    Such a lane has no weight, but 0 x inf would poison every sum that it enters.
    """
    return x


finite_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (finite_or_zero(cotangent),))


def linearised(function: Callable[[Any, Any], Tree], varied: Any, fixed: Any) -> Tree:
    """Evaluate an elementwise function so that reverse mode works, with respect to `varied`.

    Adaptive loops only have forward mode. Because lanes do not interact, one forward pass for
    each input gives the whole Jacobian.
    """

    def with_tangents(primals: Any, tangents: Any) -> tuple[Tree, Tree]:
        varied, fixed = lax.stop_gradient(primals)
        leaves, structure = jax.tree.flatten(varied)

        def column(unit: Array) -> tuple[Tree, Tree]:
            seeds = [jnp.broadcast_to(unit[i], leaf.shape) for i, leaf in enumerate(leaves)]
            return jax.jvp(
                lambda x: function(x, fixed), (varied,), (jax.tree.unflatten(structure, seeds),)
            )

        units = jnp.eye(len(leaves), dtype=leaves[0].dtype)
        value, columns = jax.vmap(column, out_axes=(None, 0))(units)
        moves = jax.tree.leaves(tangents[0])
        return value, jax.tree.map(
            lambda c: add(finite_or_zero(c[i]) * move for i, move in enumerate(moves)), columns
        )

    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(with_tangents)
    return wrapped(varied, fixed)
