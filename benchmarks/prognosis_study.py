"""Does the adaptive lasso find the true terms, and do its perturbation intervals cover?

Usage: python benchmarks/prognosis_study.py [DATA_SETS]
"""

import sys

import numpy as np
import pandas as pd

from tgisim.prognostic._candidates import read_candidates
from tgisim.prognostic._estimation import coefficient_table, estimate
from tgisim.prognostic._pipeline import Pipeline
from tgisim.prognostic._resampling import Runner
from tgisim.prognostic._sample import read_sample


def patients(truth: np.ndarray, n: int, seed: int) -> pd.DataFrame:
    """Normal covariates correlated by 0.3, with times in whole days and a binary response."""
    random = np.random.default_rng(seed)
    x = 0.7**0.5 * random.normal(size=(n, len(truth))) + 0.3**0.5 * random.normal(size=(n, 1))
    death, lost = random.exponential(400 / np.exp(x @ truth)), random.uniform(200, 1200, n)
    return (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(
            time=np.ceil(np.minimum(death, lost)),
            event=(death < lost).astype(int),
            response=(random.logistic(size=n) < x @ truth - 0.5).astype(int),
        )
    )


def pipeline_of(table: pd.DataFrame, model: str, lasso: bool) -> Pipeline:
    """Development from all the covariates, without the validation that `develop` adds."""
    sample = read_sample(table, None if model == "cox" else "response", "time", "event")
    candidates = read_candidates(sample.table, list(table.filter(regex="^x")), (), {})
    return Pipeline(sample, candidates, lasso, False, None)


def study(count: int) -> pd.DataFrame:
    """Selection and coverage, with 500 patients, 3 true terms of 8, and 200 perturbations."""
    truth, rows = np.array([0.8, -0.6, 0.5, 0, 0, 0, 0, 0]), []
    for model in ("cox", "logistic"):
        for seed in range(count):
            fitted = estimate(pipeline_of(patients(truth, 500, seed), model, True))
            table = coefficient_table(fitted, 200, Runner(seed, 1, False)).tail(len(truth))
            kept = table["coefficient"].to_numpy() != 0
            covers = ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()
            shares = (x[own].mean() for x in (kept, covers) for own in (truth != 0, truth == 0))
            rows.append((model, (kept == (truth != 0)).all(), *shares))
    columns = ["model", "exact", "true_kept", "null_kept", "true_covered", "null_covered"]
    return pd.DataFrame(rows, columns=columns).groupby("model").agg(["mean", "sem"])


if __name__ == "__main__":
    print(study(int(sys.argv[1]) if len(sys.argv) > 1 else 150).round(3).T)
