"""Baseline hazards. Times are positive, in the model's unit."""

import abc
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr
from tgisim_kernels.gamma import log_gamma_tail
from tgisim_kernels.special import capped_exp, exprel, floored_log

from tgisim.base.errors import InputError
from tgisim.models._kinetics import Params


class AbstractFamily(eqx.Module):
    """A family of hazards, whose methods work elementwise on arrays."""

    if TYPE_CHECKING:
        parameters: ClassVar[Mapping[str, str]]
        breaks: ClassVar[tuple[float, ...]]
    else:
        parameters: eqx.AbstractVar[Mapping[str, str]]
        breaks: eqx.AbstractVar[tuple[float, ...]]
        """Times at which the hazard jumps."""
    constant: eqx.AbstractClassVar[bool]
    """Whether the hazard is constant between those times."""

    @abc.abstractmethod
    def log_hazard(self, time: Array, params: Params) -> Array:
        """log h(t)."""

    @abc.abstractmethod
    def cumulative_hazard(self, time: Array, params: Params) -> Array:
        """H(t), the integral of h from 0."""

    def hazards(self, time: Array, params: Params) -> tuple[Array, Array]:
        """log h(t) and H(t) together, which costs some families no more than either."""
        return self.log_hazard(time, params), self.cumulative_hazard(time, params)


class _AbstractCurvedFamily(AbstractFamily):
    breaks: ClassVar = ()
    constant: ClassVar = False


def _log_ratio(time: Array, params: Params) -> Array:
    return floored_log(time) - floored_log(params["scale"])


@final
class ExponentialFamily(AbstractFamily):
    """h = rate."""

    parameters: ClassVar = {"rate": "rate"}
    breaks: ClassVar = ()
    constant: ClassVar = True

    def log_hazard(self, time: Array, params: Params) -> Array:
        return floored_log(params["rate"])

    def cumulative_hazard(self, time: Array, params: Params) -> Array:
        return params["rate"] * time


@final
class WeibullFamily(_AbstractCurvedFamily):
    """H = (t / scale)^shape."""

    parameters: ClassVar = {"shape": "positive", "scale": "lifetime"}

    def log_hazard(self, time: Array, params: Params) -> Array:
        shape = params["shape"]
        return floored_log(shape / params["scale"]) + (shape - 1) * _log_ratio(time, params)

    def cumulative_hazard(self, time: Array, params: Params) -> Array:
        return jnp.where(time > 0, capped_exp(params["shape"] * _log_ratio(time, params)), 0)


@final
class GompertzFamily(_AbstractCurvedFamily):
    """h = rate exp(shape t). With a negative shape, some never have the event."""

    parameters: ClassVar = {"shape": "signed rate", "rate": "rate"}

    def log_hazard(self, time: Array, params: Params) -> Array:
        return floored_log(params["rate"]) + params["shape"] * time

    def cumulative_hazard(self, time: Array, params: Params) -> Array:
        return params["rate"] * time * exprel(params["shape"] * time)


@final
class GompertzMakehamFamily(_AbstractCurvedFamily):
    """h = constant + rate exp(shape t)."""

    parameters: ClassVar = {**GompertzFamily.parameters, "constant": "rate"}

    def log_hazard(self, time: Array, params: Params) -> Array:
        ageing = GompertzFamily().log_hazard(time, params)
        return jnp.logaddexp(floored_log(params["constant"]), ageing)

    def cumulative_hazard(self, time: Array, params: Params) -> Array:
        return params["constant"] * time + GompertzFamily().cumulative_hazard(time, params)


@final
class LogNormalFamily(_AbstractCurvedFamily):
    """log T is normal, with mean log(scale) and standard deviation sigma."""

    parameters: ClassVar = {"sigma": "positive", "scale": "lifetime"}

    def log_hazard(self, time: Array, params: Params) -> Array:
        z = _log_ratio(time, params) / params["sigma"]
        log_density = -0.5 * z * z - floored_log(params["sigma"] * time * math.sqrt(2 * math.pi))
        return log_density - log_ndtr(-z)

    def cumulative_hazard(self, time: Array, params: Params) -> Array:
        return -log_ndtr(-_log_ratio(time, params) / params["sigma"])


