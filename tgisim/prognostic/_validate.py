"""Testing a frozen score on a cohort."""

import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, ResultWarning
from tgisim.base.keys import seed_words
from tgisim.data import convert_time, event_columns, find_column
from tgisim.prognostic import _curves
from tgisim.prognostic._columns import named_column
from tgisim.prognostic._resampling import Runner, check_replicates, measures_with_intervals
from tgisim.prognostic._results.validation import Validation
from tgisim.prognostic._sample import (
    Data,
    Sample,
    as_horizons,
    check_horizons,
    patient_table,
    read_sample,
    require_events,
)
from tgisim.prognostic._score import Score
from tgisim.prognostic._split import in_order
from tgisim.survival import SurvivalAnalysis, survival_by

_FAR_OFF = 3


def validate(
    score: Score,
    data: Data,
    *,
    time_unit: str | None = None,
    outcome: str | None = None,
    time: str | None = None,
    event: str | None = None,
    horizons: Sequence[float] | float | None = None,
    prevalence: float | None = None,
    compare: Mapping[str, Score] | None = None,
    bootstrap: int = 200,
    seed: int = 0,
    threads: int | None = None,
    progress: bool = True,
) -> Validation:
    """Validate a score on other patients. Nothing in it is fitted again.

    Parameters
    ----------
    time_unit
        The unit of this cohort's times, unless they are checked patients or an `Input` gives it.
        Results are in the score's.
    outcome, time, event
        This cohort's columns, if they are not named as in the score.
    prevalence
        The prevalence at which to give predictive values. By default, the cohort's own.
    compare
        Other scores by name, to draw beside this one in the decision curves.
    bootstrap
        Resamples for the measures' intervals.
    """
    check_replicates("bootstrap", bootstrap)
    seed_words(seed)
    if not all(isinstance(each, Score) for each in (score, *(compare or {}).values())):
        raise InputError("Give a score from load_score, or a developed result's `score`.")
    time, event = time or score.time, event or score.event
    table, unit = patient_table(data, time_unit, score.baseline and (time, event))
    if outcome is not None and score.baseline is not None:
        raise InputError(
            "This is a survival score. Name its time and event columns, not an outcome."
        )
    if score.baseline is not None and unit is None:
        raise InputError(
            "Give the unit of this cohort's times, with --time-unit (time_unit= in Python). The "
            f"score's are in {score.time_unit}s."
        )
    outcome = outcome or score.outcome
    outcomes = [find_column(table, name) for name in (time, event, outcome) if name]
    sample = read_sample(in_order(table, outcomes), outcome, time, event)
    return assess(
        score,
        sample.in_unit(unit, score.time_unit),
        Runner(seed, threads, progress),
        bootstrap,
        horizons=score.horizons if horizons is None else as_horizons(horizons),
        follow_up=(time, event, unit),
        prevalence=prevalence,
        compare=compare or {},
    )


def check_cohort(score: Score, sample: Sample, horizons: tuple[float, ...]) -> pd.DataFrame:
    """The cohort's predictions, or every reason why it cannot be assessed."""
    problems = Problems()
    with problems.collect():
        require_events(sample, 2, "validation needs")
        if sample.time is not None:
            check_horizons(sample, horizons, score.time_unit)
    with problems.collect():
        predicted = score.predict(sample.table, horizons=horizons, missing="impute")
    problems.raise_if_any()
    return predicted


def assess(
    score: Score,
    sample: Sample,
    runner: Runner,
    bootstrap: int,
    *,
    horizons: tuple[float, ...],
    follow_up: tuple[str, str, str | None],
    prevalence: float | None,
    compare: Mapping[str, Score],
    apparent: bool = False,
) -> Validation:
    """All the measures and curves of one cohort, which is `apparent` if the score came from it."""
    if prevalence is not None and not 0 < prevalence < 1:
        raise InputError(f"The prevalence must be a share between 0 and 1, not {prevalence}.")
    if any((other.baseline is None) != (score.baseline is None) for other in compare.values()):
        raise InputError("A survival score cannot be compared with a score of a binary outcome.")
    predicted = check_cohort(score, sample, horizons)
    values, times = predicted["score"].to_numpy(), horizons if score.baseline else (math.nan,)
    risks = np.stack([score.risk(values, horizon) for horizon in times])
    rivals = {
        name: (
            other,
            other.predict(sample.table, horizons=(), missing="impute")["score"].to_numpy(),
        )
        for name, other in compare.items()
    }
    frozen = dict(zip(score.horizons or times, score.thresholds, strict=False))
    parts: dict[str, list[pd.DataFrame]] = {}
    for horizon, risk in zip(times, risks, strict=True):
        everybody = np.ones((len(values), 1), bool)
        share = prevalence or float(_curves.observed_risk(sample, everybody, horizon)[0][0])
        roc, groups = (
            _curves.roc_curve(sample, values, horizon),
            _curves.calibration(sample, risk, horizon),
        )
        cutoffs = {"frozen": frozen[horizon]} if horizon in frozen else {}
        if not apparent:
            cutoffs["Youden in this cohort"] = _curves.youden_cutoff(roc)
        points = [
            {"rule": rule, "cutoff": cut, "risk": float(score.risk(np.array(cut), horizon))}
            | _curves.operating_point(roc, cut, share)
            for rule, cut in cutoffs.items()
        ]
        strategies = {"score": risk, "treat all": np.ones_like(risk)}
        for name, (other, own) in rivals.items():
            at = convert_time(horizon, score.time_unit or "day", other.time_unit or "day")
            strategies[f"{name} alone" if name in strategies else name] = other.risk(own, at)
        benefits = {n: _curves.decision_curve(sample, x, horizon) for n, x in strategies.items()}
        n_fitted = (1 if score.baseline else 2) * apparent
        tables = {
            "roc": roc,
            "cutoffs": pd.DataFrame(points),
            "calibration": groups,
            "hosmer_lemeshow": pd.DataFrame([_curves.hosmer_lemeshow(groups, n_fitted)]),
            "decision": pd.concat(benefits, names=["strategy"]).reset_index(0),
        }
        for name, table in tables.items():
            parts.setdefault(name, []).append(table.assign(horizon=horizon)[["horizon", *table]])
    measures = measures_with_intervals(sample, values, risks, horizons, bootstrap, runner)
    ratios = measures.loc[measures["measure"] == "observed_expected", "estimate"]
    if score.baseline and (far := ratios[~ratios.between(1 / _FAR_OFF, _FAR_OFF)]).size:
        warnings.warn(
            f"A cohort has {far.iloc[0]:.2g} times the events that the score predicts. Check its "
            f"event column, and that its times are in {follow_up[2]}s.",
            ResultWarning,
            stacklevel=3,
        )
    return Validation(
        score=score,
        patients=predicted,
        measures=measures,
        outcomes=sample.event,
        survival=_survival_by_group(score, sample, predicted["group"], *follow_up),
        **{name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()},
    )


def _survival_by_group(
    score: Score, sample: Sample, group: pd.Series, time: str, event: str, unit: str | None
) -> SurvivalAnalysis | None:
    if sample.time is not None:
        return survival_by(group.array, sample.time, sample.event, str(score.time_unit))
    table = sample.table
    if unit is None or any(find_column(table, name) is None for name in (time, event)):
        return None
    names = [named_column(table, name) for name in (time, event)]
    known = table[names].notna().all(axis=1).to_numpy()
    if not known.any():
        return None
    times, events = event_columns(table[known], *names)
    return survival_by(group.array[known], times.to_numpy(), events.to_numpy(), unit)
