"""Metrics: numbers that sum up a patient's whole curve, for hazards to use as covariates."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from tgisim_kernels.derivatives import finite_gradient
from tgisim_kernels.lanes import add

from tgisim.base.errors import InputError, unknown
from tgisim.base.expressions import Expression
from tgisim.models._trajectory import AbstractTrajectory, Dosing

Metrics = tuple[tuple[str, str], ...]
_SIZE_AT = re.compile(r"size_at\(\s*(\d+\.?\d*)\s*\)")


@functools.cache
def _formula(text: str) -> Expression:
    return Expression(_SIZE_AT.sub(r"`size_at(\1)`", text))


def metric_problems(metrics: Metrics, parameters: Sequence[str]) -> Iterator[str]:
    """What is wrong with the formulas, given the parameters that they may use."""
    for name, text in metrics:
        try:
            formula = _formula(text)
        except InputError as error:
            yield f"metrics.{name}: {error}"
            continue
        if formula.has_text:
            yield f"metrics.{name}: a formula cannot hold quoted text."
        for variable in formula.names:
            if variable not in parameters and not _SIZE_AT.fullmatch(variable):
                yield f"metrics.{name}: {unknown('name', variable, [*parameters, 'size_at(TIME)'])}"


def evaluate_metrics(
    metrics: Metrics,
    parameters: Mapping[str, Array],
    trajectory: AbstractTrajectory,
    present: Array,
    dosing: Dosing | None,
) -> dict[str, Array]:
    """Each metric for each lane. `parameters` are [organs, *lanes]."""
    first = next(iter(parameters.values()))

    def variable(name: str) -> Array:
        if (match := _SIZE_AT.fullmatch(name)) is None:
            return parameters[name][0]
        end = jnp.full((1, 1), float(match[1]), first.dtype)
        state: Any = trajectory.start(first.shape[-2:])
        time = jnp.zeros_like(end)
        for stop in (*(() if dosing is None else dosing.times), end):
            stop = jnp.minimum(stop, end)
            state, time = trajectory.advance(state, time, stop, [])[0], stop
        return add(jnp.where(present > 0, trajectory.size(end, state), 0))

    formulas = {name: _formula(text) for name, text in metrics}
    variables = {name: variable(name) for formula in formulas.values() for name in formula.names}
    zero = jnp.zeros_like(first[0])
    return {
        name: finite_gradient(zero + f.evaluate(variables, jnp)) for name, f in formulas.items()
    }
