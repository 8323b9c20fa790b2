"""Extrapolation beside flexsurv, on 300 simulated patients with no tied deaths."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Row, peer, row, seconds, show

import tgisim as tg
from tgisim.extrapolation import extrapolate

REFITS = 1000


def patients() -> pd.DataFrame:
    """A third are cured, and follow-up is 12 to 48 months."""
    generator = np.random.default_rng(1)
    death = np.where(generator.random(300) < 0.33, np.inf, generator.lognormal(2, 1, 300))
    end = generator.uniform(12, 48, 300)
    return pd.DataFrame({"time": np.minimum(death, end), "event": 1 * (death < end)})


def measure() -> list[Row]:
    """Warm medians of three runs. The command writes everything, with its report."""
    data = tg.read_patients(patients(), time_unit="month")
    weibull = extrapolate(data).fit("weibull")
    sweep, refits = seconds(lambda: extrapolate(data)), seconds(lambda: weibull.bootstrap(REFITS))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "patients.csv"
        patients().to_csv(file, index=False)
        flexsurv = peer("extrapolation_flexsurv.R", file, REFITS)
        command = [sys.executable, "-m", "tgisim", "extrapolate", file, "--time-unit", "month"]
        command += ["--age", "60", "--male", "0.6", "--out", Path(folder) / "out"]
        runs = [
            seconds(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), 1)
            for _ in range(2)
        ]
    return [
        row("48 survival models, against flexsurv's 13", sweep, flexsurv.get("sweep"), "s", 1),
        row(
            "tgisim extrapolate, second run, against those 13",
            runs[1],
            flexsurv.get("sweep"),
            "s",
            1 / 8,
        ),
        row(f"{REFITS:,} bootstrap refits of a Weibull", refits, flexsurv.get("refits"), "s", 20),
    ]


if __name__ == "__main__":
    show(measure())
