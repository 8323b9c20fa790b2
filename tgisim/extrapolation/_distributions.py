"""The engine's hazard families, evaluated for many parameter values at once.

Work goes to the device in blocks of one fixed shape, so each family compiles once for all data.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tgisim.base.runtime import map_on_cpu
from tgisim.models import FAMILIES

STANDARD = (
    "exponential",
    "weibull",
    "gompertz",
    "lognormal",
    "loglogistic",
    "gamma",
    "generalized_gamma",
)
ROW = 64
"""Times are padded to a multiple of this."""
_STEP = 1e-4


class Distribution(NamedTuple):
    """A standard family, or the non-mixture cure model S = cure^F(t) built on it."""

    family: str
    bounded: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, starting with the one that covariates act on."""
        names = sorted(FAMILIES[self.family].parameters, key=lambda n: n not in ("rate", "scale"))
        return ("cure",) * self.bounded + tuple(names)

    @property
    def transforms(self) -> tuple[str, ...]:
        """The scale of each parameter's estimate: "log", "logit" or "identity"."""
        kinds = {**FAMILIES[self.family].parameters, "cure": "share"}
        special = {"share": "logit", "real": "identity", "signed rate": "identity"}
        return tuple(special.get(kinds[name], "log") for name in self.names)

    @property
    def time_powers(self) -> tuple[int, ...]:
        """The power of time in each parameter's unit."""
        kinds, powers = (
            FAMILIES[self.family].parameters,
            {"lifetime": 1, "rate": -1, "signed rate": -1},
        )
        return tuple(powers.get(kinds.get(name, ""), 0) for name in self.names)

    def hazards(self, theta: np.ndarray, time: np.ndarray) -> np.ndarray:
        """log h and H as [2, lanes, times], from [lanes, parameters] on the estimates' scale."""
        padded = np.resize(time, -(-len(time) // ROW) * ROW)
        return _in_blocks(_hazards, self, theta, [padded[None]])[..., : len(time)]

    def log_likelihoods(self, working: np.ndarray, *columns: np.ndarray) -> np.ndarray:
        """Each point's log-likelihood, gradient and Hessian (as in `pairs`): [terms, lanes, points].

        The working scale is the estimates' scale, but with asinh in place of the identity. The
        columns are [lanes or 1, points]: covariate offset, time, event and log background hazard.
        """
        return _in_blocks(_log_likelihoods, self, working, list(columns))


def pairs(size: int) -> list[tuple[int, int]]:
    """The Hessian's entries, in an order that a larger size only extends."""
    return [(i, j) for i in range(size) for j in range(i + 1)]


def _evaluate(distribution: Distribution, theta: list[Array], time: Array) -> tuple[Array, Array]:
    params = {
        name: jnp.exp(value) if transform == "log" else value
        for name, transform, value in zip(
            distribution.names, distribution.transforms, theta, strict=True
        )
    }
    log_hazard, cumulative = FAMILIES[distribution.family]().hazards(time, params)
    if distribution.bounded:
        limit = jax.nn.softplus(-params["cure"])
        log_hazard, cumulative = (
            jnp.log(limit) + log_hazard - cumulative,
            -limit * jnp.expm1(-cumulative),
        )
    return jnp.broadcast_to(log_hazard, cumulative.shape), cumulative


def _hazards(distribution: Distribution, theta: Array, time: Array) -> Array:
    return jnp.stack(_evaluate(distribution, list(theta.T[..., None]), time))


def _log_likelihoods(
    distribution: Distribution,
    working: Array,
    offset: Array,
    time: Array,
    event: Array,
    log_background: Array,
) -> Array:
    # Central differences keep the program as small as the family itself, and so quick to compile.
    size = working.shape[1]
    unit, crossed = np.eye(size), list(itertools.combinations(range(size), 2))
    moves = np.array([*unit, *(unit[i] + unit[j] for i, j in crossed)])
    stencil = _STEP * np.concatenate([np.zeros((1, size)), moves, -moves])
    moved = working.T[:, None, :, None] + stencil.T[..., None, None]
    theta = [
        jnp.sinh(value) if transform == "identity" else value
        for value, transform in zip(moved, distribution.transforms, strict=True)
    ]
    theta[0] = theta[0] + offset[None]
    log_hazard, cumulative = _evaluate(distribution, theta, time[None])
    value = (
        jnp.where(event[None] > 0, jnp.logaddexp(log_hazard, log_background[None]), 0) - cumulative
    )
    value = jax.lax.optimization_barrier(value)
    up, down = value[1 : 1 + len(moves)], value[1 + len(moves) :]
    bend = ((up - value[:1]) + (down - value[:1])) / _STEP**2
    second = [
        bend[i] if i == j else (bend[size + crossed.index((j, i))] - bend[i] - bend[j]) / 2
        for i, j in pairs(size)
    ]
    return jnp.concatenate([value[:1], (up - down)[:size] / (2 * _STEP), jnp.stack(second)])


def _in_blocks(
    function: Any, distribution: Distribution, theta: np.ndarray, columns: list[np.ndarray]
) -> np.ndarray:
    lanes, points = len(theta), columns[0].shape[1]
    block = (8 if "gamma" in distribution.family else 32) * (4 if function is _hazards else 1)
    rows = lanes * points // ROW
    row = np.minimum(np.arange(-(-rows // block) * block), rows - 1)
    arguments = [theta[row // (points // ROW)]]
    arguments += [
        column.reshape(-1, ROW).take(row % (column.size // ROW), axis=0) for column in columns
    ]
    blocks = zip(*(x.reshape(-1, block, x.shape[1]) for x in arguments), strict=True)
    results = map_on_cpu(function, distribution, list(blocks))
    return np.concatenate(results, axis=1)[:, :rows].reshape(-1, lanes, points)
