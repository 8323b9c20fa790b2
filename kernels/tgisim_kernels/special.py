"""Elementary functions, with values and gradients that survive their limits in 32 bits."""

import jax.numpy as jnp
from jax import Array

TINY = 1e-30
_LARGEST_EXPONENT = 30.0


def capped_exp(x: Array) -> Array:
    """exp(x), held at e^30 so that products and gradients do not overflow."""
    return jnp.exp(jnp.minimum(x, _LARGEST_EXPONENT))


def floored_log(x: Array) -> Array:
    """log(x), finite at 0."""
    return jnp.log(jnp.maximum(x, TINY))


def exprel(x: Array) -> Array:
    """(exp(x) - 1) / x, which is 1 at 0."""
    small = jnp.abs(x) < (0.1 if x.dtype == jnp.float32 else 2e-3)
    # Each branch needs a safe input of its own, or the unused one makes the gradient NaN.
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    series = 1 + near * (1 / 2 + near * (1 / 6 + near * (1 / 24 + near * (1 / 120))))
    return jnp.where(small, series, (capped_exp(far) - 1) * (1 / far))
