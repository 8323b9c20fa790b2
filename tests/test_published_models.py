"""The bundled published models, against their printed equations and independent simulations."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tgisim as tg

WEEKS_A_MONTH = 365.25 / 12 / 7
# The printed growth and kill rates, per week.
STRUEMPER_RATES = {
    "chemotherapy": (0.01822, 0.03566),
    "pembrolizumab": (0.00651, 0.01700),
    "pembrolizumab_chemotherapy": (0.01153, 0.03499),
    "dostarlimab": (0.008105, 0.01615),
    "dostarlimab_chemotherapy": (0.008845, 0.03504),
}
STRUEMPER_REFERENCE = {
    "lesions": 2,
    "ldh": 225.5,
    "pdl1": 0,
    "albumin": 39.4,
    "protein": 71,
    "nlr": 4.1,
}


def patients_of(name, replicates, **changes):
    """Simulated patients, followed until nearly all have died."""
    study = tg.load_study(name)
    design = study.design.replace(scans=(), follow_up=1e6, **changes)
    trials = tg.simulate(study.model, design, replicates=replicates, keep_patients=True)
    return trials.patients()


def assert_standard_normal(z):
    assert stats.kstest(z, "norm").pvalue > 0.001


def test_struemper_gives_the_population_medians_at_reference_values():
    """The medians are over patients' random effects; the typical patient lives a tenth longer."""
    # As many rows as the study's own pool, so that this shares a compilation with the next test.
    pool = pd.DataFrame(STRUEMPER_REFERENCE, range(20_000))
    patients = patients_of("struemper2025", 256, population=pool)
    months = patients.groupby("arm").time.median() / WEEKS_A_MONTH
    expected = {"pembrolizumab": 24.0, "chemotherapy": 9.6, "pembrolizumab_chemotherapy": 15.0}
    assert months[list(expected)].to_dict() == pytest.approx(expected, rel=0.025)


def test_struemper_patients_follow_the_printed_equations():
    p = patients_of("struemper2025", 64)
    growth, kill = np.array([STRUEMPER_RATES[arm] for arm in p.arm]).T
    lesions, pdl1 = p.lesions.astype(float), p.pdl1 * (p.arm != "chemotherapy")
    skewed = np.log(p.growth / (growth * (p.ldh / 225.5) ** 0.474))
    etas = np.array(
        [
            np.log(p.baseline / (86.07 * (1 + 0.288 * (lesions - 3)))),
            np.log1p(-0.3744 * skewed) / -0.3744,
            np.log(p.kill / kill) - 0.00902 * pdl1,
        ]
    )
    omega = [[0.2645, 0.01911, -0.06367], [0.01911, 0.8715, 0.1504], [-0.06367, 0.1504, 0.9174]]
    assert np.cov(etas) == pytest.approx(np.array(omega), abs=0.02)
    assert pd.DataFrame(etas.T).groupby(p.arm).mean().abs().max(axis=None) < 0.035

    time_to_growth = np.maximum(np.log(p.kill / p.growth) / (p.kill + p.growth), 0)
    mean = (
        6.94
        - 6.91 * p.growth / (p.growth + 0.109)
        - 0.00366 * (p.baseline - 100)
        + 0.0124 * (time_to_growth - 39.9)
        + 0.0452 * (p.albumin - 39.4)
        + 0.0194 * (p.protein - 71)
        - 0.0141 * (p.nlr - 4.1)
    )
    assert_standard_normal(((np.log(7 * p.time) - mean) / np.exp(-0.331))[mean < 12])


def test_claret_gives_the_time_to_growth_and_the_survival_of_ever_smokers():
    p = patients_of("claret2014", 128)
    time_to_growth = np.log(p.kill / p.growth) / p.decay
    assert time_to_growth.median() == pytest.approx(105, rel=0.025)
    assert (time_to_growth <= -100).mean() == pytest.approx(0.004, abs=0.0015)
    # With Asian patients in the trial's proportion.
    assert p.time[p.ever_smoker == 1].median() == pytest.approx(370, rel=0.025)

    mean = (
        1.079
        - 0.00197 * p.baseline
        + 0.97695 * np.log(np.maximum(time_to_growth + 100, 1))
        + 0.319 * p.asian
        - 0.264 * p.ever_smoker
    )
    assert_standard_normal((np.log(p.time) - mean) / np.exp(-0.24))


@pytest.mark.parametrize("name", ["struemper2025", "claret2014"])
def test_a_published_model_says_what_is_second_hand_and_what_is_ours(name):
    notes = " ".join(tg.load_study(name).notes)
    assert "second-hand" in notes and "assumed" in notes
