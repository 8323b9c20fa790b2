"""The pipeline's run on the training set itself: its checks, its table, and the score it freezes."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.prognostic._candidates import describe_inputs, require_independent
from tgisim.prognostic._curves import roc_curve, youden_cutoff
from tgisim.prognostic._lasso import Selection
from tgisim.prognostic._pipeline import Pipeline, Prepared
from tgisim.prognostic._resampling import Bootstrap, Runner, perturb
from tgisim.prognostic._sample import finite_numbers, require_events
from tgisim.prognostic._score import ON_THE_CUT, Baseline, Score, Term
from tgisim.survival import Z_95, AbstractLikelihood, Maximum, maximise, solve_within

_MOST_GROUPS = 10


class Estimate(NamedTuple):
    """The full and the selected model of a training set, in one lane."""

    pipeline: Pipeline
    prepared: Prepared
    likelihood: AbstractLikelihood
    full: Maximum
    chosen: Selection

    def natural(self) -> np.ndarray:
        """The matrix that turns standardised coefficients into those of the terms as given."""
        (centre, spread), n_fixed = self.pipeline.candidates.scaling, self.pipeline.n_fixed
        matrix = np.diag(np.append([1.0] * n_fixed, 1 / spread))
        matrix[n_fixed:, :n_fixed] = -(centre / spread)[:, None]
        return matrix


def estimate(pipeline: Pipeline) -> Estimate:
    """Fit the training set, or say why it cannot be fitted."""
    sample, n_fixed = pipeline.sample, pipeline.n_fixed
    prepared = pipeline.prepare(np.arange(len(sample.event))[None], whole=True)
    terms, free = pipeline.candidates.terms, prepared.free[0, n_fixed:]
    require_events(sample, int(free.sum()) + 1, f"{free.sum()} terms need")
    if free.any():
        require_independent(prepared.x[0, :, n_fixed:][:, free], terms[free])
    likelihood = pipeline.likelihood(prepared.x, prepared.rows)
    full = maximise(likelihood, np.zeros(prepared.free.shape), prepared.free)
    flat = np.diagonal(full.information[0])[n_fixed:] < 1e-9
    if (runaway := (full.infinite[0, n_fixed:] | flat) & free).any() or not full.converged[0]:
        raise InputError(
            f"Separation: the outcome is predicted perfectly by {listing(terms[runaway], 12)}, so "
            "there is no finite estimate. A level in which nobody has the event does this. Merge "
            "rare levels, or leave the term out."
        )
    chosen = pipeline.select(likelihood, full, prepared, rough=False)
    if not chosen.converged[0]:
        raise InputError("The lasso's path could not be followed. Transform very skewed terms.")
    return Estimate(pipeline, prepared, likelihood, full, chosen)


def coefficient_table(
    fitted: Estimate, perturbations: int, runner: Runner, resamples: Bootstrap | None = None
) -> tuple[pd.DataFrame, str]:
    """One row for each candidate term, and a sentence on where the intervals come from.

    Wald intervals and perturbations take the terms and their values as given. So after a screen or
    imputation, the `resamples` of the whole pipeline take their place.
    """
    from scipy.special import ndtr

    pipeline, free, matrix = fitted.pipeline, fitted.prepared.free, fitted.natural()
    values = fitted.chosen.coefficients[0] @ matrix
    steps = ["the imputation"] * bool(np.isnan(pipeline.candidates.values).any())
    steps += ["the screen"] * (pipeline.screen is not None)
    ignored = f" They ignore {' and '.join(steps)}, which the bootstrap would not." * bool(steps)
    se = lower = upper = share = beyond = np.full(len(values), np.nan)
    draws, method = None, "There are no intervals without perturbations."
    if steps and resamples is not None:
        draws, unshrunk, free = resamples.coefficients, resamples.unshrunk, np.ones_like(free)
        method = (
            f"Errors and intervals are from {len(draws):,} bootstrap resamples, which repeat "
            f"{' and '.join(steps)}."
        )
    elif not pipeline.lasso:
        information = fitted.likelihood.information(fitted.full.coefficients)
        covariance = solve_within(information, np.eye(len(values))[None], free)[0]
        se = np.sqrt(np.diagonal(matrix.T @ covariance @ matrix))
        lower, upper, method = (
            values - Z_95 * se,
            values + Z_95 * se,
            f"Intervals are Wald's.{ignored}",
        )
    elif perturbations:
        start = fitted.full.coefficients[0]
        draws, unshrunk = perturb(pipeline, fitted.prepared, start, perturbations, runner)
        method = f"Errors and intervals are from {len(draws):,} perturbations.{ignored}"
    if draws is not None:
        se, share = (draws @ matrix).std(axis=0, ddof=1), (draws != 0).mean(axis=0)
        # The (n + 1) p-th of n draws; the usual rule is too narrow for a few hundred.
        lower, upper = np.quantile(unshrunk @ matrix, [0.025, 0.975], axis=0, method="weibull")
        # A term that is often dropped has draws heaped on 0, which a normal p-value would not see.
        beyond = np.minimum((unshrunk @ matrix * values <= 0).mean(axis=0), 0.5)
    se, lower, upper = (np.where(free[0], x, np.nan) for x in (se, lower, upper))
    ratio = "odds_ratio" if pipeline.n_fixed else "hazard_ratio"
    with np.errstate(all="ignore"):
        columns = {
            "term": ["(intercept)"] * pipeline.n_fixed + list(pipeline.candidates.terms),
            "coefficient": values + 0.0,
            "se": se,
            "lower": lower,
            "upper": upper,
            ratio: np.exp(values),
            f"{ratio}_lower": np.exp(lower),
            f"{ratio}_upper": np.exp(upper),
            "p": np.where(values != 0, 2 * np.fmax(ndtr(-np.abs(values) / se), beyond), np.nan),
        }
    selects = pipeline.lasso or pipeline.screen is not None
    return pd.DataFrame(columns | ({"selected": share} if selects else {})), method


def freeze(
    blank: Score,
    fitted: Estimate,
    groups: int | Sequence[float] | None,
    labels: Mapping[str, str],
    units: Mapping[str, str],
    imputes: bool,
) -> Score:
    """Give a score its terms, baseline, cut points and cutoffs, all from the training set."""
    pipeline, standard = fitted.pipeline, fitted.chosen.coefficients
    candidates, sample = pipeline.candidates, pipeline.sample
    values = standard[0] @ fitted.natural()
    slopes, terms = values[pipeline.n_fixed :], []
    for index, (name, levels) in enumerate(zip(candidates.names, candidates.levels, strict=True)):
        own, typical = slopes[candidates.owner == index], float(fitted.prepared.typical[0, index])
        column = candidates.values[:, index]
        if own.any():
            fill = (levels[int(typical)] if levels else typical) if imputes else None
            span = () if levels else (float(np.nanmin(column)), float(np.nanmax(column)))
            terms.append(Term(name, (0.0,) * bool(levels) + (*own.tolist(),), levels, fill, span))
    baseline = None
    if sample.time is not None:
        times = np.unique(sample.time[sample.event])
        hazards = pipeline.hazards(fitted.likelihood, standard, fitted.prepared.rows, times)[0]
        centre = float(slopes @ candidates.scaling[0])
        baseline = Baseline(
            float(sample.time[-1]), centre, (*times.tolist(),), (*hazards.tolist(),)
        )
    score = dataclasses.replace(
        blank,
        inputs=describe_inputs(
            sample.table, {t.expression: t.levels for t in terms}, labels, units
        ),
        terms=tuple(terms),
        intercept=float(values[0]) if pipeline.n_fixed else 0.0,
        baseline=baseline,
    )
    scores = score.predict(sample.table, missing="impute")["score"].to_numpy()
    cutoffs = [youden_cutoff(roc_curve(sample, scores, t)) for t in score.horizons or [math.nan]]
    if groups is None and pipeline.n_fixed:
        cuts = _cuts_within(scores, cutoffs)
    else:
        cuts = _cuts(scores, 3 if groups is None else groups)
    return dataclasses.replace(score, cuts=cuts, thresholds=tuple(cutoffs))


def _cuts(scores: np.ndarray, groups: int | Sequence[float]) -> tuple[float, ...]:
    if isinstance(groups, int | np.integer):
        if 1 <= groups <= _MOST_GROUPS:
            return _cuts_within(scores, np.quantile(scores, np.arange(1, groups) / groups).tolist())
    elif np.size(groups) < _MOST_GROUPS:
        return finite_numbers(groups, "cut points")
    raise InputError(f"Give a number of risk groups from 1 to {_MOST_GROUPS}, or their cut points.")


def _cuts_within(scores: np.ndarray, cuts: Sequence[float]) -> tuple[float, ...]:
    """Cut points that leave no group empty. A cut on the lowest score moves up to the next."""
    above = scores[scores > scores.min() + ON_THE_CUT]
    if not len(above):
        return ()
    moved = np.array([cut if cut > scores.min() + ON_THE_CUT else above.min() for cut in cuts])
    below = np.searchsorted(np.sort(scores) + ON_THE_CUT, moved)
    return tuple(moved[np.unique(below, return_index=True)[1]].tolist())
