"""Sizes and cumulative hazards of patients whose random effects are given."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from tgisim_kernels.lanes import add, spread

from tgisim.base.runtime import run_on_cpu
from tgisim.data import TrialData
from tgisim.fitting import PosteriorDraws, covariate_table, dosing_of
from tgisim.models import (
    Model,
    Solver,
    cohort_of,
    covariate_columns,
    varying_parameters,
    with_classes,
)

_BLOCK = 32
_PANELS = 16


class Paths(NamedTuple):
    """Arrays of [times, organs, patients, draws]; hazards have no organs."""

    sizes: Any
    readings: Any
    """The sizes with the scan error that was asked for, and no limit of quantification."""
    cumulative_hazards: dict[str, Any]


def values_of(model: Model, n_draws: int) -> np.ndarray:
    """The model's own values, as [draws, parameters]."""
    return np.tile(list(model.values.values()), (n_draws, 1))


def typical_sizes(model: Model, solver: Solver, data: TrialData, times: np.ndarray) -> np.ndarray:
    """[times, organs, patients] sizes with no random effects, averaged over the latent classes."""
    shares = [share.value for share in model.classes.values()]
    shares = [1 - sum(shares), *shares]
    classes = np.repeat(np.arange(len(shares))[:, None], len(data.patients), axis=1)
    zero = np.zeros((len(model.organs), *classes.shape))
    typical = PosteriorDraws(classes, dict.fromkeys(varying_parameters(model), zero))
    tumour = model.replace(hazards={}, metrics={})
    return (
        paths_of(tumour, solver, data, values_of(tumour, len(shares)), typical, times).sizes
        @ shares
    )


def paths_of(
    model: Model,
    solver: Solver,
    data: TrialData,
    values: np.ndarray,
    effects: PosteriorDraws,
    times: np.ndarray,
    scanned: Any = False,
    noise: Any = 1.0,
) -> Paths:
    """Follow each draw of each patient through [times, patients] times, where infinity is padding.

    `scanned` says which times are scans, for hazards that depend on progression. `noise` is each
    draw's scan error, in standard deviations.
    """
    n_patients, dosing = len(data.patients), dosing_of(data)
    scanned = np.broadcast_to(scanned, times.shape) & np.isfinite(times) & (times > 0)
    times = np.where(np.isfinite(times), times, 0)
    last = np.maximum(times.max(axis=0), 0)
    linked = any(hazard.links for hazard in model.hazards.values())
    extra = [*np.linspace(0, 1, 1 + _PANELS * linked)[:, None] ** 2 * last]
    extra += [
        np.minimum(t, last) for hazard in model.hazards.values() for t in hazard.family.breaks
    ]
    extra += [] if dosing is None else [*np.minimum(dosing.times, last)]
    extra += [0 * last] * (-(len(times) + len(extra)) % 16)
    stops = np.concatenate([times, extra])
    order = np.argsort(stops, axis=0, kind="stable")
    scanned = np.pad(scanned, [(0, len(extra)), (0, 0)])
    walk = [np.take_along_axis(x, order, axis=0)[..., None] for x in (stops, scanned)]
    places = np.argsort(order, axis=0)[: len(times)]

    columns = covariate_columns(model, with_classes(covariate_table(model, data), model))
    rows = np.arange(n_patients)[:, None] * len(model.class_names) + effects.classes.T
    patients = (
        {name: column[rows] for name, column in columns.items()},
        {name: effects.etas[name].swapaxes(1, 2) for name in varying_parameters(model)},
        jax.tree.map(lambda x: x[..., None], dosing),
        *walk,
    )
    noise, parts = np.broadcast_to(noise, (1, 1, len(values))), []
    for first in range(0, n_patients, _BLOCK):
        block = np.minimum(np.arange(first, first + _BLOCK), n_patients - 1)
        own = jax.tree.map(lambda x, block=block: x[..., block, :], patients)
        found = run_on_cpu(
            _walk, (model.skeleton(), solver), values.T[:, None], noise, *own, dtype=np.float32
        )
        parts.append(jax.tree.map(lambda x, at=places[:, block]: _at_places(x, at), found))
    return jax.tree.map(lambda *x: np.concatenate(x, axis=-2)[..., :n_patients, :], *parts)


def _at_places(array: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.moveaxis(array[places, ..., np.arange(places.shape[1]), :], 1, -2)


def _walk(
    static: Any,
    values: Array,
    noise: Array,
    covariates: dict[str, Array],
    etas: dict[str, Array],
    dosing: Any,
    stops: Array,
    scanned: Array,
) -> Paths:
    skeleton, solver = static
    cohort = cohort_of(skeleton.fill(values), covariates, values.dtype)
    parameters = spread(cohort.parameters(etas), (stops.shape[1], values.shape[-1]))
    course = cohort.course(parameters, solver, dosing)
    error = dataclasses.replace(cohort.error, form=cohort.error.form._replace(loq=None))

    def step(carry: Any, stop: tuple[Array, Array]) -> tuple[Any, Paths]:
        (position, start, totals), (end, is_scan) = carry, stop
        crossing = course.cross(position, start, end)
        sizes = crossing.tumour.sizes
        totals = {name: add([total, crossing.integrals[name]]) for name, total in totals.items()}
        position = course.scan(crossing.position, end, sizes, is_scan)
        return (position, end, totals), Paths(sizes, error.measure(sizes, noise), totals)

    totals = dict.fromkeys(course.hazards, jnp.zeros_like(course.baseline))
    return lax.scan(step, (course.start(), jnp.zeros_like(stops[0]), totals), (stops, scanned))[1]
