"""Covariate effects."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from tgisim.base.errors import InputError, unknown
from tgisim.data import label_text
from tgisim.models._values import Entry, Value, ValueLike, as_value

Covariates = Mapping[str, Array]
"""Numeric columns by `Effect.column`: a covariate itself, or the indicator of one level."""

Form = Literal["log-linear", "linear", "power"]
_FORMS = ("log-linear", "linear", "power")


@final
class Effect(eqx.Module):
    """The effect of a covariate x on a parameter or a hazard, which it multiplies by

    - ``exp(value * (x - centre))`` in the form "log-linear",
    - ``1 + value * (x - centre)`` in the form "linear",
    - ``(x / centre) ^ value`` in the form "power".

    On a logit-normal parameter the factor multiplies the odds. On a normal parameter,
    ``value * (x - centre)`` is added.

    Parameters
    ----------
    covariate
        A column, or an expression of columns such as ``log(ldh)``. "arm" is 0 in the control
        arm and 1 in every other.
    level
        For a categorical covariate: x is 1 at this level and 0 elsewhere.
    cap
        Larger values of x count as this.
    """

    covariate: str = eqx.field(static=True)
    value: Value
    form: Form = eqx.field(static=True)
    centre: float | None = eqx.field(static=True)
    cap: float | None = eqx.field(static=True)
    level: str | None = eqx.field(static=True)

    def __init__(
        self,
        covariate: str,
        value: ValueLike = "auto",
        *,
        form: Form = "log-linear",
        centre: float | None = None,
        cap: float | None = None,
        level: object = None,
    ) -> None:
        self.covariate, self.value, self.form = covariate, as_value(value), form
        self.centre, self.cap = centre, cap
        self.level = None if level is None else label_text(level)

    def __check_init__(self) -> None:
        if self.form not in _FORMS:
            raise InputError(unknown("form of effect", self.form, _FORMS))
        if self.form == "power" and (self.level is not None or (self.centre or 0) <= 0):
            raise InputError(
                f"The power effect of {self.covariate} needs a numeric covariate and a centre "
                "above 0, such as its median."
            )

    @property
    def column(self) -> str:
        """The name of the numeric column that this effect reads."""
        return self.covariate if self.level is None else f"{self.covariate}={self.level}"

    @property
    def involves_arm(self) -> bool:
        """Whether the covariate is the arm, or an expression that uses it."""
        return re.search(r"\barm(_name)?\b", self.covariate) is not None

    def regressor(self, x: Any, xp: Any = jnp) -> Any:
        """What the value multiplies, from the covariate's column."""
        if self.cap is not None:
            x = xp.minimum(x, self.cap)
        return xp.log(x / self.centre) if self.form == "power" else x - (self.centre or 0.0)

    def log_factor(self, covariates: Covariates) -> Array:
        """The effect on the log scale."""
        term = self.value.value * self.regressor(covariates[self.column])
        return jnp.log(1 + term) if self.form == "linear" else term


def total_effect(effects: Sequence[Effect], covariates: Covariates) -> Any:
    """The sum, on the log scale, of those effects whose covariates are given."""
    return sum((e.log_factor(covariates) for e in effects if e.column in covariates), 0.0)


def effect_entries(target: str, effects: Sequence[Effect]) -> Iterator[Entry]:
    """The values of a target's effects, named ``target:covariate``."""
    for effect in effects:
        yield Entry(f"{target}:{effect.column}", effect.value, "real", role="effect", source=effect)
