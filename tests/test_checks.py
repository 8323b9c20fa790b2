"""Visual predictive checks and residuals: right under the true model, and failing under wrong ones."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tgisim as tg
from tgisim.diagnostics import check, first_look, vpc
from tgisim.diagnostics._replicates import replicate_trial
from tgisim.diagnostics._residuals import distribution_errors
from tgisim.diagnostics._vpc import masked_percentiles

TRUE = tg.Model(
    "exponential",
    {
        "baseline": tg.Parameter(60, sd=0.5),
        "growth": tg.Parameter(0.004, sd=0.5),
        "kill": tg.Parameter(0.005, sd=0.4, effects=[tg.Effect("arm", 0.3)]),
    },
    error=tg.ResidualError(additive=1, proportional=0.08, loq=5),
    hazards={
        "death": tg.Hazard("exponential", {"rate": 0.001}, links={"size": 0.008}),
        "dropout": tg.Hazard("exponential", {"rate": 0.0006}, links={"size": 0.03}),
    },
    time_unit="day",
)


@pytest.fixture(scope="module")
def trials():
    """Made by the trial simulator, which knows nothing of the checks' schedules and rules."""
    scans = tg.Scans(every=60, window=5, stop_at_progression=True)
    design = tg.Design(
        patients=6000, arms=["0", "1"], accrual=300, scans=scans, looks=tg.Cut(date=640)
    )
    whole = tg.simulate(TRUE, design, replicates=1, keep_patients=True, seed=3).trial(0)
    parts = (whole.patients.iloc[number::12] for number in range(12))
    return [
        dataclasses.replace(
            whole, patients=part, scans=whole.scans[whole.scans["id"].isin(part.index)]
        )
        for part in parts
    ]


def pretend(fit, model, data):
    return dataclasses.replace(fit, model=model, data=data)


def inside(table, quantity):
    rows = table[table["quantity"].str.startswith(quantity)]
    return rows["observed"].between(rows["lower"], rows["upper"]).mean()


def errors(model, data, kind="npde"):
    copies = replicate_trial(model, data, replicates=500, seed=1)
    return distribution_errors(copies, 1)[kind]


def test_the_true_model_holds_95_percent_of_points_and_has_normal_npde(trials, joint_fit):
    checks = [
        vpc(pretend(joint_fit, TRUE, data), by="arm", seed=n) for n, data in enumerate(trials)
    ]
    table = pd.concat(each.table for each in checks)
    # Neighbouring points are correlated, so the share's error is about 0.015.
    for quantity in ("size", "survival", "dropout", "scanned"):
        assert inside(table, quantity) > 0.88, quantity
    assert 0.92 < inside(table, "size") < 0.98
    assert all(each.stop_at_progression == 1 and not each.findings for each in checks)
    npde = np.concatenate([errors(TRUE, data) for data in trials[:4]])
    assert abs(npde.mean()) < 3.5 / len(npde) ** 0.5
    assert abs(npde.std() - 1) < 0.03
    assert stats.kstest(npde, "norm").pvalue > 0.001


def test_strata_of_response_and_corrected_sizes_are_calibrated_too(trials, joint_fit):
    options = {"by": "best_response", "prediction_corrected": True}
    table = pd.concat(vpc(pretend(joint_fit, TRUE, data), **options).table for data in trials[:6])
    assert set(table["stratum"]) == {"response", "stable", "progression", "not evaluable"}
    assert 0.9 < inside(table, "size") < 0.995
    assert inside(table, "survival") > 0.88


def test_a_model_without_regrowth_fails(trials, joint_fit):
    wrong = TRUE.with_values({"growth": 1e-8, "kill": 0.001})
    assert inside(vpc(pretend(joint_fit, wrong, trials[0])).table, "size") < 0.7
    assert stats.kstest(errors(wrong, trials[0]), "norm").pvalue < 1e-6


def test_ignoring_dropout_fails_and_is_named(trials, joint_fit):
    wrong = TRUE.with_values({"dropout_rate": 1e-30})
    result = vpc(pretend(joint_fit, wrong, trials[0]))
    assert inside(result.table, "size") < 0.7
    assert "observed scans stop earlier" in repr(result)
    assert stats.kstest(errors(wrong, trials[0], "npd"), "norm").pvalue < 1e-6


def test_the_wrong_rule_at_progression_fails(joint_fit):
    assert inside(vpc(joint_fit).table, "size") > 0.85
    assert inside(vpc(joint_fit, stop_at_progression=False).table, "size") < 0.5


@pytest.mark.parametrize("dated", [False, True])
def test_a_dead_patient_is_simulated_over_their_possible_follow_up(dated):
    parameters = {"baseline": 50, "growth": 0.01, "kill": 0.01}
    model = tg.Model(
        "exponential",
        parameters,
        error=tg.ResidualError(additive=1),
        hazards={"death": tg.Hazard("exponential", {"rate": 0.1})},
        time_unit="month",
    )
    scans = pd.DataFrame({"id": [1, 2], "time": 0, "size": 50})
    patients = pd.DataFrame({"id": [1, 2], "time": [3, 5 if dated else 12], "event": [1, 0]})
    data = tg.read_trial(
        scans, patients.assign(entry=[8, 15]) if dated else patients, time_unit="month"
    )
    copies = replicate_trial(model, data, replicates=20_000, seed=0)
    assert copies.outcomes["death"][1][0, 1:].mean() == pytest.approx(0.699, abs=0.01)


def test_one_rule_of_quantiles_and_of_quantification(trials):
    values = np.array([[40.0, 1], [10, 2], [99, 3], [30, 4], [20, 5]])
    used = np.array([[1, 0], [1, 0], [0, 0], [1, 0], [1, 0]], bool)
    assert masked_percentiles(values, used, [25])[0] == pytest.approx([17.5, np.nan], nan_ok=True)
    sizes = replicate_trial(TRUE, trials[0], replicates=500, seed=0, loq=20).sizes
    assert not ((sizes > 0) & (sizes < 20)).any()


