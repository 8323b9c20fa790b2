"""The lasso beside glmnet, bootstrap validation beside rms, and how rank measures scale.

Usage: python benchmarks/prognosis.py [lasso] [bootstrap] [scaling]
"""

import functools
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import peer, row, seconds, show
from prognosis_study import patients, pipeline_of

from tgisim.prognostic import auc, concordance
from tgisim.prognostic._estimation import coefficient_table, estimate
from tgisim.prognostic._pipeline import Pipeline
from tgisim.prognostic._resampling import Runner, bootstrap_pipeline

REPLICATES = 1000
# The size of Halabi's training set: 507 patients, and 9 terms of 17.
TRUTH = np.array([0.5, -0.45, 0.4, -0.35, 0.3, -0.25, 0.2, -0.2, 0.15, *[0] * 8])


def _ours(pipeline: Pipeline, threads: int | None) -> object:
    fitted, runner = estimate(pipeline), Runner(0, threads, False)
    if pipeline.lasso:
        return coefficient_table(fitted, REPLICATES, runner)
    horizons = () if pipeline.n_fixed else (365.0,)
    return bootstrap_pipeline(pipeline, fitted.full.coefficients[0], horizons, REPLICATES, runner)


def _against_r(job: str, model: str) -> list[dict]:
    table = patients(TRUTH, 507, 0)
    pipeline = pipeline_of(table, model, job == "lasso")
    ours, alone = (seconds(functools.partial(_ours, pipeline, threads)) for threads in (None, 1))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "patients.csv", index=False)
        theirs = peer("prognosis.R", path, job, model, REPLICATES).get("seconds")
    name = (
        f"{model} {job}, {REPLICATES:,} replicates, beside {'glmnet' if job == 'lasso' else 'rms'}"
    )
    return [row(name, ours, theirs, "s", 5), row("  on one thread", alone, theirs, "s", None)]


def _scaling() -> dict:
    def taken(n: int) -> float:
        score, time, event = patients(TRUTH, n, 0)[["x0", "time", "event"]].to_numpy().T
        return seconds(
            lambda: (concordance(score, time, event), auc(score, event, time=time, horizon=365))
        )

    ours, expected = taken(100_000), taken(10_000) * 10 * math.log(100_000) / math.log(10_000)
    name = "C-index and AUC of 100,000 patients, beside n log n from 10,000"
    return row(name, ours, expected, "s", 0.5)


def measure(jobs: tuple[str, ...] = ("lasso", "bootstrap", "scaling")) -> list[dict]:
    """Warm seconds, each taken side by side with its peer."""
    pairs = [(job, model) for job in jobs if job != "scaling" for model in ("cox", "logistic")]
    rows = [line for pair in pairs for line in _against_r(*pair)]
    return rows + ([_scaling()] if "scaling" in jobs else [])


if __name__ == "__main__":
    show(measure(tuple(sys.argv[1:])) if sys.argv[1:] else measure())
