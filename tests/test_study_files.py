"""Study files and models: bad input gets one message that lists every problem."""

import copy
import json
import math
import re
import tomllib

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from scipy import stats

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
        (lambda: tg.DelayedKill(transits=0), "transits must be"),
        (lambda: tg.DelayedKill(transits=10**9), "transits must be"),
        (lambda: tg.Model("stgi", metrics={"m": "growth * 'a'"}), "metrics.m: .* quoted text"),
        (
            lambda: tg.Model("stgi", covariance=(["growth", "kill"], [[2e-9, 1e-9], [0, 2e-9]])),
            "must be symmetric",
        ),
        (
            lambda: tg.Model(
                "stgi", correlations="full", covariance=(["growth", "kill"], np.eye(2))
            ),
            "both a correlation and a covariance",
        ),
        (lambda: tg.build_model("stgi", random=["kil"]), "random: .* Did you mean 'kill'"),
        (lambda: tg.build_model("stgi", links=["slope"]), "need a hazard"),
        (lambda: tg.Covariate("categorical", shares={}), "add up to 1"),
        (lambda: tg.Covariate("log-normal", median=1, sd=1, upper=0), "upper must be above 0"),
        (lambda: tg.draw_population({"age": 60}), "constant"),
        (lambda: tg.draw_population({"x": tg.Covariate("constant", value=1)}, n=10**12), "n must"),
        (
            lambda: tg.draw_population({"x": tg.Covariate("log-normal", median=1, sd=1e6)}),
            "x has values that are not finite",
        ),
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
        ("size" + ".a" * 1500, "is not allowed"),
        ("0x" + "f" * 3900, "is not allowed"),
        ("growth#2 * size", "has a # in backticks"),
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


def test_names_and_labels_are_read_to_the_letter():
    assert Expression("\u00b5g + _name_1_ + `a b`").names == ("\u00b5g", "_name_1_", "a b")
    assert Expression(r"site == 'head\neck'").evaluate({"site": r"head\neck"}, np)


def test_a_function_of_a_condition_has_full_precision():
    assert Expression("exp(x > 0)").evaluate({"x": np.ones(1)}, np).item() == pytest.approx(math.e)


def test_random_names_the_parameters_that_vary():
    assert tg.build_model("stgi", random=["baseline", "kill"]).random_effects == [
        "baseline",
        "kill",
    ]
    assert tg.build_model("stgi", random=()).random_effects == []
    model = tg.build_model("stein", organs=["liver", "lung"], random=["baseline", "kill_lung"])
    assert model.random_effects == ["baseline_liver", "baseline_lung", "kill_lung"]


def test_constant_covariates(tmp_path):
    constants = """asian = { distribution = "constant", value = 1 }
site = { distribution = "constant", value = "lung" } #"""
    path = edited(tmp_path, "claret2014", ("asian = { distribution", constants))
    pool = tg.load_study(path).design.population
    assert pool[["asian", "site"]].drop_duplicates().to_numpy().tolist() == [[1, "lung"]]


@pytest.mark.parametrize("limits", [(-1, 2), (0.5, None), (9, 12), (None, -9)])
def test_a_truncated_covariate_has_the_right_quantiles_even_far_in_a_tail(limits):
    shares, (lower, upper) = np.array([0.001, 0.3, 0.999]), limits
    found = tg.Covariate("normal", mean=0, sd=1, lower=lower, upper=upper).quantile(shares)
    assert found == pytest.approx(stats.truncnorm.ppf(shares, lower or -np.inf, upper or np.inf))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[model]", '[model]\ntime_unit = "week"', "model.time_unit"),
        ('time_unit = "day"', 'time_unit = ""', "time_unit: Unknown time unit"),
        ("[population]", '[population]\ncorrelations = { "crp,ldh" = 0.5 }', "pool file alone"),
        ("[population]", '[uncertainty]\nkeep = "growth > 0"\n[population]', "go with draws"),
        ("{ chemotherapy = 1, atezolizumab = 1 }", '["a", "a"]', "design.arms: .* different label"),
        ("base = {}", "base = { model = 1 }", "^scenarios: "),
        ("base = {}", f"base{'.a' * 100_000} = 1", "more than 30 deep"),
        ("base = {}", f"base.kill = {'[' * 5000}{']' * 5000}", "more than 30 deep"),
        ("base = {}", f"a = {{}}\nb = {{}}\n[grid]\nkill = {list(range(6000))}", "grid: .* 10,000"),
    ],
    ids=lambda text: text[:20],
)
def test_nothing_in_a_file_is_passed_over_or_takes_for_ever(tmp_path, old, new, message):
    with pytest.raises(tg.InputError, match=message):
        tg.load_study(edited(tmp_path, "imvigor211", (old, new)))


def test_values_left_out_come_from_the_draws(tmp_path):
    pd.DataFrame({"THETA1": np.linspace(0.07, 0.21, 21)}).to_csv(tmp_path / "d.csv", index=False)

    def growth(value):
        (tmp_path / "study.toml").write_text(
            f"""time_unit = "day"
            model.kinetics = "exponential"
            model.parameters = {{ baseline = 50, growth = {value}, kill = 0.01 }}
            uncertainty = {{ draws = "d.csv", parameters.growth = "THETA1 / 7" }}"""
        )
        return tg.load_study(tmp_path / "study.toml").model.values["growth"]

    assert growth('"auto"') == pytest.approx(0.02) and growth(0.015) == 0.015
    with pytest.warns(
        tg.ResultWarning, match="growth is 0.14, but its draws run from 0.01 to 0.03"
    ):
        growth(0.14)


