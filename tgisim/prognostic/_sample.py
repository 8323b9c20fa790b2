"""A cohort's outcomes, checked."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing
from tgisim.data import (
    Patients,
    TrialData,
    check_patients,
    check_time_unit,
    column_numbers,
    convert_time,
    event_columns,
    find_column,
    label_text,
    patients_of,
    rows_named,
)
from tgisim.io import Input, Source, read_patients, read_table
from tgisim.prognostic._columns import named_column
from tgisim.survival import time_slots

_MOST_HORIZONS = 12
_MOST_PATIENTS = 1_000_000
Data = Source | Patients | TrialData


class Sample(NamedTuple):
    """Patients and their outcomes. With a survival outcome they are sorted by `slots`."""

    table: pd.DataFrame
    event: np.ndarray
    """An observed event, or the binary outcome."""
    time: Any = None
    slots: Any = None

    def passed(self, horizon: float) -> np.ndarray:
        """Who is not known to be free of the event at a time. One censored at that very time is."""
        return np.where(self.event, self.time <= horizon, self.time < horizon)

    def in_unit(self, own: str | None, unit: str | None) -> "Sample":
        """The same patients, with times converted from their own unit."""
        if self.time is None or own == unit:
            return self
        return self._replace(time=convert_time(self.time, str(own), str(unit)))

    def take(self, rows: np.ndarray) -> "Sample":
        """Some of the patients, in the same order."""
        time, slots = (None if part is None else part[rows] for part in (self.time, self.slots))
        return Sample(self.table[rows], self.event[rows], time, slots)


def patient_table(
    data: Data, time_unit: str | None = None, follow_up: tuple[str, str] | None = None
) -> tuple[pd.DataFrame, str | None]:
    """One row for each patient, indexed by ID if there is one, and the unit of its times.

    An `Input`'s own unit comes before `time_unit`. If `follow_up` names the columns `time` and
    `event`, they may be dates and a censoring flag, as for `read_patients`.
    """
    unit = None if time_unit is None else check_time_unit(time_unit)
    if isinstance(data, Patients | TrialData):
        if unit not in (None, data.time_unit):
            raise InputError(f"These patients' times are in {data.time_unit}s, not {unit}s.")
        return patients_of(data).rename(columns=str), data.time_unit
    table = read_table(replace(data, time_unit=None) if isinstance(data, Input) else data)
    if not len(table):
        raise InputError("The table has no rows.")
    unit = (isinstance(data, Input) and data.time_unit) or unit
    if unit and follow_up == ("time", "event") and (time := find_column(table, "time")):
        flagged = find_column(table, "censored") or find_column(table, "CNSR")
        if table[time].dtype.kind not in "fi" or (flagged and not find_column(table, "event")):
            # A score compares no arms, so any of them will do for the control.
            control = (arm := find_column(table, "arm")) and table[arm].iloc[0]
            return patient_table(read_patients(data, time_unit=unit, control=control))
    if (name := find_column(table, "id")) is not None:
        ids = check_patients(table[[name]], time_unit="", control=None, required=[]).table.index
        table = table.drop(columns=name).set_axis(ids)
    return table, unit


def read_sample(table: pd.DataFrame, outcome: str | None, time: str, event: str) -> Sample:
    """A binary outcome if one is named, and otherwise survival."""
    if len(table) > _MOST_PATIENTS:
        raise InputError(f"There are {len(table):,} patients; the limit is {_MOST_PATIENTS:,}.")
    if outcome is not None:
        values = column_numbers(table, outcome)
        if (odd := ~np.isin(values, (0, 1))).any():
            raise InputError(
                f"The outcome {outcome} must be 0 or 1, but is "
                f"{listing(map(label_text, np.unique(values[odd])))} for {rows_named(table, odd)}."
            )
        return Sample(table, values == 1)
    if absent := [name for name in (time, event) if find_column(table, name) is None]:
        raise InputError(
            f"The column {listing(map(repr, absent))} is missing. The columns are: "
            f"{listing(table.columns, 30)}. Name the time and event columns, or a binary outcome. "
            "In Python, read ADTTE with read_patients first."
        )
    columns = event_columns(table, named_column(table, time), named_column(table, event))
    times, events = (column.to_numpy() for column in columns)
    slots = time_slots(times, events)
    order = np.argsort(slots, kind="stable")
    return Sample(table.iloc[order], events[order], times[order], slots[order])


def require_events(sample: Sample, least: int, reason: str) -> None:
    """Refuse a sample with too few events, or with a binary outcome too few of either kind."""
    events, others = int(sample.event.sum()), int((~sample.event).sum())
    if events < least:
        raise InputError(f"Too few events: there are {events}, and {reason} at least {least}.")
    if sample.time is None and others < least:
        raise InputError(
            f"Too few patients without the event: there are {others}, and {reason} at least {least}."
        )


def finite_numbers(values: Any, what: str) -> tuple[float, ...]:
    """One or more numbers, distinct and in rising order."""
    numbers = pd.to_numeric(pd.Series(np.ravel(values), dtype=object), errors="coerce").to_numpy(
        float
    )
    if not np.isfinite(numbers).all():
        raise InputError(f"The {what} must be numbers, not {listing(np.ravel(values))}.")
    return tuple(np.unique(numbers).tolist())


def as_horizons(horizons: Any) -> tuple[float, ...]:
    """Times at which to develop or validate."""
    times = finite_numbers(horizons, "horizons")
    if not 0 < len(times) <= _MOST_HORIZONS or times[0] <= 0:
        raise InputError(f"Give 1 to {_MOST_HORIZONS} horizons, each above 0.")
    return times


def check_horizons(sample: Sample, horizons: tuple[float, ...], unit: str | None) -> None:
    """Refuse times at which the sample has no patient left, or no event yet."""
    problems, end, first = Problems(), sample.time[-1], sample.time[sample.event][0]
    for horizon in horizons:
        problems.require(
            not sample.passed(horizon).all(),
            f"The horizon of {horizon:g} {unit}s is beyond follow-up: nobody is followed past "
            f"{end:g}. Choose earlier horizons, and check the unit of time.",
        )
        problems.require(
            not horizon < first,
            f"The horizon of {horizon:g} {unit}s is before the first event, at {first:g}. Choose "
            "later horizons, and check the unit of time.",
        )
    problems.raise_if_any()
