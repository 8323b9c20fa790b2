"""What the benchmarks share: running R, timing, and the table."""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import tgisim as tg

HERE = Path(__file__).parent
EXAMPLE_DATA = HERE.parent / "examples" / "data"
BUNDLED = Path(tg.__file__).parent / "study" / "bundled"
Row = dict[str, Any]


def peer(script: str, *arguments: object) -> dict[str, float]:
    """The JSON that an R script prints last, and its whole `process` time; empty without R."""
    command = shlex.split(os.environ.get("RSCRIPT", "Rscript"))
    if shutil.which(command[0]) is None:
        return {}
    started = time.perf_counter()
    command += [str(HERE / "peers" / script), *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return {**json.loads(output[output.rindex("{") :]), "process": time.perf_counter() - started}


def seconds(action: Callable[[], object], repeats: int = 3) -> float:
    """The median wall time."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def command_seconds(*arguments: object) -> tuple[float, float]:
    """A whole command's first run, with nothing cached, and its second."""
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "TGISIM_CACHE": f"{folder}/cache"}
        command = [sys.executable, "-m", "tgisim", *map(str, arguments), "--no-report", "--out"]

        def run(out: str) -> float:
            options: Any = {"check": True, "env": environment, "stdout": subprocess.DEVNULL}
            return seconds(lambda: subprocess.run([*command, f"{folder}/{out}"], **options), 1)

        return run("first"), run("second")


def patients_per_second(study: tg.Study, seconds_wanted: float = 1.0, **options: Any) -> float:
    """The warm rate of a study's first scenario, through `simulate` and `summary`."""
    options = {"scenarios": dict(list(study.scenarios.items())[:1]), "progress": False, **options}
    replicates = 1000
    study.simulate(replicates=1, **options)
    while True:
        taken = seconds(lambda n=replicates: study.simulate(replicates=n, **options).summary(), 1)
        if taken > seconds_wanted / 2:
            break
        replicates *= 4
    taken = seconds(lambda: study.simulate(replicates=replicates, **options).summary())
    return replicates * study.design.patients / taken


def row(workload: str, ours: float, theirs: float | None, unit: str, floor: float | None) -> Row:
    """A line of the table. `ratio` is how many times better we are."""
    ratio = None if theirs is None else theirs / ours if unit == "s" else ours / theirs
    return {
        "workload": workload,
        "ours": ours,
        "peer": theirs,
        "unit": unit,
        "ratio": ratio,
        "floor": floor,
    }


def show(rows: list[Row]) -> None:
    """Print the table."""
    table = pd.DataFrame(rows)
    if "floor" in table:
        table = table.astype(dict.fromkeys(["ours", "peer", "ratio", "floor"], float))
        table["missed"] = (table["ratio"] < table["floor"]).map({True: "MISSED", False: ""})
    print(
        table.to_string(
            index=False, na_rep="", float_format=lambda x: f"{x:,.0f}" if x > 999 else f"{x:.3g}"
        ),
        flush=True,
    )
