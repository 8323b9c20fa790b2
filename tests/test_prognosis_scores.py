"""Frozen and published scores, their nomograms and calculators, and their use in the simulator."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tgisim as tg
from tgisim.data import column_numbers
from tgisim.prognostic import Nomogram, develop, load_score

TABLE = pd.read_csv(Path(__file__).parent / "reference" / "prognosis.csv")
HALABI = load_score("halabi2013")
MAN = {"hormone_years": 4, "ecog": 0, "alp": 200, "hemoglobin": 12, "psa": 120} | dict.fromkeys(
    ["pain", "measurable_disease", "visceral_disease", "early_progression"], 0
)
MARKUP = "</script><img src=x>"


@pytest.fixture(scope="module")
def rich_score():
    table = TABLE.assign(grade=TABLE.index % 3, site=TABLE["site"].replace("node", MARKUP))
    terms = [
        "a",
        "(a - 60)^2",
        "log(c)",
        "b",
        "grade",
        "site",
        "d > 0 and site == 'lung'",
        "max(d, e) / c",
    ]
    return develop(
        table, terms, time_unit="month", categorical=["grade"], bootstrap=0, title=MARKUP
    ).score, table


def test_halabis_worked_example_and_cut_points():
    found = HALABI.predict(pd.DataFrame([MAN])).iloc[0]
    assert_allclose(
        [found.score, found.survival_18, found.survival_24], [-2.184, 0.634, 0.471], atol=5e-4
    )
    assert_allclose(HALABI.baseline.weibull, [8.08, 1.745], atol=5e-3)
    assert_allclose(
        Nomogram(HALABI).total_points(np.array([-1.55, -1.25, -1.01])),
        [175, 188, 198.81],
        atol=0.25,
    )
    scores = np.array([-1.5501, -1.55, -1.0101, -1.01])
    men = pd.DataFrame([MAN] * 4).assign(hemoglobin=12 + (scores - found.score) / np.log(0.83))
    assert list(HALABI.predict(men)["group"]) == ["low", "intermediate", "intermediate", "high"]
    assert "reconstructed" in repr(HALABI) and "research" in repr(HALABI)


def test_the_hyperprogression_score():
    score = load_score("hyperprogression")
    found = score.predict(
        pd.DataFrame([{"liver_metastasis": 1, "over_two_sites": 1, "aptt": 35, "treg": 10}])
    ).iloc[0]
    assert (round(found.score, 4), round(found.risk, 3), found.group) == (-1.6667, 0.159, "low")
    assert score.risk(np.array(score.cuts)).round(3) == [0.203]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hemoglobin": 120}, "hemoglobin must be in g/dL.*120 for row 2"),
        ({"hormone_years": 48}, "must be in years"),
        ({"ecog": 3}, "unseen level '3'"),
        ({"psa": None}, "missing for row 2"),
    ],
)
def test_one_patient_in_another_unit_is_refused(change, message):
    with pytest.raises(tg.InputError, match=message):
        HALABI.predict(pd.DataFrame([MAN, MAN, MAN | change]))


def test_levels_keep_their_meaning(rich_score, tmp_path):
    score, table = rich_score
    score.save(tmp_path / "score.json")
    loaded, whole = load_score(tmp_path), score.predict(table)
    assert loaded == score
    for rows in ([2, 0], [2]):
        pd.testing.assert_frame_equal(loaded.predict(table.iloc[rows]), whole.iloc[rows])
    with pytest.raises(tg.InputError, match="grade has the unseen level '3'"):
        loaded.predict(table[:1].assign(grade=3))
    assert_allclose(column_numbers(table, score.expression), whole["score"])


@pytest.mark.parametrize(
    "change", [{"terms": [{"expression": "psa"}]}, {"intercept": None}, {"format": 2}]
)
def test_a_damaged_score_is_refused(change, tmp_path):
    (tmp_path / "score.json").write_text(json.dumps(HALABI.to_dict() | change))
    with pytest.raises(tg.InputError, match=r"damaged|later tgisim"):
        load_score(tmp_path)


def test_reading_the_nomogram_gives_the_prediction():
    result = develop(TABLE, ["a", "(a - 60)^2", "log(c)", "site"], outcome="response", bootstrap=0)
    nomogram = result.nomogram
    marks = nomogram.to_frame()
    assert marks["points"].max() == pytest.approx(100, abs=0.5)
    chosen = marks.groupby("variable").nth(1).set_index("variable")
    score = result.score.predict(chosen[["value"]].T)["score"].item()
    assert nomogram.total_points(score) == pytest.approx(chosen["points"].sum(), abs=0.01)
    scale = nomogram.scales()
    scores = nomogram.layout.lowest + scale["total_points"] / nomogram.layout.points_per_unit
    assert_allclose(1 / (1 + np.exp(-scores)), scale["value"].astype(float))


def test_the_calculator_in_a_browser(rich_score, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Neither chromium nor google-chrome is on PATH")
    lung = pd.DataFrame([{"liver_metastasis": 1, "over_two_sites": 0, "aptt": 41.5, "treg": 10}])
    cases = [
        (rich_score[0], rich_score[1][:40]),
        (HALABI, pd.DataFrame([MAN])),
        (load_score("hyperprogression"), lung),
    ]
    pages = []
    for score, table in cases:
        Nomogram(score).write_calculator(tmp_path / "page.html")
        rows = table[[each.name for each in score.inputs]].astype(str).to_numpy().tolist()
        rows += [["120" if x == "12" else x for x in rows[0]]] * (score is HALABI)
        page = html.escape((tmp_path / "page.html").read_text())
        pages.append(
            f'<iframe srcdoc="{page}" data-rows="{html.escape(json.dumps(rows))}"></iframe>'
        )
    typist = """<script>onload = () => { document.body.textContent = JSON.stringify(
      [...document.querySelectorAll("iframe")].map(frame => JSON.parse(frame.dataset.rows).map(row => {
        const page = frame.contentDocument;
        row.forEach((value, i) => { const field = page.getElementById(`input-${i}`);
          field.value = value; field.dispatchEvent(new Event("input", {bubbles: true})); });
        return Object.fromEntries([["images", page.images.length],
          ...[...page.querySelectorAll("td")].map(cell => [cell.dataset.name, cell.dataset.value])]);
      }))); }</script>"""
    (tmp_path / "all.html").write_text("".join([*pages, typist]))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'user'}",
        (tmp_path / "all.html").as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    answers = json.loads(re.search(r"<body>(.*)</body>", page, re.DOTALL)[1])
    assert answers[1].pop() == {"images": 0}
    for (score, table), answer in zip(cases, answers, strict=True):
        shown, expected = (
            pd.DataFrame(answer),
            score.predict(table).drop(columns=["imputed", "extrapolated"]),
        )
        assert not shown["images"].any()
        assert list(shown["group"]) == list(expected.pop("group"))
        expected["points"] = Nomogram(score).total_points(expected["score"])
        assert_allclose(shown[list(expected)].astype(float), expected, rtol=1e-9)


def test_a_score_is_a_stratum_an_entry_criterion_and_a_hazard_covariate():
    score = develop(TABLE, ["a", "b", "site"], time_unit="month", bootstrap=0).score
    pool = score.assign(TABLE[["a", "b", "site"]])
    death = tg.Hazard("exponential", {"rate": 0.05}, effects=[score.effect()])
    model = tg.Model(
        "exponential",
        {"baseline": 50, "growth": 0.05, "kill": 0.1},
        hazards={"death": death},
        error=tg.ResidualError(additive=2),
        time_unit="month",
    )
    design = tg.Design(
        patients=3000,
        population=pool,
        arms=(0, 1),
        eligible="score_group != 'low'",
        block_strata="score_group",
        strata="score_group",
        follow_up=24,
        tests={},
        quantities={},
    )
    patients = tg.simulate(
        model, design, replicates=1, keep_patients=True, progress=False
    ).patients()
    assert patients["score"].min() >= score.cuts[0] - 1e-6
    counts = pd.crosstab(patients["score_group"].astype(str), patients["arm"])
    assert list(counts.index) == ["high", "intermediate"]
    assert (counts.diff(axis=1).abs().max(axis=None)) <= 2
    expected = 0.05 * np.exp(patients["score"] - pool["score"].mean()) @ patients["time"]
    assert abs(patients["event"].sum() - expected) < 4 * expected**0.5
    row = develop(patients, ["score"], time_unit="month", bootstrap=0).coefficients.iloc[0]
    assert abs(row.coefficient - 1) < 3.5 * row.se
