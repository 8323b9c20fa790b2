"""Gauss-Radau quadrature in the square root of time.

The change of variable tames a Weibull hazard's singularity at 0, and puts nodes early, where
tumours change fastest. The last node is the interval's end. Without it, a hazard that explodes just
before an event would add to the event's density but not to the integral, and a fit would chase that.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import legendre

from tgisim_kernels.lanes import add, once
from tgisim_kernels.special import TINY

N_NODES = 5
# The largest Legendre coefficients of degree 1 to 4 that a log integrand may have. Within them,
# five nodes give a relative error of about 1e-4.
_SMOOTH = (3.0, 1.0, 0.2, 0.025)


class Panel(NamedTuple):
    """The nodes of one interval, as separate arrays, which XLA fuses better than a stack."""

    start: Array
    end: Array
    roots: list[Array]
    times: list[Array]
    weights: list[Array]
    """In proportion to each node's share of the interval; they do not sum to its length."""


def panel(start: Array, end: Array) -> Panel:
    """Lay nodes over the part of [start, end] that is not before 0."""
    start, end = jnp.maximum(start, 0), jnp.maximum(end, 0)
    low, high = jnp.sqrt(start + TINY), jnp.sqrt(end + TINY)
    nodes, weights = _radau(N_NODES)
    roots = [low + (high - low) * float(node + 1) / 2 for node in nodes[:-1]] + [high]
    return Panel(
        start,
        end,
        roots,
        [root * root for root in roots[:-1]] + [end],
        [root * float(weight) for root, weight in zip(roots, weights, strict=True)],
    )


def roughness(log_values: Sequence[Array]) -> Array:
    """How far a log integrand, given at a panel's nodes, is from smooth. Above 1, split."""
    nodes = _radau(len(log_values))[0]
    rules = np.linalg.inv(legendre.legvander(nodes, len(nodes) - 1))[1:]
    return add(
        jnp.abs(_combine(rule / limit, log_values))
        for rule, limit in zip(rules, _SMOOTH, strict=False)
    )


def interpolant(start: Array, end: Array, values: Sequence[Array]) -> Callable[[Array], Array]:
    """The polynomial through values at the nodes of a panel, as a function of sqrt(time)."""
    nodes = _radau(len(values))[0]
    coefficients = [once(_combine(rule, values)) for rule in np.linalg.inv(np.vander(nodes))]
    low, high = jnp.sqrt(start), jnp.sqrt(end)
    scale = 2 / jnp.maximum(high - low, TINY)

    def evaluate(root: Array) -> Array:
        x = jnp.clip((root - low) * scale - 1, -1, 1)
        return functools.reduce(lambda total, coefficient: total * x + coefficient, coefficients)

    return evaluate


@functools.cache
def _radau(n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes on (-1, 1] and their weights."""
    nodes = np.sort(legendre.legroots(np.append(np.zeros(n_nodes - 1), (-1, 1))).real)
    moments = 2 * np.eye(n_nodes)[0]
    return nodes, np.linalg.solve(legendre.legvander(nodes, n_nodes - 1).T, moments)


def _combine(rule: np.ndarray, values: Sequence[Array]) -> Array:
    return add(float(weight) * value for weight, value in zip(rule, values, strict=True))