@final
class LogLogisticFamily(_AbstractCurvedFamily):
    """S = 1 / (1 + (t / scale)^shape)."""

    parameters: ClassVar = WeibullFamily.parameters

    def log_hazard(self, time: Array, params: Params) -> Array:
        return WeibullFamily().log_hazard(time, params) - self.cumulative_hazard(time, params)

    def cumulative_hazard(self, time: Array, params: Params) -> Array:
        return jnp.logaddexp(0, params["shape"] * _log_ratio(time, params))


class _AbstractLogGammaFamily(_AbstractCurvedFamily):
    @abc.abstractmethod
    def standard_form(self, params: Params) -> tuple[Array, Array, Array]:
        """mu, sigma and q, where log T = mu + sigma W and W is log-gamma with shape q."""

    def hazards(self, time: Array, params: Params) -> tuple[Array, Array]:
        mu, sigma, q = self.standard_form(params)
        log_density, log_survival = log_gamma_tail((floored_log(time) - mu) / sigma, q)
        log_hazard = log_density - log_survival - floored_log(sigma) - floored_log(time)
        return log_hazard, jnp.where(time > 0, -log_survival, 0)

    def log_hazard(self, time: Array, params: Params) -> Array:
        return self.hazards(time, params)[0]

    def cumulative_hazard(self, time: Array, params: Params) -> Array:
        return self.hazards(time, params)[1]


@final
class GammaFamily(_AbstractLogGammaFamily):
    """The density is rate^shape t^(shape - 1) exp(-rate t) / Gamma(shape)."""

    parameters: ClassVar = {"shape": "positive", "rate": "rate"}

    def standard_form(self, params: Params) -> tuple[Array, Array, Array]:
        q = 1 / jnp.sqrt(params["shape"])
        return floored_log(params["shape"] / params["rate"]), q, q


@final
class GeneralizedGammaFamily(_AbstractLogGammaFamily):
    """Prentice's form, with mu = log(scale): log-normal at q = 0, Weibull at 1, gamma at sigma."""

    parameters: ClassVar = {**LogNormalFamily.parameters, "q": "real"}

    def standard_form(self, params: Params) -> tuple[Array, Array, Array]:
        return floored_log(params["scale"]), params["sigma"], params["q"]


@final
class PiecewiseFamily(AbstractFamily):
    """h = rate_1 up to and at the first break, rate_2 from there to the second, and so on."""

    breaks: tuple[float, ...] = eqx.field(static=True)  # type: ignore[misc]
    constant: ClassVar = True

    def __init__(self, breaks: Sequence[float]) -> None:
        self.breaks = tuple(map(float, breaks))

    def __check_init__(self) -> None:
        if not self.breaks or not all(a < b for a, b in self._pieces()):
            raise InputError(
                f"A piecewise hazard needs breaks that rise from above 0, not {list(self.breaks)}."
            )

    @property
    def parameters(self) -> dict[str, str]:  # type: ignore[override]
        return {f"rate_{piece + 1}": "rate" for piece in range(len(self.breaks) + 1)}

    def log_hazard(self, time: Array, params: Params) -> Array:
        rate = params["rate_1"]
        for piece, start in enumerate(self.breaks, start=2):
            rate = jnp.where(time > start, params[f"rate_{piece}"], rate)
        return floored_log(rate)

    def cumulative_hazard(self, time: Array, params: Params) -> Array:
        return sum(  # type: ignore[return-value]
            params[name] * (jnp.clip(time, start, end) - start)
            for name, (start, end) in zip(self.parameters, self._pieces(), strict=True)
        )

    def _pieces(self) -> list[tuple[float, float]]:
        return list(itertools.pairwise((0.0, *self.breaks, math.inf)))


FAMILIES: dict[str, type[AbstractFamily]] = {
    "exponential": ExponentialFamily,
    "weibull": WeibullFamily,
    "gompertz": GompertzFamily,
    "gompertz-makeham": GompertzMakehamFamily,
    "lognormal": LogNormalFamily,
    "loglogistic": LogLogisticFamily,
    "gamma": GammaFamily,
    "generalized_gamma": GeneralizedGammaFamily,
    "piecewise": PiecewiseFamily,
}
