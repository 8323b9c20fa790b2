"""What saving and Dask cost. As a script, the time and memory of whole commands by size:

python benchmarks/campaigns.py 111112 1111112
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distributed import Client, LocalCluster
from harness import Row, row, seconds

import tgisim as tg

REPLICATES = 16_384


def measure() -> list[Row]:
    """Both against a run in memory on two threads, as the medians of runs taken in turn."""
    study = tg.load_study("imvigor211")

    def rate(**options: object) -> float:
        options = {
            "replicates": REPLICATES,
            "device": "cpu",
            "threads": 2,
            "progress": False,
            **options,
        }
        return REPLICATES * study.design.patients / seconds(lambda: study.simulate(**options), 1)

    study.simulate(replicates=1, device="cpu")
    in_memory, saved = [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            in_memory.append(rate())
            saved.append(rate(out=folder))
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        rate(client=client, replicates=1024)
        beside, on_cluster = zip(*((rate(), rate(client=client)) for _ in range(5)), strict=True)
    return [
        row(
            "Saving every chunk, against none",
            sorted(saved)[1],
            sorted(in_memory)[1],
            "patients/s",
            0.95,
        ),
        row(
            "Two Dask workers, against two threads",
            sorted(on_cluster)[2],
            sorted(beside)[2],
            "patients/s",
            0.8,
        ),
    ]


if __name__ == "__main__":
    for replicates in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as out:
            command = [
                sys.executable,
                "-m",
                "tgisim",
                "simulate",
                "imvigor211",
                "--replicates",
                replicates,
            ]
            started = time.perf_counter()
            process = subprocess.Popen(
                [*command, "--out", out, "--no-report"], stdout=subprocess.DEVNULL
            )
            peak = os.wait4(process.pid, 0)[2].ru_maxrss / 2**20
            taken, record = (
                time.perf_counter() - started,
                json.loads(Path(out, "run.json").read_text()),
            )
        print(
            f"{record['patients']:,} patients on {record['device']}: {record['seconds']['run']:.1f} s to run,",
            end=" ",
        )
        print(
            f"{taken:.1f} s in all, {peak:.2f} GiB at the peak, {record['failed']} failed",
            flush=True,
        )
