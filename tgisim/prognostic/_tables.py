"""Tables that results derive."""

import itertools

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.data import as_labels, as_numbers, rows_named
from tgisim.prognostic._candidates import Candidates
from tgisim.prognostic._columns import evaluate_term
from tgisim.prognostic._imputation import typical_values
from tgisim.prognostic._logistic import expit
from tgisim.prognostic._resampling import Bootstrap
from tgisim.prognostic._score import Score, Term
from tgisim.survival import SurvivalAnalysis, overall_log_rank

_DRAWS_AT_ONCE = 2**20


def with_ids(patients: pd.DataFrame) -> pd.DataFrame:
    """A table with its index as the column `id`, or without IDs as the `line` or `row` of the input."""
    name = patients.index.name or "row"
    return patients.rename_axis("id" if name == "patient" else name).reset_index()


def cohort_tables(
    patients: pd.DataFrame, outcomes: np.ndarray, survival: SurvivalAnalysis | None
) -> dict[str, pd.DataFrame]:
    """A cohort's `predictions`, its risk `groups`, and with follow-up their `curves`."""
    by_group = patients.assign(event=outcomes).groupby("group", observed=False)
    groups = by_group.agg(patients=("score", "size"), events=("event", "sum"))
    if "risk" in patients:
        groups = groups.assign(predicted=by_group["risk"].mean(), observed=by_group["event"].mean())
    tables = {"predictions": with_ids(patients.sort_index(kind="stable"))}
    groups = groups.reset_index().astype({"group": object})
    if survival is not None:
        arms = survival.to_frame().set_index("arm")[["median", "hazard_ratio", "lower", "upper"]]
        groups = groups.join(arms, on="group").assign(logrank_p=overall_log_rank(survival.curves))
        tables["curves"] = survival.curves.rename(columns={"arm": "group"})
    return {"groups": groups, **tables}


def optimism_table(measures: pd.DataFrame, resamples: Bootstrap | None) -> pd.DataFrame:
    """Harrell's correction. A measure that some resample cannot give rests on fewer `resamples`."""
    draws = pd.DataFrame(
        list(resamples.optimism.values()) if resamples else np.zeros((len(measures), 0)),
        dtype=float,
    )
    return measures[["measure", "horizon"]].assign(
        apparent=measures["estimate"],
        optimism=draws.mean(axis=1),
        mc_se=draws.sem(axis=1),
        corrected=measures["estimate"] - draws.mean(axis=1),
        resamples=draws.count(axis=1),
    )


def prediction_limits(
    score: Score, candidates: Candidates, resamples: Bootstrap, table: pd.DataFrame, missing: str
) -> dict[str, np.ndarray]:
    """The 2.5% and 97.5% points of each patient's predictions by the resamples' scores."""
    columns = []
    for name, levels in zip(candidates.names, candidates.levels, strict=True):
        values = evaluate_term(table, name)
        if values.isna().any() and missing == "refuse":
            raise InputError(f"{name} is missing for {rows_named(values, values.isna())}.")
        codes = Term(name, tuple(range(len(levels))), levels)
        columns.append(codes.contribution(as_labels(values)) if levels else as_numbers(values))
    everybody, wanted = np.arange(len(candidates.values))[None], np.ones(len(columns), bool)
    x = np.column_stack(columns)
    x = candidates.standard(np.where(np.isnan(x), typical_values(candidates, everybody, wanted), x))
    x = np.pad(x, ((0, 0), (int(score.baseline is None), 0)), constant_values=1)
    names, parts = [f"survival_{time:g}" for time in score.horizons] or ["risk"], []
    step = max(1, _DRAWS_AT_ONCE // len(resamples.coefficients))
    for start in range(0, len(x), step):
        scores = resamples.coefficients @ x[start : start + step].T
        with np.errstate(over="ignore"):
            draws = (
                np.exp(-resamples.hazards.T[..., None] * np.exp(scores))
                if score.baseline
                else expit(scores)[None]
            )
        parts.append(np.quantile(draws, [0.025, 0.975], axis=1))
    limits = np.concatenate(parts, axis=-1)
    return {
        f"{name}_{side}": limits[j, i]
        for i, name in enumerate(names)
        for j, side in enumerate(("lower", "upper"))
    }


def agreement_table(status: pd.DataFrame) -> pd.DataFrame:
    """The 2 x 2 counts, Jaccard's index and Cohen's kappa of each pair of columns."""
    rows = [
        (
            first,
            second,
            *(
                ((status[first] == a) & (status[second] == b)).sum()
                for a, b in itertools.product(("yes", "no"), repeat=2)
            ),
        )
        for first, second in itertools.combinations(status, 2)
    ]
    counts = ["both", "only_first", "only_second", "neither"]
    table = pd.DataFrame(rows, columns=["first", "second", *counts])
    a, b, c, d = (table[name].astype(float) for name in counts)
    return table.assign(
        agreement=(a + d) / (a + b + c + d),
        jaccard=a / (a + b + c),
        kappa=2 * (a * d - b * c) / ((a + b) * (b + d) + (a + c) * (c + d)),
    )
