"""Hazards, and their links to the tumour."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, final

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from tgisim_kernels.lanes import add, stack
from tgisim_kernels.quadrature import Panel
from tgisim_kernels.special import TINY, capped_exp

from tgisim.base.errors import InputError, unknown
from tgisim.data import PROGRESSION_MM, PROGRESSION_RATIO
from tgisim.models._effects import Effect, effect_entries
from tgisim.models._families import FAMILIES, AbstractFamily, PiecewiseFamily
from tgisim.models._parameters import Parameter, ParameterLike, complete_parameters
from tgisim.models._values import Dimension, Entry, Value, ValueLike, as_value

LINKS = {
    "size": Dimension(size=-1, magnitude=0.3),
    "log_size": Dimension(magnitude=0.5),
    "percent_change": Dimension(magnitude=0.003),
    "slope": Dimension(size=-1, time=1, magnitude=0.1),
    "progressed": Dimension(),
    "time_since_progression": Dimension(time=-1),
}
SCAN_LINKS = ("progressed", "time_since_progression")
_LARGEST_LINK = 40.0
_SMALLEST_SIZE = 1e-3


@final
class Hazard(eqx.Module):
    """h(t) = baseline(t) x the effects' factors x exp(sum of link x tumour quantity(t)).

    Parameters
    ----------
    family
        The baseline: "exponential", "weibull", "gompertz", "gompertz-makeham", "lognormal",
        "loglogistic", "gamma", "generalized_gamma" or "piecewise".
    parameters
        The baseline's parameters, which may have covariate effects of their own.
    effects
        Covariate effects on the whole hazard.
    links
        Coefficients of "size", "log_size", "percent_change" and "slope" (all of the total size),
        "size_ORGAN", "progressed" and "time_since_progression".
    breaks
        The times at which a piecewise baseline changes.
    """

    family: AbstractFamily = eqx.field(static=True)
    parameters: dict[str, Parameter]
    effects: tuple[Effect, ...]
    links: dict[str, Value]

    def __init__(
        self,
        family: str | AbstractFamily,
        parameters: Mapping[str, ParameterLike] | None = None,
        *,
        effects: Sequence[Effect] = (),
        links: Mapping[str, ValueLike] | None = None,
        breaks: Sequence[float] = (),
    ) -> None:
        if isinstance(family, str) and family not in FAMILIES:
            raise InputError(unknown("hazard family", family, FAMILIES))
        if family == "piecewise":
            family = PiecewiseFamily(breaks)
        elif len(breaks):
            raise InputError("Only a piecewise hazard has breaks.")
        self.family = FAMILIES[family]() if isinstance(family, str) else family
        self.parameters = complete_parameters(parameters or {}, self.family.parameters, Parameter())
        self.effects = tuple(effects)
        self.links = {name: as_value(value) for name, value in (links or {}).items()}

    def __check_init__(self) -> None:
        for name, parameter in self.parameters.items():
            if parameter.sd is not None:
                raise InputError(f"{name}: a hazard's parameter cannot have a random effect (sd).")

    def entries(self, name: str) -> Iterator[Entry]:
        """The hazard's values, by name."""
        for part, kind in self.family.parameters.items():
            yield from self.parameters[part].entries(f"{name}_{part}", kind)
        yield from effect_entries(name, self.effects)
        for link, value in self.links.items():
            yield Entry(f"{name}:{link}", value, "real", LINKS.get(link, LINKS["size"]), "link")


class Progression(NamedTuple):
    """Progression of the model's total size, as of the previous scan (Zheng et al. 2018)."""

    nadir: Array
    progressed: Array
    """1 if that scan was more than 20% and more than 5 mm above the nadir before it."""
    onset: Array
    """When `progressed` last turned to 1, and 0 while it is 0."""

    def after_scan(self, time: Array, size: Array, smooth: bool) -> "Progression":
        """The status after a scan.

        With `smooth` the step is spread over about 1% of the threshold, so that a likelihood's
        gradient can see it.
        """
        threshold = jnp.maximum(PROGRESSION_RATIO * self.nadir, self.nadir + PROGRESSION_MM)
        if smooth:
            progressed = jax.nn.sigmoid(200 * (size / threshold - 1))
        else:
            progressed = (size > threshold).astype(size.dtype)
        onset = progressed * (self.onset + (1 - self.progressed) * time)
        return Progression(jnp.minimum(self.nadir, size), progressed, onset)


class Tumour(NamedTuple):
    """What a hazard may depend on at one time. Absent organs have size 0."""

    time: Array
    sizes: Array
    """[organs, *lanes]."""
    slope: Array | None
    baseline: Array
    progression: Progression | None

    def quantity(self, link: str) -> Array:
        """The quantity that a link, other than size, multiplies."""
        if link == "log_size":
            return jnp.log(jnp.maximum(add(self.sizes), _SMALLEST_SIZE))
        if link == "percent_change":
            return add(self.sizes) * (100 / self.baseline) - 100
        if link == "slope":
            assert self.slope is not None
            return self.slope
        assert self.progression is not None
        if link == "progressed":
            return self.progression.progressed
        return self.progression.progressed * self.time - self.progression.onset


@final
class PatientHazard(eqx.Module):
    """A hazard at patients' covariates."""

    family: AbstractFamily = eqx.field(static=True)
    params: dict[str, Array]
    predictor: Array
    """The sum of the covariate effects."""
    links: dict[str, Array]
    """The link "size" has one coefficient for each organ."""

    def log_risk(self, tumour: Tumour) -> Array:
        """The log of the hazard over its baseline."""
        terms = [
            add(value * tumour.sizes) if link == "size" else value * tumour.quantity(link)
            for link, value in self.links.items()
        ]
        return jnp.clip(add([self.predictor, *terms]), -_LARGEST_LINK, _LARGEST_LINK)

    def log_baseline(self, time: Array) -> Array:
        """The log of the baseline hazard."""
        return self.family.log_hazard(time, self.params)

    def integrate(self, panel: Panel, log_risks: Sequence[Array]) -> Array:
        """The hazard's integral over a panel, from `log_risk` at each node.

        The baseline is integrated exactly; quadrature only averages the relative risk over it.
        """
        start, end = self.family.cumulative_hazard(stack(panel[:2]), self.params)
        if not self.links:
            return (end - start) * jnp.exp(self.predictor)
        weights = panel.weights
        if not self.family.constant:
            logs = self.log_baseline(stack(panel.times))
            weights = list(stack(weights) * capped_exp(logs - logs[len(logs) // 2]))
        total = add(weight * jnp.exp(risk) for weight, risk in zip(weights, log_risks, strict=True))
        return (end - start) * (total / (add(weights) + TINY))
