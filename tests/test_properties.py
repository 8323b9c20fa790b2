"""What must hold of any simulation, however it is spelt and however extreme it is."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tgisim as tg

ARMS = ["control", "active"]
RATES = {"growth": 0.003, "kill": 0.008, "decay": 0.01}


def study(unit="day", days=1, arms=ARMS):
    """One trial, in a unit that is this many days long."""
    parameters = {name: tg.Parameter(rate * days, sd=0.6) for name, rate in RATES.items()}
    death = tg.Hazard(
        "weibull",
        {"shape": 1.3, "scale": 600 / days},
        links={"size": 0.008},
        effects=[tg.Effect("arm", -0.4)],
    )
    model = tg.Model(
        "stgi",
        {"baseline": tg.Parameter(60, sd=0.5), **parameters},
        error=tg.ResidualError(additive=1, proportional=0.05),
        hazards={"death": death},
        time_unit=unit,
    )
    design = tg.Design(
        patients=120,
        arms=arms,
        accrual=300 / days,
        scans=tg.Scans(every=63 / days),
        looks=tg.Cut(events=70, latest=900 / days),
        loss_per_year=0.05,
        quantities={"median": tg.Quantity("median"), "response": tg.Quantity("response")},
    )
    return model, design


@pytest.fixture(scope="module")
def plain():
    return tg.simulate(*study(), replicates=64).to_frame()


def test_the_time_unit_and_the_arms_labels_change_only_units_and_labels(plain):
    other = tg.simulate(*study("week", 7, ["zeta", "alpha"]), replicates=64).to_frame()
    other.columns = other.columns.str.replace("zeta", "control").str.replace("alpha", "active")
    other[other.filter(regex="median|duration").columns] *= 7
    pd.testing.assert_frame_equal(other, plain, rtol=2e-3)


def factor(decades):
    return st.floats(-decades, decades).map(lambda power: 10**power)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    st.fixed_dictionaries(
        dict.fromkeys([*RATES, "baseline", "death_scale", "death:size"], factor(5))
        | dict.fromkeys(["death_shape", "sd_growth", "error_proportional"], factor(1.3))
    )
)
def test_survival_stays_a_falling_probability_at_extreme_values(factors):
    model, design = study()
    extreme = model.with_values({name: x * model.values[name] for name, x in factors.items()})
    trials = tg.simulate(extreme, design, replicates=8)
    table, bands = trials.to_frame(), trials.survival_bands()
    assert (table.failed == 0).all()
    assert table.success.isin([0, 1]).all() and table.events.between(0, 120).all()
    assert table.response.dropna().between(0, 1).all()
    assert bands[["lower", "median", "upper"]].stack().between(0, 1).all()


def test_a_trial_of_one_patient_or_of_no_events_has_no_success(plain):
    model, design = study()
    with pytest.raises(tg.InputError, match="death_scale is beyond the limit"):
        tg.simulate(model.with_values({"death_scale": 1e30}), design)
    immortal = {"death_scale": 1e12, "death:size": 0}
    scenarios = {"full": {}, "one": {"patients": 1}, "immortal": immortal}
    trials = tg.simulate(model, design, scenarios=scenarios, replicates=64)
    table = trials.to_frame().set_index("scenario")
    assert table.success["full"].tolist() == plain.success.tolist()
    for name in ("one", "immortal"):
        assert (table.success[name] == 0).all() and (table.target_reached[name] == 0).all()
        assert not np.isfinite(np.log(table.hazard_ratio[name])).any()
    for _, band in trials.survival_bands().groupby(["scenario", "arm"]):
        assert band["median"].is_monotonic_decreasing


def test_events_that_are_all_tied_show_no_difference():
    ids = range(40)
    data = tg.read_trial(
        pd.DataFrame({"id": ids, "time": 0, "size": 50}),
        pd.DataFrame({"id": ids, "time": 100, "event": 1, "arm": ARMS * 20}),
        time_unit="day",
        control="control",
    )
    result = tg.analyse_trial(data, tg.Design(patients=40, arms=ARMS))
    assert (result.success, result.hazard_ratio, result.median_survival) == (0, 1, 100)


def test_sizes_beyond_memory_are_refused_before_any_work(joint_fit):
    model, design = study()
    with pytest.raises(tg.InputError, match="too many for memory"):
        tg.simulate(model, design, replicates=2 * 10**9)
    with pytest.raises(tg.InputError, match="from 1 to 2,000,000"):
        design.replace(patients=10**9)
    with pytest.raises(tg.InputError, match="from 1 to 1,000,000"):
        joint_fit.draws(10**10)
    ids = np.concatenate([np.zeros(1900, int), np.arange(1, 30_000)])
    times = np.concatenate([np.arange(1900), np.zeros(29_999)])
    data = tg.read_trial(pd.DataFrame({"id": ids, "time": times, "size": 50}), time_unit="day")
    with pytest.raises(tg.InputError, match="too many for memory"):
        tg.fit(tg.build_model("stgi"), data)
