"""Curves and metrics of patients whose individual parameters are known."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from tgisim.base.runtime import run_on_cpu
from tgisim.models import Dosing, Model, Solver, evaluate_metrics, trajectory_of


def metric_values(
    model: Model, solver: Solver, parameters: Mapping[str, np.ndarray], dosing: Dosing | None = None
) -> dict[str, np.ndarray]:
    """The model's metrics, from [organs, patients] parameters that are NaN for an absent organ."""
    return _run(_metrics, (model.kinetics, model.metrics, solver), dict(parameters), dosing)


def size_curves(
    model: Model,
    solver: Solver,
    parameters: Mapping[str, np.ndarray],
    times: np.ndarray,
    dosing: Dosing | None = None,
) -> np.ndarray:
    """Sizes as [times, organs, patients], at [times, patients] times."""
    stops = np.concatenate([times, np.zeros_like(times[:1])])
    if dosing is not None:
        stops = np.concatenate([stops, np.minimum(dosing.times, times.max(axis=0))])
    order = np.argsort(stops, axis=0)
    sizes = _run(
        _sizes,
        (model.kinetics, dataclasses.replace(solver, rtol=min(solver.rtol, 1e-6))),
        dict(parameters),
        dosing,
        np.take_along_axis(stops, order, axis=0),
    )
    return np.take_along_axis(sizes, np.argsort(order, axis=0)[: len(times), None], axis=0)


def _run(function: Any, static: Any, *arguments: Any) -> Any:
    lanes = jax.tree.map(lambda x: np.asarray(x, float)[..., None], arguments)
    return jax.tree.map(lambda x: x[..., 0], run_on_cpu(function, static, *lanes))


def _metrics(static: Any, parameters: dict[str, Array], dosing: Dosing | None) -> dict[str, Array]:
    kinetics, metrics, solver = static
    present = ~jnp.isnan(next(iter(parameters.values())))
    trajectory = trajectory_of(kinetics, parameters, solver, dosing)
    return evaluate_metrics(metrics, parameters, trajectory, present, dosing)


def _sizes(static: Any, parameters: dict[str, Array], dosing: Dosing | None, times: Array) -> Array:
    trajectory = trajectory_of(static[0], parameters, static[1], dosing)

    def step(carry: Any, time: Array) -> Any:
        state = trajectory.advance(carry[0], carry[1], time, [])[0]
        return (state, time), trajectory.size(time, state)

    return lax.scan(step, (trajectory.start(times.shape[1:]), jnp.zeros_like(times[0])), times)[1]
