"""Every command on a small and a large trial: its first run, its second, and warm in Python.

The baseline is the time that Python takes to start and import JAX and pandas, which no command that
computes can beat. The trials are simulated here, and nothing was tuned to them.
"""

import contextlib
import functools
import io
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, seconds

import tgisim as tg
import tgisim.cli

SIZES = (200, 2000)
READ = "scans.csv --patients patients.csv --time-unit day --control chemotherapy"
LONE = "patients.csv --time-unit day"
# Each command's folder is its name, and later commands read those of earlier ones.
COMMANDS = [
    "init imvigor211",
    f"audit {READ}",
    f"survival {LONE} --control chemotherapy --rmst 365",
    f"fit {READ} --model stgi --hazard weibull --loq 2.5 --effects kill:arm,death:arm",
    "check fit",
    "bootstrap fit --replicates 10",
    "covariates fit --candidates death:ecog,death:albumin,growth:albumin",
    "simulate study.toml",
    "merge simulate",
    "replicate simulate 7",
    "design study.toml --power 0.8 --mc-se 0.01",
    "forecast study.toml --scans scans.csv --patients patients.csv --date 500",
    f"extrapolate {LONE} --control chemotherapy --age 66 --male 0.75",
    "reconstruct curve.csv --at-risk at_risk.csv --time-unit day",
    f"prognosis {LONE} --terms ecog,albumin,hemoglobin,liver --penalty adaptive-lasso",
    "score prognosis patients.csv",
    "hyperprogression earlier.csv --patients patients.csv --time-unit day --control chemotherapy",
]
STUDY = """fit = "fit"
[design]
patients = {patients}
arms = ["chemotherapy", "atezolizumab"]
accrual = 398
looks = [{{ date = 794 }}]
[scenarios]
strong = {{ "death:arm" = -0.4 }}
"""


def write_inputs(patients: int) -> None:
    """One simulated trial in the working folder, in every form that a command reads."""
    study = tg.load_study("imvigor211")
    changes = {"patients": patients, "scans.stop_at_progression": True}
    data = study.simulate(scenarios={"own": changes}, replicates=1, seed=patients).trial(0)
    data.scans.to_csv("scans.csv", index=False)
    data.patients.rename_axis("id").to_csv("patients.csv")
    before = data.scans[data.scans["time"] == 0].assign(time=-42, size=lambda x: 0.9 * x["size"])
    pd.concat([before, data.scans]).to_csv("earlier.csv", index=False)
    curve = tg.analyse_survival(data).curves.query("arm == 'chemotherapy'")
    curve[["time", "survival"]].to_csv("curve.csv", index=False)
    control = data.patients["time"][data.patients["arm"] == "chemotherapy"]
    times = np.arange(0, 600, 100)
    at_risk = {"time": times, "at_risk": [(control >= time).sum() for time in times]}
    pd.DataFrame(at_risk).to_csv("at_risk.csv", index=False)
    Path("study.toml").write_text(STUDY.format(patients=patients))


def process_seconds(*arguments: str) -> float:
    """A whole Python process."""
    command = [sys.executable, *arguments]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1)


def run_here(arguments: list[str]) -> None:
    """The same command in this process."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            tgisim.cli.run(arguments)
    except SystemExit as stop:
        assert not stop.code, arguments


def measure() -> list[Row]:
    """Seconds, with each command's report. Every command starts from an empty kernel cache."""
    rows: list[Row] = [
        {
            "workload": "python, importing JAX and pandas",
            "second": process_seconds("-c", "import jax, pandas"),
        },
        {"workload": "tgisim --help", "second": process_seconds("-m", "tgisim", "--help")},
    ]
    for patients in SIZES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_inputs(patients)
            for line in COMMANDS:
                name = line.split()[0]
                os.environ["TGISIM_CACHE"] = f"{folder}/cache-{name}"
                first, second, loading, warm = (
                    [*shlex.split(line), "--out", name + suffix] for suffix in ("", "2", "3", "4")
                )
                row = {"workload": name, "patients": patients}
                row["first"] = process_seconds("-m", "tgisim", *first)
                row["second"] = process_seconds("-m", "tgisim", *second)
                run_here(loading)
                rows.append(row | {"warm": seconds(functools.partial(run_here, warm), 1)})
            del os.environ["TGISIM_CACHE"]
    return rows
