"""Fits against known maxima, closed forms and real data."""

import dataclasses
import json
import math
import runpy

import numpy as np
import pandas as pd
import pytest
from conftest import EXAMPLE_DATA, ROOT
from scipy import optimize, stats

import tgisim as tg

MAXIMUM = json.loads((EXAMPLE_DATA / "maximum.json").read_text())
LINE = tg.Equations(
    parameters={"baseline": "signed size", "slope": "signed size per time"},
    initial={"size": "baseline"},
    derivatives={"size": "slope"},
)


@pytest.fixture(scope="module")
def tumour_fit(synthetic):
    return tg.fit(tg.build_model("stgi", effects=["kill:arm", "decay:arm"]), synthetic)


@pytest.mark.parametrize(
    ("fixture", "name"), [("tumour_fit", "tumor_only"), ("joint_fit", "joint")]
)
def test_the_known_maximum_is_reached_without_starting_values(fixture, name, request):
    fit, known = request.getfixturevalue(fixture), MAXIMUM[name]
    expected = pd.DataFrame(known["parameters"]).T
    assert fit.converged and not fit.boundary and not fit.unidentified
    assert set(fit.estimates.index) == set(expected.index)
    assert -2 * fit.log_likelihood == pytest.approx(known["minus_2_log_likelihood"], abs=1)
    assert ((fit.estimates - expected.estimate).abs() / expected.se).max() < 0.5
    assert (fit.se / expected.se).between(0.85, 1.2).all()


def test_without_a_link_the_joint_likelihood_is_the_sum_of_its_parts(
    joint_fit, tumour_fit, synthetic
):
    model = joint_fit.model.with_values({"death:size": 0, "death_shape:arm": 0, "death:arm": 0})
    fit = tg.fit(model.fix("death:size", "death_shape:arm", "death:arm"), synthetic)
    patients = synthetic.patients
    observed = stats.CensoredData.right_censored(patients.time, ~patients.event)
    weibull = stats.weibull_min(*stats.weibull_min.fit(observed, floc=0))
    survival = np.where(
        patients.event, weibull.logpdf(patients.time), weibull.logsf(patients.time)
    ).sum()
    assert fit.log_likelihood == pytest.approx(tumour_fit.log_likelihood + survival, abs=0.6)
    assert tg.likelihood_ratio_test(fit, joint_fit).p_value < 1e-20
    assert joint_fit.wald_test("death:size").statistic == pytest.approx(
        (0.007633 / 0.00045) ** 2, rel=0.1
    )


def test_a_rate_has_its_closed_form_likelihood_and_error_in_any_unit():
    patients = pd.DataFrame({"id": range(5), "time": [2, 3, 4, 5, 6], "event": [1, 1, 1, 0, 0]})
    data = tg.read_trial(patients[["id"]].assign(time=0, size=50), patients, time_unit="month")
    # A scan that is predicted exactly, with this SD, has a density of 1.
    model = tg.Model(
        "exponential",
        {"baseline": 50, "growth": 0, "kill": 0},
        error=tg.ResidualError(additive=(2 * math.pi) ** -0.5),
        hazards={"death": tg.Hazard("exponential")},
    ).fix("baseline", "error_additive")
    fit = tg.fit(model, data)
    assert fit.estimates["death_rate"] == pytest.approx(0.15, rel=1e-3)
    assert -2 * fit.log_likelihood == pytest.approx(17.38272, abs=1e-4)
    assert fit.se["death_rate"] / fit.estimates["death_rate"] == pytest.approx(0.57735, rel=3e-3)
    in_days = tg.fit(model, data.in_unit("day"))
    assert -2 * in_days.log_likelihood == pytest.approx(17.38272 + 6 * math.log(30.4375), abs=1e-4)


def test_a_linear_mixed_model_reaches_its_closed_form_maximum():
    generator, times, n = np.random.default_rng(1), np.array([0, 1, 2, 4.0]), 150
    effects = generator.multivariate_normal([60, -2], [[100, -9], [-9, 4]], n)
    sizes = effects[:, :1] + effects[:, 1:] * times + generator.normal(0, 3, (n, 4))
    scans = pd.DataFrame(
        {"id": np.repeat(range(n), 4), "time": np.tile(times, n), "size": sizes.ravel()}
    )
    basis = np.column_stack([np.ones(4), times])

    def deviance(x):
        sds = np.exp(x[2:4])
        omega = np.outer(sds, sds) * np.where(np.eye(2), 1, np.tanh(x[4]))
        covariance = basis @ omega @ basis.T + np.exp(2 * x[5]) * np.eye(4)
        return -2 * stats.multivariate_normal(basis @ x[:2], covariance).logpdf(sizes).sum()

    exact = optimize.minimize(deviance, [60, -2, 2, 1, 0, 1])
    model = tg.build_model(LINE, error="additive", correlations="full")
    fit = tg.fit(model, tg.read_trial(scans, time_unit="month"), standard_errors="hessian")
    expected = [*exact.x[:2], *np.exp(exact.x[2:4]), np.tanh(exact.x[4]), np.exp(exact.x[5])]
    assert -2 * fit.log_likelihood == pytest.approx(exact.fun, abs=0.6)
    assert ((fit.estimates - expected).abs() / fit.se).max() < 0.2
    assert fit.se.iloc[:2].tolist() == pytest.approx(
        np.sqrt(2 * np.diag(exact.hess_inv)[:2]), rel=0.1
    )
    # The individual estimates are then the best linear predictions.
    values = fit.estimates
    sds = values[["sd_baseline", "sd_slope"]].to_numpy()
    omega = np.outer(sds, sds) * np.where(np.eye(2), 1, values["corr_baseline_slope"])
    posterior = np.linalg.inv(
        np.linalg.inv(omega) + basis.T @ basis / values["error_additive"] ** 2
    )
    predicted = (
        (sizes - basis @ values.iloc[:2]) @ basis @ posterior / values["error_additive"] ** 2
    )
    individuals = fit.individuals.loc[list(map(str, range(n)))]
    assert individuals.eta_slope.tolist() == pytest.approx(predicted[:, 1], abs=0.1)
    assert individuals.eta_slope_sd.mean() == pytest.approx(posterior[1, 1] ** 0.5, rel=0.02)


