"""Simple tests of individual estimates against covariates."""

import math

import numpy as np
import pandas as pd

from tgisim.data import as_labels

_MOST_LEVELS = 30
_FEW_VALUES = 5


def typed(column: pd.Series) -> pd.Series:
    """A column as numbers if it holds only numbers, and else as labels."""
    labels = as_labels(column)
    numbers = pd.to_numeric(labels, errors="coerce")
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return labels if categorical or numbers.count() < labels.count() else numbers.astype(float)


def outcome_columns(table: pd.DataFrame) -> list[str]:
    """The columns that say how follow-up went, and so are not known at the baseline."""
    return [
        c for c in table if f"_{c}".lower().endswith(("_time", "_event")) or c in ("lost", "entry")
    ]


def baseline_covariates(table: pd.DataFrame) -> pd.DataFrame:
    """The patients' columns that are neither outcomes, names nor dates."""
    columns = {}
    for name in table.columns.drop(outcome_columns(table)):
        column = as_labels(table[name]) if name == "arm" else typed(table[name])
        if column.nunique() > 1 and (column.dtype == float or column.nunique() <= _MOST_LEVELS):
            columns[name] = column
    return pd.DataFrame(columns, table.index)


def association(estimates: pd.Series, covariate: pd.Series) -> tuple[str, float, float]:
    """The test's name, the correlation and the p-value, among patients who have both numbers."""
    from scipy import stats

    known = estimates.notna() & covariate.notna()
    y, x = estimates[known].astype(float), covariate[known]
    if known.sum() < 4 or x.nunique() < 2 or y.nunique() < 2:
        return "none", math.nan, math.nan
    if x.dtype != float and x.nunique() > 2:
        return "Kruskal-Wallis", math.nan, stats.kruskal(*(g for _, g in y.groupby(x))).pvalue
    ranked = x.nunique() <= _FEW_VALUES
    found = (
        stats.spearmanr(np.unique(x, return_inverse=True)[1], y) if ranked else stats.pearsonr(x, y)
    )
    return "Spearman" if ranked else "Pearson", found.statistic, found.pvalue


def associations(estimates: pd.DataFrame, covariates: pd.DataFrame) -> pd.DataFrame:
    """Every estimate against every covariate, the smallest p-value first."""
    rows = [
        (name, covariate, *association(estimates[name], covariates[covariate]))
        for name in estimates
        for covariate in covariates
    ]
    table = pd.DataFrame(rows, columns=["estimate", "covariate", "test", "correlation", "p_value"])
    return table.sort_values("p_value", kind="stable", ignore_index=True)
