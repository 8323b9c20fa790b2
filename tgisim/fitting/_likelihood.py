"""The likelihood of patients' data, given their random effects. Lanes are [patients, draws]."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from tgisim_kernels.derivatives import finite_gradient
from tgisim_kernels.lanes import add, counted_scan, once, spread

from tgisim.fitting._timeline import Timeline
from tgisim.models import Cohort, Dosing, Position, Solver, runaway

IMPOSSIBLE = -1e9
"""The log likelihood of a draw whose solve failed or overflowed."""


def log_likelihood(
    cohort: Cohort,
    etas: dict[str, Array],
    timeline: Timeline,
    n_intervals: Array,
    dosing: Dosing | None,
    solver: Solver,
    step_limit: Array,
) -> tuple[Array, Array]:
    """The log likelihood of each organ's scans, and that of the events."""
    lanes = next(iter(etas.values())).shape[-2:]
    parameters = jax.tree.map(finite_gradient, spread(cohort.parameters(etas), lanes))
    course = cohort.course(parameters, solver, dosing, step_limit=step_limit)
    constants = course, cohort.error
    return counted_scan(_interval, constants, course.start(), timeline, n_intervals, _without_idle)


def _without_idle(position: Position, weights: tuple[Array, Array]) -> Position:
    """Mark draws of no weight as failed solves. A block waits for its stiffest, which is often one."""
    state = jax.tree.map(lambda x: jnp.where(weights[1] == 0, jnp.nan, x), position.state)
    return position._replace(state=state)


def _interval(constants: Any, position: Position, row: Timeline) -> tuple[Position, Any]:
    course, error = constants
    crossing = course.cross(position, row.start, row.end)
    sizes = once(crossing.tumour.sizes)
    density = jnp.where(runaway(sizes), IMPOSSIBLE, error.log_density(row.readings, sizes))
    terms = [jnp.zeros_like(course.baseline)]
    for name, hazard in course.hazards.items():
        log_risk = crossing.log_risks.get(name, [hazard.predictor])[-1]
        log_hazard = hazard.log_baseline(row.end) + log_risk
        terms.append(jnp.where(row.events[name], log_hazard, 0))
        terms.append(jnp.where(row.at_risk[name], -crossing.integrals[name], 0))
    scanned = functools.reduce(jnp.logical_or, row.observed) & (row.end > 0)
    return (
        course.scan(crossing.position, row.end, sizes, scanned),
        (jnp.where(row.observed, density, 0), add(terms)),
    )
