"""The bundled studies: their expected figures, their accuracy and their random numbers."""

from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate
from tgisim_kernels import draws

import tgisim as tg
from tgisim.base.keys import purpose

NO_EFFECT = dict.fromkeys(["kill:arm", "decay:arm", "death:arm", "death_shape:arm"], 0)


def summary_of(trials):
    return trials.summary().set_index(["scenario", "quantity"])


def assert_near(row, statistic, expected, its_error):
    """Within three Monte Carlo errors, ours and the reference's (with its rounding) together."""
    error = row["mc_se" if statistic == "mean" else "median_mc_se"]
    assert abs(row[statistic] - expected) < 3 * np.hypot(error, its_error), row


def test_imvigor211_gives_the_expected_figures_and_keeps_its_level():
    trials = tg.load_study("imvigor211").simulate(
        replicates=10_000, scenarios={"base": {}, "null": NO_EFFECT}
    )
    summary = summary_of(trials)
    assert_near(summary.loc["base", "hazard_ratio"], "median", 0.817, 0.0018)
    assert_near(summary.loc["base", "events"], "mean", 672, 0.4)
    assert_near(summary.loc["base", "success"], "mean", 0.74, 0.01)
    assert_near(summary.loc["base", "median_survival_chemotherapy"], "median", 246, 0.5)
    assert_near(summary.loc["base", "median_survival_atezolizumab"], "median", 275, 0.6)
    assert_near(summary.loc["null", "success"], "mean", 0.025, 0)
    assert trials.record["failed"] == 0


def test_the_organ_study_gives_the_expected_figures():
    summary = summary_of(tg.load_study("imvigor211-organs").simulate(replicates=2000)).loc["base"]
    assert_near(summary.loc["hazard_ratio"], "median", 0.794, 0.0018)
    assert_near(summary.loc["median_survival_chemotherapy"], "median", 260, 0.5)
    assert_near(summary.loc["median_survival_atezolizumab"], "median", 300, 0.6)


def test_durvalumab_gives_the_expected_figures_from_one_compilation():
    study = tg.load_study("durvalumab")
    study.simulate("all", replicates=1)
    trials = study.simulate(replicates=1000)
    assert trials.seconds["compile"] == 0
    summary = summary_of(trials)
    for scenario, shrinkage, survival in (("all", 0.397, 0.530), ("ic50", 0.539, 0.675)):
        assert_near(summary.loc[scenario, "shrinkage_30"], "mean", shrinkage, 0.0008)
        assert_near(summary.loc[scenario, "survival_1y"], "mean", survival, 0.0008)
    assert trials.overview("shrinkage_30")["shrinkage_30"].is_monotonic_increasing


def test_a_replicate_depends_on_the_seed_and_its_number_alone():
    study = tg.load_study("imvigor211")

    def run(**options):
        options = {"seed": 7, "replicates": 20, "scenarios": {"small": {"patients": 12}}, **options}
        return study.simulate(**options).to_frame()

    expected = run(chunk=20)
    for options in ({"chunk": 1}, {"chunk": 7, "threads": 1}, {"threads": 3}):
        pd.testing.assert_frame_equal(run(**options), expected, check_exact=True)
    pd.testing.assert_frame_equal(run(replicates=700, chunk=1).head(20), expected, check_exact=True)
    alone = run(shard=(14, 20))
    pd.testing.assert_frame_equal(
        alone, expected.iloc[[13]].reset_index(drop=True), check_exact=True
    )
    assert not run(seed=8).equals(expected)


def test_the_bits_are_those_of_jaxs_own_threefry():
    key = jax.random.key(5, impl="threefry2x32")
    ours = draws.fold_in(tuple(jax.random.key_data(key)), 0, 9)
    assert np.array_equal(ours, jax.random.key_data(jax.random.fold_in(key, 9)))


def solve_tightly(patients, ends, log_size_change, log_hazard, organs):
    """The log sizes and the cumulative hazard at each patient's own end time, by SciPy."""
    start = np.log(
        np.nan_to_num(patients[[f"baseline{o}" for o in organs]].to_numpy(float).T, nan=1)
    )

    def change(u, flat):
        log_sizes, time = flat.reshape(-1, len(patients))[:-1], np.maximum(ends * u * u, 1e-12)
        rates = [*log_size_change(time, log_sizes), np.exp(log_hazard(time, np.exp(log_sizes)))]
        return (np.nan_to_num(rates) * 2 * u * ends).ravel()

    initial = np.append(start, np.zeros(len(patients)))
    solution = integrate.solve_ivp(
        change, (0, 1), initial, "DOP853", t_eval=[1], rtol=1e-9, atol=1e-9
    )
    final = solution.y.reshape(-1, len(patients))
    return np.exp(final[:-1]), final[-1]


def as_arrays(table):
    return SimpleNamespace(**{name: table[name].to_numpy() for name in table})


def durvalumab_equations(patients, _):
    p = as_arrays(patients)

    def change(time, log_sizes):
        x = np.minimum(3 * time / p.delay, 500)
        return [p.growth - p.kill * np.exp(log_sizes[0]) * (1 - np.exp(-x) * (1 + x + x * x / 2))]

    ic, tc = p.pdl1_ic / 100 - 0.2, p.pdl1_tc / 100 - 0.05
    rate = 0.0057 * (1 - 0.568 * tc) * (1 - 0.7625 * ic) * 2.03**p.liver
    rate *= (p.hemoglobin / 11.3) ** -1.89 * (p.albumin / 3.81) ** -1.5
    return change, lambda _, sizes: np.log(rate) + 0.0076 * sizes[0] + sizes[0] / p.baseline - 1


