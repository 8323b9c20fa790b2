"""Developing a score."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.base.keys import seed_words
from tgisim.data import (
    DATE_ORDERS,
    DAYS,
    Patients,
    TrialData,
    check_time_unit,
    find_column,
    rows_named,
)
from tgisim.prognostic._baseline import baseline_table
from tgisim.prognostic._candidates import Candidates, read_candidates
from tgisim.prognostic._columns import named_column, not_baseline, sources
from tgisim.prognostic._estimation import Estimate, coefficient_table, estimate, freeze
from tgisim.prognostic._notes import cautions, imputation_notes
from tgisim.prognostic._pipeline import Pipeline
from tgisim.prognostic._resampling import Runner, bootstrap_pipeline, check_replicates
from tgisim.prognostic._results.prognosis import Prognosis
from tgisim.prognostic._sample import (
    Data,
    Sample,
    as_horizons,
    check_horizons,
    patient_table,
    read_sample,
    require_events,
)
from tgisim.prognostic._score import FOR_RESEARCH, Score
from tgisim.prognostic._split import held_out, in_order
from tgisim.prognostic._validate import assess, check_cohort

_FEWEST_EVENTS = 5
_CHOICES = {
    "penalty": ("none", "adaptive-lasso"),
    "imputation": ("median", "svm", "none"),
    "test of numbers": ("rank", "mean"),
}


def develop(
    data: Data,
    terms: Sequence[str] | None = None,
    *,
    time_unit: str | None = None,
    outcome: str | None = None,
    time: str = "time",
    event: str = "event",
    categorical: Sequence[str] = (),
    reference: Mapping[str, Any] | None = None,
    split: float | None = None,
    split_by: str | None = None,
    split_at: Any = None,
    dates: str | None = None,
    external: Data | None = None,
    imputation: Literal["median", "svm", "none"] = "median",
    max_missing: float = 1.0,
    screen: float | None = None,
    continuous: Literal["rank", "mean"] = "rank",
    penalty: Literal["none", "adaptive-lasso"] = "none",
    perturbations: int = 500,
    bootstrap: int = 200,
    horizons: Sequence[float] | float | None = None,
    groups: int | Sequence[float] | None = None,
    prevalence: float | None = None,
    compare: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
    units: Mapping[str, str] | None = None,
    title: str | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: bool = True,
) -> Prognosis:
    """Develop and validate a Cox score of survival, or a logistic score of a binary `outcome`.

    Parameters
    ----------
    terms
        Columns or expressions, such as "log(psa)". By default, every column but the outcomes,
        `split_by`, `arm`, IDs, times on the trial's clock, and pairs such as `pfs_days` and `pfs_event`.
    categorical, reference
        Numeric terms to enter by level, and reference levels other than the commonest.
    split, split_by, split_at
        A test set: a random share; with `split_by`, the latest share by that column of dates or
        numbers; or with `split_at`, all from that date on.
    dates
        "day-first" or "month-first", where the dates to split by leave that open.
    external
        Another cohort to validate on. An `Input` gives its own names, codes and unit of time.
    imputation
        How the training set's gaps are filled: by median or commonest level, or by support vector
        machines. "none" refuses missing values.
    max_missing
        Training patients who lack more than this share of the variables are left out.
    screen
        Keep only variables whose univariate p-value is below this.
    continuous
        The group test of numbers; see `baseline_table`.
    perturbations, bootstrap
        Replicates for the lasso's intervals, and for optimism and the measures' intervals. After
        a screen or imputation, the coefficients' intervals come from the bootstrap too.
    horizons
        The times at which survival is predicted. By default, up to three round ones.
    groups
        A number of equal risk groups, or their cut points. By default three for survival, and two
        either side of Youden's cutoff for a binary outcome.
    prevalence
        The prevalence at which to give predictive values. By default, each cohort's own.
    compare
        Terms to fit alone, and to draw beside the score in the decision curves.
    labels, units
        By column, for the nomogram and the calculator.
    """
    terms = [terms] if isinstance(terms, str) else terms
    categorical, compare = ([x] if isinstance(x, str) else x for x in (categorical, compare))
    follow_up = None if outcome else (time, event)
    table, own_unit = patient_table(data, time_unit, follow_up)
    unit = own_unit if time_unit is None else check_time_unit(time_unit)
    problems = Problems()
    for (kind, known), value in zip(
        _CHOICES.items(), (penalty, imputation, continuous), strict=True
    ):
        problems.require(value in known, unknown(kind, value, known))
    for name, count in (("perturbations", perturbations), ("bootstrap", bootstrap)):
        with problems.collect():
            check_replicates(name, count)
    with problems.collect():
        seed_words(seed)
        labels, units = (
            {named_column(table, k): v for k, v in (x or {}).items()} for x in (labels, units)
        )
    problems.require(screen is None or 0 < screen <= 1, "screen is a p-value, above 0 and up to 1.")
    problems.require(dates in (None, *DATE_ORDERS), unknown("order of dates", dates, DATE_ORDERS))
    problems.require(0 <= max_missing <= 1, "max_missing is a share from 0 to 1.")
    problems.require(outcome or unit, "Give the unit of time: day, week, month or year.")
    problems.require(outcome is None or horizons is None, "A binary outcome has no horizons.")
    with problems.collect():
        read_sample(table, outcome, time, event)
    problems.raise_if_any()

    results = {find_column(table, name) for name in (time, event)}
    results |= set(sources(table, outcome).values()) if outcome else set()
    terms, notes = _choose_terms(table, terms, results, split_by)
    table = in_order(table, results)
    samples = {"training": read_sample(table, outcome, time, event)}
    if any(option is not None for option in (split, split_by, split_at)):
        test = held_out(table, split, split_by, split_at, dates, seed)
        samples = {
            name: read_sample(table[rows], outcome, time, event)
            for name, rows in (("training", ~test), ("test", test))
        }
    own_units: dict[str, str | None] = dict.fromkeys(samples, own_unit)
    if external is not None:
        with problems.collect("The external cohort"):
            assumed = None if isinstance(external, Patients | TrialData) else unit
            other, own_units["external"] = patient_table(external, assumed, follow_up)
            samples["external"] = read_sample(in_order(other, results), outcome, time, event)
        problems.raise_if_any()
    samples = {name: each.in_unit(own_units[name], unit) for name, each in samples.items()}
    training = samples["training"]
    require_events(training, _FEWEST_EVENTS, "a score needs")
    candidates = read_candidates(training.table, terms, categorical, reference or {})
    if (sparse := np.isnan(candidates.values).mean(axis=1) > max_missing).any():
        notes.append(
            f"Left out for lacking over {max_missing:.0%} of the variables: {sparse.sum():,} "
            f"({rows_named(training.table, sparse)})."
        )
        samples["training"] = training = training.take(~sparse)
        require_events(training, _FEWEST_EVENTS, "a score needs")
        candidates = read_candidates(training.table, terms, categorical, reference or {})
    notes += imputation_notes(training, candidates.names, np.isnan(candidates.values), imputation)
    times: tuple[float, ...] = ()
    if outcome is None:
        times = _round_horizons(training, str(unit)) if horizons is None else as_horizons(horizons)

    lasso = penalty == "adaptive-lasso"
    pipeline = Pipeline(training, candidates, lasso, imputation == "svm", screen, continuous)
    fitted = estimate(pipeline)
    if outcome is None:
        if horizons is None:
            # A round horizon gives way to a cohort that was not followed so long.
            end = min(each.time[-1] for each in samples.values())
            times = tuple(t for t in times if t < end) or _round_horizons(training, str(unit), end)
        check_horizons(training, times, unit)
    blank = Score(
        title=title or f"Prognostic score for {outcome or 'survival'}",
        inputs=(),
        terms=(),
        time_unit=unit,
        horizons=times,
        outcome=outcome,
        time=time,
        event=event,
        notes=(FOR_RESEARCH,),
    )
    score = freeze(blank, fitted, groups, labels or {}, units or {}, imputation != "none")
    rivals = {}
    for term in compare:
        alone = read_candidates(training.table, [term], [term] * (term in categorical), {})
        rival = estimate(Pipeline(training, alone, False, False, None))
        rivals[term] = freeze(blank, rival, 1, {}, {}, True)
    for name, sample in samples.items():
        with problems.collect(f"The {name} cohort"):
            check_cohort(score, sample, times)
    problems.raise_if_any()

    runner = Runner(seed, threads, progress)
    resamples = None
    if bootstrap:
        resamples = bootstrap_pipeline(
            pipeline, fitted.full.coefficients[0], times, bootstrap, runner
        )
    coefficients, intervals = coefficient_table(fitted, perturbations, runner, resamples)
    options: Any = {"horizons": times, "prevalence": prevalence, "compare": rivals}
    cohorts = {
        name: assess(
            score,
            each,
            runner,
            bootstrap,
            **options,
            follow_up=(time, event, own_units[name]),
            apparent=each is training,
        )
        for name, each in samples.items()
    }
    return Prognosis(
        score=score,
        coefficients=coefficients,
        univariate=_univariate(fitted),
        baseline=_baseline_tables(samples, candidates, outcome, continuous),
        cohorts=cohorts,
        penalty=float(fitted.chosen.penalty[0]),
        bic=float(fitted.chosen.bic[0]),
        intervals=intervals,
        notes=(*notes, *cautions(fitted, score)),
        settings={"penalty": penalty, "imputation": imputation, "screen": screen, "seed": seed}
        | {"bootstrap": bootstrap, "perturbations": perturbations * lasso},
        resamples=resamples,
        candidates=candidates,
    )


def _choose_terms(
    table: pd.DataFrame,
    terms: Sequence[str] | None,
    outcomes: set[str | None],
    split_by: str | None,
) -> tuple[Sequence[str], list[str]]:
    """The terms, none of which reads an outcome, and a note of any columns that were passed over."""
    problems, aside = Problems(), []
    if terms is None:
        used = outcomes | {split_by and find_column(table, split_by)}
        aside = [name for name in not_baseline(table) if name not in used]
        terms = [name for name in table.columns if name not in (*used, *aside)]
    for term in terms:
        with problems.collect():
            leaks = outcomes & set(sources(table, term).values())
            problems.require(not leaks, f"The term {term} reads the outcome. Leave it out.")
    problems.raise_if_any()
    return terms, [f"Not terms, unless they are named as such: {listing(aside, 30)}."] * bool(aside)


def _round_horizons(sample: Sample, unit: str, end: float = math.inf) -> tuple[float, ...]:
    times = sample.time[sample.event & (sample.time < min(end, sample.time[-1]))]
    if not len(times):
        raise InputError("No event comes before the end of every cohort's follow-up.")
    first, middle, last = np.quantile(times, [0.15, 0.5, 0.9])
    years = np.array([0.25, 0.5, 1, 2, 3, 5, 10]) * DAYS["year"] / DAYS[unit]
    chosen = [t for t in years.round(2 if unit == "year" else 0).tolist() if first <= t <= last]
    return tuple(chosen[-3:]) or (float(middle),)


def _univariate(fitted: Estimate) -> pd.DataFrame:
    candidates, free = (
        fitted.pipeline.candidates,
        fitted.prepared.free[0, fitted.pipeline.n_fixed :],
    )
    assert fitted.prepared.p is not None
    columns = {
        "variable": candidates.names,
        "missing": np.isnan(candidates.values).sum(axis=0),
        "p": fitted.prepared.p[0],
        "kept": np.bincount(candidates.owner, free) > 0,
    }
    return pd.DataFrame(columns)


def _baseline_tables(
    samples: Mapping[str, Sample], candidates: Candidates, outcome: str | None, continuous: Any
) -> dict[str, pd.DataFrame]:
    """The columns behind the terms: by cohort, and in the training set by a binary outcome."""
    training = samples["training"].table
    columns = list(
        dict.fromkeys(c for n in candidates.names for c in sources(training, n).values())
    )
    declared = [name for name, own in zip(candidates.names, candidates.levels, strict=True) if own]
    options: Any = {"columns": columns, "categorical": declared, "continuous": continuous}
    parts = [
        each.table.rename(columns={find_column(each.table, c): c for c in columns}).filter(columns)
        for each in samples.values()
    ]
    by = "cohort" + "_" * max(map(len, columns))
    group = pd.Categorical(np.repeat(list(samples), list(map(len, parts))), list(samples))
    joined = pd.concat(parts, ignore_index=True).assign(**{by: group})
    tables = {"cohort": baseline_table(joined, by if len(samples) > 1 else None, **options)}
    if outcome is not None:
        status = np.where(samples["training"].event, "with outcome", "without outcome")
        tables["outcome"] = baseline_table(parts[0].assign(**{by: status}), by, **options)
    return tables
