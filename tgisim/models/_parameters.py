"""Individual parameters: a typical value, covariate effects and a random effect."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from tgisim_kernels.special import capped_exp, exprel, floored_log

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.models._effects import Covariates, Effect, effect_entries, total_effect
from tgisim.models._values import (
    Dimension,
    Domain,
    Entry,
    Value,
    ValueLike,
    as_value,
    optional_value,
)

Distribution = Literal["log-normal", "logit-normal", "normal"]
_DOMAINS: dict[str, Domain] = {"log-normal": "positive", "logit-normal": "share", "normal": "real"}


class Kind(NamedTuple):
    """What sort of quantity a parameter is: its default distribution and its unit."""

    distribution: Distribution
    dimension: Dimension


KINDS = {
    "size": Kind("log-normal", Dimension(size=1)),
    "size limit": Kind("log-normal", Dimension(size=1, magnitude=5)),
    "time": Kind("log-normal", Dimension(time=1, magnitude=0.2)),
    "lifetime": Kind("log-normal", Dimension(time=1, magnitude=2)),
    "rate": Kind("log-normal", Dimension(time=-1, magnitude=0.5)),
    "fast rate": Kind("log-normal", Dimension(time=-1, magnitude=2)),
    "kill rate": Kind("log-normal", Dimension(time=-1, magnitude=1.5, exposure=-1)),
    "kill rate per size": Kind("log-normal", Dimension(size=-1, time=-1, exposure=-1)),
    "size per time": Kind("log-normal", Dimension(size=1, time=-1, magnitude=0.3)),
    "fast size per time": Kind("log-normal", Dimension(size=1, time=-1, magnitude=2)),
    "fraction": Kind("logit-normal", Dimension(magnitude=0.5)),
    "positive": Kind("log-normal", Dimension()),
    "signed rate": Kind("normal", Dimension(time=-1, magnitude=0.5)),
    "signed size per time": Kind("normal", Dimension(size=1, time=-1, magnitude=0.5)),
    "signed size": Kind("normal", Dimension(size=1, magnitude=0.5)),
    "real": Kind("normal", Dimension()),
}


@final
class Parameter(eqx.Module):
    """How a parameter varies between patients.

    On the scale of its distribution (log, logit or plain), a patient's value is the typical
    value, plus the effects, plus a random effect eta ~ N(0, sd^2).

    Parameters
    ----------
    sd
        The random effect's standard deviation. Without it, patients do not differ at random.
    distribution
        By default the one that suits the parameter: "logit-normal" for a fraction, "normal" for
        a signed number, otherwise "log-normal".
    box_cox
        A shape g that skews the random effect to ``(exp(g * eta) - 1) / g``.
    classes
        Typical values for latent classes that have their own.
    column
        A covariate that takes the place of the typical value, such as a measured baseline.
    """

    typical: Value | None
    sd: Value | None
    effects: tuple[Effect, ...]
    distribution: Distribution | None = eqx.field(static=True)
    box_cox: Value | None
    classes: dict[str, Value]
    column: str | None = eqx.field(static=True)

    def __init__(
        self,
        typical: ValueLike | None = None,
        *,
        sd: ValueLike | None = None,
        effects: Sequence[Effect] = (),
        distribution: Distribution | None = None,
        box_cox: ValueLike | None = None,
        classes: Mapping[str, ValueLike] | None = None,
        column: str | None = None,
    ) -> None:
        self.typical = Value() if typical is None and column is None else optional_value(typical)
        self.sd, self.box_cox = optional_value(sd), optional_value(box_cox)
        self.effects, self.distribution, self.column = tuple(effects), distribution, column
        self.classes = {name: as_value(value) for name, value in (classes or {}).items()}

    def __check_init__(self) -> None:
        problems = Problems()
        if self.distribution not in (None, *_DOMAINS):
            problems.add(unknown("distribution", self.distribution, _DOMAINS))
        problems.require(
            self.column is None or self.typical is None,
            "Give a typical value or a column, not both.",
        )
        problems.require(
            self.distribution != "normal" or all(e.form == "log-linear" for e in self.effects),
            "Effects on a normal parameter are added to it, so they take no form.",
        )
        problems.raise_if_any()

    def location(self, covariates: Covariates) -> Array:
        """The patients' values on the distribution's scale, before random effects and metrics."""
        typical = covariates[self.column or ""] if self.typical is None else self.typical.value
        for name, value in self.classes.items():
            typical = jnp.where(covariates[f"class={name}"] > 0, value.value, typical)
        if self.distribution == "logit-normal":
            typical = floored_log(typical) - floored_log(1 - typical)
        elif self.distribution == "log-normal":
            typical = floored_log(typical)
        return typical + total_effect(self.effects, covariates)

    def entries(self, name: str, kind: str) -> Iterator[Entry]:
        """The parameter's values, by name."""
        domain, dimension = _DOMAINS[str(self.distribution)], KINDS[kind].dimension
        # A normal parameter's effects and spread carry its unit; on other scales they have none.
        scale = dimension if domain == "real" else Dimension()
        if self.typical is not None:
            yield Entry(name, self.typical, domain, dimension)
        for label, value in self.classes.items():
            yield Entry(f"{name}_{label}", value, domain, dimension)
        for entry in effect_entries(name, self.effects):
            yield entry._replace(dimension=scale)
        if self.sd is not None:
            yield Entry(f"sd_{name}", self.sd, "positive", scale, "sd")
        if self.box_cox is not None:
            yield Entry(f"box_cox_{name}", self.box_cox, "real", role="box_cox")


ParameterLike = Parameter | ValueLike


def complete_parameters(
    given: Mapping[str, ParameterLike], kinds: Mapping[str, str], missing: Parameter
) -> dict[str, Parameter]:
    """One `Parameter` with a settled distribution for each declared name."""
    problems = Problems()
    for name in given:
        problems.require(name in kinds, unknown("parameter", name, kinds))
    parameters = {}
    for name, kind in kinds.items():
        with problems.collect(name):
            if kind not in KINDS:
                raise InputError(unknown("kind of parameter", kind, KINDS))
            found = given.get(name, missing)
            found = found if isinstance(found, Parameter) else Parameter(found)
            distribution = found.distribution or KINDS[kind].distribution
            parameters[name] = Parameter(**{**vars(found), "distribution": distribution})
    problems.raise_if_any()
    return parameters


def skew(eta: Array, box_cox: Array | None) -> Array:
    """A random effect after its Box-Cox transform, if it has one."""
    return eta if box_cox is None else eta * exprel(box_cox * eta)


def natural(distribution: Any, value: Array) -> Array:
    """A value on its distribution's scale, back on the parameter's own."""
    if distribution == "log-normal":
        return capped_exp(value)
    return jax.nn.sigmoid(value) if distribution == "logit-normal" else value