def imvigor_equations(patients, organs):
    p = as_arrays(patients)
    by_organ, arm = len(organs) > 1, p.arm == "atezolizumab"
    shape, tilt, scale, *effects = (
        (1.48, -0.25, 573, -0.41, 0.0013, 0.036, -0.019)
        if by_organ
        else (1.45, -0.28, 627, -0.5, 0.0016, 0.042, -0.015)
    )
    risk = 0.41 * p.ecog + np.dot(effects, [arm, p.alp - 117, p.nlr - 5, p.hemoglobin - 120.5])
    shape = shape * np.exp(tilt * arm)
    links = np.array([0.0069, 0.0049, 0.011, 0.0099, 0] if by_organ else [0.0076])[:, None]
    growth, kill, decay = (
        patients[[name + o for o in organs]].to_numpy().T for name in ("growth", "kill", "decay")
    )
    links = links * np.isfinite(growth)

    def log_hazard(time, sizes):
        return (
            np.log(shape / scale)
            + (shape - 1) * np.log(time / scale)
            + risk
            + (links * sizes).sum(axis=0)
        )

    return lambda time, _: growth - kill * np.exp(-decay * time), log_hazard


@pytest.mark.parametrize(
    ("name", "equations"),
    [
        ("durvalumab", durvalumab_equations),
        ("imvigor211", imvigor_equations),
        ("imvigor211-organs", imvigor_equations),
    ],
)
def test_default_settings_are_within_half_a_percent_of_a_tight_solve(name, equations):
    study, replicates = tg.load_study(name), 12
    model = study.model.replace(error=tg.ResidualError(additive=0))
    trials = tg.simulate(model, study.design, replicates=replicates, keep_patients=True)
    patients, scans = trials.patients(), trials.scans()
    patients = patients.astype(dict.fromkeys(patients.select_dtypes("float32"), float))
    organs = [organ.suffix for organ in model.organs]
    with jax.enable_x64(True):
        key = draws.fold_in((0, 0), np.arange(replicates)[None], 0)
        bits = draws.row_bits(key, [purpose("hazard death")], 0, study.design.patients)
        levels = np.asarray(draws.exponential(bits[0], float)).T.ravel()
    hazard = solve_tightly(
        patients, patients.time.to_numpy(), *equations(patients, organs), organs
    )[1]
    hazard_errors = np.abs(hazard / levels - 1)[patients.event == 1]

    totals = scans.groupby(["replicate", "id", "time"])["size"].sum().reset_index()
    at_scans = totals.merge(patients.drop(columns="time"), on=["replicate", "id"])
    sizes = solve_tightly(
        at_scans,
        at_scans.time.to_numpy(float),
        equations(at_scans, organs)[0],
        lambda time, _: 0 * time,
        organs,
    )[0]
    present = at_scans[[f"baseline{o}" for o in organs]].notna().to_numpy().T
    exact = (sizes * present).sum(axis=0)
    # Under a nanometre, where 32 bits underflow, the error is absolute.
    size_errors = np.abs(at_scans["size"] - exact) / np.maximum(exact, 1e-6)
    size_errors = size_errors.groupby([at_scans.replicate, at_scans.id]).max()
    errors = [np.quantile(each, 0.999) for each in (size_errors, hazard_errors)]
    print(
        f"{name}: the 99.9th percentile of the error is {errors[0]:.4%} in size, {errors[1]:.4%} in hazard"
    )
    assert max(errors) < 0.005


def test_diffeqsolve_gives_the_lean_loops_trials():
    study = tg.load_study("durvalumab")
    options = {"scenarios": {"small": {"patients": 8}}, "replicates": 256}
    lean = study.simulate(**options).to_frame()
    plain = study.simulate(
        **options, solver=tg.Solver("tsit5", rtol=1e-8), precision="float64"
    ).to_frame()
    assert (lean.shrinkage_30 != plain.shrinkage_30).mean() < 0.01
    assert lean.median_survival.tolist() == pytest.approx(plain.median_survival.tolist(), rel=2e-3)


def test_a_failed_solve_is_counted_and_its_trial_has_no_result():
    kinetics = tg.Equations(
        parameters={"baseline": "size", "level": "real"},
        initial={"size": "baseline"},
        derivatives={"size": "0.01 * log(level)"},
    )
    model = tg.Model(
        kinetics,
        {"baseline": 50, "level": tg.Parameter(2, sd=1)},
        error=tg.ResidualError(additive=1),
        hazards={"death": tg.Hazard("exponential", {"rate": 0.01}, links={"size": 0.01})},
        time_unit="day",
    )
    with pytest.warns(tg.ResultWarning, match="solve failed"):
        trials = tg.simulate(
            model, tg.Design(patients=20, follow_up=100), replicates=200, keep_patients=True
        )
    table, patients = trials.to_frame(), trials.patients()
    assert trials.record["failed"] == (patients.level < 0).sum() > 0
    assert table.events.isna().equals(table.failed > 0)
    assert patients.time.isna().equals(patients.level < 0)


def test_an_unreached_median_stays_in_the_summary():
    trials = tg.load_study("durvalumab").simulate("ic25", replicates=200)
    row, medians = (
        summary_of(trials).loc["ic25", "median_survival"],
        trials.to_frame().median_survival,
    )
    assert 0 < row.not_reached == np.isinf(medians).sum() < row.replicates == 200
    assert row["median"] > medians[np.isfinite(medians)].median()
    assert row["mean"] == np.inf
