"""Does the adaptive lasso find the true terms? Do intervals cover after it, a screen or imputation?

Usage: python benchmarks/prognosis_study.py [DATA_SETS]
"""

import dataclasses
import sys

import numpy as np
import pandas as pd

from tgisim.prognostic._candidates import read_candidates
from tgisim.prognostic._estimation import coefficient_table, estimate
from tgisim.prognostic._pipeline import Pipeline
from tgisim.prognostic._resampling import Runner, bootstrap_pipeline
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
            table = coefficient_table(fitted, 200, Runner(seed, 1, False))[0].tail(len(truth))
            kept = table["coefficient"].to_numpy() != 0
            covers = ((table["lower"] <= truth) & (truth <= table["upper"])).to_numpy()
            shares = (x[own].mean() for x in (kept, covers) for own in (truth != 0, truth == 0))
            rows.append((model, (kept == (truth != 0)).all(), *shares))
    columns = ["model", "exact", "true_kept", "null_kept", "true_covered", "null_covered"]
    return pd.DataFrame(rows, columns=columns).groupby("model").agg(["mean", "sem"])


def intervals(count: int) -> pd.DataFrame:
    """Coverage by Wald's and the bootstrap's intervals, among the terms that a Cox score keeps."""
    truth, rows = np.array([0.8, -0.6, 0.5, 0, 0, 0, 0, 0]), []
    kinds = np.array(["first", "other", "other", *["null"] * 5])
    for step in ("screen", "median", "svm"):
        for seed in range(count // 4 if step == "svm" else count):
            table, runner = patients(truth, 200, seed), Runner(seed, 1, False)
            if step == "screen":
                noise = np.random.default_rng([seed, 1]).normal(size=(200, 5))
                table[table.columns[3:8]] = noise
            else:
                table.loc[::5, "x0"] = np.nan
            pipeline = dataclasses.replace(
                pipeline_of(table, "cox", False),
                svm=step == "svm",
                screen=0.05 if step == "screen" else None,
            )
            fitted = estimate(pipeline)
            resamples = bootstrap_pipeline(
                pipeline, fitted.full.coefficients[0], (365,), 200, runner
            )
            for method, draws in (("wald", None), ("bootstrap", resamples)):
                found = coefficient_table(fitted, 0, runner, draws)[0]
                covers = (found["lower"] <= truth) & (truth <= found["upper"])
                found = found.assign(step=step, method=method, term=kinds, covers=covers)
                rows.append(found[found["coefficient"] != 0])
    return (
        pd.concat(rows)
        .groupby(["step", "term", "method"], sort=False)
        .agg(
            terms=("covers", "size"),
            covered=("covers", "mean"),
            mc_se=("covers", "sem"),
            mean=("coefficient", "mean"),
        )
    )


if __name__ == "__main__":
    data_sets = int(sys.argv[1]) if len(sys.argv) > 1 else 150
    print(study(data_sets).round(3).T, intervals(data_sets).round(3), sep="\n")
