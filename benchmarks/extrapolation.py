"""Extrapolation beside flexsurv, on 300 simulated patients with no tied deaths."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd

import tgisim as tg
from tgisim.extrapolation import extrapolate

REFITS = 1000


def patients() -> pd.DataFrame:
    """A third are cured, and follow-up is 12 to 48 months."""
    generator = np.random.default_rng(1)
    death = np.where(generator.random(300) < 0.33, np.inf, generator.lognormal(2, 1, 300))
    end = generator.uniform(12, 48, 300)
    return pd.DataFrame({"time": np.minimum(death, end), "event": 1 * (death < end)})


def measure() -> list[dict]:
    """Warm medians of three runs. The command writes everything, with its report."""

    def seconds(work: object) -> float:
        return statistics.median(timeit.repeat(work, number=1, repeat=4)[1:])

    data = tg.read_patients(patients(), time_unit="month")
    sweep = seconds(lambda: extrapolate(data))
    weibull = extrapolate(data, models="weibull").fit("weibull")
    refits = seconds(lambda: weibull.bootstrap(REFITS))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "patients.csv"
        patients().to_csv(file, index=False)
        script = Path(__file__).parent / "peers" / "extrapolation_flexsurv.R"
        peer = [*shlex.split(os.environ.get("RSCRIPT", "Rscript")), script, file, str(REFITS)]
        output = subprocess.run(peer, check=True, capture_output=True, text=True).stdout
        peer_sweep, peer_refits = map(float, output.split()[-2:])
        command = [sys.executable, "-m", "tgisim", "extrapolate", file, "--time-unit", "month"]
        command += ["--age", "60", "--male", "0.6", "--out", Path(folder) / "out"]
        whole = timeit.repeat(
            lambda: subprocess.run(command, check=True, capture_output=True), number=1, repeat=2
        )[1]
    rows = [
        ("48 models, against flexsurv's 13", sweep, peer_sweep, 1),
        ("tgisim extrapolate, second run, against flexsurv's 13", whole, peer_sweep, 1 / 8),
        (f"{REFITS:,} bootstrap refits of a Weibull", refits, peer_refits, 20),
    ]
    return [
        {
            "workload": name,
            "ours": ours,
            "peer": peer,
            "unit": "s",
            "ratio": peer / ours,
            "floor": floor,
        }
        for name, ours, peer, floor in rows
    ]


if __name__ == "__main__":
    print(pd.DataFrame(measure()).to_string(index=False))
