"""What a fit says about each patient."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from tgisim_kernels.matrices import apply, multiply, outer, transpose

from tgisim.base.runtime import run_on_cpu
from tgisim.fitting._group import Copies
from tgisim.fitting._kernel import effect_names
from tgisim.fitting._marginal import Evaluation, Marginal
from tgisim.fitting._problem import Problem
from tgisim.fitting._proposal import Mixture, Placement
from tgisim.models import Model, cohort_of

_Z_95 = 1.959964
_MODE_STEPS = 60


def individual_estimates(
    marginal: Marginal, model: Model, evaluation: Evaluation, at_mode: bool
) -> pd.DataFrame:
    """Each patient's parameters with 95% limits, random effects and class probabilities.

    They are at the posterior mean of the random effects, or at the mode, in the likeliest class.
    """
    problem, names = marginal.problem, effect_names(model)
    values = np.array(list(model.values.values()))
    posteriors = marginal.posteriors(evaluation)
    points = [moments.yy[1:, 0] for moments, _ in posteriors]
    spreads = [
        m.yy[1:, 1:] - outer(point, point) for (m, _), point in zip(posteriors, points, strict=True)
    ]
    if at_mode and not marginal.exact:
        points = _modes(marginal, values, [at for _, at in posteriors], points, spreads)
    by_group = []
    for (_, at), point, spread in zip(posteriors, points, spreads, strict=True):
        root = multiply(at.prior_factor, at.stretch)
        sd = np.sqrt(np.maximum((multiply(root, spread) * root).sum(axis=1), 0))
        by_group.append(np.stack([at.eta(point), sd]))
    likeliest = evaluation.class_probabilities.argmax(axis=0)
    patient = np.arange(len(likeliest))
    eta, sd = marginal.by_organ(by_group)[..., patient, likeliest]
    covariates = {
        name: x[patient * marginal.n_classes + likeliest] for name, x in problem.columns.items()
    }
    etas = eta[..., None] + sd[..., None] * np.array([0, -_Z_95, _Z_95])
    parameters = individual_parameters(model, covariates, dict(zip(names, etas, strict=True)))

    columns: dict[str, Any] = {}
    for index, organ in enumerate(model.organs):
        for name in model.kinetics.parameters:
            label, absent = name + organ.suffix, np.isnan(eta[0, index])
            estimate, lower, upper = np.where(absent, np.nan, parameters[name][index].T)
            columns[label] = estimate
            if label in model.random_effects:
                row = names.index(name), index
                columns |= {f"{label}_lower": lower, f"{label}_upper": upper}
                columns |= {f"eta_{label}": eta[row], f"eta_{label}_sd": sd[row]}
    if model.classes:
        columns["class"] = np.array(model.class_names, object)[likeliest]
        shares = zip(model.class_names, evaluation.class_probabilities, strict=True)
        columns |= {f"probability_{name}": share for name, share in shares}
    return pd.DataFrame(columns, problem.data.patients.index)


def prepare_individuals(problem: Problem) -> None:
    """Compile the kernel that `individual_estimates` needs."""
    model, n_patients = problem.model, len(problem.data.patients)
    covariates = {name: x[:n_patients] for name, x in problem.columns.items()}
    etas = dict.fromkeys(effect_names(model), np.zeros((len(model.organs), n_patients, 3)))
    individual_parameters(model, covariates, etas)


def individual_parameters(
    model: Model, covariates: dict[str, np.ndarray], etas: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Parameters as [organs, patients, draws], from random effects of that shape."""
    values = np.array(list(model.values.values()))
    return run_on_cpu(_parameters, model.skeleton(), values, covariates, etas)


def _parameters(skeleton: Any, values: Any, covariates: Any, etas: Any) -> Any:
    columns = {name: column[:, None] for name, column in covariates.items()}
    cohort = cohort_of(skeleton.fill(values[:, None, None]), columns, values.dtype)
    shape = next(iter(etas.values())).shape
    return {name: jax.numpy.broadcast_to(x, shape) for name, x in cohort.parameters(etas).items()}


def _modes(
    marginal: Marginal,
    values: np.ndarray,
    placements: list[Placement],
    points: list[Any],
    spreads: list[Any],
) -> list[np.ndarray]:
    """Climb from the posterior means by BFGS, with proposals shrunk to single points."""
    before = marginal.snapshot()
    samplers = [sampler for sampler, _ in before]

    def evaluate(points: list[Any]) -> list[tuple[np.ndarray, np.ndarray]]:
        for group, sampler, point in zip(marginal.groups, samplers, points, strict=True):
            mean, *rest = (np.zeros_like(x) for x in sampler.mixture)
            mixture = Mixture(mean + point[:, None], *rest)
            group.use(sampler._replace(mixture=mixture), Copies.one_each(len(group.members)))
        raw = marginal.evaluate(values, marginal.fresh_chunks(1)).raw
        results = []
        for (chunk, _), at, point in zip(raw, placements, points, strict=True):
            in_z = apply(transpose(at.prior_factor), chunk.moments.gy[0, :, 0].astype(float))
            slope = apply(transpose(at.stretch), in_z - at.centre - apply(at.stretch, point))
            results.append((chunk.log_likelihood[0], slope))
        return results

    current = evaluate(points)
    lengths = [np.full(point.shape[-1], 0.5) for point in points]
    for _ in range(_MODE_STEPS):
        steps = [
            n * apply(h, slope) for n, h, (_, slope) in zip(lengths, spreads, current, strict=True)
        ]
        if (
            max(
                np.abs(step * slope).sum(axis=(0, 1)).max()
                for step, (_, slope) in zip(steps, current, strict=True)
            )
            < 1e-3
        ):
            break
        trials = evaluate([point + step for point, step in zip(points, steps, strict=True)])
        for g, (step, (value, slope)) in enumerate(zip(steps, trials, strict=True)):
            better, change = value > current[g][0], current[g][1] - slope
            curvature = (step * change).sum(axis=0)
            usable = better & (curvature > 1e-10)
            scaled, bent = step / np.where(usable, curvature, np.inf), apply(spreads[g], change)
            widen = curvature + (change * bent).sum(axis=0)
            spreads[g] = (
                spreads[g]
                + widen * outer(scaled, scaled)
                - outer(bent, scaled)
                - outer(scaled, bent)
            )
            points[g] = np.where(better, points[g] + step, points[g])
            current[g] = (
                np.where(better, value, current[g][0]),
                np.where(better, slope, current[g][1]),
            )
            lengths[g] = np.where(better, np.minimum(2 * lengths[g], 1), 0.3 * lengths[g])
    marginal.restore(before, marginal.fresh_chunks(1).stop)
    return points
