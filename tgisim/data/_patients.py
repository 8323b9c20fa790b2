"""The table with one row for each patient."""

from dataclasses import dataclass
from typing import final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data._columns import as_labels, as_numbers, find_column, label_text, rows_named


@final
@dataclass(frozen=True, eq=False)
class Patients:
    """Checked patients, indexed by their ID as text.

    `table` has the columns `time`, `event` (true means observed) and `arm` where the input had
    them, and then the covariates. `arms` lists the arms' labels, the control first.
    """

    table: pd.DataFrame
    arms: tuple[str, ...]
    time_unit: str


def with_standard_names(
    table: pd.DataFrame, required: list[str], optional: list[str]
) -> pd.DataFrame:
    """Give the fixed columns their standard spelling, and refuse a table that lacks one."""
    found = {name: find_column(table, name) for name in (*required, *optional)}
    problems = Problems()
    for name in required:
        problems.require(
            found[name] is not None,
            f"The column {name!r} is missing. The columns are: {listing(table.columns, 20)}. "
            "Rename the one that holds it.",
        )
    problems.require(len(table), "The table has no rows.")
    problems.raise_if_any()
    return table.rename(columns={old: new for new, old in found.items() if old is not None})


def required_labels(column: pd.Series) -> pd.Series:
    """A column as text, none of it missing."""
    labels = as_labels(column)
    if labels.isna().any():
        raise InputError(f"{column.name} is missing in {rows_named(labels, labels.isna())}.")
    return labels


def event_columns(table: pd.DataFrame, time: str, event: str) -> tuple[pd.Series, pd.Series]:
    """Follow-up times and event flags, checked."""
    problems = Problems()
    with problems.collect():
        times = as_numbers(table[time])
        problems.require(
            times.notna().all(), f"{time} is missing for {rows_named(times, times.isna())}."
        )
        problems.require(
            not (times < 0).any(),
            f"The follow-up {time} is negative for {rows_named(times, times < 0)}. Count it from "
            "the start of treatment.",
        )
    with problems.collect():
        events = as_numbers(table[event])
        odd = ~events.isin((0, 1))
        problems.require(
            not odd.any(),
            f"{event} must be 1 for an event and 0 for a censored patient, but is "
            f"{listing(map(label_text, events[odd].unique()))} for {rows_named(events, odd)}. Recode it.",
        )
    problems.raise_if_any()
    return times, events == 1


def check_patients(
    table: pd.DataFrame, *, time_unit: str, control: object, required: list[str]
) -> Patients:
    """Validate a table of patients, reporting all its problems at once."""
    problems = Problems()
    if any(find_column(table, name) for name in ("time", "event")):
        required = list(dict.fromkeys([*required, "time", "event"]))
    with problems.collect():
        table = with_standard_names(table, required, [])
    if problems:
        present = [name for name in required if find_column(table, name)]
        table = table.rename(columns={find_column(table, name): name for name in present})
    table = table.rename(columns={find_column(table, name): name for name in ("id", "arm")})
    if "id" in table:
        with problems.collect():
            ids = required_labels(table["id"])
            problems.require(
                ids.is_unique,
                f"Patient {listing(ids[ids.duplicated()].unique())} has more than one row. Keep "
                "one row for each patient.",
            )
            table = table.drop(columns="id").set_axis(pd.Index(ids, dtype=object, name="patient"))
    if {"time", "event"} <= set(table.columns):
        with problems.collect():
            time, event = event_columns(table, "time", "event")
            table = table.assign(time=time.to_numpy(), event=event.to_numpy())
    arms: tuple[str, ...] = ()
    with problems.collect():
        if "arm" in table:
            table = table.assign(arm=required_labels(table["arm"]).to_numpy())
            arms = _arms(np.unique(table["arm"]).tolist(), control)
        elif control is not None:
            raise InputError(f"The control is named as {control!r}, but there is no column 'arm'.")
    problems.raise_if_any()
    return Patients(table, arms, time_unit)


def _arms(labels: list[str], control: object) -> tuple[str, ...]:
    if control is None and (len(labels) == 1 or ("0" in labels and all(map(str.isdigit, labels)))):
        control = labels[0]
    if control is None:
        raise InputError(
            f"The arms are {listing(labels, 20)}. Say which one is the control, with --control "
            "(control= in Python and in a study file)."
        )
    if label_text(control) not in labels:
        raise InputError(unknown("control arm", label_text(control), labels))
    return (label_text(control), *(label for label in labels if label != label_text(control)))
