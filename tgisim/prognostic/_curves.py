"""ROC, calibration and decision curves of one cohort, at one horizon."""

import math
from typing import Any

import numpy as np
import pandas as pd

from tgisim.prognostic._measures import weighted_outcomes
from tgisim.prognostic._sample import Sample
from tgisim.prognostic._score import ON_THE_CUT
from tgisim.survival import Z_95, survival_in_groups

_THRESHOLDS = np.arange(1, 97) / 100


def roc_curve(sample: Sample, score: np.ndarray, horizon: float) -> pd.DataFrame:
    """`sensitivity` and `specificity` when a score of `cutoff` or more is called positive."""
    cases, controls = (
        x[0] for x in weighted_outcomes(sample, np.arange(len(score))[None], horizon)
    )
    cutoffs, ranks = np.unique(-score, return_inverse=True)
    found, false = (
        np.append(0, np.cumsum(np.bincount(ranks, x)) / x.sum()) for x in (cases, controls)
    )
    return pd.DataFrame(
        {"cutoff": np.append(np.inf, -cutoffs), "sensitivity": found, "specificity": 1 - false}
    )


def youden_cutoff(roc: pd.DataFrame) -> float:
    """The highest score that maximises sensitivity + specificity."""
    index = (roc["sensitivity"] + roc["specificity"]).iloc[1:].round(12)
    return float(roc["cutoff"][index.idxmax()])


def predictive_values(
    sensitivity: float, specificity: float, prevalence: float
) -> tuple[float, float]:
    """The positive and negative predictive values, by Bayes' rule. NaN if nobody tests that way."""
    hit, miss = prevalence * sensitivity, prevalence * (1 - sensitivity)
    alarm, clear = (1 - prevalence) * (1 - specificity), (1 - prevalence) * specificity
    positive, negative = hit + alarm, miss + clear
    return (
        hit / positive if positive > 1e-12 else math.nan,
        clear / negative if negative > 1e-12 else math.nan,
    )


def operating_point(roc: pd.DataFrame, cutoff: float, prevalence: float) -> dict[str, float]:
    """What calling patients positive from a cutoff on achieves."""
    point = roc[roc["cutoff"] + ON_THE_CUT >= cutoff].iloc[-1]
    rates = {name: float(point[name]) for name in ("sensitivity", "specificity")}
    ppv, npv = predictive_values(**rates, prevalence=prevalence)
    return {**rates, "prevalence": prevalence, "ppv": ppv, "npv": npv}


def observed_risk(
    sample: Sample, members: np.ndarray, horizon: float
) -> tuple[np.ndarray, np.ndarray]:
    """The share with the outcome in [patients, groups], by Kaplan-Meier if censored; its variance."""
    if sample.time is not None:
        survival, variance = survival_in_groups(sample.time, sample.event, members, horizon)
        return 1 - survival, variance
    with np.errstate(invalid="ignore"):
        share = members[sample.event].sum(axis=0) / members.sum(axis=0)
        return share, share * (1 - share) / members.sum(axis=0)


def calibration(sample: Sample, risk: np.ndarray, horizon: float) -> pd.DataFrame:
    """`predicted` and `observed` risk, with 95% limits, in up to ten groups of rising risk.

    Censored data get a group for every 20 events, since Kaplan-Meier needs them in each.
    """
    count = 10
    if sample.time is not None:
        count = int(np.clip(sample.event[sample.time <= horizon].sum() // 20, 3, 10))
    edges = np.quantile(risk, np.arange(1, count) / count)
    group = np.unique(np.searchsorted(edges, risk), return_inverse=True)[1]
    sizes = np.bincount(group)
    observed, variance = observed_risk(sample, group[:, None] == np.arange(len(sizes)), horizon)
    # Wilson's interval, with the number of uncensored patients that would give this variance.
    n = np.divide(observed * (1 - observed), variance, out=sizes * 1.0, where=variance > 0)
    pull = Z_95**2 / n
    half = np.sqrt(pull * observed * (1 - observed) + pull**2 / 4)
    columns = {
        "patients": sizes,
        "predicted": np.bincount(group, risk) / sizes,
        "observed": observed,
        "lower": (observed + pull / 2 - half) / (1 + pull),
        "upper": (observed + pull / 2 + half) / (1 + pull),
        "effective_patients": n,
    }
    return pd.DataFrame(columns)


def hosmer_lemeshow(groups: pd.DataFrame, n_fitted: int) -> dict[str, Any]:
    """The chi-square test of a `calibration` table, less a degree of freedom for each value fitted."""
    from scipy.special import chdtrc

    groups = groups.dropna()
    expected, freedom = groups["predicted"], len(groups) - n_fitted
    terms = groups["effective_patients"] * (groups["observed"] - expected) ** 2
    statistic = float((terms / (expected * (1 - expected))).sum())
    p = float(chdtrc(freedom, statistic)) if freedom > 0 else math.nan
    return {"statistic": statistic, "df": max(freedom, 0), "p": p}


def decision_curve(sample: Sample, risk: np.ndarray, horizon: float) -> pd.DataFrame:
    """The `net_benefit` of acting on each patient whose risk reaches the `threshold`."""
    members = risk[:, None] >= _THRESHOLDS
    share, odds = observed_risk(sample, members, horizon)[0], _THRESHOLDS / (1 - _THRESHOLDS)
    benefit = np.where(members.any(axis=0), members.mean(axis=0) * (share - (1 - share) * odds), 0)
    return pd.DataFrame({"threshold": _THRESHOLDS, "net_benefit": benefit})
