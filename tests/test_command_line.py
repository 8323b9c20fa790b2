"""The commands, run as users run them."""

import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from conftest import EXAMPLE_DATA

import tgisim as tg
from tgisim.base import kernel_cache


def test_help_and_import_load_no_jax():
    code = "import sys, tgisim, tgisim.cli; assert not {'jax', 'pandas'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_fitting_and_simulation_change_no_setting_and_need_only_the_core():
    code = (
        "import sys, jax, tgisim as tg; before = dict(jax.config.values); tg.fit, tg.simulate;"
        "assert before == jax.config.values; assert not {'pydantic', 'matplotlib', 'typer'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_init_then_simulate_writes_the_fixed_files(cli, tmp_path):
    cli("init", "imvigor211")
    cli(
        "simulate",
        "imvigor211.toml",
        "--replicates",
        3,
        "--seed",
        2,
        "--keep-patients",
        "--out",
        "run",
    )
    out = tmp_path / "run"
    trials, summary, patients, scans = (
        pd.read_csv(out / f"{n}.csv") for n in ("trials", "summary", "patients", "scans")
    )
    record = json.loads((out / "run.json").read_text())
    assert list(trials)[:2] == ["scenario", "replicate"] and {
        "hazard_ratio",
        "events",
        "success",
    } <= set(trials)
    assert list(summary)[:5] == ["scenario", "quantity", "mean", "median", "mc_se"]
    assert list(patients)[:6] == ["scenario", "replicate", "id", "arm", "time", "event"]
    assert {"albumin", "growth"} <= set(patients) and {"id", "time", "size"} <= set(scans)
    assert (record["patients"], record["failed"], set(record["seconds"])) == (
        2700,
        0,
        {"compile", "run"},
    )
    assert "<img" in (out / "report.html").read_text()

    # The patients that are written give the trial's own result, as do the trials without them.
    patients[patients.replicate == 1].assign(high=patients.pdl1_level == 2).to_csv(
        tmp_path / "one.csv", index=False
    )
    arguments = [
        "--time-unit",
        "day",
        "--control",
        "chemotherapy",
        "--strata",
        "liver,high",
        "--rmst",
        365,
    ]
    cli("survival", "one.csv", *arguments, "--out", "one", "--no-report")
    result = json.loads((tmp_path / "one" / "survival.json").read_text())
    assert result["hazard_ratio"] == pytest.approx(trials.hazard_ratio[1], rel=1e-5)
    assert result["logrank_p"] / 2 == pytest.approx(trials.p_value[1], rel=1e-3)
    assert result["arms"]["atezolizumab"]["median"] == pytest.approx(
        trials.median_survival_atezolizumab[1]
    )
    assert not (tmp_path / "one" / "report.html").exists()
    plain = tg.load_study("imvigor211").simulate(replicates=3, seed=2).to_frame()
    assert plain.hazard_ratio.tolist() == pytest.approx(trials.hazard_ratio.tolist(), rel=1e-6)


def test_fit_then_simulate_its_folder(cli, tmp_path, joint_fit):
    files = [
        EXAMPLE_DATA / "scans.csv",
        "--patients",
        EXAMPLE_DATA / "patients.csv",
        "--time-unit",
        "day",
    ]
    model = [
        "--model",
        "stgi",
        "--hazard",
        "weibull",
        "--effects",
        "kill:arm,decay:arm,death:arm,death_shape:arm",
    ]
    cli("fit", *files, *model, "--out", "fit", "--no-report")
    estimates = pd.read_csv(tmp_path / "fit" / "estimates.csv", index_col="parameter")
    saved = json.loads((tmp_path / "fit" / "fit.json").read_text())
    assert estimates.estimate.tolist() == pytest.approx(joint_fit.estimates.tolist())
    assert saved["converged"] and saved["seconds"]["optimise"] < saved["seconds"]["run"]
    cli("simulate", "fit", "--replicates", 10, "--out", "again", "--no-report")
    assert "[uncertainty]" in cli("design", "imvigor211", "--uncertainty", status=2).stderr
    assert json.loads((tmp_path / "again" / "run.json").read_text())["patients"] == 9000


def test_a_second_run_takes_its_kernels_from_the_cache(cli, tmp_path):
    def run(out):
        arguments = "simulate", "imvigor211", "--replicates", 10, "--no-report", "--out", out
        log = cli(*arguments, TGISIM_CACHE=str(tmp_path / "cache"), JAX_LOG_COMPILES="1").stderr
        return "run_batch" in log, (tmp_path / out / "trials.csv").read_text()

    compiled, trials = run("first")
    assert compiled and run("second") == (False, trials)


def test_the_cache_drops_its_oldest_kernels_and_no_other_file(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "MOST_BYTES", 25)
    names = [*(f"{number:064x}.kernel" for number in range(4)), "notes.kernel"]
    for age, name in enumerate(names):
        (tmp_path / name).write_bytes(bytes(10))
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    kernel_cache._prune(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*names[:2], "notes.kernel"}


def test_an_option_that_a_scenario_would_override_is_refused(cli, tmp_path):
    cli("init", "imvigor211", "--out", "study")
    path = next((tmp_path / "study").glob("*.toml"))
    path.write_text(path.read_text() + "\n[scenarios.small]\npatients = 300\n")
    assert "'small' sets patients" in cli("simulate", path, "--patients", 500, status=2).stderr


def test_bad_input_exits_2_with_every_cause(cli, tmp_path):
    (tmp_path / "scans.csv").write_text("id,time,size\n1,0,50\n1,90,40\n2,0,30\n")
    (tmp_path / "patients.csv").write_text("id,time,event\n1,60,1\n2,-5,0\n")
    arguments = ["scans.csv", "--patients", "patients.csv", "--time-unit", "day", "--model", "stgy"]
    message = cli("fit", *arguments, status=2).stderr
    assert all(
        part in message
        for part in ("negative for patient 2", "patient 1 at 90", "Did you mean 'stgi'")
    )
    assert (
        "'event' is missing" in cli("survival", "scans.csv", "--time-unit", "day", status=2).stderr
    )
    assert "imvigor211" in cli("simulate", "imvigor", status=2).stderr
    assert (
        "No GPU"
        in cli("simulate", "imvigor211", "--device", "gpu", status=2, JAX_PLATFORMS="cpu").stderr
    )
    # The user's own patients.csv is not overwritten.
    assert (
        "other work"
        in cli("simulate", "imvigor211", "--keep-patients", "--out", ".", status=2).stderr
    )
