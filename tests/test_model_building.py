"""Selection, profiles, the bootstrap and predictions, on a model whose likelihood has a closed form.

Log sizes are linear in time with a normal intercept and slope, and deaths are exponential with no
link. So the likelihood is a multivariate normal one plus a Poisson one, here written a second time.
"""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import tgisim as tg
from tgisim.campaign import prepare_scenarios
from tgisim.cli import app
from tgisim.diagnostics import (
    bootstrap,
    covariate_effects,
    predict_patients,
    profile,
    score_predictions,
    select_covariates,
)
from tgisim.diagnostics._bootstrap import Resampling, resampled
from tgisim.diagnostics._prediction import _scores

N, TIMES = 240, np.array([0.0, 2, 4, 6])
DESIGN = np.column_stack([np.ones(4), TIMES])
CANDIDATES = ["baseline:x", "baseline:decoy", "death:x", "death:decoy", "death:site"]


def make_data():
    generator = np.random.default_rng(5)
    x, decoy = generator.normal(size=(2, N))
    site = generator.choice(["colon", "liver", "lung"], N)
    effects = generator.normal([4, 0.02], [0.5, 0.06], (N, 2)) + np.outer(x, [0.25, 0])
    logs = effects @ DESIGN.T + generator.normal(0, 0.1, (N, 4))
    death = generator.exponential(1 / (0.06 * np.exp(0.9 * (site == "liver"))))
    patients = pd.DataFrame({"id": range(N), "time": death.clip(max=24), "event": death < 24})
    patients = patients.assign(arm=np.arange(N) % 3 // 2, x=x, decoy=decoy, site=site)
    scans = pd.DataFrame(
        {"id": np.repeat(range(N), 4), "time": np.tile(TIMES, N), "size": np.exp(logs).ravel()}
    )
    seen = death[:, None] > TIMES
    return tg.read_trial(scans[seen.ravel()], patients, time_unit="month"), logs, seen


DATA, LOGS, SEEN = make_data()
TABLE = DATA.patients


def covariance_of(sd_baseline, sd_growth, error):
    return DESIGN * [sd_baseline**2, sd_growth**2] @ DESIGN.T + error**2 * np.eye(4)


def tumour_deviance(covariates, sd_growth=None):
    """-2 log-likelihood at its maximum, less a constant."""

    def deviance(p):
        covariance = covariance_of(p[2], sd_growth or p[3], p[4])
        residuals = LOGS - DESIGN @ p[:2] - (TABLE[covariates].to_numpy() @ p[5:])[:, None]
        return -2 * sum(
            stats.multivariate_normal.logpdf(
                residuals[SEEN.sum(axis=1) == k, :k], cov=covariance[:k, :k]
            ).sum()
            for k in range(1, 5)
        )

    return optimize.minimize(deviance, [4, 0.02, 0.5, 0.06, 0.1, *[0] * len(covariates)]).fun


def hazard_deviance(groups):
    totals = TABLE.groupby(groups)[["event", "time"]].sum()
    return -2 * (totals["event"] * np.log(totals["event"] / totals["time"])).sum()


@pytest.fixture(scope="module")
def base():
    parameters = {
        "baseline": tg.Parameter(sd="auto"),
        "growth": tg.Parameter(sd="auto", distribution="normal"),
        "kill": tg.Value(0, fixed=True),
    }
    error, hazards = tg.ResidualError(log="auto"), {"death": tg.Hazard("exponential")}
    return tg.fit(tg.Model("exponential", parameters, error=error, hazards=hazards), DATA)


@pytest.fixture(scope="module")
def selection(base):
    return select_covariates(base, CANDIDATES, screen=None)


def test_forward_selection_finds_the_true_effects_with_exact_likelihood_ratios(selection):
    assert set(selection.selected) == {"baseline:x", "death:site"}
    assert set(selection.fit.model.values) - set(selection.start.model.values) == {
        "baseline:x",
        "death:site=liver",
        "death:site=lung",
    }
    moves = selection.moves.set_index("term")
    exact = {
        "baseline:x": tumour_deviance([]) - tumour_deviance(["x"]),
        "death:site": hazard_deviance(np.zeros(N)) - hazard_deviance("site"),
    }
    for term, ratio in exact.items():
        assert abs(moves.loc[term, "statistic"] - ratio) < 4 * moves.loc[term, "mc_se"] < 2
    assert moves.loc["death:site", "threshold"] == pytest.approx(2 * np.log(N) + 2)
    wald = selection.steps.query("phase == 'backward'").set_index("term")["statistic"]
    assert wald["baseline:x"] == pytest.approx(
        selection.fit.wald_test("baseline:x").statistic, rel=0.1
    )


@pytest.mark.parametrize("exhaustive", [False, True])
def test_backward_elimination_agrees_without_compiling(base, selection, exhaustive):
    result = select_covariates(base, CANDIDATES, method="backward", exhaustive=exhaustive, seed=1)
    assert set(result.selected) == set(selection.selected)
    assert result.seconds["compile"] == 0
    assert len(result.moves) == 3
    assert result.steps["mc_se"].notna().all() == exhaustive


def test_noise_does_not_decide_a_close_step(base, selection):
    ratio = tumour_deviance([]) - tumour_deviance(["x"])
    for seed, margin in enumerate((-0.15, 0.15)):
        gain = ratio - np.log(N) + margin
        result = select_covariates(base, CANDIDATES, screen=None, bic_gain=gain, seed=seed)
        assert ("baseline:x" in result.selected) == (margin < 0)


def test_missing_covariates_are_refused_unless_imputed(base, selection):
    holes = TABLE.assign(decoy=TABLE["decoy"].mask(TABLE["decoy"].rank().isin([1, N])))
    start = dataclasses.replace(base, data=dataclasses.replace(DATA, patients=holes))
    with pytest.raises(tg.InputError, match=r"decoy is missing for patient .* --impute"):
        select_covariates(start, CANDIDATES)
    with pytest.raises(tg.InputError, match="Did you mean 'growth'"):
        select_covariates(base, ["grwth:x"])
    with pytest.raises(tg.InputError, match="time is an outcome"):
        select_covariates(base, ["death:log(time)"])
    result = select_covariates(start, ["growth:decoy"], impute=True, screen=1e-6)
    assert "decoy was missing for 2 patients" in result.notes[0]
    assert result.steps["decision"].tolist() == ["screened out"]


def test_the_forest_is_the_effect_at_the_percentiles(selection):
    table = covariate_effects(selection.fit).to_frame()
    low, middle = np.percentile(TABLE["x"], [5, 50])
    row = selection.fit.to_frame().set_index("parameter").loc["baseline:x"]
    expected = np.exp(row[["estimate", "upper", "lower"]].to_numpy(float) * (low - middle))
    assert table.loc[0, ["estimate", "lower", "upper"]].tolist() == pytest.approx(expected)
    rates = TABLE.groupby("site")["event"].sum() / TABLE.groupby("site")["time"].sum()
    liver = table.set_index("contrast").loc["liver against colon"]
    assert liver["measure"] == "hazard ratio"
    assert liver["estimate"] == pytest.approx(rates["liver"] / rates["colon"], rel=0.02)


def test_profile_limits_are_where_the_exact_likelihood_has_fallen(base):
    result = profile(base, ["death_rate", "sd_growth"])
    limits, top = result.to_frame().set_index("parameter"), tumour_deviance([])
    deaths, exposure = TABLE["event"].sum(), TABLE["time"].sum()
    for side in ("lower", "upper"):
        expected = limits.loc["death_rate", side] * exposure
        ratio = 2 * (deaths * np.log(deaths / expected) - deaths + expected)
        assert ratio == pytest.approx(3.84, abs=0.3)
        assert tumour_deviance([], limits.loc["sd_growth", side]) - top == pytest.approx(
            3.84, abs=0.5
        )
    own = base.to_frame().set_index("parameter").loc[limits.index, ["lower", "upper"]]
    np.testing.assert_allclose(limits[["wald_lower", "wald_upper"]], own)
    assert result.plot().axes


def test_bootstrap_errors_agree_with_asymptotic_ones(base):
    result = bootstrap(base, replicates=120, seed=2)
    assert result.table["converged"].all()
    summary = result.summary()
    # An SD from 120 draws has an error of 6.5%, and the asymptotic errors have some of their own.
    np.testing.assert_allclose(summary["se"], summary["asymptotic_se"], rtol=0.25)
    assert (abs(summary["median"] - summary["estimate"]) < 0.5 * summary["se"]).all()
    assert list(result.draws()) == list(base.covariance)


def test_a_refit_is_the_maximum_of_its_stratified_resample(base):
    counts = Resampling(base, TABLE["arm"].astype(int), 7, "float32").counts(1)
    again = resampled(DATA, counts).patients
    assert again["arm"].value_counts().to_dict() == {"0": 160, "1": 80}
    rate = bootstrap(base, replicates=2, seed=7).table["death_rate"][1]
    assert rate == pytest.approx(again["event"].sum() / again["time"].sum(), rel=0.005)


def test_a_bootstrap_resumes_shards_and_distributes_to_the_same_table(base, tmp_path):
    from distributed import Client

    whole = bootstrap(base, replicates=6, threads=1).table
    bootstrap(base, replicates=6, shard=(2, 2), out=tmp_path / "other")
    bootstrap(base, replicates=2, out=tmp_path / "run", threads=2)
    (tmp_path / "run/chunks/0-1-2.npz").write_text("cut short")
    with pytest.warns(tg.ResultWarning, match="Damaged"):
        joined = bootstrap(base, replicates=6, out=tmp_path / "run", include=[tmp_path / "other"])
    assert joined.seconds["compile"] == 0
    pd.testing.assert_frame_equal(joined.table, whole)
    with Client(
        processes=False, n_workers=1, dashboard_address=None, set_as_default=False
    ) as client:
        pd.testing.assert_frame_equal(bootstrap(base, replicates=6, client=client).table, whole)
    with pytest.raises(tg.InputError, match="another seed"):
        bootstrap(base, replicates=6, seed=1, out=tmp_path / "run")


def test_a_fit_by_stages_is_resampled_in_full(base):
    staged = tg.fit(base.model, DATA, route="sequential")
    joint, again = (bootstrap(each, replicates=1, seed=7).table for each in (base, staged))
    assert again["converged"].all()
    assert again["death_rate"][0] == pytest.approx(joint["death_rate"][0], rel=0.005)


def test_failed_refits_are_listed_and_left_out(base):
    one_death = TABLE.assign(event=TABLE.index == TABLE.index[TABLE["event"]][0])
    rare = tg.fit(base.model, dataclasses.replace(DATA, patients=one_death))
    with pytest.warns(tg.ResultWarning, match="Refits failed"):
        result = bootstrap(rare, replicates=8)
    assert result.failures["problem"].str.contains("no event").all()
    assert 0 < len(result.draws()) == 8 - len(result.failures)


RATES = 0.06 * np.exp(0.2 * np.floor(2 * TABLE["x"]) + 0.9 * (TABLE["site"] == "liver"))


@pytest.fixture(scope="module")
def prognostic(base):
    """The fit, with a hazard that gives each patient their own of `RATES`."""
    effects = [tg.Effect("floor(2 * x)", 0.2), tg.Effect("site", 0.9, level="liver")]
    hazards = {"death": tg.Hazard("exponential", {"rate": 0.06}, effects=effects)}
    levels = {**base.model.levels, "site": ["colon", "liver", "lung"]}
    return dataclasses.replace(base, model=base.model.replace(hazards=hazards, levels=levels))


def test_predictions_are_the_conditional_normal_and_use_nothing_later(prognostic):
    values, ids = prognostic.model.values, TABLE.index[TABLE["time"] > 6][:8]
    options = {"landmark": 4, "patients": ids, "times": [10], "uncertainty": False}
    result = predict_patients(prognostic, draws=1000, **options)
    mean = np.log(values["baseline"]) + values["growth"] * np.append(TIMES[:3], 10)
    seen = covariance_of(values["sd_baseline"], values["sd_growth"], values["error_log"])[:3, :3]
    between = values["sd_baseline"] ** 2 + 10 * TIMES[:3] * values["sd_growth"] ** 2
    slope = np.linalg.solve(seen, between)
    centre = mean[3] + (LOGS[ids.astype(int), :3] - mean[:3]) @ slope
    variance = values["sd_baseline"] ** 2 + 100 * values["sd_growth"] ** 2 - between @ slope
    future = np.log(result.sizes.query("time == 10").select_dtypes(float))
    np.testing.assert_allclose(future["size"], centre, atol=0.2 * variance**0.5)
    for side, extra in (("", 0), ("scan_", values["error_log"] ** 2)):
        width = (future[f"{side}upper"] - future[f"{side}lower"]).mean()
        assert width == pytest.approx(3.92 * (variance + extra) ** 0.5, rel=0.04)
    alive = result.survival.query("time == 10")["survival"]
    np.testing.assert_allclose(alive, np.exp(-6 * RATES[ids]), rtol=1e-4)
    assert result.scans["time"].max() == 4
    assert result.plot().axes
    alone = tg.read_trial(
        DATA.scans[DATA.scans["id"] == ids[0]].query("time <= 4"),
        TABLE.loc[ids[:1], ["x", "site"]].rename_axis("id").reset_index(),
        time_unit="month",
    )
    new = predict_patients(prognostic, alone, times=[10], draws=200).sizes.iloc[-1]
    assert np.log(new["size"]) == pytest.approx(centre[0], abs=0.3 * variance**0.5)
    with pytest.raises(tg.InputError, match="has died"):
        predict_patients(prognostic, patients=TABLE.index[TABLE["event"]][:1])


def weighted_scores(time, event, risk, horizon):
    """Graf's Brier score and Uno's AUC, pair by pair. At one time, deaths come before losses."""

    def still_followed(losses):
        counts = [((time == t) & ~event).sum() for t in losses]
        return np.prod(
            [1 - n / (n + (time > t).sum()) for t, n in zip(losses, counts, strict=True)]
        )

    losses, cases = np.unique(time[~event]), event & (time <= horizon)
    controls = ~cases & (time >= horizon)
    weights = np.array([1 / still_followed(losses[losses < t]) for t in time[cases]])
    control_weight = 1 / still_followed(losses[losses < horizon])

    def brier(risk):
        errors = weights @ (1 - risk[cases]) ** 2 + control_weight * (risk[controls] ** 2).sum()
        return errors / len(time)

    ordered = (1 + np.sign(risk[cases, None] - risk[controls])).mean(axis=1) / 2
    curve = stats.ecdf(stats.CensoredData.right_censored(time, ~event))
    observed = float(curve.cdf.evaluate(horizon))
    return {
        "at_risk": len(time),
        "deaths": cases.sum(),
        "auc": weights @ ordered / weights.sum() if cases.any() else np.nan,
        "brier": brier(risk),
        "brier_null": brier(np.full(len(time), observed)),
        "observed": observed,
        "predicted": risk.mean(),
    }


@pytest.mark.parametrize("follow_up", ["complete", "censored", "tied", "one time", "no deaths"])
def test_landmark_scores_are_weighted_for_censoring(prognostic, follow_up):
    later = TABLE.query("time > 3")
    time, event = later["time"], later["event"] & (follow_up != "no deaths")
    if follow_up != "complete":
        lost = 3 + np.random.default_rng(1).exponential(12, len(later))
        time, event = np.minimum(time, lost), event & (time <= lost)
    time = {"tied": np.ceil(time), "one time": time.mask(event, 8)}.get(follow_up, time)
    columns = [x.to_numpy() for x in (time - 3, event, 1 - np.exp(-10 * RATES[later.index]))]
    found, expected = _scores(*columns, 10), weighted_scores(*columns, 10)
    assert found == pytest.approx({name: expected[name] for name in found}, nan_ok=True)

    # From end to end, on few enough patients to share the predictions' compilation.
    patients = later.assign(time=time, event=event).head(16)
    scans = DATA.scans[DATA.scans["id"].isin(patients.index)]
    data = dataclasses.replace(DATA, patients=patients, scans=scans)
    row = score_predictions(prognostic, data, landmarks=[3], horizon=10, draws=200).iloc[0]
    expected = weighted_scores(*(x[:16] for x in columns), 10)
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=1e-4, nan_ok=True)


