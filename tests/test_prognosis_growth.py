"""Growth rates and hyperprogression."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import tgisim as tg
from tgisim.prognostic import doubling_time, hyperprogression, simulate_hyperprogression

SIZES = {
    "fast": (40, 44, 70),
    "steady": (40, 50, 62.5),
    "shrank before": (50, 45, 80),
    "flat before": (50, 50, 50),
    "on the line": (23.4, 26, 31.2),
    "no earlier": (None, 50, 52),
    "gone": (40, 50, 0),
}
SCANS = pd.DataFrame(
    [(name, t, x) for name, own in SIZES.items() for t, x in zip((-2, 0, 2), own, strict=True)],
    columns=["id", "time", "size"],
)
PATIENTS = pd.DataFrame(
    {
        "id": list(SIZES),
        "time": [3, 12, 5, 20, 4, 9, 30],
        "event": [1, 1, 1, 0, 1, 1, 0],
        "failure_time": [1.9, 6, 2, 1, 3, 8, 20],
        "failure_event": [1, 1, 1, 0, 1, 1, 0],
        "new_lesions": [0, 0, 2, 0, 0, 0, 0],
        "new_organs": [1, 0, 0, 0, 0, 0, 0],
        "first_ecog": [None, 0, None, 0, 0, 0, 0],
    }
)


def test_kinetics_and_every_definition():
    result = hyperprogression(tg.read_trial(SCANS, PATIENTS, time_unit="month"))
    fast = result.kinetics.loc["fast"]
    before, after = 100 * (1.1**1.5 - 1), 100 * ((70 / 44) ** 1.5 - 1)
    found = fast[["tgr_before", "tgr_after", "tgr_ratio", "tgk_before", "tgk_ratio"]].astype(float)
    assert_allclose(found, [before, after, after / before, 2, 6.5])
    assert result.kinetics.loc["gone", "tgr_after"] == -100
    letters = {"yes": "Y", "no": "n", "not evaluable": "?"}
    assert {name: "".join(own.map(letters)) for name, own in result.status.items()} == {
        "tgr_or_tgk": "Yn??Y?n",
        "tgr_tgk_or_ttf": "YnY?Y?n",
        "champiat": "Yn?nnnn",
        "saada_bouzid": "Yn??Y?n",
        "ferrara": "YnYnnnn",
        "kas": "nnYnnnn",
        "kato": "Ynnnnnn",
        "lo_russo": "Yn?nnnn",
        "matos": "YnYnnnn",
    }
    assert result.kinetics.loc["on the line", "progression"] == 1
    assert result.kinetics.loc["shrank before", "reason"] == "no growth before treatment"
    # Those who did not grow before, or lack that scan, count neither way under a ratio.
    shares = result.summary().set_index("definition")["share"]
    assert_allclose(shares[["champiat", "ferrara", "matos"]], [1 / 4, 2 / 6, 2 / 7])
    pair = result.agreement().set_index(["first", "second"]).loc["tgr_or_tgk", "champiat"]
    assert_allclose(pair, [1, 1, 0, 2, 0.75, 0.5, 0.5])
    medians = result.survival(landmark=0).arms["median"].to_dict()
    assert medians == {"no hyperprogression": 12, "hyperprogression": 3.5, "not evaluable": 9}
    # By default the two months before the first scan count for no group.
    assert result.survival().arms["median"].to_dict() == {k: x - 2 for k, x in medians.items()}
    assert "champiat" in result._repr_html_()
    assert result.survival(landmark=3).arms["patients"].sum() == 6


def test_dated_scans_from_the_command_line(cli, tmp_path):
    (tmp_path / "s.csv").write_text(
        "id,time,size\n1,2020-01-01,40\n1,2020-02-25,43\n1,2020-03-01,44\n1,2020-03-05,45\n1,2020-04-30,70\n"
    )
    (tmp_path / "p.csv").write_text(
        "id,start,arm,time,event\n1,2020-03-03,nivolumab,2020-06-11,1\n"
    )
    cli(
        "hyperprogression",
        "s.csv",
        "--patients",
        "p.csv",
        "--time-unit",
        "day",
        "--out",
        "o",
    )
    row = pd.read_csv(tmp_path / "o" / "status.csv").iloc[0]
    assert (row.earlier_time, row.baseline_time, row.first_time) == (-62, -2, 58)
    assert (row.tgk_ratio, row.champiat) == (6.5, "yes")


def test_own_rules_and_their_errors():
    result = hyperprogression(
        tg.read_trial(SCANS, time_unit="month"), definitions={"mine": "tgk_after - tgk_before > 10"}
    )
    assert list(result.status.index[result.status["mine"] == "yes"]) == ["fast", "shrank before"]
    with pytest.raises(tg.InputError, match="needs failure_time"):
        hyperprogression(tg.read_trial(SCANS, time_unit="month"), definitions="kato")


def test_doubling_time():
    samples = pd.DataFrame(
        {"id": list("aaabbc"), "time": [0, 1, 5, 0, 2, 0], "psa": [3, 5, 11, 8, 4, 1]}
    )
    slope = np.polyfit([0, 1, 5], np.log([3, 5, 11]), 1)[0]
    assert_allclose(
        doubling_time(samples, "psa")["doubling_time"], [math.log(2) / slope, np.inf, np.nan]
    )


def test_noise_alone_gives_the_share_that_theory_does():
    tumour = {"baseline": 50, "growth": 0.002, "kill": 0.01, "decay": 0.01}
    model = tg.Model("stgi", tumour, error=tg.ResidualError(additive=2), time_unit="day")
    design = tg.Design(patients=500, scans=[42], follow_up=50, tests={}, quantities={})
    trials = tg.simulate(model, design, replicates=40, keep_patients=True, progress=False)
    found = simulate_hyperprogression(
        trials, definitions={"faster": "tgk_after >= 2 * tgk_before"}
    ).set_index("basis")
    # With equal gaps the rule is first - 3 baseline + 2 earlier >= 0, which is normal.
    growth = math.exp(0.002 * 42)
    for basis, first in (
        ("steady, measured", growth),
        ("measured", growth * math.exp(math.expm1(-0.42))),
    ):
        expected = norm.cdf(50 * (first - 3 + 2 / growth) / (2 * 14**0.5))
        assert (
            abs(found["share"][basis] - expected) < 4 * (expected * (1 - expected) / 20_000) ** 0.5
        )
    assert found["share"]["steady, true"] == found["share"]["true"] == 0
