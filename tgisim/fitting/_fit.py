"""The three routes from a model and a trial to a fit."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Literal

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, ResultWarning, listing, unknown
from tgisim.base.keys import seed_words
from tgisim.base.progress import progress_bar
from tgisim.base.runtime import (
    TRACING,
    Compiler,
    DeviceKind,
    Precision,
    count_threads,
    find_devices,
    float_type,
)
from tgisim.data import TrialData
from tgisim.fitting._closing import (
    STANDARD_ERRORS,
    StandardErrors,
    accurate_log_likelihood,
    refine,
    target_error,
    uncertainty,
)
from tgisim.fitting._curves import metric_values
from tgisim.fitting._group import Machine
from tgisim.fitting._individuals import individual_estimates, prepare_individuals
from tgisim.fitting._marginal import Marginal
from tgisim.fitting._optimiser import (
    BROKEN,
    Maximum,
    Objective,
    Stopping,
    maximise,
    prepare_optimiser,
)
from tgisim.fitting._problem import Problem, pose
from tgisim.fitting._result import Fit, parameter_arrays
from tgisim.fitting._space import space_of
from tgisim.fitting._timeline import dosing_of
from tgisim.models import Model, Parameter, Solver, check_effect_sizes

Route = Literal["joint", "sequential", "two-stage"]
_ROUTES = ("joint", "sequential", "two-stage")
_CLOSING_CHUNKS = 16
MOST_SPLITS = 8


@contextmanager
def machine_for(
    *,
    seed: int,
    device: str = "auto",
    precision: str = "float32",
    solver: Solver | None = None,
    threads: int | None = None,
) -> Iterator[Machine]:
    """A device, with threads to share its work."""
    settings = find_devices(device)[0], float_type(precision), solver or Solver(), seed_words(seed)
    with ThreadPoolExecutor(count_threads(threads)) as pool:
        yield Machine(*settings, Compiler(), pool.map)


def fit(
    model: Model,
    data: TrialData,
    *,
    route: Route = "joint",
    standard_errors: StandardErrors = "auto",
    seed: int = 0,
    stopping: Stopping | None = None,
    solver: Solver | None = None,
    device: DeviceKind = "auto",
    precision: Precision = "float32",
    threads: int | None = None,
    progress: bool = True,
) -> Fit:
    """Fit a model to a trial by maximum likelihood.

    The random effects are integrated out by adaptive importance sampling. The model's numbers are
    starting values; "auto" ones are found from the data.

    Parameters
    ----------
    route
        "joint" fits sizes and events together. "sequential" fits the sizes, and then the hazards on
        each patient's most likely curve. "two-stage" does the same for hazards that depend on the
        curve only through `metrics`. The second stage's errors take the first as known.
    standard_errors
        From the patients' "scores", the "hessian", or the "sandwich" of both, which allows for a
        wrong model. "auto" takes the sandwich if the data spread more than the model says; otherwise
        scores with 12 or more patients a parameter, and else the Hessian.
    seed
        Of the Monte Carlo draws. Another seed moves estimates by about a tenth of their errors.
    """
    started, problems = time.perf_counter(), Problems()
    problems.require(route in _ROUTES, unknown("route", route, _ROUTES))
    problems.require(
        standard_errors in STANDARD_ERRORS,
        unknown("kind of standard error", standard_errors, STANDARD_ERRORS),
    )
    problems.require(route == "joint" or model.hazards, f"The {route} route needs a hazard.")
    problems.require(
        route != "two-stage"
        or (model.metrics and not any(h.links for h in model.hazards.values())),
        "In the two-stage route the hazards use metrics, and no links. For links, take the "
        "sequential route.",
    )
    with problems.collect():
        problem = pose(model, data)
    problems.raise_if_any()
    running_on = machine_for(
        seed=seed, device=device, precision=precision, solver=solver, threads=threads
    )
    with running_on as machine, progress_bar("Fitting, round", None, progress) as tick:
        stage = _Stage(machine, stopping or Stopping(), standard_errors, seed, tick)
        result = stage.run(problem) if route == "joint" else _in_stages(stage, problem)
    if problem.model.metrics:
        parameters = parameter_arrays(result.model, result.individuals)
        metrics = metric_values(result.model, result.solver, parameters, dosing_of(problem.data))
        result = dataclasses.replace(result, individuals=result.individuals.assign(**metrics))
    compiling = machine.compiler.seconds
    running = time.perf_counter() - started - compiling
    seconds = {"compile": compiling, "run": running, "optimise": running - stage.closing_seconds}
    if not result.converged:
        warnings.warn(f"The fit did not converge. {result.problem}", ResultWarning, stacklevel=2)
    individuals = result.individuals.loc[data.patients.index]
    return dataclasses.replace(
        result, data=data, individuals=individuals, route=route, seconds=seconds
    )


def estimate(model: Model, data: TrialData, machine: Machine, stopping: Stopping) -> pd.DataFrame:
    """Only each free parameter's `estimate` and `se`, for callers that fit many trials.

    They are NaN without convergence.
    """
    problem = pose(model, data)
    space = space_of(problem)
    objective = Objective(Marginal(problem, machine), space, np.ones(len(data.patients)))
    maximum = _find_maximum(objective, stopping, lambda _: None)
    table = pd.DataFrame(np.nan, [entry.name for entry in space.entries], ["estimate", "se"])
    if maximum.problem is None:
        point = objective.at(maximum.theta, objective.marginal.fresh_chunks(_CLOSING_CHUNKS // 4))
        errors = np.sqrt(np.diag(uncertainty(objective, point, "auto").covariance))
        table["estimate"] = space.natural(maximum.theta)
        table["se"] = errors * space.slopes(maximum.theta)
    return table


@dataclasses.dataclass
class _Stage:
    """One maximisation, with all that follows it."""

    machine: Machine
    stopping: Stopping
    standard_errors: StandardErrors
    seed: int
    tick: Callable[[int], None]
    closing_seconds: float = 0.0

    def _prepare(self, problem: Problem) -> None:
        """Compile the small kernels of the later steps."""
        with TRACING:
            pass  # Only waits its turn: holding it while waiting for a kernel's own lock could deadlock.
        prepare_optimiser(self.machine)
        prepare_individuals(problem)

    def run(self, problem: Problem, *, at_mode: bool = False, events_only: bool = False) -> Fit:
        space = space_of(problem)
        marginal = Marginal(problem, self.machine, lambda: self._prepare(problem))
        objective = Objective(marginal, space, np.ones(len(problem.data.patients)))
        maximum = _find_maximum(objective, self.stopping, self.tick)

        started = time.perf_counter() - self.machine.compiler.seconds
        values, names = space.values(maximum.theta), [entry.name for entry in space.entries]
        model = problem.model.with_values(
            dict(zip(problem.model.values, values.tolist(), strict=True))
        )
        point = objective.at(
            maximum.theta, marginal.fresh_chunks(1 if marginal.exact else _CLOSING_CHUNKS)
        )
        trouble = maximum.problem or _extreme_effects(model, problem)
        log_likelihood, error = np.nan, np.nan
        if np.isfinite(point.log_likelihood):
            log_likelihood, error = accurate_log_likelihood(
                marginal, values, point.evaluation.by_chunk, refined=trouble is None
            )
        if events_only:
            log_likelihood = marginal.by_patient(
                [chunk.events[0] for chunk, _ in point.evaluation.raw]
            ).sum()
        covariance = np.full((len(names), len(names)), np.nan)
        boundary = unidentified = np.zeros(len(names), bool)
        method = "none"
        if trouble is None:
            covariance, boundary, unidentified, method = uncertainty(
                objective, point, self.standard_errors
            )
        slopes = space.slopes(maximum.theta)
        noisy = trouble is None and error > 1.5 * target_error(len(problem.data.patients))
        notes = _notes(problem, point.evaluation.lost, noisy, np.array(names)[unidentified])
        with np.errstate(all="ignore"):
            individuals = individual_estimates(marginal, model, point.evaluation, at_mode)
        self.closing_seconds += time.perf_counter() - self.machine.compiler.seconds - started
        return Fit(
            model=model,
            data=problem.data,
            covariance=pd.DataFrame(covariance * np.outer(slopes, slopes), names, names),
            log_likelihood=float(log_likelihood),
            log_likelihood_se=float(error),
            problem=trouble,
            boundary=tuple(np.array(names)[boundary].tolist()),
            unidentified=tuple(np.array(names)[unidentified].tolist()),
            individuals=individuals,
            route="joint",
            standard_errors=method,
            notes=notes,
            solver=self.machine.solver,
            seed=self.seed,
            device=self.machine.device.device_kind,
            seconds={},
        )


def _find_maximum(objective: Objective, stopping: Stopping, tick: Callable[[int], None]) -> Maximum:
    """Climb, and climb on with finer numerics for as long as they change the likelihood."""
    marginal, space = objective.marginal, objective.space
    start, fresh = space.theta(space.start[space.free]), marginal.snapshot()
    maximum = maximise(objective, start, stopping, tick=tick)
    if maximum.problem == BROKEN and marginal.step_limit < marginal.machine.solver.max_steps:
        marginal.step_limit = marginal.machine.solver.max_steps
        marginal.restore(fresh, 0)
        maximum = maximise(objective, start, stopping, tick=tick)
    while maximum.problem is None and refine(
        marginal, space.values(maximum.theta), stopping.tolerance
    ):
        if marginal.splits > MOST_SPLITS:
            return maximum._replace(
                problem="A hazard changes too abruptly to integrate. Check its links."
            )
        maximum = maximise(objective, maximum.theta, stopping, warm=True, tick=tick)
    return maximum


def _in_stages(stage: _Stage, problem: Problem) -> Fit:
    """The tumour alone; then the hazards, with the individual parameters as covariates."""
    model, data = problem.model, problem.data
    first = stage.run(pose(model.replace(hazards={}, metrics={}), data), at_mode=True)
    table = first.individuals.fillna(1.0).add_prefix("individual ")
    if model.classes:
        table["class"] = first.individuals["class"]
    if any(p.classes for hazard in model.hazards.values() for p in hazard.parameters.values()):
        raise InputError(
            'By stages, give a hazard an effect of "class" in place of values by class.'
        )
    organs = {
        organ.name: {
            name: Parameter(
                column=f"individual {name}{organ.suffix}", distribution=parameter.distribution
            )
            for name, parameter in organ.parameters.items()
        }
        for organ in model.organs
    }
    tumours = {"organs": organs} if model.organ_names else {"parameters": organs[""]}
    curves = model.replace(
        **tumours, correlations={}, classes={}, error=first.model.arguments()["error"]
    )
    curves = curves.with_values({n: v for n, v in first.model.values.items() if n in curves.values})
    curves = curves.fix(*(name for name in curves.values if name in first.model.values))
    known = dataclasses.replace(
        data, patients=data.patients.drop(columns="class", errors="ignore").join(table)
    )
    second = stage.run(pose(curves, known), events_only=True)
    names = [*first.covariance.index, *second.covariance.index]
    covariance = pd.DataFrame(0.0, names, names)
    for part in (first.covariance, second.covariance):
        covariance.loc[part.index, part.index] = part
    return dataclasses.replace(
        first,
        model=model.with_values(second.model.values | first.model.values),
        covariance=covariance,
        log_likelihood=first.log_likelihood + second.log_likelihood,
        problem=first.problem or second.problem,
        boundary=first.boundary + second.boundary,
        unidentified=first.unidentified + second.unidentified,
        notes=tuple(dict.fromkeys(first.notes + second.notes)),
    )


def _extreme_effects(model: Model, problem: Problem) -> str | None:
    try:
        check_effect_sizes(model, problem.table, problem.columns)
    except InputError as error:
        return error.problems[0]
    return None


def _notes(problem: Problem, lost: float, noisy: bool, unidentified: np.ndarray) -> tuple[str, ...]:
    data, notes = problem.data, []
    if len(data.left_out):
        reasons = data.left_out.groupby("reason")["id"].agg(
            lambda ids: f"{len(ids):,} (patient {listing(ids.unique())})"
        )
        notes += [f"Rows left out, {reason}: {count}." for reason, count in reasons.items()]
    zeros = int((problem.scans["size"] == 0).sum())
    if zeros and next(iter(problem.model.errors.values())).loq is None:
        notes.append(
            f"{zeros:,} sizes of 0 are scored as measured. If they mean too small to see, set loq."
        )
    if lost > 0.02:
        notes.append(
            f"{lost:.0%} of the draws overflowed or could not be solved, and count as impossible."
        )
    if noisy:
        notes.append(
            "Rare draws carry much of some patients' likelihood, so -2 log-likelihood may be too high "
            "by several times its Monte Carlo SE. Look for random effects that trade off, and drop one."
        )
    if len(unidentified):
        notes.append(
            f"The data do not identify {listing(unidentified, 20)}. Fix them, or simplify the model."
        )
    return tuple(notes)
