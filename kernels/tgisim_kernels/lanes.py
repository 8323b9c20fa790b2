"""Running scalar code, and loops of uneven length, over lanes."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

Tree = TypeVar("Tree")


def over_lanes(function: Callable[..., Tree], *args: Any) -> Tree:
    """Apply a function of scalars to arrays that broadcast together, by nested `vmap`."""
    leaves, structure = jax.tree.flatten(args)
    rank = max(jnp.ndim(leaf) for leaf in leaves)

    def peel(*arrays: Array) -> Tree:
        if arrays[0].ndim == 0:
            return function(*jax.tree.unflatten(structure, arrays))
        length = max(array.shape[0] for array in arrays)
        mapped = [array.shape[0] == length for array in arrays]
        return jax.vmap(peel, in_axes=[0 if flag else None for flag in mapped])(
            *(array if flag else array[0] for array, flag in zip(arrays, mapped, strict=True))
        )

    return peel(*(jnp.expand_dims(leaf, range(rank - jnp.ndim(leaf))) for leaf in leaves))


def once(x: Array) -> Array:
    """The identity, which makes XLA compute `x` once and store it.

    XLA's CPU back end gives each output a loop of its own, and copies into it every cheap
    operation that leads there: in a solver's step that is fifteen times the work. It never copies
    a division, and before jax 0.12 it ignores `optimization_barrier`.
    """
    return x / lax.stop_gradient(jnp.maximum(1, -jnp.abs(x)))


def select(condition: Array, chosen: Tree, other: Tree) -> Tree:
    """Choose, lane by lane, between two trees of arrays."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def spread(tree: Tree, lanes: tuple[int, ...]) -> Tree:
    """Give every lane its own copy of each array, as a loop's carry needs."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, jnp.shape(x)[:-2] + lanes), tree)


def add(terms: Iterable[Any]) -> Array:
    """Sum a few arrays, or the rows of one, as plain additions, which fuse where `sum` won't."""
    return functools.reduce(operator.add, terms)


def stack(arrays: Iterable[Any]) -> Array:
    """Arrays that broadcast together, along a new first axis."""
    return jnp.stack(jnp.broadcast_arrays(*arrays))


def largest(terms: Iterable[Any]) -> Array:
    """The elementwise maximum of a few arrays."""
    return functools.reduce(jnp.maximum, terms)


def in_blocks(
    function: Callable[..., Tree], args: Any, n_lanes: int, block: int, n_used: Array
) -> Tree:
    """`function(*args)` over lanes of [n_lanes, 1], a block at a time; 0 past those that are used.

    The results leave the loop as the rows of one array, as each costs XLA a few kernels to compile.
    """
    args = spread(args, (n_lanes, 1))
    if block == n_lanes:
        return function(*args)

    @jax.jit
    def from_lane(start: Array) -> Tree:
        return function(
            *jax.tree.map(lambda x: lax.dynamic_slice_in_dim(x, start, block, -2), args)
        )

    def fill(index: Array, rows: Array) -> Array:
        new = [x.reshape(-1, block, 1) for x in jax.tree.leaves(from_lane(index * block))]
        return lax.dynamic_update_slice_in_dim(rows, jnp.concatenate(new), index * block, 1)

    leaves, structure = jax.tree.flatten(from_lane.eval_shape(n_used))
    ends = np.cumsum([leaf.size // block for leaf in leaves])
    rows = jnp.zeros((ends[-1], n_lanes, 1), leaves[0].dtype)
    rows = lax.fori_loop(jnp.zeros_like(n_used), n_used // block, fill, rows)
    parts = zip(jnp.split(rows, ends[:-1]), leaves, strict=True)
    return jax.tree.unflatten(structure, [x.reshape(*a.shape[:-2], n_lanes, 1) for x, a in parts])


def counted_scan(
    step: Callable[[Any, Any, Any], tuple[Any, Any]],
    constants: Any,
    carry: Any,
    rows: Any,
    count: Array,
    rest: Callable[[Any, Any], Any],
) -> Any:
    """Sum the terms of `step(constants, carry, row) -> (carry, term)` over the first `count` rows.

    Unlike `lax.scan`, padding costs nothing. Unlike `lax.fori_loop`, the result can be
    differentiated in reverse, with respect to `constants` and `carry`. The reverse pass takes
    each step again from `rest(carry, cotangent)`, which may idle the lanes that do not count.
    """
    capacity = len(jax.tree.leaves(rows)[0])

    def row(index: Array) -> Any:
        return jax.tree.map(lambda x: x[index], rows)

    def forward(constants: Any, carry: Any) -> tuple[Any, Any]:
        def body(index: Array, loop: Any) -> Any:
            carry, total, history = loop
            history = jax.tree.map(lambda h, c: h.at[index].set(c), history, carry)
            carry, term = traced(constants, carry, row(index))
            return carry, jax.tree.map(jnp.add, total, term), history

        term = traced.eval_shape(constants, carry, row(count))[1]
        history = jax.tree.map(lambda c: jnp.zeros((capacity, *c.shape), c.dtype), carry)
        start = (carry, jax.tree.map(jnp.zeros_like, term), history)
        _, total, history = lax.fori_loop(0, count, body, start)
        return total, (constants, history)

    def backward(residuals: Any, term_cotangent: Any) -> Any:
        constants, history = residuals

        def body(from_end: Array, loop: Any) -> Any:
            index = count - 1 - from_end
            carry = rest(jax.tree.map(lambda h: h[index], history), term_cotangent)
            _, pull = jax.vjp(lambda k, c: traced(k, c, row(index)), constants, carry)
            to_constants, to_carry = pull((loop[1], term_cotangent))
            return jax.tree.map(jnp.add, loop[0], to_constants), to_carry

        start = jax.tree.map(jnp.zeros_like, (constants, jax.tree.map(lambda h: h[0], history)))
        return lax.fori_loop(0, count, body, start)

    traced = jax.jit(step)  # One trace serves both passes.
    summed = jax.custom_vjp(lambda constants, carry: forward(constants, carry)[0])
    summed.defvjp(forward, backward)
    return summed(constants, carry)
