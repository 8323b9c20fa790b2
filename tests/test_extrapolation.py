"""Extrapolation against closed forms and known truths, and its refusals."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats

import tgisim as tg
from tgisim.extrapolation import (
    MODELS,
    Population,
    Reporting,
    Screens,
    as_hazard,
    extrapolate,
    load_curve,
    read_life_table,
    reconstruct,
    rehearse_extrapolation,
    survival_curve,
)
from tgisim.report import page_of


def patients(time, event, unit="year", **columns):
    return tg.read_patients(pd.DataFrame({"time": time, "event": event, **columns}), time_unit=unit)


def followed(death, end, **columns):
    return patients(np.minimum(death, end), 1 * (death < end), **columns)


def flat(rate):
    return read_life_table(pd.DataFrame({"age": range(111), "rate": rate}))


def exponential(rate, **options):
    return survival_curve("exponential", {"rate": rate}, time_unit="year", **options)


def cured(size, seed=1):
    generator = np.random.default_rng(seed)
    return np.where(generator.random(size) < 0.35, np.inf, generator.weibull(1.4, size))


def test_spline_knots_are_quantiles_of_deaths_and_a_rising_tail_is_refused():
    result = extrapolate(
        patients([1, 2, 3, 8, 16] + [24] * 50, [1] * 5 + [0] * 50, "month"),
        models=["spline_hazard_1", "spline_odds_6"],
    )
    fit = result.fit("spline_hazard_1")
    np.testing.assert_allclose(np.exp(fit.knots), [1, 3, 16])
    rebuilt = survival_curve(fit.name, fit.parameters, knots=np.log([1, 3, 16]), time_unit="month")
    np.testing.assert_allclose(fit.curve().survival([5, 200]), rebuilt.survival([5, 200]))
    failed = result.to_frame().iloc[1]
    assert not failed["converged"] and not failed["ranked"] and "too few" in failed["note"]
    with pytest.raises(tg.InputError, match=r"slope falls to -0\.5"):
        survival_curve(
            fit.name, {"gamma0": -2, "gamma1": 1, "gamma2": 0.5}, knots=[0, 1, 2], time_unit="month"
        )


def test_a_spline_that_would_rise_is_held_and_labelled():
    time = np.concatenate([np.linspace(0.1, 0.3, 40), np.linspace(9, 10, 40), np.full(40, 10.5)])
    result = extrapolate(patients(time, 1 * (time < 10.2)), models="spline")
    table = result.to_frame()
    assert table["converged"].all() and table["boundary"].any()
    for model in table["model"]:
        assert (np.diff(result.curve(model).survival(np.geomspace(0.01, 50, 2000))) <= 0).all()


def test_excess_hazard_weights_and_the_zero_boundary():
    data, options = (
        patients([2, 4, 6, 8], [1, 1, 1, 0], count=2),
        {"models": "exponential", "age": 50},
    )
    fit = extrapolate(data, life_table=flat(0.05), **options).fit("exponential")
    assert fit.parameters["rate"] == pytest.approx(0.10, rel=1e-4)
    assert fit.log_likelihood == pytest.approx(3 * math.log(0.15) - 3)
    assert fit.curve().survival(2) == pytest.approx(math.exp(-0.3), rel=1e-4)
    assert fit.curve().survival(2, relative=True) == pytest.approx(math.exp(-0.2), rel=1e-4)
    twice = extrapolate(data, life_table=flat(0.025), mortality_ratio=2, weights="count", **options)
    assert twice.fit("exponential").log_likelihood == pytest.approx(2 * fit.log_likelihood)
    row = extrapolate(data, life_table=flat(0.2), **options).to_frame().iloc[0]
    assert row["converged"] and row["boundary"] and pd.isna(row["aic_rank"])
    assert row["survival_5y"] == pytest.approx(math.exp(-1), rel=1e-4)


@pytest.mark.parametrize(("unit", "year"), [("day", 365.25), ("month", 12), ("year", 1)])
def test_life_table_probabilities_in_any_unit(unit, year):
    population = Population(
        70, life_table=read_life_table(pd.DataFrame({"age": [70, 71], "qx": [0.02, 0.04]}))
    )
    curve = survival_curve("exponential", {"rate": 1e-15}, time_unit=unit, population=population)
    np.testing.assert_allclose(curve.survival([1.5 * year, 2 * year]), [0.96020, 0.9408], atol=1e-5)
    with pytest.raises(tg.InputError, match="ends at age 72"):
        curve.survival(3 * year)


def test_the_bundled_table_gives_published_life_expectancy_and_cohorts_are_mixtures():
    years = np.linspace(0, 110, 1101)
    men, women, both = (Population(0, share).survival(years) for share in (1, 0, 0.3))
    np.testing.assert_allclose(np.trapezoid([men, women], years), [76.2, 81.2], atol=0.06)
    np.testing.assert_allclose(both, 0.3 * men + 0.7 * women)
    data = patients([1, 2, 3], [1, 1, 0], age=[50, 80, 60], sex=["M", "F", "F"])
    table = read_life_table(
        pd.DataFrame({"age": [0, 70], "male": [0.1, 0.3], "female": [0.05, 0.2]}), kind="rate"
    )
    fit = extrapolate(data, models="exponential", age="age", male="sex", life_table=table).fit(
        "exponential"
    )
    rate = optimize.brentq(lambda x: 1 / (x + 0.1) + 1 / (x + 0.2) - 6, 0, 1)
    assert fit.log_likelihood == pytest.approx(
        math.log((rate + 0.1) * (rate + 0.2)) - 6 * rate - 0.65
    )


def test_cure_and_plateau_closed_forms():
    curve = survival_curve("cure_exponential", {"cure": 0.3, "rate": 0.1}, time_unit="month")
    assert curve.survival(12) == pytest.approx(0.51084, abs=1e-5)
    assert curve.median() == pytest.approx(12.528, abs=1e-3)
    most = {
        "model": "cure_exponential",
        "parameters": {"cure": 0.6, "rate": 0.1},
        "time_unit": "month",
    }
    assert survival_curve(**most).median() == math.inf
    assert survival_curve(**most, population=Population(60)).median() < 300
    gompertz = survival_curve("gompertz", {"rate": 0.1, "shape": -0.2}, time_unit="year")
    assert gompertz.survival(1e4) == pytest.approx(0.60653, abs=1e-5)
    assert gompertz.mean(10) == pytest.approx(7.58564, abs=1e-5)
    assert gompertz.mean(math.inf) == math.inf
    assert exponential(0.2).mean(math.inf, discount=0.035) == pytest.approx(
        1 / (0.2 + math.log(1.035))
    )
    uncensored = patients(stats.expon.ppf(np.linspace(0.01, 0.99, 60)), 1)
    assert extrapolate(uncensored, models="cure").to_frame()["boundary"].all()


def test_a_poorly_known_cure_fraction_is_not_drawn_above_the_survivors():
    death = np.append(stats.expon.ppf((np.arange(240) + 0.5) / 240), [np.inf] * 10)
    result = extrapolate(
        followed(death, 1.5), models="cure_exponential", reporting=Reporting(horizon=20)
    )
    assert result.fit("cure_exponential").to_frame()["upper"][0] > 0.5
    upper = result.estimates().set_index("quantity").loc["cure_fraction", "upper"]
    assert upper < (death > 1.5).mean() + 0.1


def test_cure_models_recover_the_truth_and_ignore_units():
    death, models = (
        cured(4000),
        ["cure_weibull", "nonmixture_weibull", "gompertz", "spline_probit_3"],
    )
    years = extrapolate(followed(death, 5), models=models)
    for name, truth in {"cure": 0.35, "scale": 1, "shape": 1.4}.items():
        assert years.fit("cure_weibull").parameters[name] == pytest.approx(truth, rel=0.06)
    assert years.curve("nonmixture_weibull").cure_fraction == pytest.approx(0.35, abs=0.02)
    days = extrapolate(followed(death * 365.25, 5 * 365.25, unit="day"), models=models).to_frame()
    np.testing.assert_allclose(
        days["mean_survival_years"], years.to_frame()["mean_survival_years"], rtol=1e-5
    )
    shift = (death < 5).sum() * math.log(365.25)
    np.testing.assert_allclose(days["log_likelihood"] + shift, years.to_frame()["log_likelihood"])


def test_a_mixture_with_covariates_and_background_matches_a_second_programming():
    generator = np.random.default_rng(3)
    x, second = generator.normal(2, 1, 800), generator.random(800) < 0.5
    death = np.where(second, generator.lognormal(1.5, 0.4, 800), 0.5 * generator.weibull(1.5, 800))
    data = followed(np.minimum(death * np.exp(0.2 * x), generator.exponential(50, 800)), 12, x=x)
    time, event, name = data.table["time"], data.table["event"], "mixture_weibull_lognormal"
    fit = extrapolate(data, models=name, covariates="x", age=40, life_table=flat(0.02)).fit(name)

    def curves(p, time):
        share = 1 / (1 + np.exp(-p[0] - p[5] * x))
        one, two = np.exp(p[1] + p[6] * x), np.exp(p[3] + p[7] * x)
        parts = [
            (1 - share, stats.weibull_min, np.exp(p[2]), one),
            (share, stats.lognorm, np.exp(p[4]), two),
        ]
        survival = sum(w * d.sf(time, a, scale=s) for w, d, a, s in parts)
        density = sum(w * d.pdf(time, a, scale=s) for w, d, a, s in parts)
        return survival, density

    def log_likelihood(p):
        survival, density = curves(p, time)
        return np.sum(np.log(np.where(event, density + 0.02 * survival, survival)) - 0.02 * time)

    estimate = fit.to_frame()["transformed"].to_numpy()
    assert log_likelihood(estimate) == pytest.approx(fit.log_likelihood)
    # A tenth of a standard deviation in any direction costs 0.005 at a maximum with this covariance.
    for step in 0.1 * fit.cholesky.to_numpy().T:
        for sign in (1, -1):
            assert fit.log_likelihood - log_likelihood(estimate + sign * step) == pytest.approx(
                0.005, rel=0.05
            )
    at = survival_curve(
        name, {k: v for k, v in fit.parameters.items() if ":" not in k}, time_unit="year"
    )
    assert fit.curve(at={"x": 0}).survival(3, relative=True) == pytest.approx(at.survival(3))
    for years in (0.5, 3, 10):
        survival, density = (each.mean() for each in curves(estimate, years))
        assert fit.curve().survival(years, relative=True) == pytest.approx(survival, rel=1e-4)
        assert fit.curve().hazard(years, excess=True) == pytest.approx(density / survival, rel=1e-3)


def test_curves_are_means_over_patients_with_their_own_background(tmp_path):
    generator = np.random.default_rng(5)
    arm, man, x = np.arange(200) % 2, generator.random(200) < 0.4, generator.normal(size=200)
    age, background = np.where(man, 70, 40), np.where(man, 0.1, 0.01)
    death = generator.exponential(1 / (background + 0.2 * np.exp(man + x - 0.5 * arm)))
    rates = pd.DataFrame({"age": range(100), "male": 0.1, "female": 0.01})
    result = extrapolate(
        followed(death, 8, arm=arm, man=1 * man, x=x, age=age),
        models="exponential",
        covariates=["man", "x"],
        treatment_effect=True,
        age="age",
        male="man",
        life_table=read_life_table(rates, kind="rate"),
    )
    fit = result.fit("exponential")

    def hazards(p, arm, man=man):
        return np.where(man, 0.1, 0.01) + np.exp(p[0] + p[1] * arm + p[2] * man + p[3] * x)

    def mean(p, arm):
        # The youngest are 100 after 60 years.
        return np.mean(-np.expm1(-60 * hazards(p, arm)) / hazards(p, arm))

    p = fit.to_frame()["transformed"].to_numpy()
    gains = [mean(draw, 1) - mean(draw, 0) for draw in fit.draw(1000)]
    found = result.estimates().set_index("quantity").loc["mean_survival_years_gain"]
    assert found["estimate"] == pytest.approx(mean(p, 1) - mean(p, 0))
    np.testing.assert_allclose(
        [found["lower"], found["upper"]], np.quantile(gains, [0.025, 0.975]), atol=0.03
    )
    result.save(tmp_path)
    curve, own = load_curve(tmp_path, "exponential", 1), hazards(p, 1)
    assert curve.survival(5) == pytest.approx(np.exp(-5 * own).mean())
    assert curve.hazard(5) == pytest.approx(np.average(own, weights=np.exp(-5 * own)))
    men = result.replace(at={"man": 1}).curve("exponential", 1)
    assert men.survival(5) == pytest.approx(np.exp(-5 * hazards(p, 1, 1)).mean())
    waned = result.replace(waning=(2, 2)).curve("exponential", 1)
    assert waned.hazard(5) == pytest.approx(result.curve("exponential", 0).hazard(5))
    screened = result.replace(screens=Screens(survival_5y=0.99, arms=[1]))
    assert list(screened.shortlist()["arm"]) == ["0"]
    with pytest.raises(tg.InputError, match="Did you mean 'waning'"):
        result.replace(wanning=(1, 2))


def test_intervals_bootstraps_and_gains_match_the_exponentials_theory():
    arm = np.arange(800) % 2
    death = np.random.default_rng(2).exponential(1 + arm)
    result = extrapolate(
        patients(death, 1, arm=arm),
        models=["exponential", "spline_hazard_0"],
        reporting=Reporting(draws=4000),
    )
    rows = result.estimates().query("model == 'exponential' and arm == '1'").set_index("quantity")
    means = np.array([death[arm == a].mean() for a in (0, 1)])
    for quantity, factor in (("mean_survival_years", 1), ("median_years", math.log(2))):
        expected = factor * means[1] * np.exp(np.array([0, -1.96, 1.96]) / 20)
        np.testing.assert_allclose(
            rows.loc[quantity, ["estimate", "lower", "upper"]].astype(float), expected, rtol=0.01
        )
    gain = rows.loc["mean_survival_years_gain"]
    assert gain["upper"] - gain["lower"] == pytest.approx(3.92 * np.hypot(*means) / 20, rel=0.06)
    rates = result.fit("exponential", 1).bootstrap(2000)["rate"]
    assert (1 / rates).std() == pytest.approx(death[arm == 1].std() / 20, rel=0.06)
    line = result.fit("spline_hazard_0", 1)
    assert line.bootstrap(500)["gamma1"].std() == pytest.approx(line.to_frame()["se"][1], rel=0.2)
    observed = result.observed_hazard(0)
    np.testing.assert_allclose(observed["hazard"][:50], 1, rtol=0.25)


@pytest.mark.parametrize(("start", "end"), [(2, 2), (2, 6), (0, 3)])
def test_waning_integrates_the_blended_hazard(start, end):
    active = survival_curve("weibull", {"shape": 1.5, "scale": 8}, time_unit="year")
    waned = active.wane(exponential(0.4), start, end)

    def hazard(t):
        share = np.interp(t, [start, end + 1e-12], [0, 1])
        return (1 - share) * 1.5 / 8 * (t / 8) ** 0.5 + share * 0.4

    for t in (1, 2.5, 9):
        assert waned.hazard(t) == pytest.approx(hazard(t))
        assert waned.survival(t) == pytest.approx(
            math.exp(-integrate.quad(hazard, 0, t, points=[start, end])[0]), rel=2e-4
        )


def test_screens_and_back_test():
    death = cured(200)
    screens = Screens(survival_5y=0.16, cure_fraction=0.16, fading=True)
    early = extrapolate(
        followed(death, 2.0),
        models=["exponential", "cure_weibull"],
        screens=screens,
        reporting=Reporting(horizon=40),
    )
    result = early.back_test(followed(death * 12, 72, unit="month"))
    assert list(result.shortlist()["model"]) == ["cure_weibull"]
    row, deaths = result.to_frame().iloc[0], np.sort(death[death < 6])
    errors = np.exp(-result.fit("exponential").parameters["rate"] * deaths) - (
        1 - np.arange(1, len(deaths) + 1) / 200
    )
    np.testing.assert_allclose(
        [row["mae"], row["rmse"]], [np.abs(errors).mean(), np.sqrt(np.mean(errors**2))]
    )
    assert row["implausible_because"] == "5-year survival under 0.16; excess hazard does not fade"
    with pytest.raises(tg.InputError, match="same time unit"):
        early.back_test(followed(death * 12, 72))
    with pytest.raises(tg.InputError, match="longer follow-up"):
        early.back_test(followed(death, 1.0))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (patients([1, 2], 0), {}, "no events"),
        (patients([0, 2], 1), {}, "at time 0"),
        (patients([100, 900], 1), {}, "Check the time unit"),
        (patients([1, 2], 1, time_unit=["years", "days"]), {}, "gives times in day, year"),
        (patients([1, 2], 1), {"age": 60, "male": 60}, "share of men"),
        (patients([1, 2], 1), {"male": 0.5}, "needs an age"),
        (patients([1, 2], 1), {"age": [50, 60, 70]}, "one number"),
        (patients([1, 2], 1, x=[1e300, -1e300]), {"covariates": "x"}, "Rescale"),
        (
            patients([1, 2], 1),
            {
                "age": 60,
                "life_table": read_life_table(pd.DataFrame({"age": range(80), "qx": 0.02})),
            },
            "ends at age 80",
        ),
        (patients([1, 2], 1), {"models": "weibul"}, "Did you mean 'weibull'"),
        (patients([1, 2], 1, x=3), {"covariates": "x"}, "x is constant"),
        (patients([1, 2], 1, w=0.5), {"weights": "w"}, "whole numbers"),
        (patients([1, 2], 1), {"reporting": Reporting(waning=(1, 2))}, "control arm"),
    ],
)
def test_bad_input_is_refused(data, options, message):
    with pytest.raises(tg.InputError, match=message):
        extrapolate(data, **options)


def test_arms_that_seem_to_be_in_different_units_are_pointed_out():
    with pytest.warns(tg.ResultWarning, match="Check that both are in months"):
        extrapolate(patients([2, 9, 60, 270], 1, "month", arm=[0, 0, 1, 1]), models="exponential")


@pytest.mark.parametrize("time", [[0, 3, 5], [0, 5, 5]])
def test_one_death_drops_no_model_and_ranks_no_mixture(time, tmp_path):
    result = extrapolate(patients(time, [0, 1, 0]), reporting=Reporting(draws=20, horizon=5))
    table = result.to_frame().set_index("model")
    assert tuple(table.index) == MODELS
    assert table.loc["exponential", "survival_5y"] == pytest.approx(
        math.exp(-5 / sum(time)), rel=1e-4
    )
    assert not table.loc[table["group"] == "mixture", "ranked"].any()
    result.save(tmp_path)


def test_the_command_writes_tables_a_workbook_and_curves_that_agree(cli, tmp_path):
    arms = np.where(np.arange(300) % 2, "=new", "old")
    death = cured(300) * np.where(arms == "old", 12, 18)
    pd.DataFrame({"time": np.minimum(death, 48), "event": 1 * (death < 48), "arm": arms}).to_csv(
        tmp_path / "p.csv"
    )
    common = [
        "extrapolate",
        "p.csv",
        "--time-unit",
        "month",
        "--control",
        "old",
        "--age",
        58,
        "--male",
        0.6,
    ]
    common += ["--models", "standard,cure,spline,mixture_weibull_lognormal,mixture_gompertz_gamma"]
    cli(*common, "--treatment-effect", "--waning", "1,2", "--draws", 50, "--out", "out")
    out = tmp_path / "out"
    models = pd.read_csv(out / "models.csv")
    assert (
        len(models) == 44
        and models["converged"].mean() > 0.95
        and "=new" in (out / "report.html").read_text()
    )
    book = pd.read_excel(out / "extrapolation.xlsx", None, header=None, engine="calamine")
    header, *rows = book["Survival 2"].to_numpy().tolist()
    cycles, row = (
        pd.DataFrame(rows, columns=header),
        models[models["model"] == "cure_weibull"].iloc[1],
    )
    assert cycles["arm"][0] == "=new" and cycles["years"].iloc[-1] == pytest.approx(42)
    for column, weight in (
        ("mean_survival_years", 1),
        ("discounted_life_years", cycles["discount_factor"]),
    ):
        assert np.trapezoid(cycles["cure_weibull"] * weight, cycles["years"]) == pytest.approx(
            row[column], rel=1e-3
        )
    assert load_curve(out, "cure_weibull", "=new").survival(60) == pytest.approx(row["survival_5y"])
    blocks = book["Parameters"].to_numpy().tolist()
    covariance, factor = (
        next(
            np.array([r[1:3] for r in blocks[i + 1 : i + 3]])
            for i, r in enumerate(blocks)
            if r[0] == name
        )
        for name in ("covariance", "Cholesky")
    )
    np.testing.assert_allclose(factor @ factor.T, covariance)
    assert "discount rate" in cli(*common, "--discount", 3.5, status=2).stderr


def test_the_command_reads_adam(cli, tmp_path):
    rows = {"USUBJID": list("abab"), "PARAMCD": ["OS", "OS", "PFS", "PFS"], "AVAL": [9, 11, 1, 2]}
    pd.DataFrame({**rows, "CNSR": [0, 1, 0, 0]}).to_csv(tmp_path / "adtte.csv", index=False)
    options = ["--time-unit", "day", "--endpoint", "OS", "--models", "exponential", "--no-report"]
    cli("extrapolate", "adtte.csv", *options)
    rate = pd.read_csv(tmp_path / "extrapolation" / "parameters.csv")["estimate"].item()
    assert rate == pytest.approx(1 / 20, rel=1e-4)


def test_a_curve_whose_patients_never_die_is_not_shortlisted():
    data = followed(cured(200), 5)
    row = extrapolate(data, models="cure_weibull").to_frame().iloc[0]
    assert row["ranked"] and not row["plausible"] and "100 years" in row["implausible_because"]
    for remedy in ({"age": 60}, {"reporting": Reporting(horizon=10)}):
        assert len(extrapolate(data, models="cure_weibull", **remedy).shortlist()) == 1


def test_numbers_at_risk_find_their_arm_by_name(tmp_path):
    points = pd.DataFrame({"time": [1, 12], "survival": [0.9, 0.9]})
    at_risk = pd.DataFrame({"time": [0, 6], "Active": [20, 18], "Placebo": [10, 9]})
    for control in ("placebo", "control"):
        found = reconstruct({control: points, "active": points}, at_risk, time_unit="month")
        assert found.arms["patients"].to_dict() == {control: 10, "active": 20}
    files = {"0": tmp_path / "placebo.csv", "1": tmp_path / "active.csv"}
    for file in files.values():
        points.to_csv(file, index=False)
    assert list(reconstruct(files, at_risk, time_unit="month").arms["patients"]) == [10, 20]


def test_a_number_at_risk_that_the_curve_rules_out_does_not_bend_the_curve():
    points = pd.DataFrame({"time": range(1, 21), "survival": 1 - np.arange(1, 21) / 100})
    at_risk = pd.DataFrame({"time": [0, 10.5, 15.5], "at_risk": [100, 97, 85]})
    with pytest.warns(tg.ResultWarning, match=r"fewer at risk than the table has at time 10\.5\."):
        found = reconstruct(points, at_risk, time_unit="month")
    assert found.arms["largest_gap"].item() < 1e-9
    assert found.at_risk["reconstructed"].tolist() == [100, 90, 85]


def test_a_life_table_in_its_own_columns():
    table = pd.DataFrame({"x": range(101), "per_1000": 20})
    source = tg.Input(table, columns={"age": "x", "rate": "per_1000 / 1000"})
    assert Population(50, life_table=source).survival(10) == pytest.approx(math.exp(-0.2))


def test_a_fitted_curve_drives_a_simulated_trial_whose_rehearsal_finds_its_family():
    curves = {
        arm: survival_curve(
            "cure_weibull", {"cure": cure, "scale": 10, "shape": 1.4}, time_unit="month"
        )
        for arm, cure in (("control", 0.2), ("active", 0.4))
    }
    hazard = as_hazard(curves, years=6, tolerance=0.01)
    model = tg.Model(
        "exponential",
        {"baseline": 50, "growth": 0.01, "kill": 0.02},
        error=tg.ResidualError(additive=1),
        hazards={"death": hazard},
        time_unit="month",
    )
    trials = tg.simulate(
        model,
        tg.Design(
            patients=1000, arms=list(curves), accrual=12, follow_up=72, tests={}, quantities={}
        ),
        keep_patients=True,
        replicates=4,
        seed=1,
    )
    simulated = [trials.trial(i) for i in range(4)]
    everyone = pd.concat(trial.patients for trial in simulated)
    for arm, curve in curves.items():
        for time in (5, 15, 60):
            assert (everyone.loc[everyone["arm"] == arm, "time"] > time).mean() == pytest.approx(
                curve.survival(time), abs=0.04
            )
    rehearsal = rehearse_extrapolation(simulated, date=30, models=["weibull", "cure_weibull"])
    summary = rehearsal.to_frame().set_index(["arm", "model"])
    assert (
        summary.loc[("active", "cure_weibull"), "mae_beyond"]
        < 0.3 * summary.loc[("active", "weibull"), "mae_beyond"]
    )
    assert "lowest AIC" in rehearsal._repr_html_()
    assert "usable in 100% of trials" in page_of(rehearsal).answer[0]
    with pytest.raises(tg.InputError, match="ends before the cut"):
        rehearse_extrapolation(simulated, events=999)


@pytest.mark.parametrize(
    "text",
    [
        "time,survival\n1,0.9\n2,0.8\n12,0.8\n",
        "1, 90\n1, 100\n2, 90\n2, 80\n2, 80\n7, 80.3\n12, 79.9\n",
    ],
)
def test_reconstruction_of_a_small_curve(text, tmp_path):
    (tmp_path / "curve.csv").write_text(text)
    at_risk = pd.DataFrame({"time": [0, 3, 6], "at_risk": [10, 8, 4]})
    table = reconstruct(tmp_path / "curve.csv", at_risk, time_unit="month").to_frame()
    assert list(table.loc[table["event"] == 1, "time"]) == [1, 2] and len(table) == 10
    assert [(table["time"] >= t).sum() for t in (3, 6, 12)] == [8, 4, 1]


def test_reconstruction_recovers_known_patients(cli, tmp_path):
    generator = np.random.default_rng(4)
    truth = followed(generator.exponential(14, 250), generator.uniform(3, 36, 250), unit="month")
    points, events = (
        tg.analyse_survival(truth).curves[["time", "survival"]],
        truth.table["event"].sum(),
    )
    at_risk = pd.DataFrame({"time": range(0, 31, 6)})
    at_risk["at_risk"] = [(truth.table["time"] >= t).sum() for t in at_risk["time"]]
    for table, total, margin in ((at_risk, None, 4), (at_risk, events, 0), (None, events, 1)):
        result = reconstruct(points, table, time_unit="month", patients=250, events=total)
        assert abs(result.arms["events"].iloc[0] - events) <= margin
        assert result.arms["mean_gap"].iloc[0] < 0.004
    assert "too narrow" in reconstruct(points, time_unit="month", patients=250).notes[-1]
    for curve, table, message in (
        (points, at_risk.assign(time=at_risk["time"] / 12), "one time unit"),
        (points, at_risk.assign(time=at_risk["time"] * 30), "one time unit"),
        (points.assign(survival=1 - points["survival"]), at_risk, "cumulative incidence"),
        (points, None, "number of patients"),
    ):
        with pytest.raises(tg.InputError, match=message):
            reconstruct(curve, table, time_unit="month")
    points.to_csv(tmp_path / "curve.csv", index=False)
    at_risk.to_csv(tmp_path / "risk.csv", index=False)
    cli(
        "reconstruct",
        "curve.csv",
        "--at-risk",
        "risk.csv",
        "--events",
        events,
        "--time-unit",
        "month",
    )
    assert (
        tg.read_patients(tmp_path / "reconstruction" / "patients.csv", time_unit="month")
        .table["event"]
        .sum()
        == events
    )
