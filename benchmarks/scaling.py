"""How time and memory grow when one dimension of a job is ten times its usual size."""

import multiprocessing
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from harness import Row, seconds

import tgisim as tg

USUAL = {
    "simulate": {"patients": 600, "scans": 10, "covariates": 8, "scenarios": 4, "replicates": 512},
    "fit": {"patients": 600, "scans": 6, "covariates": 4},
}
FOLLOW_UP = 600


def job(
    kind: str, patients: int, scans: int, covariates: int, scenarios: int = 1, replicates: int = 1
) -> Callable[[], object]:
    """A joint model whose covariates act on growth and on death, to simulate or to fit."""
    pool = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, covariates))).add_prefix("x")
    effects = [tg.Effect(name, 0.3 / covariates**0.5) for name in pool]
    tumour = {
        "baseline": tg.Parameter(60, sd=0.5),
        "growth": tg.Parameter(0.002, sd=0.7, effects=effects[::2]),
        "kill": tg.Parameter(0.008, sd=0.7, effects=[tg.Effect("arm", 0.4)]),
        "decay": tg.Parameter(0.01, sd=0.7),
    }
    baseline = {"shape": 1.3, "scale": 900}
    death = tg.Hazard("weibull", baseline, links={"size": 0.008}, effects=effects[1::2])
    error = tg.ResidualError(additive=1, proportional=0.08)
    model = tg.Model("stgi", tumour, error=error, hazards={"death": death}, time_unit="day")
    design = tg.Design(
        patients=patients,
        population=pool,
        arms=[0, 1],
        scans=tg.Scans(every=FOLLOW_UP / scans),
        follow_up=FOLLOW_UP,
    )
    if kind == "fit":
        data = tg.simulate(model, design, replicates=1).trial(0)
        start = model.with_values(dict.fromkeys(model.values, "auto"))
        return lambda: tg.fit(start, data, progress=False)
    changes = tg.grid({"kill:arm": np.linspace(0, 1, scenarios)})
    options = {"scenarios": changes, "replicates": replicates, "progress": False}
    return lambda: tg.simulate(model, design, **options).summary()


def cost(kind: str, sizes: dict[str, int]) -> tuple[float, float, float]:
    """The first call's seconds, the second's, and the process's peak memory in GiB."""
    action = job(kind, **sizes)
    times = seconds(action, 1), seconds(action, 1)
    return *times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure() -> list[Row]:
    """Each job in a process of its own. `time` and `memory` are multiples of the usual job's."""
    rows = []
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for kind, usual in USUAL.items():
            cases = {"usual": usual} | {f"10x {n}": usual | {n: 10 * x} for n, x in usual.items()}
            costs = {name: pool.submit(cost, kind, sizes).result() for name, sizes in cases.items()}
            _, time, memory = costs["usual"]
            for name, (cold, warm, peak) in costs.items():
                figures = {"cold": cold, "warm": warm, "GiB": peak}
                ratios = {"time": warm / time, "memory": peak / memory}
                rows.append({"workload": f"{kind}, {name}", **figures, **ratios})
    return rows
