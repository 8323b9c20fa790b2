"""What must hold of any table's survival analysis, extrapolation, reconstruction and score."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tgisim as tg
from tgisim.data import Patients
from tgisim.extrapolation import Reporting, extrapolate, load_curve, reconstruct
from tgisim.prognostic import develop, hyperprogression, load_score, validate
from tgisim.report import page_of

MONTH = 365.25 / 12
MODELS = ["weibull", "cure_lognormal", "spline_odds_1", "mixture_exponential_weibull"]
QUICK = {"bootstrap": 20, "perturbations": 20, "progress": False}


def cohort(seed, n=200):
    """Whole months, so that many times are tied."""
    random = np.random.default_rng(seed)
    arm, x, site = np.arange(n) % 2, random.normal(size=n).round(1), random.choice(["a", "b"], n)
    death = (
        np.where(random.random(n) < 0.5, 4, 40)
        * random.weibull(1.4, n)
        * np.exp(0.4 * arm - 0.6 * x)
    )
    end = random.uniform(12, 60, n)
    columns = {"time": np.ceil(np.minimum(death, end)), "event": death < end, "arm": arm}
    return pd.DataFrame({"id": range(n), **columns, "x": x, "site": site, "early": 1 * (death < 6)})


def disguised(table):
    """The same patients in another order, with other IDs and arm labels, and in days."""
    table = table.sample(frac=1, random_state=0)
    return table.assign(
        id=[f"P-{7919 * number % 1009}" for number in table["id"]],
        arm=table["arm"].map({0: "z", 1: "a"}),
        time=table["time"] * MONTH,
    )


def both(seed):
    table = cohort(seed)
    return (
        tg.read_patients(table, time_unit="month"),
        tg.read_patients(disguised(table), time_unit="day", control="z"),
    )


def patients(time, event, **columns):
    table = pd.DataFrame({"time": time, "event": event, **columns})
    return tg.read_patients(table, time_unit="month")


def assert_is_survival(values):
    assert ((values >= 0) & (values <= 1)).all()
    assert (np.diff(values, axis=0) <= 1e-12).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_survival_analysis_ignores_order_labels_and_units(seed):
    months, days = (tg.analyse_survival(data, strata="site") for data in both(seed))
    assert_allclose(days.comparisons, months.comparisons)
    assert_allclose(days.arms, months.arms * [1, 1, MONTH, MONTH, MONTH])
    assert_allclose(days.curves.iloc[:, 1:], months.curves.iloc[:, 1:] * [MONTH, 1, 1, 1])
    for _, curve in days.curves.groupby("arm"):
        assert_is_survival(curve["survival"].to_numpy())


@pytest.mark.parametrize("options", [{"age": 60}, {"treatment_effect": True, "covariates": "x"}])
def test_an_extrapolation_ignores_order_labels_and_units_and_loads_equal(options, tmp_path):
    reporting = Reporting(draws=50, waning=(2, 4), cycle_days=365.25)
    months, days = (extrapolate(x, models=MODELS, reporting=reporting, **options) for x in both(0))
    figures = ["estimate", "lower", "upper"]
    assert months.estimates()["lower"].notna().mean() > 0.5
    assert_allclose(days.estimates()[figures], months.estimates()[figures], 1e-3, 1e-5)
    days.save(tmp_path)
    times = np.append(0, np.geomspace(1e-3, 40 * 365, 200))
    for model in MODELS:
        for arm in days.arms:
            survival = days.curve(model, arm).survival(times)
            assert_is_survival(survival)
            assert (load_curve(tmp_path, model, arm).survival(times) == survival).all()


@pytest.mark.parametrize(
    "damage", [{"knots": []}, {"transformed": {"gamma0": "x"}}, {"waning": [1, 2, 3]}]
)
def test_a_damaged_curve_is_refused(damage, tmp_path):
    curve = {"transformed": {"gamma0": -2, "gamma1": 1}, "knots": [0, 1], "waning": None}
    content = {"format": 1, "time_unit": "year", "arms": ["all"], "population": None}

    def load(saved):
        curves = {"curves": {"all": {"spline_hazard_0": saved}}}
        (tmp_path / "extrapolation.json").write_text(json.dumps(content | curves))
        return load_curve(tmp_path, "spline_hazard_0")

    assert load(curve).survival(3) == pytest.approx(math.exp(-3 * math.exp(-2)))
    with pytest.raises(tg.InputError, match="damaged"):
        load(curve | damage)


@pytest.mark.parametrize("seed", range(3))
def test_a_reconstruction_ignores_order_labels_and_units(seed):
    data = patients(*cohort(seed)[["time", "event"]].T.to_numpy(float))
    points = tg.analyse_survival(data).curves[["time", "survival"]]
    at_risk = pd.DataFrame({"time": range(0, 50, 6)})
    at_risk["at_risk"] = [(data.table["time"] >= time).sum() for time in at_risk["time"]]
    months = reconstruct(points, at_risk, time_unit="month")
    other = [
        x.sample(frac=1, random_state=0).eval(f"time = time * {MONTH}") for x in (points, at_risk)
    ]
    days = reconstruct({"z": other[0].eval("survival = 100 * survival")}, other[1], time_unit="day")
    ours, theirs = (x.to_frame().sort_values(["event", "time"]) for x in (months, days))
    assert_allclose(theirs[["time", "event"]].astype(float), ours[["time", "event"]] * [MONTH, 1])
    assert_is_survival(days.points["reconstructed"].to_numpy())


@pytest.mark.parametrize("outcome", [None, "early"])
def test_a_score_ignores_order_labels_and_units_and_loads_equal(outcome, tmp_path):
    options = {"outcome": outcome, "split": 0.3, "penalty": "adaptive-lasso", **QUICK}
    months, days = (
        develop(data, ["x", "site"], horizons=None if outcome else [6 * unit, 12 * unit], **options)
        for data, unit in zip(both(1), (1, MONTH), strict=True)
    )
    pd.testing.assert_frame_equal(days.coefficients, months.coefficients)
    for ours, theirs in (
        (days.internal, months.internal),
        (days.cohorts["test"].measures, months.cohorts["test"].measures),
    ):
        pd.testing.assert_frame_equal(ours.drop(columns="horizon"), theirs.drop(columns="horizon"))
    days.score.save(tmp_path / "score.json")
    assert load_score(tmp_path) == days.score
    first, second = (validate(months.score, x, bootstrap=20, progress=False) for x in both(2))
    pd.testing.assert_frame_equal(first.measures, second.measures)
    if outcome is None:
        found = months.score.predict(cohort(2), horizons=np.arange(41)).filter(like="survival")
        assert_is_survival(found.to_numpy().T)


AWKWARD = {
    "one patient": ([3], [1]),
    "one censored patient": ([3], [0]),
    "no events": (np.arange(1, 13), 0),
    "all tied": ([5] * 12, 1),
    "all at time 0": ([0] * 12, 1),
    "tiny times": (1e-300 * np.arange(1, 13), 1),
    "huge times": (1e300 * np.arange(1, 13), 1),
    "times far apart": (np.geomspace(1e-12, 1000, 12), 1),
}
REFUSED = {
    "one censored patient": "no events",
    "no events": "no events",
    "all at time 0": "at time 0",
    "huge times": "time unit",
    "tiny times": "time unit",
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_follow_up_gives_survival_or_a_refusal(case):
    data = patients(*AWKWARD[case])
    assert_is_survival(tg.analyse_survival(data).curves["survival"].to_numpy())
    if case in REFUSED:
        with pytest.raises(tg.InputError, match=REFUSED[case]):
            extrapolate(data)
        return
    result = extrapolate(data, models=["exponential", *MODELS], reporting=Reporting(draws=20))
    assert_is_survival(result.cycles().iloc[:, 4:].to_numpy())
    rate = data.table["event"].sum() / data.table["time"].sum()
    assert result.fit("exponential").parameters["rate"] == pytest.approx(rate, rel=1e-3)
    assert np.isfinite(result.observed_hazard()["hazard"]).all()


@pytest.mark.parametrize("case", ["one patient", "no events", "all tied", "all at time 0"])
def test_awkward_follow_up_gives_no_score(case):
    time, event = AWKWARD[case]
    with pytest.raises(tg.InputError, match=r"Too few events|No event comes before"):
        develop(patients(time, event, x=np.arange(len(time))), **QUICK)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_a_terms_scale_changes_only_its_coefficient(scale):
    table = cohort(0)
    usual, scaled = (
        develop(table.assign(x=table["x"] * factor), "x", outcome="early", bootstrap=0)
        for factor in (1, scale)
    )
    assert_allclose(
        scaled.coefficients["coefficient"] * [1, scale], usual.coefficients["coefficient"]
    )
    assert_allclose(scaled.nomogram.layout.most, 100)


def test_arms_without_events_get_words_in_place_of_a_ratio():
    answer = page_of(tg.analyse_survival(patients([1, 2], 0, arm=[0, 1]))).answer[0]
    assert answer == "1 against 0: too few events for a hazard ratio."


def test_sizes_that_would_not_fit_are_refused():
    n, arms = 1_000_001, tuple(map(str, range(20)))
    arm = pd.Categorical.from_codes(np.arange(n) % 20, arms)
    table = pd.DataFrame({"time": 1.0, "event": True, "arm": arm})
    wide = pd.DataFrame(np.broadcast_to(np.int8(1), (50_000, 401)), copy=False).add_prefix("x")
    points = pd.DataFrame({"time": [1], "survival": [0.5]})
    for job, message in (
        (lambda: tg.analyse_survival(Patients(table, arms, "day")), "Patients times arms"),
        (lambda: extrapolate(patients([1], 1, w=1e15), weights="w"), "200,000 patients"),
        (lambda: Reporting(draws=10**12), "100,000"),
        (lambda: reconstruct(points, patients=10**15, time_unit="day"), "200,000"),
        (lambda: develop(table, time_unit="day"), "limit is 1,000,000"),
        (
            lambda: develop(wide.assign(y=np.arange(50_000) % 2), outcome="y"),
            "Patients times terms",
        ),
        (lambda: develop(cohort(0), time_unit="day", bootstrap=10**12), "100,000"),
    ):
        with pytest.raises(tg.InputError, match=message):
            job()


@pytest.mark.parametrize(
    "job", [tg.analyse_survival, tg.audit_data, tg.export_tables, extrapolate, hyperprogression]
)
def test_an_unchecked_table_is_sent_to_the_readers(job):
    with pytest.raises(tg.InputError, match="read_trial"):
        job(cohort(0))


def test_other_things_of_the_wrong_kind_are_refused():
    with pytest.raises(tg.InputError, match="path or a DataFrame, not a list"):
        tg.read_table([1, 2])
    with pytest.raises(tg.InputError, match="load_score"):
        validate("halabi2013", cohort(0))
    with pytest.raises(tg.InputError, match="whole number"):
        Reporting(draws=2.5)
    with pytest.raises(tg.InputError, match="a start and an end"):
        Reporting(waning=3, landmarks=np.array([1, 2]))


def test_results_show_in_notebooks_with_labels_as_text():
    table = cohort(0).rename(columns={"x": "<b>"}).assign(arm=["<b>", "c"] * 100)
    data = tg.read_patients(table, time_unit="month", control="c")
    sweep = extrapolate(data, models="weibull", covariates="<b>")
    prognosis = develop(data, "<b>", outcome="early", bootstrap=0)
    points = pd.DataFrame({"time": [1], "survival": [0.5]})
    for result in (
        tg.analyse_survival(data),
        sweep,
        sweep.fit("weibull", "c"),
        reconstruct({"<b>": points}, patients=2, time_unit="day"),
        prognosis,
        prognosis.score,
        prognosis.nomogram,
    ):
        shown = result._repr_html_()
        assert "<table" in shown and "&lt;b&gt;" in shown and "<b>" not in shown
    assert "calibration_slope" in prognosis.cohorts["training"]._repr_html_()