def quickly(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


PIECES = [
    *"x1.e+-*/^()<>=,'\"`[]{}:_#\\ \n\0\u00b5", "exp(", "min(", "where(", " in ", " if ", " else ",
    " and ", "not ", "lambda", "True", "None", "9" * 400,
]  # fmt: skip


@quickly(400)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_text_is_an_expression_with_a_value_or_a_clear_error(pieces):
    try:
        expression = Expression("".join(pieces))
    except tg.InputError as error:
        assert "expression" in str(error) or str(error).startswith("In ")
    else:
        if not expression.has_text:
            with np.errstate(all="ignore"):
                value = expression.evaluate(dict.fromkeys(expression.names, np.ones(2)), np)
            assert np.asarray(value).dtype in (float, bool)


FORMULAS = st.recursive(
    st.sampled_from(["x", "y", "2", "0.5"]),
    lambda part: st.one_of(
        st.builds("{} {} {}".format, part, st.sampled_from("+-*/"), part),
        st.builds(
            str.format,
            st.sampled_from(["-{}", "({})^2", "tanh({})", "max({}, {})", "({} if {} < x else y)"]),
            part,
            part,
        ),
    ),
    max_leaves=8,
)


@quickly(100)
@given(FORMULAS)
def test_a_formula_means_what_it_does_in_python(text):
    variables = {"x": 1.7, "y": -0.3}
    try:
        expected = eval(text.replace("^", "**"), {"tanh": math.tanh, **variables})
    except ZeroDivisionError:
        reject()
    with np.errstate(all="ignore"):
        assert Expression(text).evaluate(variables, np) == pytest.approx(expected)


DROP = object()
ODD_VALUES = [
    DROP, math.nan, math.inf, -math.inf, 1e308, 1e-320, 2**63 - 1, 10**400, -1, -0.5, 0, 1, 3.5, True,
    "", "auto", "text", "1 +", "\0", [], [[]], [0], [1, "a"], [{}], {}, {"value": []}, {"": 1},
    json.loads('{"a":' * 40 + "1" + "}" * 40), json.loads("[" * 40 + "]" * 40),
]  # fmt: skip


def as_toml(thing):
    if isinstance(thing, dict):
        return "{" + ", ".join(f"{json.dumps(k)} = {as_toml(v)}" for k, v in thing.items()) + "}"
    if isinstance(thing, list):
        return "[" + ", ".join(map(as_toml, thing)) + "]"
    return repr(thing) if isinstance(thing, float) else json.dumps(thing)


def places(tree):
    """Every table or list in a tree, with each of its keys."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def load_mutated(tree, changes, folder):
    """Load a study with odd values in some places; it may only be refused, by place."""
    tree = copy.deepcopy(tree)
    for place, value in changes:
        owner, key = (found := list(places(tree)))[place % len(found)]
        if value is DROP:
            del owner[key]
        else:
            owner[key] = copy.deepcopy(value)
    path = folder / "mutated.toml"
    path.write_text("".join(f"{key} = {as_toml(value)}\n" for key, value in tree.items()))
    try:
        return tg.load_study(path)
    except tg.InputError as error:
        assert re.match("|".join([*tree, "time_unit", r"Give a \[model\]"]), error.problems[0])
        return None


@pytest.fixture(scope="module")
def study_trees(tmp_path_factory):
    """The bundled studies and the manual's, and a folder with the first rows of their pools."""
    folder, texts = tmp_path_factory.mktemp("studies"), []
    for name in tg.bundled_studies():
        texts.append(tg.write_study(name, folder)[0].read_text())
    for pool in folder.glob("*.csv"):
        pool.write_text("".join(pool.read_text().splitlines(keepends=True)[:60]))
    texts.append((ROOT / "docs/study-files.md").read_text().split("```")[1].removeprefix("toml"))
    return list(map(tomllib.loads, texts)), folder


@quickly(150)
@given(
    st.integers(0, 5),
    st.lists(st.tuples(st.integers(0, 999), st.sampled_from(ODD_VALUES)), min_size=1, max_size=2),
)
def test_a_mutated_study_loads_or_is_refused_by_place(study_trees, number, changes):
    trees, folder = study_trees
    assert isinstance(load_mutated(trees[number], changes, folder), tg.Study | None)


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


def test_a_pool_is_read_with_the_options_of_any_table(tmp_path):
    text = (tg.write_study("durvalumab", tmp_path)[0]).read_text()
    (tmp_path / "pool.csv").write_text("PDL1;ITT\n<1;Y\n12,5;Y\n40;N\n")
    options = """file = "pool.csv", codes.PDL1 = { "<1" = 0 }, where = "ITT == 'Y'" """
    (tmp_path / "own.toml").write_text(text.replace('"durvalumab_pool.csv"', f"{{ {options} }}"))
    pool = tg.load_study(tmp_path / "own.toml").design.population
    assert pool["PDL1"].astype(float).tolist() == [0, 12.5]
