"""What the readers of every layout share: choosing among rows, and one clock for all tables."""

import fnmatch
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data import (
    Ledger,
    as_days,
    as_labels,
    as_numbers,
    convert_time,
    find_column,
    holds_dates,
    rows_named,
    time_columns,
)

_SPREADSHEET_DATES = 25_000, 75_000


class Clock(NamedTuple):
    """How one table gives its times, and the unit that the trial has."""

    unit: str
    trial_unit: str
    dates: str | None

    def from_days(self, days: pd.Series) -> pd.Series:
        """Days in the trial's unit."""
        return days / convert_time(1, self.trial_unit, "day")


def first_column(table: pd.DataFrame, names: Sequence[str]) -> str | None:
    """The first of these columns that the table has, and that is not empty."""
    found = (find_column(table, name) for name in names)
    return next((name for name in found if name and table[name].notna().any()), None)


def upper_text(table: pd.DataFrame, *names: str) -> pd.Series:
    """The first of these columns in upper case, with "" where it is missing or there is none."""
    name = first_column(table, names)
    codes, labels = pd.factorize(as_labels(table[name])) if name else (np.full(len(table), -1), [])
    return pd.Series(np.array([*map(str.upper, labels), ""], object)[codes], table.index, object)


def matching(labels: pd.Series, wanted: object, option: str) -> pd.Series:
    """Which rows have the wanted label, in any letter case; `*` stands for any text.

    Nothing needs to be named if there is only one label.
    """
    known = sorted(labels.dropna().unique())
    if wanted is None:
        if len(known) > 1:
            raise InputError(
                f"The table mixes rows of {labels.name} {listing(known, 20)}. Choose with --{option} "
                f"({option}= in Python and in a study file)."
            )
        return pd.Series(True, labels.index)
    patterns = [pattern.strip().upper() for pattern in str(wanted).split(",")]
    for pattern in patterns:
        if not fnmatch.filter(map(str.upper, known), pattern):
            raise InputError(unknown(option, pattern, known))
    return labels.isin([x for x in known if any(fnmatch.fnmatch(x.upper(), p) for p in patterns)])


def only(
    table: pd.DataFrame, column: str | None, wanted: object, option: str, ledger: Ledger
) -> pd.DataFrame:
    """The rows of one parameter or endpoint."""
    if column is None:
        if wanted is not None:
            raise InputError(
                f"The {option} is named as {wanted!r}, but no column says which is which."
            )
        return table
    chosen = matching(as_labels(table[column]), wanted, option)
    return ledger.leave_out(table, ~chosen, f"{column} is not {wanted}")


def by_patient(values: pd.Series, ids: pd.Series) -> pd.Series:
    """Values indexed by ID, from each patient's first row."""
    values = values.set_axis(as_labels(ids).to_numpy())
    return values[~values.index.duplicated()]


def start_dates(table: pd.DataFrame, clock: Clock) -> pd.Series | None:
    """Each row's date of time 0 in days, if `start` or `entry` holds dates."""
    names = (find_column(table, name) for name in ("start", "entry"))
    name = next((name for name in names if name and holds_dates(table[name])), None)
    return None if name is None else as_days(table[name], clock.dates)


def on_trial_clock(
    table: pd.DataFrame, start: pd.Series | None, clock: Clock, ledger: Ledger
) -> pd.DataFrame:
    """The table with its times, whether dates or numbers, as numbers in the trial's unit."""
    problems, times = Problems(), {}
    for name in time_columns(table):
        with problems.collect():
            if holds_dates(table[name]):
                days = as_days(table[name], clock.dates)
                times[name] = clock.from_days(days - _origin(days, start))
                since = "the first patient's" if name.lower() == "entry" else "each patient's start"
                ledger.note(f"{name} holds dates, and is read as {clock.trial_unit}s from {since}.")
                if name.lower() == "entry":
                    ledger.note_opening(days.min())
            elif clock.unit != clock.trial_unit:
                times[name] = as_numbers(table[name]) * convert_time(
                    1, clock.unit, clock.trial_unit
                )
                ledger.note(f"{name} is converted from {clock.unit}s to {clock.trial_unit}s.")
            if name.lower() == "time" and name not in times and table[name].dtype.kind in "fi":
                problems.require(
                    not _SPREADSHEET_DATES[0] < table[name].min() < _SPREADSHEET_DATES[1],
                    f"Every {name} is above {_SPREADSHEET_DATES[0]:,}, like a spreadsheet's number for a "
                    "date. Format the column as dates, or count from the start of treatment.",
                )
    problems.raise_if_any()
    return table.assign(**times) if times else table


def _origin(days: pd.Series, start: pd.Series | None) -> pd.Series | float:
    if str(days.name).lower() == "entry":
        return days.min()
    if start is None:
        raise InputError(
            f"{days.name} holds dates, so each patient needs the date of time 0. Give it in a column "
            "named entry or start, or map one: entry=COLUMN."
        )
    if (lost := start.isna() & days.notna()).any():
        raise InputError(f"There is no patient's entry date for {rows_named(days, lost)}.")
    return start


def events_of_censoring(flags: pd.Series) -> pd.Series:
    """0 is an event, and any value above 0 is censored. Missing flags stay missing."""
    numbers = as_numbers(flags)
    if (odd := (numbers < 0) | (numbers % 1 > 0)).any():
        raise InputError(
            f"{flags.name} must be 0 for an event, or a whole number above 0 for a censored patient. "
            f"See {rows_named(flags, odd)}."
        )
    return (numbers == 0).astype(float).where(numbers.notna())
