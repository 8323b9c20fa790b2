"""Kaplan-Meier, log-rank and Cox against R and against cases worked by hand."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tgisim as tg

REFERENCE = json.loads((Path(__file__).parent / "reference" / "trial_statistics.json").read_text())
TIED = {
    "time": [1, 2, 2, 3, 2, 4, 4, 5],
    "event": [1, 1, 1, 0, 1, 1, 0, 1],
    "arm": [0] * 4 + [1] * 4,
}


def analyse(columns, control=None, **options):
    patients = tg.read_patients(pd.DataFrame(columns), time_unit="month", control=control)
    return tg.analyse_survival(patients, **options)


def as_trial(columns):
    patients = pd.DataFrame(columns).rename_axis("id").reset_index()
    return tg.read_trial(patients[["id"]].assign(time=0, size=50), patients, time_unit="month")


@pytest.mark.parametrize("case", REFERENCE["cases"])
def test_tied_and_stratified_data_agree_with_r(case):
    result = analyse(case["data"], strata="site", rmst_time=12)
    row = result.comparisons.iloc[0]
    breslow = analyse(case["data"], strata="site", ties="breslow").hazard_ratio
    assert math.log(result.hazard_ratio) == pytest.approx(case["efron"], abs=1e-9)
    assert row.log_hazard_ratio_se == pytest.approx(case["efron_se"], abs=1e-9)
    assert math.log(breslow) == pytest.approx(case["breslow"], abs=1e-9)
    assert row.logrank_z**2 == pytest.approx(case["chi_square"], abs=1e-9)
    assert result.logrank_p == pytest.approx(stats.chi2.sf(case["chi_square"], 1), abs=1e-9)
    for name in ("median", "rmst", "rmst_se"):
        assert result.arms[name].tolist() == pytest.approx(case[name], abs=1e-9)


def maxcombo_p(data):
    """A second implementation, stratified by site."""
    rows = []
    for _, own in data.groupby("site"):
        survival = 1.0
        for time in np.unique(own.time[own.event == 1]):
            at_risk, died = own[own.time >= time], own[(own.time == time) & (own.event == 1)]
            n, share, d = len(at_risk), at_risk.arm.mean(), len(died)
            variance = d * share * (1 - share) * (n - d) / max(n - 1, 1)
            weights = [1, 1 - survival, survival, survival * (1 - survival)]
            rows.append([d * share - died.arm.sum(), variance, *weights])
            survival *= 1 - d / n
    score, variance, *weights = np.transpose(rows)
    covariance = (weights * variance) @ np.transpose(weights)
    sd = np.sqrt(np.diag(covariance))
    normal = stats.multivariate_normal(
        cov=covariance / np.outer(sd, sd), allow_singular=True, seed=0
    )
    return 1 - normal.cdf(np.full(4, (weights @ score / sd).max()))


def test_every_test_of_a_design_agrees_with_r_or_a_second_implementation():
    case = REFERENCE["cases"][1]
    tests = {
        "logrank": tg.Test(),
        "cox": tg.Test("cox"),
        "peto": tg.Test("fleming-harrington", rho=1),
        "rmst": tg.Test("rmst", time=12),
        "milestone": tg.Test("milestone", time=8),
        "maxcombo": tg.Test("maxcombo"),
    }
    design = tg.Design(patients=200, arms=[0, 1], strata="site", tests=tests, quantities={})
    result = tg.analyse_trial(as_trial(case["data"]), design)
    expected = {
        "p_value": case["chi_square"] ** 0.5,
        "p_value_cox": -case["efron"] / case["efron_se"],
        "p_value_peto": case["peto_chi_square"] ** 0.5,
        "p_value_rmst": np.diff(case["rmst"])[0] / math.hypot(*case["rmst_se"]),
        "p_value_milestone": np.diff(case["survival_8"])[0] / math.hypot(*case["survival_8_se"]),
    }
    for name, z in expected.items():
        assert result[name] == pytest.approx(stats.norm.sf(z), abs=1e-8), name
    second = maxcombo_p(pd.DataFrame(case["data"]))
    assert result["p_value_maxcombo"] == pytest.approx(second, rel=0.01, abs=3e-5)


def test_ties_worked_by_hand_and_the_direction_of_every_figure():
    result = analyse(TIED)
    row = result.comparisons.iloc[0]
    assert (row.logrank_z**2, row.logrank_variance) == pytest.approx((1.99310, 0.73980), abs=1e-5)
    assert row.logrank_z > 0
    assert math.log(result.hazard_ratio) == pytest.approx(-1.47268, abs=1e-5)
    assert math.log(analyse(TIED, ties="breslow").hazard_ratio) == pytest.approx(-1.31829, abs=1e-5)
    swapped = analyse(TIED, control=1)
    assert swapped.hazard_ratio == pytest.approx(1 / result.hazard_ratio)
    assert swapped.comparisons.logrank_z.iloc[0] == pytest.approx(-row.logrank_z)


def test_the_median_follows_r_and_may_be_unreached():
    assert analyse({"time": [1, 2, 3, 4], "event": [1, 1, 1, 1]}).arms["median"].item() == 2.5
    assert analyse({"time": [1, 2, 3, 4], "event": [1, 0, 0, 0]}).arms["median"].item() == math.inf


@pytest.mark.parametrize(
    ("event", "ratio"), [([0, 0, 0, 0], math.nan), ([1, 1, 0, 0], 0), ([1, 1, 1, 1], 1)]
)
def test_no_events_one_arms_events_and_all_tied(event, ratio):
    result = analyse({"time": [5] * 4, "event": event, "arm": [0, 0, 1, 1]})
    assert result.hazard_ratio == pytest.approx(ratio, nan_ok=True)


def test_a_restricted_mean_beyond_follow_up_is_refused():
    with pytest.raises(tg.InputError, match="beyond the follow-up of arm 0"):
        analyse(TIED, rmst_time=4.5)
