"""Study files and models: bad input gets one message that lists every problem."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tgisim as tg
from tgisim.base.expressions import Expression
from tgisim.base.plain import plain
from tgisim.study._schema import DesignTable, ModelTable
from tgisim.study._table import validate
from tgisim.trial import prepare


def edited(tmp_path, name, *replacements):
    path = tg.write_study(name, tmp_path)[0]
    text = path.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new, 1)
    path.write_text(text)
    return path


def problems_of(action):
    with pytest.raises(tg.InputError) as caught:
        action()
    return "\n".join(caught.value.problems), len(caught.value.problems)


def test_every_fault_of_a_file_is_in_one_message(tmp_path):
    path = edited(
        tmp_path,
        "durvalumab",
        ("[0.368, 0.778, 0], [-0.282", "[0.368, 0.3, 0], [-0.282"),
        ("patients = 500", 'patients = "many"\nfolow_up = 3'),
        ("title =", "titel ="),
        ("durvalumab_pool.csv", "absent.csv"),
    )
    text, count = problems_of(lambda: tg.load_study(path))
    assert count == 5
    assert "not positive definite" in text
    assert "design.patients: Expected a valid integer, not 'many'" in text
    assert "design: Unknown key 'folow_up'. Did you mean 'follow_up'?" in text
    assert "Did you mean 'title'?" in text
    assert "absent.csv" in text


def test_every_fault_of_the_scenarios_is_in_one_message(tmp_path):
    path = edited(
        tmp_path,
        "durvalumab",
        ("pdl1_ic >= 75", "pdl1_ic >= 750"),
        ("pdl1_ic >= 50", "pdl1 >= 50"),
        ('{ eligible = "pdl1_ic >= 25" }', "{ grwth = 0.1 }"),
        ('covariate = "albumin"', 'covariate = "albumen"'),
    )
    text, _ = problems_of(tg.load_study(path).simulate)
    assert (
        "Scenario ic75: eligible: None of the pool's 2,000 patients meets 'pdl1_ic >= 750'" in text
    )
    assert "Scenario ic50: eligible: Unknown column 'pdl1'" in text
    assert (
        "Scenario ic25: Unknown parameter or part of the design 'grwth'. Did you mean 'growth'?"
        in text
    )
    assert "Did you mean 'albumin'?" in text


def test_an_unknown_key_deep_in_a_model_is_placed(tmp_path):
    path = edited(tmp_path, "imvigor211", ("centre = 39", "center = 39"))
    text, _ = problems_of(lambda: tg.load_study(path))
    assert (
        "model.parameters.baseline.effects.1: Unknown key 'center'. Did you mean 'centre'?" in text
    )


def test_init_never_overwrites_an_edited_study(tmp_path):
    path = edited(tmp_path, "imvigor211", ("patients = 900", "patients = 600"))
    with pytest.raises(tg.InputError, match="has been changed"):
        tg.write_study("imvigor211", tmp_path)
    assert tg.load_study(path).design.patients == 600


def test_a_study_saved_on_windows_is_the_same_study(tmp_path):
    path = edited(tmp_path, "imvigor211", ("title = ", "# Créé à Paris\ntitle = "))
    text = path.read_text().replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        path.write_bytes(text.encode(encoding))
        assert tg.load_study(path).model.values == tg.load_study("imvigor211").model.values


@pytest.mark.parametrize("name", tg.bundled_studies())
def test_a_model_and_a_design_survive_being_written(name):
    study = tg.load_study(name)
    model = validate(ModelTable, plain(study.model), "model").build("model")
    assert model.skeleton() == study.model.skeleton()
    pd.testing.assert_frame_equal(model.to_frame(), study.model.to_frame())
    if study.design is not None:
        written = plain({**vars(study.design), "population": None})
        assert plain(validate(DesignTable, written, "design").build("design")) == written


def test_our_own_values_are_labelled():
    notes = tg.load_study("durvalumab").model.to_frame().set_index("parameter").note
    assert (
        notes[notes.index.str.startswith(("death", "dropout"))]
        .isin(["assumed", "calibrated"])
        .all()
    )
    assert notes[~notes.index.str.startswith(("death", "dropout"))].isna().all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tg.Model("stgy"), "Did you mean 'stgi'"),
        (lambda: tg.Model("stgi", {"kil": 1}), "Did you mean 'kill'"),
        (
            lambda: tg.Model("stgi", {"kill": tg.Parameter(-1, sd=-1)}),
            "sd_kill is -1, but must be 0 or more",
        ),
        (
            lambda: tg.Model("stgi", hazards={"death": tg.Hazard("weibull", links={"sise": 1})}),
            "Did you mean 'size'",
        ),
        (lambda: tg.Model("stgi", classes={"a": 0.7, "b": 0.7}), "more than 1"),
        (lambda: tg.Effect("age", 1, form="power"), "needs a numeric covariate and a centre"),
        (lambda: tg.Design(patients=0, loss_per_year=5), "2 problems"),
        (lambda: tg.simulate(tg.Model("stgi"), tg.Design(patients=5)), "no value for baseline"),
        (lambda: tg.Scans(every=63, window=40), "under half the shortest gap"),
        (
            lambda: tg.load_study("imvigor211").simulate(scenarios={"x": {"scans.every": 0.01}}),
            "limit is 1,000",
        ),
        (
            lambda: tg.load_study("imvigor211").simulate(scenarios={"x": {"death:alp": 5}}),
            "Check the unit",
        ),
        (lambda: tg.load_study("imvigor211").simulate(replicates=10**9), "too many for memory"),
        (
            lambda: tg.load_study("durvalumab").simulate(scenarios={"x": {"growth:liver": -2}}),
            "factor of 0 or less",
        ),
    ],
)
def test_bad_models_and_designs_name_their_fault(build, message):
    with pytest.raises(tg.InputError, match=message):
        build()


@pytest.mark.parametrize(
    ("derivative", "message"),
    [
        ("grwth * size", "derivatives.size: Unknown name 'grwth'. Did you mean 'growth'"),
        ("growth * * size", r"near '\* size'"),
        ("expp(size)", "Did you mean 'exp'"),
        ("size.real", "'size.real' is not allowed"),
        ("open('x')", "Unknown function 'open'"),
        ("1 + " * 2000 + "1", "4,000 characters"),
        ("-" * 300 + "1", "nest 100 deep"),
    ],
)
def test_a_wrong_equation_is_pointed_at(derivative, message):
    with pytest.raises(tg.InputError, match=message):
        tg.Equations(
            parameters={"growth": "rate"}, initial={"size": 1}, derivatives={"size": derivative}
        )


@pytest.mark.parametrize(
    ("text", "value"),
    [("-2^2 * 3", -12), ("2^3^2", 512), ("lambda / 2", 1.5), ("1 < `a b` <= 2 and not lambda in (1, 2)", True),
     ("max(1, exp(0) + 1) if lambda == 3 else 0", 2)],
)  # fmt: skip
def test_expressions_mean_what_they_say(text, value):
    assert Expression(text).evaluate({"lambda": 3.0, "a b": 2.0}, np) == value


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from(
            [*"x1.e+-*/^()<=,'[]:_ \n\0", "exp(", " in ", " if ", " else ", "lambda", "9" * 400]
        )
    )
)
def test_any_text_is_an_expression_or_a_clear_error(pieces):
    try:
        expression = Expression("".join(pieces))
    except tg.InputError as error:
        assert error.problems
    else:
        assert all(isinstance(name, str) for name in expression.names)


def test_a_missing_score_is_screened_out_and_counted():
    model = tg.Model(
        "exponential",
        dict.fromkeys(["baseline", "growth", "kill"], 1),
        error=tg.ResidualError(log=1),
        time_unit="day",
    )
    pool = pd.DataFrame({"score": [0, 24.9, 25, math.nan]})
    support = prepare(model, tg.Design(patients=5, population=pool, eligible="score >= 25")).support
    assert (support["pool_eligible"], support["pool_missing"], support["prevalence"]) == (
        1,
        1,
        0.25,
    )
