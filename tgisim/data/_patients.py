"""The table with one row for each patient."""

import re
import unicodedata
from dataclasses import dataclass, field
from typing import final

import pandas as pd

from tgisim.base.display import notebook_html
from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data._columns import (
    as_labels,
    as_numbers,
    find_column,
    label_codes,
    label_text,
    rows_named,
)
from tgisim.data._ledger import Ledger, no_entries

CENSORING_NAME = re.compile(r"cens(?!us)|cnsr", re.I)
_MOST_LEVELS = 1000
_EVENT_WORDS = dict.fromkeys(["yes", "y", "t", "dead", "died", "death", "event"], "1")
_EVENT_WORDS |= dict.fromkeys(["no", "n", "f", "alive", "censored"], "0")


@final
@dataclass(frozen=True, eq=False, repr=False)
class Patients:
    """Checked patients, indexed by their ID as text.

    `table` has the columns `time`, `event` (true means observed) and `arm` where the input had
    them, and then the covariates. `arms` lists the arms' labels, the control first. `left_out` and
    `remarks` are as in `TrialData`.
    """

    table: pd.DataFrame
    arms: tuple[str, ...]
    time_unit: str
    left_out: pd.DataFrame = field(default_factory=no_entries)
    remarks: pd.DataFrame = field(default_factory=no_entries)

    def __repr__(self) -> str:
        events = f", {self.table['event'].sum():,} events" if "event" in self.table else ""
        left_out = f", {len(self.left_out):,} rows left out" if len(self.left_out) else ""
        return f"Patients({len(self.table):,} patients{events}, in {self.time_unit}s{left_out})"

    def _repr_html_(self) -> str:
        return notebook_html(repr(self), self.table.head().reset_index(allow_duplicates=True))


def with_standard_names(
    table: pd.DataFrame, required: list[str], optional: list[str]
) -> pd.DataFrame:
    """Give the fixed columns their standard spelling, and refuse a table that lacks one."""
    found = {name: find_column(table, name) for name in (*required, *optional)}
    problems = Problems()
    for name in required:
        if found[name] is None:
            problems.add(_missing_column(table, name))
    problems.require(len(table), "The table has no rows.")
    problems.raise_if_any()
    return table.rename(columns={old: new for new, old in found.items() if old is not None})


def _missing_column(table: pd.DataFrame, name: str) -> str:
    flags = [column for column in table if CENSORING_NAME.search(str(column))]
    if name == "event" and flags:
        return f"The column 'event' is missing. {censoring_flag_problem(flags[0])}"
    return (
        f"The column {name!r} is missing. The columns are: {listing(table.columns, 20)}. Rename the "
        f"one that holds it, or map it: {name}=COLUMN."
    )


def censoring_flag_problem(name: str) -> str:
    """Why a column with such a name is not taken for the events without a word."""
    return (
        f"{name!r} is named as a censoring flag, so 1 could mean censored or an event. Map the "
        f'column censored={name} if 1 means censored, or event="{name} == 1" if it means an event.'
    )


