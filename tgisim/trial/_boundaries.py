"""Group-sequential efficacy boundaries, by alpha spending."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtr, ndtri

from tgisim.base.errors import InputError, unknown
from tgisim.trial._rules import Cut, Spending

_NODES = 64
# Two looks with nearly the same information would need a finer grid. Understating their
# correlation errs on the side of spending less.
_LARGEST_CORRELATION = 0.99


def planned_fractions(looks: Sequence[Cut]) -> np.ndarray:
    """Each look's spending time."""
    planned = np.arange(1, len(looks) + 1, dtype=float)
    for name in ("follow_up", "date", "events"):
        targets = [getattr(look, name) for look in looks]
        counted = {(look.endpoint, look.within) for look in looks}
        if all(targets) and (name != "events" or len(counted) == 1):
            planned = np.array(targets, float)
    fractions = np.array(
        [x.fraction or f for x, f in zip(looks, planned / planned[-1], strict=True)]
    )
    if (np.diff(fractions) <= 0).any():
        raise InputError("looks: each must come after the one before. Check their order.")
    return fractions


def spent_alpha(spending: Spending, alpha: float, fractions: np.ndarray) -> np.ndarray:
    """The cumulative type I error at each look. The last look spends all that is left."""
    if spending == "obrien-fleming":
        level = NormalDist().inv_cdf(1 - alpha / 2)
        spent = np.array([math.erfc(level / math.sqrt(2 * fraction)) for fraction in fractions])
    elif spending == "pocock":
        spent = alpha * np.log1p((math.e - 1) * fractions)
    elif isinstance(spending, str):
        raise InputError(unknown("spending function", spending, ["obrien-fleming", "pocock"]))
    elif isinstance(spending, int | float):
        gamma = spending or 1e-12
        spent = alpha * np.expm1(-gamma * fractions) / np.expm1(-gamma)
    else:
        spent = alpha * np.array(spending, float)
        if (
            len(spent) != len(fractions)
            or (np.diff(spent, prepend=0) < 0).any()
            or spent[-1] != alpha
        ):
            raise InputError("spending: give one cumulative share for each look, rising to 1.")
    spent[-1] = alpha
    return spent


def boundaries(spent: Array, information: Array | None) -> Array:
    """The z to beat at each look, given the [looks, trials] information actually observed.

    Without information, each look spends its own increment, which is safe under any correlation.
    """
    increments = jnp.diff(spent, prepend=jnp.zeros_like(spent[:1]))
    alone = -ndtri(increments)
    if information is None or len(spent) == 1:
        return alone[:, None]
    nodes, weights = (
        x.astype(spent.dtype)[:, None] for x in np.polynomial.legendre.leggauss(_NODES)
    )

    def grid(bound: Array) -> tuple[Array, Array]:
        half = (jnp.minimum(bound, 7) + 6)[None] / 2
        return half * (nodes + 1) - 6, half * weights

    def look(
        carry: tuple[Array, Array], inputs: tuple[Array, Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        (z, mass), (ratio, increment, start) = carry, inputs
        correlation = jnp.minimum(jnp.sqrt(jnp.nan_to_num(ratio)), _LARGEST_CORRELATION)[None]
        sd = jnp.sqrt(1 - correlation**2)

        def newton(_: int, bound: Array) -> Array:
            distance = (bound[None] - correlation * z) / sd
            crossing = (mass * ndtr(-distance)).sum(axis=0)
            slope = (mass * _density(distance) / sd).sum(axis=0)
            step = jnp.log(crossing / increment) * crossing / slope
            return bound + jnp.where(crossing > 0, jnp.clip(step, -0.5, 0.5), 0)

        bound = lax.fori_loop(0, 8, newton, jnp.broadcast_to(start, ratio.shape))
        following, width = grid(bound)
        kernel = _density((following[:, None] - (correlation * z)[None]) / sd[None])
        return (following, (mass[None] * kernel).sum(axis=1) * width / sd), bound

    first = jnp.broadcast_to(alone[0], information.shape[1:])
    z, width = grid(first)
    later = (information[:-1] / information[1:], increments[1:], alone[1:])
    return jnp.concatenate([first[None], lax.scan(look, (z, _density(z) * width), later)[1]])


def _density(z: Array) -> Array:
    return jnp.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
