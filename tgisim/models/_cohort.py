"""A model evaluated at patients' covariates: the traced form that kernels work with."""

from collections.abc import Mapping, Sequence
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from tgisim.models._course import Course
from tgisim.models._effects import Covariates, Effect, total_effect
from tgisim.models._error import ErrorForm, ScanError
from tgisim.models._hazards import Hazard, PatientHazard
from tgisim.models._kinetics import AbstractKinetics
from tgisim.models._metrics import Metrics, evaluate_metrics
from tgisim.models._model import Model
from tgisim.models._parameters import natural, skew
from tgisim.models._trajectory import Dosing, Solver, trajectory_of
from tgisim.models._values import Value


@final
class _PendingHazard(eqx.Module):
    """A hazard at patients' covariates, whose effects of metrics wait for the random effects."""

    hazard: PatientHazard
    """Its parameters are still on their distributions' scales."""
    distributions: tuple[tuple[str, Any], ...] = eqx.field(static=True)
    effects: dict[str, list[Effect]]
    """By parameter, and under "" for the whole hazard."""

    def given(self, metrics: Covariates) -> PatientHazard:
        hazard = self.hazard
        params = {
            name: natural(scale, hazard.params[name] + total_effect(self.effects[name], metrics))
            for name, scale in self.distributions
        }
        predictor = hazard.predictor + total_effect(self.effects[""], metrics)
        return PatientHazard(hazard.family, params, predictor, hazard.links)


@final
class Cohort(eqx.Module):
    """Everything about some patients but their random effects.

    Arrays have two lane axes. Those that differ by organ have a third axis in front.
    """

    kinetics: AbstractKinetics = eqx.field(static=True)
    distributions: tuple[tuple[str, Any], ...] = eqx.field(static=True)
    location: dict[str, Array]
    box_cox: dict[str, Array]
    present: Array
    error: ScanError
    hazards: dict[str, _PendingHazard]
    metrics: Metrics = eqx.field(static=True)

    def transformed(self, name: str, eta: Array) -> Array:
        """A parameter on its distribution's scale, given its random effect."""
        return self.location[name] + skew(eta, self.box_cox.get(name))

    def parameters(self, etas: Mapping[str, Array]) -> dict[str, Array]:
        """The individual parameters, given the random effects of those that have one."""
        return {
            name: natural(
                distribution,
                self.transformed(name, etas[name]) if name in etas else self.location[name],
            )
            for name, distribution in self.distributions
        }

    def course(
        self,
        parameters: dict[str, Array],
        solver: Solver,
        dosing: Dosing | None,
        *,
        step_limit: Array | None = None,
    ) -> Course:
        """The course of patients with these individual parameters, which must fill the lanes.

        A fit gives a `step_limit` for its solver, and gets a course that it can differentiate.
        """
        trajectory = trajectory_of(self.kinetics, parameters, solver, dosing, step_limit)
        metrics = evaluate_metrics(self.metrics, parameters, trajectory, self.present, dosing)
        hazards = {name: hazard.given(metrics) for name, hazard in self.hazards.items()}
        lanes = next(iter(parameters.values())).shape[-2:]
        return Course(trajectory, self.present, hazards, lanes, smooth=step_limit is not None)


def varying_parameters(model: Model) -> list[str]:
    """The parameters of the kinetics that have a random effect in any organ."""
    return [
        name
        for name in model.kinetics.parameters
        if any(organ.parameters[name].sd is not None for organ in model.organs)
    ]


def by_organ(values: Sequence[Value | Array | None], zero: Array) -> Array:
    """Stack one array for each organ; None counts as 0."""
    arrays = (v.value if isinstance(v, Value) else zero if v is None else v for v in values)
    return jnp.stack(jnp.broadcast_arrays(zero, *arrays)[1:])


def cohort_of(model: Model, covariates: Covariates, dtype: Any) -> Cohort:
    """Evaluate a traced model, whose values broadcast against the covariates."""
    zero = jnp.zeros((1, 1), dtype)
    parameters = {
        name: [organ.parameters[name] for organ in model.organs]
        for name in model.kinetics.parameters
    }
    errors = [model.errors.get(organ.name) or model.errors[""] for organ in model.organs]
    return Cohort(
        model.kinetics,
        tuple((name, each[0].distribution) for name, each in parameters.items()),
        {
            name: by_organ([parameter.location(covariates) for parameter in each], zero)
            for name, each in parameters.items()
        },
        {
            name: by_organ([parameter.box_cox for parameter in each], zero)
            for name, each in parameters.items()
            if any(parameter.box_cox is not None for parameter in each)
        },
        by_organ([covariates[o.name] if o.name else zero + 1 for o in model.organs], zero),
        ScanError(
            by_organ([error.log or error.additive for error in errors], zero),
            by_organ([error.proportional for error in errors], zero),
            ErrorForm(errors[0].log is not None, errors[0].quadrature, errors[0].loq),
        ),
        {
            name: _hazard_of(model, hazard, covariates, zero)
            for name, hazard in model.hazards.items()
        },
        model.metrics,
    )


def _hazard_of(model: Model, hazard: Hazard, covariates: Covariates, zero: Array) -> _PendingHazard:
    links = {name: v.value for name, v in hazard.links.items() if not name.startswith("size_")}
    if "size" in links or len(links) < len(hazard.links):
        own = [hazard.links.get(f"size_{organ.name}") for organ in model.organs]
        links["size"] = links.get("size", zero)[None] + by_organ(own, zero)
    locations = {name: zero + p.location(covariates) for name, p in hazard.parameters.items()}
    effects = {"": hazard.effects, **{name: p.effects for name, p in hazard.parameters.items()}}
    return _PendingHazard(
        PatientHazard(
            hazard.family, locations, zero + total_effect(hazard.effects, covariates), links
        ),
        tuple((name, parameter.distribution) for name, parameter in hazard.parameters.items()),
        {name: [e for e in each if e.column not in covariates] for name, each in effects.items()},
    )


def correlation_matrix(model: Model, names: Sequence[str], dtype: Any) -> Array:
    """The correlations among some random effects, as [name, name, *lanes]."""
    unit = np.eye(len(names), dtype=dtype)
    matrix = jnp.asarray(unit[..., None, None])
    for (first, second), correlation in model.correlations.items():
        if first in names and second in names:
            place = np.outer(unit[names.index(first)], unit[names.index(second)])
            matrix = matrix + (place + place.T)[..., None, None] * correlation.value
    return matrix


def class_shares(model: Model, dtype: Any) -> Array:
    """The latent classes' shares, in the order of `Model.class_names`."""
    shares = [share.value for share in model.classes.values()]
    zero = jnp.zeros((1, 1), dtype)
    return by_organ([1 - sum(shares, zero), *shares], zero)
