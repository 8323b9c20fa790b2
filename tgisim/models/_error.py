"""Measurement error of scans."""

import math
from collections.abc import Iterator
from typing import NamedTuple, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr
from tgisim_kernels.special import floored_log

from tgisim.base.errors import Problems
from tgisim.models._values import Dimension, Entry, Value, ValueLike, optional_value


@final
class ResidualError(eqx.Module):
    """The error of a measured size. Give `additive`, `proportional`, both, or `log`.

    Parameters
    ----------
    additive, proportional
        The error is normal, with SD = additive + proportional x size.
    log
        The error of the log size is normal, with this SD.
    quadrature
        Add the two parts' variances, as NONMEM models usually do, and not their SDs.
    loq
        The limit of quantification. A measurement under it only says that it is under it.
    """

    additive: Value | None
    proportional: Value | None
    log: Value | None
    quadrature: bool = eqx.field(static=True)
    loq: float | None = eqx.field(static=True)

    def __init__(
        self,
        *,
        additive: ValueLike | None = None,
        proportional: ValueLike | None = None,
        log: ValueLike | None = None,
        quadrature: bool = False,
        loq: float | None = None,
    ) -> None:
        self.additive, self.proportional = optional_value(additive), optional_value(proportional)
        self.log, self.quadrature, self.loq = optional_value(log), quadrature, loq

    def __check_init__(self) -> None:
        problems = Problems()
        problems.require(
            (self.log is None) != (self.additive is None and self.proportional is None),
            "Give the error as additive, proportional, both of those, or log alone.",
        )
        problems.require(
            self.loq is None or 0 < self.loq < math.inf, f"loq must be above 0, not {self.loq}."
        )
        problems.raise_if_any()

    def entries(self, suffix: str) -> Iterator[Entry]:
        """The error's values, by name."""
        parts = {
            "additive": (self.additive, Dimension(size=1, magnitude=0.1)),
            "proportional": (self.proportional, Dimension(magnitude=0.15)),
            "log": (self.log, Dimension(magnitude=0.3)),
        }
        for name, (value, dimension) in parts.items():
            if value is not None:
                yield Entry(f"error_{name}{suffix}", value, "positive", dimension, "error")


class ErrorForm(NamedTuple):
    """What all organs' errors have in common."""

    on_log_scale: bool
    quadrature: bool
    loq: float | None


@final
class ScanError(eqx.Module):
    """The error model's numbers, as arrays of [organs, *lanes]."""

    additive: Array
    proportional: Array
    form: ErrorForm = eqx.field(static=True)

    def measure(self, size: Array, noise: Array) -> Array:
        """A scan's reading, from standard normal noise.

        A reading under the limit of quantification is recorded as 0.
        """
        deviation = self._sd(size) * noise
        reading = size * jnp.exp(deviation) if self.form.on_log_scale else size + deviation
        if self.form.loq is None:
            return reading
        return jnp.where(reading < self.form.loq, 0, reading)

    def log_density(self, reading: Array, size: Array) -> Array:
        """The log likelihood of a reading, with all constants."""
        sd, loq = jnp.maximum(self._sd(size), 1e-12), self.form.loq
        level = reading if loq is None else jnp.maximum(reading, loq)
        jacobian = 0.0
        if self.form.on_log_scale:
            level, size = floored_log(level), floored_log(size)
            jacobian = level  # type: ignore[assignment]
        z = jnp.clip((level - size) / sd, -1e4, 1e4)
        density = -0.5 * z * z - jnp.log(sd) - (jacobian + 0.5 * math.log(2 * math.pi))
        return density if loq is None else jnp.where(reading < loq, log_ndtr(z), density)

    def _sd(self, size: Array) -> Array:
        if self.form.on_log_scale:
            return self.additive
        if self.form.quadrature:
            return jnp.sqrt(self.additive**2 + (self.proportional * size) ** 2 + 1e-24)
        return self.additive + self.proportional * jnp.abs(size)