def test_one_patient_is_too_few_to_resample(base):
    one = dataclasses.replace(DATA, patients=TABLE.head(1), scans=DATA.scans.query("id == '0'"))
    with pytest.raises(tg.InputError, match="the number of patients is 1,"):
        bootstrap(dataclasses.replace(base, data=one))


def test_too_large_a_prediction_is_refused_before_any_work(base):
    with pytest.raises(tg.InputError, match="too many for memory"):
        predict_patients(base, times=np.linspace(0, 20, 10**6))
    with pytest.raises(tg.InputError, match="draws must be"):
        score_predictions(base, landmarks=[3], horizon=10, draws=10**12)


def test_the_commands(base, selection, tmp_path, monkeypatch):
    def run(*arguments):
        """In this process, which has the kernels already."""
        app(list(map(str, arguments)), standalone_mode=False)

    monkeypatch.chdir(tmp_path)
    base.save(tmp_path / "fit")
    bootstrap(base, replicates=2, out=tmp_path / "bootstrap")
    run("bootstrap", "fit", "--replicates", 3)
    table = pd.read_csv(tmp_path / "bootstrap/bootstrap.csv")
    assert list(table) == ["replicate", "converged", *base.model.values]
    assert table["replicate"].tolist() == [0, 1, 2]
    study = tmp_path / "study.toml"
    study.write_text('fit = "fit"\n[uncertainty]\ndraws = "bootstrap/bootstrap.csv"')
    loaded = tg.load_study(study)
    prepared = prepare_scenarios(loaded.model, loaded.design, None, loaded.uncertainty)["base"]
    np.testing.assert_allclose(prepared.protocol.values, table[list(base.model.values)])
    study.write_text('fit = "fit"\n[population]\npool = "fit/individuals.csv"')
    with pytest.raises(tg.InputError, match=r"population: .* Add a \[design\]"):
        tg.load_study(study)

    run("covariates", "fit", "--candidates", ",".join(CANDIDATES), "--screen", 1)
    assert (
        tg.load_fit(tmp_path / "covariates").model.values.keys()
        == selection.fit.model.values.keys()
    )
    assert "liver against colon" in (tmp_path / "covariates/report.html").read_text()

    run("check", "fit", "--by", "x", "--vpc-only", "--no-report")
    assert pd.read_csv(tmp_path / "check/vpc.csv")["stratum"].nunique() == 3
    assert json.loads((tmp_path / "check/check.json").read_text())["stop_at_progression"] == 0
    with pytest.raises(tg.InputError, match="already holds"):
        run("covariates", "fit", "--candidates", "x", "--out", "fit")