def _essence(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def one_spelling(labels: pd.Series, rows: pd.DataFrame, ledger: Ledger) -> pd.Series:
    """Give labels that differ only in case, spacing or a full stop the spelling that most rows have."""
    counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    usual = {_essence(label): label for label in counts.index[::-1]}
    if len(usual) == len(counts):
        return labels
    spelled = labels.map({label: usual[_essence(label)] for label in counts.index}).astype(object)
    ledger.reinterpret(rows, spelled != labels, f"{labels.name} is read as " + spelled)
    return spelled


def required_labels(column: pd.Series) -> pd.Series:
    """A column as text, none of it missing."""
    labels = as_labels(column)
    if labels.isna().any():
        raise InputError(f"{column.name} is missing in {rows_named(labels, labels.isna())}.")
    return labels


def _follow_up_times(column: pd.Series) -> pd.Series:
    problems, times = Problems(), as_numbers(column)
    problems.require(
        times.notna().all(), f"{times.name} is missing for {rows_named(times, times.isna())}."
    )
    problems.require(
        not (times < 0).any(),
        f"The follow-up {times.name} is negative for {rows_named(times, times < 0)}. Count it from "
        "the start of treatment.",
    )
    problems.raise_if_any()
    return times


def event_columns(table: pd.DataFrame, time: str, event: str) -> tuple[pd.Series, pd.Series]:
    """Follow-up times and event flags, checked."""
    problems = Problems()
    with problems.collect():
        times = _follow_up_times(table[time])
    with problems.collect():
        events = table[event]
        if not pd.api.types.is_numeric_dtype(events):
            events = as_labels(events).map(lambda x: x and _EVENT_WORDS.get(x.lower(), x))
        events = as_numbers(events)
        odd = (events != 0) & (events != 1)
        hint = "Recode it."
        if (events == 2).any() and not (events == 0).any():
            hint = (
                "A status coded 1/2 could mean either, so declare the codes: if 2 is the event, "
                f"{event}:2=1 and {event}:1=0."
            )
        problems.require(
            not odd.any(),
            f"{event} must be 1 for an event and 0 for a censored patient, but is "
            f"{listing(map(label_text, events[odd].astype(object).fillna('missing').unique()))} for "
            f"{rows_named(events, odd)}. {hint}",
        )
    problems.raise_if_any()
    return times, events == 1


def check_patients(
    table: pd.DataFrame,
    *,
    time_unit: str,
    control: object,
    required: list[str],
    ledger: Ledger | None = None,
) -> Patients:
    """Validate a table of patients, reporting all its problems at once."""
    problems, ledger, rows = Problems(), (ledger or Ledger()).about("patients"), table
    if any(find_column(table, name) for name in ("time", "event")):
        required = list(dict.fromkeys([*required, "time", "event"]))
    with problems.collect():
        table = with_standard_names(table, required, [])
    if problems:
        present = [name for name in required if find_column(table, name)]
        table = table.rename(columns={find_column(table, name): name for name in present})
    table = table.rename(
        columns={find_column(table, name): name for name in ("id", "arm", "entry")}
    )
    if "id" in table:
        with problems.collect():
            ids = required_labels(table["id"])
            table = table.drop(columns="id").set_axis(pd.Index(ids, dtype=object, name="patient"))
            if not table.index.is_unique:
                raise InputError(
                    f"Patient {listing(ids[ids.duplicated()].unique())} has more than one row. Keep "
                    "one row for each patient."
                )
    if {"time", "event"} <= set(table.columns):
        with problems.collect():
            time, event = event_columns(table, "time", "event")
            table = table.assign(time=time.to_numpy(), event=event.to_numpy())
    elif "time" in table:
        with problems.collect():
            _follow_up_times(table["time"])
    arms: tuple[str, ...] = ()
    with problems.collect():
        if "arm" in table:
            table = table.assign(
                arm=one_spelling(required_labels(table["arm"]), rows, ledger).to_numpy()
            )
            arms = _arms(sorted(table["arm"].unique()), control) if len(table) else ()
        elif control is not None:
            raise InputError(f"The control is named as {control!r}, but there is no column 'arm'.")
    problems.raise_if_any()
    _note_similar_levels(table, ledger)
    return Patients(table, arms, time_unit, ledger.left_out, ledger.remarks)


def _note_similar_levels(table: pd.DataFrame, ledger: Ledger) -> None:
    """A covariate's levels are never merged, since AA and Aa can be two genotypes."""
    for name in table.select_dtypes(["object", "string"]).columns.drop("arm", errors="ignore"):
        levels = pd.Series(label_codes(table[name])[1][:_MOST_LEVELS], dtype=object)
        if len(similar := levels[levels.map(_essence).duplicated(keep=False)]):
            ledger.note(f"In {name}, {listing(map(repr, similar))} are different levels.")


def _arms(labels: list[str], control: object) -> tuple[str, ...]:
    if control is None and (len(labels) == 1 or ("0" in labels and all(map(str.isdigit, labels)))):
        control = labels[0]
    if control is None:
        raise InputError(
            f"The arms are {listing(labels, 20)}. Say which one is the control, with --control "
            "(control= in Python and in a study file)."
        )
    chosen = [label for label in labels if _essence(label) == _essence(label_text(control))]
    if not chosen:
        raise InputError(unknown("control arm", label_text(control), labels))
    return (chosen[0], *(label for label in labels if label != chosen[0]))
