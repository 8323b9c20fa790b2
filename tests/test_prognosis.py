"""Development and validation, against stored results of R and scikit-survival."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tgisim as tg
from tgisim.prognostic import auc, baseline_table, concordance, develop, predictive_values, validate
from tgisim.survival import CoxLikelihood, maximise, time_slots

REFERENCE = Path(__file__).parent / "reference"
R = json.loads((REFERENCE / "prognosis.json").read_text())
TABLE = pd.read_csv(REFERENCE / "prognosis.csv")
TERMS = ["a", "b", "log(c)", "d", "e", "site"]
MODELS = {"cox": {"time_unit": "month", "horizons": [6, 18]}, "logistic": {"outcome": "response"}}


def quick(table=TABLE, terms=TERMS, model="cox", **options):
    defaults = {"bootstrap": 0, "perturbations": 0, "progress": False}
    return develop(table, terms, **(MODELS[model] | defaults | options))


def measured(table, name, column="estimate"):
    return table.loc[table["measure"] == name, column].to_numpy()


def cox_of(x, time, event, weights=None):
    slots = time_slots(np.asarray(time, float), np.asarray(event) == 1)
    order = np.argsort(slots)
    own = None if weights is None else np.asarray(weights)[None, order]
    likelihood = CoxLikelihood(np.asarray(x, float)[None, order], slots[None, order], own)
    best = maximise(likelihood, np.zeros((1, np.shape(x)[1])))
    se = np.sqrt(np.diag(np.linalg.inv(likelihood.information(best.coefficients)[0])))
    return best.coefficients[0], se, best.log_likelihood[0]


@pytest.fixture(scope="module", params=MODELS)
def plain(request):
    return request.param, quick(model=request.param, bootstrap=600)


def test_coefficients_and_errors_match_r(plain):
    model, result = plain
    assert list(result.coefficients["term"][-2:]) == ["site=lung", "site=node"]
    assert_allclose(result.coefficients["coefficient"], R[model]["coefficients"], atol=1e-7)
    assert_allclose(result.coefficients["se"], R[model]["se"], rtol=1e-6)


def test_optimism_matches_rms(plain):
    model, result = plain
    for name, theirs in (
        ("c_index" if model == "cox" else "auc", R[model]["optimism"]["Dxy"] / 2),
        ("calibration_slope", R[model]["optimism"]["Slope"]),
    ):
        ours, error = (measured(result.internal, name, c)[0] for c in ("optimism", "mc_se"))
        assert abs(ours - theirs) < 4 * error
        assert ours > 4 * error


def test_predictions_and_measures_match_r(plain):
    model, result = plain
    cohort, theirs = result.cohorts["training"], R[model]
    found = result.predict(TABLE[:3])
    if model == "cox":
        assert_allclose(found[["survival_6", "survival_18"]].T, theirs["survival"], atol=1e-7)
        assert_allclose(measured(cohort.measures, "c_index"), theirs["c_index"])
        assert_allclose(measured(cohort.measures, "brier"), theirs["brier"], rtol=1e-6)
        assert_allclose(cohort.tables()["groups"]["logrank_p"], theirs["logrank_p"], rtol=1e-6)
        assert_allclose(result.univariate["p"].iloc[-1], theirs["score_test"], rtol=1e-6)
    else:
        ours = [measured(cohort.measures, name)[0] for name in ("auc", "brier")]
        assert_allclose(ours, list(theirs["measures"].values()), rtol=1e-6)
    name = "survival_6" if model == "cox" else "risk"
    assert ((found[f"{name}_lower"] < found[name]) & (found[name] < found[f"{name}_upper"])).all()


def test_weighted_cox_matches_r():
    x = TABLE[["a", "b"]].assign(
        c=np.log(TABLE["c"]),
        d=TABLE["d"],
        e=TABLE["e"],
        lung=TABLE["site"] == "lung",
        node=TABLE["site"] == "node",
    )
    found = cox_of(x.astype(float) - x.mean(), TABLE["time"], TABLE["event"], TABLE["weight"])
    for ours, theirs in zip(found, R["weighted"].values(), strict=True):
        assert_allclose(ours, theirs, atol=1e-7)


def test_the_general_cox_model_equals_the_simulators():
    patients = tg.read_patients(TABLE.assign(arm=TABLE["b"]), time_unit="month")
    row = tg.analyse_survival(patients).comparisons.iloc[0]
    estimate, se, _ = cox_of(TABLE[["b"]], TABLE["time"], TABLE["event"])
    assert_allclose(
        [np.exp(estimate[0]), se[0]], row[["hazard_ratio", "log_hazard_ratio_se"]], rtol=1e-7
    )


@pytest.mark.parametrize("model", MODELS)
def test_lasso_matches_glmnet(model):
    result, theirs = quick(model=model, penalty="adaptive-lasso"), R[f"{model}_lasso"]
    # glmnet's best is the last point of its grid before our knot.
    assert theirs["penalty"] / 1.003 < result.penalty <= theirs["penalty"]
    assert theirs["bic"] - 0.01 < result.bic <= theirs["bic"]
    assert_allclose(result.coefficients["coefficient"], theirs["coefficients"], rtol=2e-3)


@pytest.mark.parametrize("model", MODELS)
def test_lasso_finds_true_terms_and_covers_them(model):
    truth, exact, covered = np.array([0.8, -0.6, 0.5, 0, 0, 0]), [], []
    for seed in range(12):
        random = np.random.default_rng(seed)
        x = random.normal(size=(500, 6))
        death = random.exponential(12 / np.exp(x @ truth))
        table = (
            pd.DataFrame(x)
            .add_prefix("x")
            .assign(
                time=death.clip(max=24),
                event=death < 24,
                response=random.logistic(size=500) < x @ truth,
            )
        )
        found = quick(
            table, list(table)[:6], model, penalty="adaptive-lasso", perturbations=100
        ).coefficients[-6:]
        exact.append(((found["coefficient"] != 0) == (truth != 0)).all())
        covered += list(((found["lower"] <= truth) & (truth <= found["upper"]))[:3])
    assert sum(exact) >= 9
    assert np.mean(covered) > 0.95 - 3 * (0.95 * 0.05 / len(covered)) ** 0.5


def test_auc_matches_scikit_survival():
    theirs, table = (
        json.loads((REFERENCE / "prognosis_auc.json").read_text()),
        TABLE.assign(time=TABLE["exact"]),
    )
    cohort = quick(table, ["a + 16 * b"]).cohorts["training"]
    assert_allclose(measured(cohort.measures, "auc"), theirs["auc"])
    assert_allclose(measured(cohort.measures, "integrated_auc"), theirs["integrated_auc"])
    areas = [
        np.trapezoid(c["sensitivity"], 1 - c["specificity"])
        for _, c in cohort.roc.groupby("horizon")
    ]
    assert_allclose(areas, theirs["auc"])


def test_ties():
    assert concordance([5, 4, 1, 3, 2], [1, 2, 2, 2, 3], [1, 1, 1, 0, 0]) == 0.75
    # The censoring at 2 follows the events at 2, so all three cases weigh the same.
    assert auc([5, 4, 1, 3, 2], [1, 1, 1, 0, 0], time=[1, 2, 2, 2, 3], horizon=2) == pytest.approx(
        2 / 3
    )


@pytest.mark.parametrize("n", [7, 64, 65, 300])
def test_rank_measures_equal_a_count_of_all_pairs(n):
    score, time, event = np.random.default_rng(n).integers([6, 8, 3], size=(n, 3)).T
    event = event > 0
    wins = (np.sign(score[:, None] - score) + 1) / 2
    pairs = event[:, None] & ((time[:, None] < time) | ((time[:, None] == time) & ~event))
    assert concordance(score, time, event) == pytest.approx(wins[pairs].mean())
    assert auc(score, event) == pytest.approx(wins[event][:, ~event].mean())


def test_binary_curves_follow_their_definitions():
    result = quick(model="logistic")
    cohort = validate(result.score, TABLE, bootstrap=0, prevalence=0.1)
    risk, outcome = cohort.patients["risk"].sort_index(), TABLE["response"] == 1
    benefit = ((risk >= 0.3) * (outcome - ~outcome * 3 / 7)).mean()
    assert cohort.decision.query("strategy == 'score' and threshold == 0.3")[
        "net_benefit"
    ].item() == pytest.approx(benefit)
    by_decile = (
        pd.DataFrame({"o": outcome, "e": risk}).groupby(pd.qcut(risk, 10), observed=True).sum()
    )
    statistic = ((by_decile.o - by_decile.e) ** 2 / (by_decile.e * (1 - by_decile.e / 24))).sum()
    assert_allclose(cohort.hosmer_lemeshow.loc[0, ["statistic", "df"]], [statistic, 10])
    assert result.cohorts["training"].hosmer_lemeshow["df"].item() == 8
    point, high = cohort.cutoffs.iloc[0], cohort.patients["group"].sort_index() == "high"
    youden = max((risk[outcome] >= r).mean() - (risk[~outcome] >= r).mean() for r in risk)
    assert point.sensitivity + point.specificity - 1 == pytest.approx(youden)
    assert (
        point.ppv
        < result.cohorts["training"].cutoffs["ppv"].item()
        == pytest.approx(outcome[high].mean())
    )
    # The hyperprogression paper's sensitivity and specificity, at its real 9 in 85.
    assert_allclose(predictive_values(0.887, 0.898, 9 / 85), [0.507, 0.985], atol=5e-4)


def test_baseline_tests_match_r():
    table = (
        baseline_table(TABLE, "response", columns=["a", "b", "site"]).dropna().set_index("variable")
    )
    assert list(table["test"]) == ["Mann-Whitney", "Fisher", "chi-square"]
    means = baseline_table(TABLE, "response", columns=["a"], continuous="mean")
    assert_allclose([*table["p"], means["p"][1]], list(R["tests"].values()), rtol=1e-6)


def test_the_bootstrap_repeats_the_screen():
    random = np.random.default_rng(0)
    noise = (
        pd.DataFrame(random.normal(size=(240, 40))).add_prefix("x").join(TABLE[["time", "event"]])
    )
    whole = quick(noise, None, screen=0.1, bootstrap=60)
    after = quick(noise, [term.expression for term in whole.score.terms], bootstrap=60)
    optimism = [measured(r.internal, "c_index", "optimism")[0] for r in (whole, after)]
    assert optimism[0] > 2 * optimism[1] > 0
    # Every true coefficient is 0. Wald's intervals forget that these terms were the luckiest.
    screened, naive = (r.coefficients.query("coefficient != 0") for r in (whole, after))
    assert (screened["lower"] * screened["upper"] <= 0).all() and (screened["p"] > 0.05).all()
    assert (naive["p"] < 0.05).any()


def test_threads_change_nothing():
    first, second = (
        quick(penalty="adaptive-lasso", perturbations=300, bootstrap=20, threads=n) for n in (1, 2)
    )
    pd.testing.assert_frame_equal(first.coefficients, second.coefficients)
    pd.testing.assert_frame_equal(first.internal, second.internal)


@pytest.mark.parametrize("imputation", ["median", "svm"])
def test_the_test_set_never_reaches_the_score(imputation):
    table = TABLE.assign(entry=pd.date_range("2019-01-01", periods=240).astype(str))
    table.loc[::7, "a"], table.loc[::9, "site"] = np.nan, None
    options = {"split_by": "entry", "split_at": "2019-06-10", "imputation": imputation}
    first = quick(table, bootstrap=20, **options)
    table.loc[160:, "a"] += 5
    table.loc[160:, "event"] = 1
    second = quick(table, **options)
    assert first.score == second.score == quick(table[:160], imputation=imputation).score
    assert first.score.terms[0].fill == table["a"][:160].median()
    # A gap in the test set is filled alike whatever became of the patient.
    scores = [
        r.cohorts["test"].patients["score"].sort_index()[table["a"].isna()[160:]]
        for r in (first, second)
    ]
    pd.testing.assert_series_equal(*scores)


def test_svm_imputation_uses_the_other_variables():
    table = TABLE.assign(near=TABLE["a"] + 6 * TABLE["d"])
    holes = table.assign(a=table["a"].mask(table.index % 3 == 0))
    whole, median, svm = (
        quick(t, ["a", "near"], imputation=i).coefficients["coefficient"]
        for t, i in ((table, "none"), (holes, "median"), (holes, "svm"))
    )
    assert abs(svm[1] - whole[1]) < abs(median[1] - whole[1])


def test_a_split_follows_its_seed():
    ids = [set(quick(split=1 / 3, seed=seed).cohorts["test"].patients.index) for seed in (1, 1, 2)]
    assert len(ids[0]) == 80
    assert ids[0] == ids[1] != ids[2]


def test_a_split_is_the_same_for_other_terms_and_outcomes():
    first, second = quick(split=0.3), quick(terms=["d"], model="logistic", split=0.3)
    assert set(first.cohorts["test"].patients.index) == set(second.cohorts["test"].patients.index)


def test_labels_and_other_endpoints_are_no_terms_unless_named():
    leaks = {"pid": range(240), "pfs_time": TABLE["exact"], "DFS_Days": TABLE["exact"]}
    table = TABLE[["time", "event", "a"]].assign(**leaks, DFS_Event=TABLE["b"], lipid=TABLE["d"])
    result = quick(table, None)
    assert list(result.coefficients["term"]) == ["a", "lipid"]
    assert "pid, pfs_time, DFS_Days, DFS_Event" in result.notes[0]
    assert list(quick(table, "DFS_Event").coefficients["term"]) == ["DFS_Event"]


def test_a_split_by_date_takes_the_stated_order():
    table = TABLE.assign(day=["01/03/2020"] * 80 + ["02/01/2020"] * 160)
    result = quick(table, split=0.3, split_by="day", dates="day-first")
    assert set(result.cohorts["test"].patients.index) == set(range(80))


def test_validation_converts_time():
    score = quick().score
    with pytest.raises(tg.InputError, match="Give the unit"):
        validate(score, TABLE)
    months = validate(score, TABLE, time_unit="month", bootstrap=0)
    years = validate(
        score, TABLE.assign(time=TABLE["time"] * 30.4375), time_unit="day", bootstrap=0
    )
    pd.testing.assert_frame_equal(months.measures, years.measures)
    with pytest.warns(tg.ResultWarning, match="that its times are in months"):
        validate(
            score, TABLE.assign(time=TABLE["time"] * 7), time_unit="month", horizons=18, bootstrap=0
        )


def test_each_cohort_is_read_in_its_own_unit_and_coding():
    flagged = TABLE.drop(columns="event").assign(CNSR=2 - 2 * TABLE["event"], arm=TABLE["site"])
    days = tg.Input(flagged.assign(time=TABLE["time"] * 30.4375), time_unit="day")
    for result in (quick(external=days), quick(days, external=TABLE)):
        for cohort in result.cohorts.values():
            assert_allclose(measured(cohort.measures, "brier"), R["cox"]["brier"], rtol=1e-6)
    found = validate(result.score, days, bootstrap=0)
    assert_allclose(measured(found.measures, "brier"), R["cox"]["brier"], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"d": 1 - TABLE["event"]}, {}, "Separation.* by d,"),
        ({"d": -TABLE["time"] - TABLE["exact"], "time": TABLE["exact"]}, {}, "Separation.* by d,"),
        ({"d": TABLE["response"]}, {"model": "logistic"}, "Separation.* by d,"),
        ({"response": TABLE["d"] > 0}, {"model": "logistic"}, "Separation.* by d,"),
        ({"d": 2 * TABLE["a"] - TABLE["b"]}, {}, "a, b, d are collinear"),
        ({"d": 3}, {}, "d is constant"),
        ({"d": 1e300 * TABLE["d"]}, {}, "d spans.*Rescale"),
        ({"event": TABLE.index < 3}, {}, "Too few events: there are 3"),
        ({"event": TABLE.index < 6}, {}, "Too few events: there are 6, and 7 terms"),
        ({}, {"horizons": [365]}, "365 months is beyond follow-up"),
        ({}, {"external": TABLE[TABLE["time"] < 15]}, "external cohort.*18 months is beyond"),
        ({}, {"external": TABLE.assign(site="brain")}, "unseen level 'brain'"),
        ({}, {"external": TABLE.assign(b=TABLE["b"] + 1)}, "b has the unseen level '2'"),
        ({}, {"external": TABLE.assign(a=TABLE["a"] * 12)}, "a must be.*Check its unit"),
        (
            {"c": TABLE["c"].mask(TABLE.index == 4, 0)},
            {},
            r"log\(c\) has no finite value for row 4",
        ),
        ({"d": TABLE["d"].astype(object).mask(TABLE.index == 4, "<5")}, {}, "'<5' in row 4"),
        (
            {"d": TABLE["d"].mask(TABLE.index == 4)},
            {"imputation": "none"},
            "d is missing for row 4",
        ),
        ({}, {"external": TABLE.assign(a=TABLE["a"].mask(TABLE.index == 4, 720))}, "720 for row 4"),
        ({}, {"terms": ["a", "log(time)"]}, "reads the outcome"),
        ({"site": TABLE["site"].mask(TABLE.index == 4, "Liver")}, {}, "differ only in how"),
        ({}, {"penalty": "lasso"}, "adaptive-lasso"),
        ({"day": "03/04/2020"}, {"split": 0.3, "split_by": "day"}, "day-first"),
    ],
)
def test_bad_input_names_its_cause(changes, options, message):
    with pytest.raises(tg.InputError, match=message):
        quick(TABLE.assign(**changes), **options)


@pytest.mark.parametrize("model", MODELS)
def test_a_lasso_that_selects_nothing_still_reports(model, tmp_path):
    with pytest.warns(tg.ResultWarning, match="No term was selected"):
        result = quick(
            terms=["e"], model=model, penalty="adaptive-lasso", bootstrap=20, perturbations=20
        )
    assert result.internal["apparent"][0] == 0.5
    result.save(tmp_path)
    assert list(pd.read_csv(tmp_path / "coefficients.csv")["coefficient"]) == [0]
    if model == "logistic":
        tg.write_report(result, tmp_path / "report.html")


def test_saving_spares_other_files(tmp_path):
    result = quick(terms=["b"], model="logistic")
    (tmp_path / "points.csv").write_text("mine")
    with pytest.raises(tg.InputError, match=r"already holds points\.csv"):
        result.save(tmp_path)
    assert (tmp_path / "points.csv").read_text() == "mine"


def test_the_commands(cli, tmp_path):
    TABLE.drop(columns=["exact", "response", "weight"]).to_csv(tmp_path / "p.csv", index=False)
    cli(
        "prognosis",
        "p.csv",
        "--time-unit",
        "month",
        "--penalty",
        "adaptive-lasso",
        "--validate",
        "p.csv",
        "--horizons=12",
        "--bootstrap=20",
        "--perturbations=20",
        "--out",
        "o",
    )
    found = pd.read_csv(tmp_path / "o" / "coefficients.csv").set_index("term")["coefficient"]
    assert list(found.index) == ["a", "b", "c", "d", "e", "site=lung", "site=node"]
    assert found["site=lung"] == 0 < found["a"]
    assert "External cohort: calibration" in (tmp_path / "o" / "report.html").read_text()
    cli("score", "o", "p.csv", "--out", "s", "--no-report")
    scores = [pd.read_csv(tmp_path / name / "predictions.csv")["score"][:240] for name in "os"]
    assert_allclose(*scores)


def test_the_command_reads_adam(cli, tmp_path):
    columns = {"PARAMCD": "OS", "AVAL": TABLE["time"], "CNSR": 1 - TABLE["event"], "B": TABLE["b"]}
    pd.DataFrame(columns).to_csv(tmp_path / "adtte.csv", index_label="USUBJID")
    cli(
        "prognosis",
        "adtte.csv",
        "--time-unit",
        "day",
        "--terms",
        "B",
        "--bootstrap",
        "0",
        "--no-report",
    )
    found = pd.read_csv(tmp_path / "prognosis" / "coefficients.csv")["coefficient"]
    assert_allclose(found, cox_of(TABLE[["b"]], TABLE["time"], TABLE["event"])[0])


@pytest.mark.validation
def test_public_cohorts(public_data):
    byar = tg.read_table(public_data / "byar_prostate" / "prostate.csv")
    terms = ["num_age", "fac_hx", "fac_pf", "num_hg", "num_sz", "num_sg", "num_ap"]
    result = develop(
        byar, terms, time_unit="month", penalty="adaptive-lasso", bootstrap=50, perturbations=50
    )
    assert result.resamples.failed == 0
    assert 0.58 < result.internal["corrected"][0] < result.internal["apparent"][0]
    folder = public_data / "loris_immunotherapy"
    terms = ["log1p(TMB)", "Systemic_therapy_history", "Albumin", "log(NLR)"]
    result = develop(
        folder / "Chowell_train.csv",
        terms,
        outcome="Response",
        external=folder / "Chowell_test.csv",
    )
    assert result.cohorts["external"].measures["lower"][0] > 0.6