def test_outlying_scans_get_errors_that_allow_for_them(tumour_fit):
    assert tumour_fit.standard_errors == "scores"
    model = tg.Model(
        "exponential",
        {"baseline": tg.Value(50, fixed=True), "growth": 0, "kill": 0},
        error=tg.ResidualError(additive="auto"),
    )
    residuals = np.random.default_rng(0).laplace(size=400)
    scans = pd.DataFrame({"id": range(400), "time": 10, "size": 50 + residuals})
    fit = tg.fit(model, tg.read_trial(scans, time_unit="day"))
    # The delta method for the root of a mean square. Normal theory would give two thirds of this.
    exact = (residuals**2).std() / 20 / (2 * np.sqrt((residuals**2).mean()))
    assert fit.se["error_additive"] == pytest.approx(exact, rel=0.02)


def test_a_fit_does_not_depend_on_row_order_ids_or_arm_labels(tumour_fit, synthetic):
    def disguised(table):
        return table.assign(id="P-" + table["id"].str[::-1]).sample(frac=1, random_state=0)

    patients = disguised(synthetic.patients.rename_axis("id").reset_index())
    patients["arm"] = patients["arm"].map({"0": "standard", "1": "new"})
    data = tg.read_trial(disguised(synthetic.scans), patients, time_unit="day", control="standard")
    fit = tg.fit(tg.build_model("stgi", effects=["kill:arm", "decay:arm"]), data, threads=1)
    assert ((fit.estimates - tumour_fit.estimates).abs() / fit.se).max() < 1e-3


def test_a_fit_changes_with_the_time_unit_only_as_its_units_do(tumour_fit, synthetic):
    model = tg.build_model("stgi", effects=["kill:arm", "decay:arm"])
    weekly = tg.fit(model, synthetic.in_unit("week")).estimates
    weekly[["growth", "kill", "decay"]] /= 7
    assert ((weekly - tumour_fit.estimates).abs() / tumour_fit.se).max() < 0.3


def test_a_saved_fit_loads_equal_and_simulates(joint_fit, tmp_path):
    solver = tg.Solver(max_steps=99)
    dataclasses.replace(joint_fit, solver=solver).save(tmp_path)
    assert tg.load_fit(tmp_path).solver == tg.load_study(tmp_path).solver == solver
    joint_fit.save(tmp_path)
    loaded = tg.load_fit(tmp_path)
    assert repr(loaded) == repr(joint_fit)
    assert loaded.model.values == joint_fit.model.values
    pd.testing.assert_frame_equal(loaded.individuals, joint_fit.individuals)
    pd.testing.assert_frame_equal(loaded.data.patients, joint_fit.data.patients, check_dtype=False)
    trials = [tg.simulate(fit, replicates=200, seed=1).to_frame() for fit in (joint_fit, loaded)]
    pd.testing.assert_frame_equal(*trials)
    assert (
        abs(trials[0].events.mean() - joint_fit.data.patients.event.sum())
        < 2 * trials[0].events.std()
    )

    path = tmp_path / "fit.json"
    path.write_text(path.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(tg.InputError, match="later tgisim"):
        tg.load_fit(tmp_path)


def test_a_fit_that_stops_early_is_not_called_converged(synthetic):
    model = tg.build_model("stgi", effects=["kill:arm", "decay:arm"])
    with pytest.warns(tg.ResultWarning, match="did not converge"):
        fit = tg.fit(model, synthetic, stopping=tg.Stopping(max_rounds=2))
    assert not fit.converged and "Fit again" in fit.problem
    assert fit.se.isna().all()


def test_fixed_bounded_and_unidentified_parameters(synthetic):
    patients = synthetic.patients.assign(twin=synthetic.patients.arm == "1")
    model = tg.build_model("stgi", effects=["kill:arm", "kill:twin"])
    model = model.with_values({"growth": 0.002, "sd_baseline": tg.Value(0.4, upper=0.5)}).fix(
        "growth"
    )
    fit = tg.fit(model, dataclasses.replace(synthetic, patients=patients))
    table = fit.to_frame().set_index("parameter")
    assert fit.converged
    assert table.estimate[["growth", "sd_baseline"]].tolist() == pytest.approx([0.002, 0.5])
    assert table.status[table.status != ""].to_dict() == {
        "growth": "fixed",
        "kill:arm": "not identified",
        "kill:twin": "not identified",
        "sd_baseline": "boundary",
    }
    assert table.se.isna().equals(table.status != "")


@pytest.mark.validation
def test_trials_simulated_from_the_ffcd_fit_hold_its_observed_survival(public_data):
    example = runpy.run_path(str(ROOT / "examples" / "ffcd.py"))
    fit, bands = example["fit_and_simulate"](public_data)
    assert fit.converged
    assert fit.data.left_out.id.tolist() == ["101"]
    assert len(bands) == 4
    assert bands.observed.between(bands.lower, bands.upper).all()
