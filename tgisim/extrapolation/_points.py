"""Digitised points and tables of numbers at risk, as people really make them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing
from tgisim.data import as_numbers, find_column, rows_named
from tgisim.io import Source, read_table, source_name

_TIME = ("time", "trisk", "t", "days", "weeks", "months", "years")
_SURVIVAL = ("survival", "surv", "s")
_AT_RISK = ("at_risk", "n_risk", "nrisk", "n.risk", "nar")
_LARGEST_RISE = 0.05
_MOST_POINTS = 100_000


class Points(NamedTuple):
    """A curve that never rises, at distinct times above 0, and what was done to make it so."""

    time: np.ndarray
    survival: np.ndarray
    clicked: pd.DataFrame
    notes: list[str]


def _table(source: Source, encoding: str | None) -> pd.DataFrame:
    table = read_table(source, encoding=encoding)
    if not 0 < len(table) <= _MOST_POINTS:
        raise InputError(f"The table must have from 1 to {_MOST_POINTS:,} rows.")
    if source_name(source) is None:
        return table
    first = pd.to_numeric(
        pd.Series([name.replace(",", ".") for name in table.columns]), errors="coerce"
    )
    # Digitisers write no header, so what was taken for one is the first point.
    if first.notna().all():
        table.loc[table.index[0] - 1] = first.to_numpy()
    return table.sort_index()


def _columns(table: pd.DataFrame, names: tuple[str, ...]) -> tuple[str, list[str]]:
    """The column of times, and the named column or else all the others."""
    time = next(filter(None, (find_column(table, name) for name in _TIME)), None)
    value = next(filter(None, (find_column(table, name) for name in names)), None)
    time = time or next((name for name in table.columns if name != value), table.columns[0])
    return time, [value] if value else [name for name in table.columns if name != time]


def read_points(source: Source, encoding: str | None) -> Points:
    """Read `time` and `survival`, or any two columns in that order, and clean them."""
    from scipy.optimize import isotonic_regression

    table = _table(source, encoding)
    time_column, others = _columns(table, _SURVIVAL)
    if len(others) != 1:
        raise InputError(
            f"A curve needs the columns time and survival, not {listing(table.columns, 20)}."
        )
    time, survival = (as_numbers(table[name]).to_numpy() for name in (time_column, others[0]))
    if (blank := np.isnan(time + survival)).any():
        raise InputError(f"A time or a survival is missing in {rows_named(table, blank)}.")
    notes = ["Survival was read as percent."] * bool(percent := survival.max() > 1.5)
    survival = survival / (100 if percent else 1)
    problems = Problems()
    odd = np.abs(survival - 0.5) > 0.5 + _LARGEST_RISE
    problems.require(
        not odd.any(),
        f"Survival must be from 0 to 1, or to 100, unlike that in {rows_named(table, odd)}.",
    )
    problems.require(
        time.max() > 0 and time.min() > -0.03 * time.max(), "Times must run upwards from about 0."
    )
    problems.raise_if_any()
    clicked = pd.DataFrame({"time": time, "survival": survival}, table.index).sort_values(
        ["time", "survival"], ascending=[True, False]
    )
    # The foot of a step is the height from that time on.
    feet = clicked[clicked["time"] > 0].drop_duplicates("time", keep="last")
    rise = feet["survival"] - feet["survival"].cummin()
    if rise.max() > _LARGEST_RISE:
        raise InputError(
            f"The curve rises by {rise.max():.2f} in {rows_named(feet, rise > _LARGEST_RISE)}. Remove stray "
            "points, keep one arm to a file, and give survival, not cumulative incidence."
        )
    if percent and feet["survival"].max() < 0.02:
        raise InputError("Survival mixes percent with proportions. Give one or the other.")
    if early := int((time < 0).sum()):
        notes.append(f"Points before time 0, left out: {early:,}.")
    if repeats := int((time > 0).sum() - len(feet)):
        notes.append(f"Repeated times, where the lowest point was kept: {repeats:,}.")
    if rises := int((feet["survival"].diff() > 0).sum()):
        notes.append(f"Small rises, levelled: {rises:,}.")
    level = np.clip(isotonic_regression(feet["survival"], increasing=False).x, 0, 1)
    return Points(feet["time"].to_numpy(), level, clicked, notes)


def read_at_risk(source: Source, encoding: str | None) -> dict[str, pd.Series]:
    """Numbers at risk by time: the column `at_risk`, or one for each column after the times."""
    table = _table(source, encoding)
    time_column, others = _columns(table, _AT_RISK)
    time, found = as_numbers(table[time_column]).to_numpy(), {}
    for name in others:
        counts = pd.Series(as_numbers(table[name]).to_numpy(), time).dropna().sort_index()
        problems = Problems()
        problems.require(
            len(counts) and counts.index.is_unique and (counts.index >= 0).all(),
            f"{name} needs numbers at risk at distinct times, from 0 on.",
        )
        problems.require(
            ((counts >= 0) & (counts == counts.round())).all() and not (counts.diff() > 0).any(),
            f"The numbers at risk in {name} must be whole numbers that never rise.",
        )
        problems.raise_if_any()
        found[name] = counts
    return found
