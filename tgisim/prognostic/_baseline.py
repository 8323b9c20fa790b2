"""The baseline table of a paper, with a test of each variable between the groups."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.data import Patients, as_labels, evaluate_column, find_column, patients_of
from tgisim.prognostic._columns import level_order, typed_column

_TABLES_DRAWN = 9999


def group_test(
    values: np.ndarray, groups: np.ndarray, categorical: bool, continuous: str = "rank"
) -> tuple[str, float]:
    """The name and two-sided p-value of a test between groups, which are numbered from 0.

    Levels are numbered too. NaN values are left out.
    """
    from scipy import stats

    known = ~np.isnan(values)
    values, groups = values[known], np.unique(groups[known], return_inverse=True)[1]
    if not len(values) or groups.max() == 0 or np.ptp(values) == 0:
        return "", np.nan
    if categorical:
        counts = stats.contingency.crosstab(values, groups).count
        if counts.shape == (2, 2):
            return "Fisher", float(stats.fisher_exact(counts).pvalue)
        expected = stats.contingency.expected_freq(counts)
        if expected.min() >= 5:
            return "chi-square", float(stats.chi2_contingency(counts).pvalue)
        law = stats.random_table(counts.sum(axis=1), counts.sum(axis=0), seed=0)
        rarer = law.logpmf(law.rvs(_TABLES_DRAWN)) <= law.logpmf(counts) + 1e-7
        return "Fisher, simulated", float((1 + rarer.sum()) / (1 + _TABLES_DRAWN))
    samples = [values[groups == group] for group in range(groups.max() + 1)]
    if continuous == "mean":
        return "t" if len(samples) == 2 else "ANOVA", float(stats.f_oneway(*samples).pvalue)
    if len(samples) == 2:
        return "Mann-Whitney", float(stats.mannwhitneyu(*samples).pvalue)
    return "Kruskal-Wallis", float(stats.kruskal(*samples).pvalue)


def baseline_table(
    table: pd.DataFrame | Patients,
    by: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    categorical: Sequence[str] = (),
    continuous: Literal["rank", "mean"] = "rank",
) -> pd.DataFrame:
    """Patients' characteristics, overall or by group.

    The columns are `variable`, `level`, `all`, one for each group, and with groups `test` and `p`.
    Numbers are given as median (quartiles) and levels as count (percent of those known).

    Parameters
    ----------
    by
        The column or expression that forms the groups.
    columns
        Columns or expressions. By default, all but `id`, `time`, `event` and `by`.
    categorical
        Numeric columns to count by level. Those with only two values are counted anyway.
    continuous
        "rank" uses the Mann-Whitney or Kruskal-Wallis test. "mean" gives mean (SD), with Student's
        t test or analysis of variance. Levels get Fisher's exact test, or the chi-square test in
        a table larger than 2 x 2 whose expected counts all reach 5.
    """
    table = table if isinstance(table, pd.DataFrame) else patients_of(table)
    if continuous not in ("rank", "mean"):
        raise InputError(unknown("summary of numbers", continuous, ["rank", "mean"]))
    if columns is None:
        fixed = {find_column(table, name) for name in ("id", "time", "event", by or "id")}
        columns = [name for name in table.columns if name not in fixed]
    problems, typed = Problems(), {}
    for name in columns:
        with problems.collect():
            typed[name] = typed_column(table, name, name in categorical)
    problems.raise_if_any()
    members = {"all": np.ones(len(table), bool)}
    if by is not None:
        labels = typed_column(table, by, True).fillna("missing")
        order = level_order(evaluate_column(table, by)) + ["missing"] * ("missing" in set(labels))
        groups = pd.Index(order := list(dict.fromkeys(order))).get_indexer(labels)
        taken = {"variable", "level", "all", "test", "p"} & set(order)
        members |= {f"{by}={g}" if taken else g: groups == i for i, g in enumerate(order)}

    rows: list[dict[str, object]] = [
        {"variable": "patients", "level": "", **{g: f"{m.sum():,}" for g, m in members.items()}}
    ]
    for name, column in typed.items():
        counted = column.dtype == object or column.nunique() <= 2
        levels = level_order(evaluate_column(table, name)) if counted else []
        if counted:
            codes = pd.Index(levels).get_indexer(as_labels(column))
            values = np.where(codes < 0, np.nan, codes)
        else:
            values = column.to_numpy(float)
        known = {g: values[m & ~np.isnan(values)] for g, m in members.items()}
        own: dict[str, dict[str, object]] = {
            level: {g: _share((v == code).sum(), len(v)) for g, v in known.items()}
            for code, level in enumerate(levels)
        }
        if not counted:
            label = "median (quartiles)" if continuous == "rank" else "mean (SD)"
            own[label] = {g: _summary(v, continuous) for g, v in known.items()}
        if np.isnan(values).any():
            own["(missing)"] = {
                g: _share(m.sum() - len(known[g]), m.sum()) for g, m in members.items()
            }
        if by is not None and own:
            test, p = group_test(values, groups, counted, continuous)
            next(iter(own.values())).update(test=test, p=p)
        rows += [{"variable": name, "level": level, **cells} for level, cells in own.items()]
    names = ["variable", "level", *members, *(() if by is None else ("test", "p"))]
    return pd.DataFrame(rows, columns=names).fillna({"test": ""})


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.0%})" if total else ""


def _summary(values: np.ndarray, continuous: str) -> str:
    if not len(values):
        return ""
    if continuous == "mean":
        return f"{values.mean():.4g} ({pd.Series(values).std():.3g})"
    return "{:.4g} ({:.4g} to {:.4g})".format(*np.quantile(values, [0.5, 0.25, 0.75]))
