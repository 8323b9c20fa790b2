"""Designs against Schoenfeld's formula, gsDesign and cases worked by hand."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tgisim as tg
from tgisim.trial._boundaries import boundaries, spent_alpha

REFERENCE = json.loads((Path(__file__).parent / "reference" / "trial_statistics.json").read_text())
EXPONENTIAL = tg.Model(
    "exponential",
    {"baseline": 50, "growth": 0.02, "kill": 0},
    error=tg.ResidualError(additive=1),
    hazards={
        "death": tg.Hazard(
            "exponential", {"rate": 0.05}, effects=[tg.Effect("arm", math.log(0.75))]
        )
    },
    time_unit="month",
)
EVENT_DRIVEN = tg.Design(
    patients=500, arms=["control", "active"], accrual=18, looks=tg.Cut(events=400), quantities={}
)


def assert_share(values, expected, slack=0.0):
    error = math.sqrt(expected * (1 - expected) / len(values))
    assert abs(np.mean(values) - expected) < 3 * error + slack


def trial_of(**columns):
    patients = pd.DataFrame(columns).rename_axis("id").reset_index()
    return tg.read_trial(patients[["id"]].assign(time=0, size=50), patients, time_unit="day")


def analysed(data, look):
    return tg.analyse_trial(data, tg.Design(patients=1, looks=look, quantities={}))


def test_power_and_assurance_agree_with_schoenfeld():
    z = -math.log(0.75) * math.sqrt(400 / 4) - 1.96
    assert_share(
        tg.simulate(EXPONENTIAL, EVENT_DRIVEN, replicates=10_000).to_frame().success,
        stats.norm.cdf(z),
        0.005,
    )
    model = EXPONENTIAL.fix("death_rate")
    draws = tg.draw_parameters(model, {"death:arm": 0.15, "death_rate": 0.01})
    assert list(draws) == ["death:arm"]
    trials = tg.simulate(
        model,
        EVENT_DRIVEN,
        replicates=10_000,
        uncertainty=draws,
        scenarios={"base": {}, "null": {"death:arm": 0}},
    )
    success = trials.to_frame().set_index("scenario").success
    assert_share(success["base"], stats.norm.cdf(z / math.hypot(1, 1.5)), 0.005)
    assert_share(success["null"], 0.025)


def test_every_drawn_covariance_is_positive_definite():
    model = tg.load_study("durvalumab").model
    draws = tg.draw_parameters(
        model, {"corr_growth_kill": 0.3, "corr_growth_delay": 0.3, "sd_kill": 0.5}, n=2000
    )
    assert (draws.corr_growth_kill**2 + draws.corr_growth_delay**2 < 1).all() and (
        draws.sd_kill > 0
    ).all()
    with pytest.raises(tg.InputError, match="impossible correlations"):
        tg.load_study("durvalumab").simulate(
            uncertainty=pd.DataFrame({"corr_growth_kill": [0.5, 0.95]})
        )


@pytest.mark.parametrize(
    ("spending", "name"), [("obrien-fleming", "obrien-fleming"), ("pocock", "pocock"), (-4, "-4")]
)
def test_boundaries_agree_with_gsdesign(spending, name):
    timing = np.array(REFERENCE["timing"])
    found = boundaries(
        np.float32(spent_alpha(spending, 0.025, timing)), np.float32(timing[:, None])
    )
    assert found.ravel().tolist() == pytest.approx(REFERENCE["boundaries"][name], abs=1e-4)
    assert REFERENCE["boundaries"]["obrien-fleming"] == pytest.approx(
        REFERENCE["rpact_obrien_fleming"], abs=1e-5
    )


def test_a_group_sequential_design_stops_as_gsdesign_says_and_spends_its_alpha():
    looks = [tg.Cut(events=120, futility_hazard_ratio=99), tg.Cut(events=210), tg.Cut(events=300)]
    scenarios = {
        "effect": {},
        "null": {"death:arm": 0},
        "futile": {"death:arm": 0, "looks.1.futility_hazard_ratio": 1},
    }
    table = tg.simulate(
        EXPONENTIAL, EVENT_DRIVEN.replace(looks=looks), scenarios=scenarios, replicates=10_000
    ).to_frame()
    effect, null, futile = (table[table.scenario == name] for name in scenarios)
    for look, expected in enumerate(
        REFERENCE["crossing_at_hazard_ratio_0.75_of_300_events"], start=1
    ):
        assert_share(effect[f"efficacy_look{look}"], expected, 0.005)
    assert_share(null.success, 0.025)
    assert_share(futile.futility_look1, 0.5)
    assert (futile.events[futile.futility_look1 == 1] == 120).all()
    assert (
        effect.duration[effect.efficacy_look2 == 1] == effect.date_look2[effect.efficacy_look2 == 1]
    ).all()


def test_the_event_that_triggers_a_cut_counts():
    assert (
        analysed(trial_of(entry=[0.7, 0.0], time=[0.1, 5], event=[1, 1]), tg.Cut(events=1)).events
        == 1
    )
    data = trial_of(entry=[0, 1, 2, 9], time=[4, 3, 5, 1], event=[1, 1, 1, 1])
    result = analysed(data, tg.Cut(events=1))
    assert (result.duration, result.events, result.patients, result.target_reached) == (4, 2, 3, 1)
    known = tg.as_known_at(data, 4).patients
    assert (known.time.tolist(), known.event.tolist()) == ([4, 3, 2], [True, True, False])
    unreachable = analysed(data, tg.Cut(events=5))
    assert (unreachable.target_reached, unreachable.events, unreachable.duration) == (0, 4, 10)
    assert analysed(data, tg.Cut(events=1, follow_up=0.5, latest=20)).duration == 9.5


@pytest.mark.parametrize("order", [1, -1])
def test_a_cut_counts_the_events_of_its_own_subgroup(order):
    marker = ["positive"] * 3 + ["negative"] * 3
    data = trial_of(entry=0, time=[2, 5, 9, 1, 3, 4][::order], event=1, marker=marker[::order])
    assert analysed(data, tg.Cut(events=2, within="marker == 'positive'")).duration == 5


def test_an_unreachable_target_is_flagged_and_stays_in_the_denominator():
    summary = tg.simulate(
        EXPONENTIAL, EVENT_DRIVEN.replace(looks=tg.Cut(events=501)), replicates=50
    ).summary()
    summary = summary.set_index("quantity")
    assert summary["mean"]["target_reached"] == 0 and summary.replicates["success"] == 50


@pytest.fixture(scope="module")
def enriched():
    covariates = {
        "score": tg.Covariate("uniform", lower=0, upper=100),
        "site": tg.Covariate("categorical", shares={"a": 0.3, "b": 0.7}),
    }
    design = tg.Design(
        patients=100,
        population=tg.draw_population(covariates),
        arms={"control": 1, "low": 1, "high": 2},
        block_strata="site",
        accrual=tg.Accrual(rates=[5, 20], changes=[4]),
        scans=tg.Scans(every=2, window=0.25, missed=0.2),
        follow_up=12,
        subgroups={"top": "score >= 75"},
        quantities={"alive": tg.Quantity("survival", time=12)},
    )
    return tg.simulate(
        EXPONENTIAL,
        design,
        scenarios=tg.cutoffs("score", [0, 75]),
        replicates=1000,
        keep_patients=True,
    )


def test_a_sweep_is_plotted_against_its_cutoff(enriched):
    success = enriched.to_frame().groupby("scenario", sort=False).success.mean()
    panel = next(axes for axes in enriched.plot().axes if axes.get_title("left") == "success")
    assert panel.get_xlabel() == "score>="
    assert panel.lines[0].get_xydata() == pytest.approx(np.column_stack([[0, 75], success]))


def test_a_subgroups_size_is_random_and_the_total_is_not(enriched):
    table = enriched.to_frame().query("scenario == 'score>=0'")
    assert (table.patients == 100).all()
    assert table["patients[top]"].mean() == pytest.approx(25, abs=0.45)
    assert table["patients[top]"].std() == pytest.approx(4.33, abs=0.3)
    assert table["alive_high[top]"].mean() == pytest.approx(math.exp(-0.05 * 0.75 * 12), abs=0.015)


def test_a_stricter_cutoff_screens_more_and_accrues_more_slowly(enriched):
    overview = enriched.overview("screened").set_index("scenario")
    last_entry = (
        enriched.patients()
        .groupby(["scenario", "replicate"])
        .entry.max()
        .groupby("scenario")
        .mean()
    )
    assert overview.prevalence.tolist() == [1, 0.25] and overview.pool_eligible.tolist() == [
        20_000,
        5000,
    ]
    assert overview.screened.tolist() == pytest.approx([100, 400], rel=0.01)
    assert last_entry.tolist() == pytest.approx([4 + 80 / 20, 4 + 380 / 20], rel=0.01)


def test_blocks_balance_each_stratum_and_several_arms_share_alpha(enriched):
    patients = enriched.patients()
    groups = patients.assign(high=patients.arm == "high").groupby(
        ["scenario", "replicate", "site"], observed=True
    )
    place, lead = groups.cumcount() + 1, groups.high.cumsum()
    assert (2 * lead == place)[place % 4 == 0].all()
    assert patients.arm[patients.id == 1].value_counts(normalize=True)["high"] == pytest.approx(
        0.5, abs=0.05
    )
    table = enriched.to_frame()
    assert table.success.equals(np.maximum(table.success_low, table.success_high))
    assert table.success_high.astype(bool).equals(table.p_value_high <= 0.0125)


def test_visits_keep_to_their_windows_and_some_are_missed(enriched):
    scans, patients = enriched.scans(), enriched.patients()
    offsets = (scans.time + 1) % 2 - 1
    assert 0.24 < offsets.abs().max() <= 0.25
    assert scans.time.between(1, 3).sum() / (patients.time > 2).sum() == pytest.approx(
        0.8, abs=0.005
    )


def test_a_hierarchy_only_opens_once_the_test_before_it_is_won():
    study = tg.load_study("imvigor211")
    tests = {
        "ic23": tg.Test(within="pdl1_level == 2"),
        "ic123": tg.Test(within="pdl1_level >= 1"),
        "itt": tg.Test(),
    }
    table = tg.simulate(study.model, study.design.replace(tests=tests), replicates=500).to_frame()
    won = [table.p_value <= 0.025, table.p_value_ic123 <= 0.025, table.p_value_itt <= 0.025]
    assert table.success_itt.astype(bool).equals(won[0] & won[1] & won[2])
    assert (
        table.success.equals(table.success_ic23)
        and 0 < table.success_itt.mean() < won[2].mean() - 0.2
    )


def test_a_sweep_compiles_once():
    tg.simulate(EXPONENTIAL, EVENT_DRIVEN, replicates=1)
    sweep = tg.grid(
        {"death:arm": np.linspace(-0.5, 0, 5), "looks.1.events": [200, 300]},
        patients=[400, 425, 450, 475, 500],
    )
    trials = tg.simulate(EXPONENTIAL, EVENT_DRIVEN, scenarios=sweep, replicates=100)
    assert len(trials.scenarios) == 50 and trials.seconds["compile"] == 0
    # Shared random numbers make a difference between neighbours far more precise than either.
    first, second = trials.scenarios[0], trials.scenarios[10]
    paired = trials.contrast("hazard_ratio", first).set_index("scenario").mc_se[second]
    assert paired < trials.overview("hazard_ratio").hazard_ratio_mc_se[0] / 2


def test_the_fewest_events_are_schoenfelds():
    choice = tg.required_size(EXPONENTIAL, EVENT_DRIVEN, vary="events", power=0.8)
    assert choice.chosen["events"] == pytest.approx(
        4 * ((1.96 + 0.8416) / math.log(0.75)) ** 2, rel=0.05
    )
    assert choice.confirmed and choice.figures["mc_se"] <= 0.005
    assert choice.figures["power"] == pytest.approx(0.8, abs=0.02)
    with pytest.raises(tg.InputError, match="power is only"):
        tg.required_size(EXPONENTIAL, EVENT_DRIVEN, vary="events", power=0.95)


def test_the_cheapest_design_that_meets_a_constraint():
    vary = {"patients": [400, 450, 500], "looks.1.events": [250, 300, 350, 400]}
    choice = tg.optimise_design(
        EXPONENTIAL,
        EVENT_DRIVEN,
        vary=vary,
        cost="patients + duration",
        constraints=["success >= 0.74"],
    )
    # Schoenfeld gives 70% at 300 events and 77% at 350.
    assert choice.chosen == {"patients": 400, "looks.1.events": 350} and choice.confirmed
    assert (choice.search.replicates < 4000).any()


def test_the_design_command(cli, tmp_path):
    cli(
        "design",
        "imvigor211",
        "--vary",
        "patients",
        "--power",
        0.8,
        "--mc-se",
        0.015,
        "--out",
        "out",
    )
    result = json.loads((tmp_path / "out" / "design.json").read_text())
    # 900 patients give 74%.
    assert 950 < result["patients"] < 1200 and result["mc_se"] <= 0.015
    assert result["power"] == pytest.approx(0.8, abs=0.06)