def test_residuals_of_a_fit_to_its_own_kind_of_data(joint_fit, tmp_path):
    result = check(joint_fit)
    scans, events = result.diagnostics.scans, result.diagnostics.events
    np.testing.assert_allclose(
        scans["predicted"], joint_fit.predict()["predicted"], rtol=2e-3, atol=1e-3
    )
    values = joint_fit.model.values
    sd = values["error_additive"] + values["error_proportional"] * scans["predicted"]
    np.testing.assert_allclose(scans["iwres"], (scans["size"] - scans["predicted"]) / sd, atol=1e-3)
    # The martingale residuals are the score of the hazard's intercept, which is 0 at the maximum.
    assert abs(events["martingale"].mean()) < 0.02
    curve = result.diagnostics.cumulative_hazards.query("0.2 < residual < 2")
    assert (abs(curve["cumulative_hazard"] - curve["residual"]) < 3 * curve["se"]).all()
    # These scans stop at progression, and also at random after a tenth of the visits.
    assert result.vpc.stop_at_progression == 1
    assert "stop earlier" in result.answer[1]

    result.save(tmp_path)
    table = pd.read_csv(tmp_path / "vpc.csv")
    assert list(table.columns[:5]) == ["quantity", "time", "observed", "lower", "upper"]
    assert set(table["quantity"]) == {"survival", "size_p5", "size_p50", "size_p95"}
    baseline = joint_fit.data.scans.query("time == 0")["size"]
    assert table["observed"][:3].tolist() == pytest.approx(np.percentile(baseline, [5, 50, 95]))
    curves = tg.analyse_survival(dataclasses.replace(joint_fit.data, arms=())).curves
    survival = table.query("quantity == 'survival'")
    steps = np.searchsorted(curves["time"], survival["time"] + 1e-4) - 1
    np.testing.assert_allclose(survival["observed"], curves["survival"].iloc[steps], atol=1e-6)
    tg.write_report(result, tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count("<img") == 5


def test_bad_options_are_refused_together(joint_fit):
    with pytest.raises(tg.InputError, match=r"(?s)3 problems.*ecog.*bins.*percentiles"):
        check(joint_fit, by="ecog", bins=[100, 50], percentiles=[0])
    with pytest.raises(tg.InputError, match="replicates must be"):
        check(joint_fit, replicates=10**9)
    with pytest.raises(tg.InputError, match=r"by: .* 900 groups"):
        named = joint_fit.data.patients.assign(name=lambda table: "n" + table.index)
        data = dataclasses.replace(joint_fit.data, patients=named)
        check(pretend(joint_fit, joint_fit.model, data), by="name")
    scans = joint_fit.data.scans.copy()
    scans.loc[scans.index[-1], "time"] = 2e9
    with pytest.raises(tg.InputError, match=r"2e\+09.* too many for memory"):
        check(pretend(joint_fit, joint_fit.model, dataclasses.replace(joint_fit.data, scans=scans)))


def trial_of(**columns):
    patients = pd.DataFrame(columns).rename_axis("id").reset_index()
    scans = patients[["id"]].merge(pd.DataFrame({"time": [0, 6], "size": [50, 30]}), how="cross")
    return tg.read_trial(scans, patients, time_unit="week")


def test_the_first_look_leaves_names_out_of_its_baseline_table():
    look = first_look(trial_of(name=[f"01-{n}" for n in range(70)], age=np.arange(70)))
    assert {"age", "name"} & set(look.baseline["variable"]) == {"age"}


def test_thirds_of_large_numbers_have_names_of_their_own():
    look = first_look(trial_of(year=np.arange(2001, 2010)), by="year")
    counts = {"2001 to 2003": 3, "2004 to 2006": 3, "2007 to 2009": 3}
    assert look.patients["group"].value_counts().to_dict() == counts


@pytest.mark.parametrize("events", [[1], [0, 0, 0], [1, 1, 1]], ids=["one", "none", "tied"])
def test_a_first_look_at_one_patient_no_events_or_tied_events(events, tmp_path):
    look = first_look(trial_of(time=20, event=events))
    assert look.patients["best_change"].tolist() == [-40] * len(events)
    assert look.survival.curves["survival"].iloc[-1] == 1 - events[0]
    look.save(tmp_path)
    assert "Best response of" in look._repr_html_()


def test_the_first_look_groups_by_response_at_the_landmark():
    sizes = {
        "a": [100, 60, 50],
        "b": [100, 90, 40],
        "c": [100, 130, 20],
        "d": [100],
        "e": [100, 50],
    }
    rows = [(name, 6 * n, size) for name, own in sizes.items() for n, size in enumerate(own)]
    patients = pd.DataFrame(
        {"id": list(sizes), "time": [30, 40, 20, 15, 7], "event": 1, "age": range(5)}
    )
    data = tg.read_trial(
        pd.DataFrame(rows, columns=["id", "time", "size"]), patients, time_unit="week"
    )
    look = first_look(data, landmark=8)
    assert look.patients["best_change"].tolist() == pytest.approx(
        [-50, -60, 30, np.nan, -50], nan_ok=True
    )
    assert look.patients["best_response"].tolist() == ["PR", "PR", "PD", "NE", "PR"]
    # b responds only after the landmark, and e dies before it.
    medians = {"response": 22, "stable": 32, "progression": 12, "not evaluable": 7}
    assert look.by_response.arms["median"].to_dict() == medians
    assert all(look.plot(kind).axes for kind in ("spider", "waterfall", "survival", "response"))
