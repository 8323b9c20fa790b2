"""The tail of the log-gamma distribution, with derivatives of any order in both arguments.

W has Prentice's (1974) standard form: a exp(q W) is gamma with shape a = 1 / q^2, and W is normal
at q = 0. Its density is proportional to exp(-g(w)), where g(w) = (exp(q w) - 1 - q w) / q^2.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_SERIES_BELOW = 4.0
_LARGEST_EXPONENT = 40.0


def log_gamma_tail(w: Array, q: Array) -> tuple[Array, Array]:
    """The log of W's density at w, and log P(W > w)."""
    dtype = jnp.result_type(w, q, float)
    w, q = jnp.asarray(w, dtype), jnp.asarray(q, dtype)
    q = lax.expand_dims(q, range(w.ndim - q.ndim))
    log_peak = -0.5 * math.log(2 * math.pi) - _stirling_error(q * q)
    # The series needs a small gamma variate. A shape over 100 has one only far out in the tail.
    skewed = jnp.abs(q) > 0.1
    shape = 1 / jnp.where(skewed, q, 1) ** 2
    growth = jnp.exp(jnp.minimum(q * w, _LARGEST_EXPONENT))
    by_series = skewed & (shape * growth < _SERIES_BELOW)
    ratio = _remainder(q * w, growth)
    log_density = log_peak - w * w * ratio

    series = _series(jnp.where(by_series, shape * growth, 0), shape) * jnp.where(
        skewed, jnp.abs(q), 1
    )
    side = jnp.where(w > 0, 1, -1).astype(dtype)
    slope = side * w * (1 + q * w * ratio)
    outer = _outer_integral(
        jnp.where(by_series, 1, jnp.maximum(slope, 0)), jnp.where(by_series, 1, growth), side * q
    )
    log_part = log_density + jnp.log(jnp.where(by_series, series, outer))
    is_upper = jnp.where(by_series, q < 0, w > 0)
    rest = jnp.minimum(jnp.exp(jnp.where(is_upper, -1, log_part)), 1 - jnp.finfo(dtype).eps)
    return log_density, jnp.where(is_upper, log_part, jnp.log1p(-rest))


def _remainder(x: Array, exp_x: Array) -> Array:
    """(exp(x) - 1 - x) / x^2, which is 1/2 at 0."""
    limit, terms = (0.5, 7) if x.dtype == jnp.float32 else (0.2, 10)
    small = jnp.abs(x) < limit
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    series = jnp.zeros_like(x)
    for power in reversed(range(terms)):
        series = series * near + 1 / math.factorial(power + 2)
    return jnp.where(small, series, (exp_x - 1 - jnp.minimum(far, _LARGEST_EXPONENT)) / (far * far))


def _stirling_error(inverse: Array) -> Array:
    """log Gamma(a) less Stirling's formula, from 1 / a."""
    small = inverse < (0.3 if inverse.dtype == jnp.float32 else 0.08)
    r, shape = jnp.where(small, inverse, 0), 1 / jnp.where(small, 1, inverse)
    series = jnp.zeros_like(r)
    for coefficient in (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12):
        series = series * r * r + coefficient
    stirling = (shape - 0.5) * jnp.log(shape) - shape + 0.5 * math.log(2 * math.pi)
    return jnp.where(small, r * series, lax.lgamma(shape) - stirling)


def _series(x: Array, shape: Array) -> Array:
    """The sum over k of x^k / ((a + 1) ... (a + k))."""
    terms = jnp.arange(20 if x.dtype == jnp.float32 else 32, 0, -1, dtype=x.dtype)

    def horner(total: Array, k: Array) -> tuple[Array, None]:
        return 1 + total * x * (1 / (shape + k)), None

    return lax.scan(horner, jnp.ones_like(x), terms, unroll=4)[0]


def _outer_integral(slope: Array, growth: Array, q: Array) -> Array:
    """The integral over s > 0 of exp(-slope s - growth g(s)): the tail away from the mode."""
    depth, n_nodes = (16.0, 12) if slope.dtype == jnp.float32 else (30.0, 22)

    def exponent(s: Array) -> tuple[Array, Array]:
        ratio = _remainder(q * s, jnp.exp(jnp.minimum(q * s, _LARGEST_EXPONENT)))
        return s * (slope + growth * s * ratio), slope + growth * s * (1 + q * s * ratio)

    # The range ends where the exponent reaches `depth`: exactly so at q = 0, then by Newton's step.
    end = 2 * depth / (slope + jnp.hypot(slope, jnp.sqrt(2 * depth * (growth + 1e-30))))
    value, derivative = exponent(end)
    end = lax.stop_gradient(end - (value - depth) / derivative)
    nodes, weights = (x.astype(slope.dtype) for x in np.polynomial.legendre.leggauss(n_nodes))

    def add_node(total: Array, node: tuple[Array, Array]) -> tuple[Array, None]:
        return total + node[1] * jnp.exp(-exponent(end * node[0])[0]), None

    return end * lax.scan(add_node, jnp.zeros_like(end), ((nodes + 1) / 2, weights / 2))[0]
