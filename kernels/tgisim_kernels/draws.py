"""Counter-based random numbers: each draw is a pure function of its coordinates."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry2x32_p
from jax.typing import ArrayLike, DTypeLike

Key = tuple[Array, Array]
"""The two 32-bit words of a Threefry key, or of one key for each lane."""


def fold_in(key: Key, first: ArrayLike, second: ArrayLike) -> Key:
    """Hash two counters under a key. The result is both a new key and 64 random bits."""
    words = (jnp.asarray(word).astype(jnp.uint32) for word in (*key, first, second))
    return tuple(threefry2x32_p.bind(*jnp.broadcast_arrays(*words)))


def row_bits(key: Key, purposes: Sequence[int], first_row: ArrayLike, n_rows: int) -> Array:
    """32 random bits for each purpose, row and key, in that order of axes.

    A row's bits do not depend on which other rows or purposes are drawn with it. Neighbouring
    rows share a hash, so `first_row` and `n_rows` must be even.
    """
    pairs = first_row // 2 + jnp.arange(n_rows // 2, dtype=jnp.int32)  # type: ignore[operator]
    even, odd = fold_in(key, np.array(purposes, np.uint32)[:, None, None], pairs[:, None])
    return jnp.stack([even, odd], axis=2).reshape(len(purposes), n_rows, -1)


def uniform(bits: Array, dtype: DTypeLike) -> Array:
    """Uniform on (0, 1), never at either end, and the same number in either precision."""
    return ((bits >> 9).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-23


def normal(bits: Array, dtype: DTypeLike) -> Array:
    """Standard normal."""
    return 2**0.5 * lax.erf_inv(2 * uniform(bits, dtype) - 1)


def exponential(bits: Array, dtype: DTypeLike) -> Array:
    """Exponential with mean 1."""
    return -jnp.log(uniform(bits, dtype))


def below(bits: Array, bound: Array) -> Array:
    """An integer from 0 up to, but not including, `bound`."""
    return ((bits.astype(jnp.uint64) * bound.astype(jnp.uint64)) >> 32).astype(jnp.int32)


@functools.cache
def lattice(n_points: int, n_dimensions: int) -> np.ndarray:
    """A rank-1 lattice rule as [dimension, point] bits. Adding random bits randomises it.

    `n_points` is a power of 2. The generator is built one component at a time, each minimising
    the worst-case error in a weighted Korobov space.
    """
    candidates, points = np.arange(1, max(n_points // 2, 2), 2), np.arange(n_points)
    positions = candidates[:, None] * points % n_points
    x = positions / n_points
    factors = 1 + 0.2 * 2 * np.pi**2 * (x * x - x + 1 / 6)
    product, rows = np.ones(n_points), []
    for _ in range(n_dimensions):
        best = np.argmin(np.round(factors @ product / np.abs(product).sum(), 10))
        product = product * factors[best]
        rows.append(positions[best] * (2**32 // n_points))
    return np.array(rows, np.uint32)
