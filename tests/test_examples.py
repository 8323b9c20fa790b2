"""The examples, at a small size."""

import runpy

import pytest
from conftest import ROOT

import tgisim as tg
from tgisim.campaign import prepare_scenarios


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_stricter_immune_cell_cutoffs_gain_more_than_tumour_cell_ones():
    table, subgroups = example("pdl1_cutoffs")["run"](replicates=128)
    immune, tumour = (table.filter(like=marker, axis=0) for marker in ("pdl1_ic", "pdl1_tc"))
    for gain in ("shrinkage_30_gain", "survival_1y_gain"):
        assert immune[gain].is_monotonic_increasing and (immune[gain] > 0).all()
    assert (immune.shrinkage_30_gain.to_numpy() > tumour.shrinkage_30_gain.to_numpy()).all()
    assert tumour.survival_1y_gain.is_monotonic_increasing
    assert subgroups["median"]["survival_1y[liver]"] < subgroups["median"]["survival_1y[no liver]"]


def test_a_scenario_without_uncertainty_holds_every_parameter():
    study = tg.load_study(ROOT / "examples" / "pdl1_phase3.toml")
    scenarios = prepare_scenarios(study.model, study.design, study.scenarios, study.uncertainty)
    power, assurance = (
        scenarios[f"{x} pdl1_ic >= 25"].protocol.values for x in ("power", "assurance")
    )
    assert (power == list(study.model.values.values())).all()
    assert sorted(assurance.std(axis=0))[-2:] == pytest.approx([0.1, 0.3], rel=0.03)


@pytest.mark.validation
def test_regrowth_beats_a_single_exponential_on_real_lesions(public_data):
    data = example("rank_kinetics")["read_arm"](public_data)
    table = tg.compare_fits(
        {name: tg.fit(tg.build_model(name, loq=5), data) for name in ("exponential", "stein")}
    )
    assert table.converged.all() and table.model.tolist() == ["stein", "exponential"]
    assert table.delta_bic[1] > 20
