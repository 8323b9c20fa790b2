"""A trial's checked tables."""

import datetime
import numbers
from dataclasses import dataclass, field, replace
from typing import final

import pandas as pd

from tgisim.base.display import notebook_html
from tgisim.base.errors import InputError
from tgisim.data._columns import as_numbers, time_columns
from tgisim.data._dates import as_days, holds_dates
from tgisim.data._ledger import BELOW_LOQ, OPENING, joined_entries, no_entries
from tgisim.data._patients import Patients
from tgisim.data._units import check_time_unit, convert_time


@final
@dataclass(frozen=True, eq=False, repr=False)
class TrialData:
    """A checked trial. Make one with `read_trial`.

    Attributes
    ----------
    scans
        `id`, `time`, `size`, and `organ` if there are organs.
    patients
        Indexed by ID: `time`, `event` and `arm` if they were given, and the covariates.
    arms
        The arms' labels, the control first.
    doses
        `id`, `time` and `exposure`, which holds from that time on; or None.
    left_out
        Every input row that is not used: `table`, `row`, `id` and `reason`.
    remarks
        In the same form, every row that was reinterpreted. Those with no `row` say what was read.
    visits
        From lesion-level data, for RECIST: `id`, `time`, `size` (the sum of the target lesions that
        were measured), `whole` (all were), `cleared` (all disease has gone, with nodes under 10 mm)
        and `other_progression` (a new lesion, or non-target progression). Otherwise None.
    """

    scans: pd.DataFrame
    patients: pd.DataFrame
    arms: tuple[str, ...]
    time_unit: str
    doses: pd.DataFrame | None
    left_out: pd.DataFrame
    remarks: pd.DataFrame = field(default_factory=no_entries)
    visits: pd.DataFrame | None = None

    def __repr__(self) -> str:
        events = f", {self.patients['event'].sum():,} events" if "event" in self.patients else ""
        left_out = f", {len(self.left_out):,} rows left out" if len(self.left_out) else ""
        return (
            f"TrialData({len(self.patients):,} patients, {len(self.scans):,} scans{events}, "
            f"in {self.time_unit}s{left_out})"
        )

    def _repr_html_(self) -> str:
        patients = self.patients.head().reset_index(allow_duplicates=True)
        return notebook_html(repr(self), patients, self.scans.head())

    @property
    def n_below_loq(self) -> int:
        """How many sizes the input marked as below the limit of quantification. They are held as 0."""
        marked = self.remarks[self.remarks["reason"] == BELOW_LOQ]
        unused = self.left_out["row"][self.left_out["table"] == "scans"]
        return int((~marked["row"].isin(unused)).sum())

    @property
    def opening(self) -> pd.Timestamp | None:
        """The calendar date from which `entry` counts, if the input had dates."""
        dates = [
            text[len(OPENING) : -1] for text in self.remarks["reason"] if text.startswith(OPENING)
        ]
        return pd.Timestamp(dates[0]) if dates else None

    def time_of(self, date: float | str | datetime.date) -> float:
        """A date as the time since the trial opened. A number is that already."""
        if isinstance(date, numbers.Real):
            return float(date)
        column = pd.Series([str(date)], name="date")
        if not holds_dates(column):
            return float(as_numbers(column).item())
        if self.opening is None:
            raise InputError(
                f"The patients' entry is not in calendar dates, so give the date in {self.time_unit}s."
            )
        days = as_days(column).item() - (self.opening - pd.Timestamp(0)).days
        return convert_time(days, "day", self.time_unit)

    @property
    def organs(self) -> list[str]:
        """The organs that were scanned."""
        return sorted(self.scans["organ"].unique()) if "organ" in self.scans else []

    def in_order(self) -> "TrialData":
        """The same trial with its patients sorted by what was observed of them.

        Random draws follow this order, so a fit depends on neither row order nor IDs.
        """
        sizes = self.scans.groupby("id")["size"].agg(["first", "last", "size", "max"])
        keys = sizes.reindex(self.patients.index).assign(time=self.patients.get("time", 0))
        order = keys.sort_index().sort_values(list(keys.columns), kind="stable").index
        return replace(self, patients=self.patients.loc[order])

    def in_unit(self, time_unit: str) -> "TrialData":
        """The same trial with `time`, `entry` and every patient column `*_time` in another unit."""
        time_unit = check_time_unit(time_unit)
        factor = convert_time(1, self.time_unit, time_unit)

        def converted(table: pd.DataFrame) -> pd.DataFrame:
            times = time_columns(table)
            return table.assign(**{name: as_numbers(table[name]) * factor for name in times})

        return replace(
            self,
            scans=converted(self.scans),
            patients=converted(self.patients),
            doses=None if self.doses is None else converted(self.doses),
            visits=None if self.visits is None else converted(self.visits),
            time_unit=time_unit,
        )

    def total_size(self) -> "TrialData":
        """The same trial with organs summed. A visit that lacks one of them is left out."""
        if not self.organs:
            return self
        visits = self.scans.groupby(["id", "time"])["size"].agg(["sum", "count"]).reset_index()
        whole = visits["count"] == visits["id"].map(self.scans.groupby("id")["organ"].nunique())
        left_out = visits[~whole].assign(table="visits", reason="the visit lacks an organ")
        left_out["row"] = [f"time {time:g}" for time in left_out["time"]]
        return replace(
            self,
            scans=visits[whole]
            .rename(columns={"sum": "size"})[["id", "time", "size"]]
            .astype({"id": object})
            .reset_index(drop=True),
            left_out=joined_entries(self.left_out, left_out),
        )


def patients_of(data: object) -> pd.DataFrame:
    """The table of checked patients, whether or not they came with scans."""
    if isinstance(data, Patients):
        return data.table
    if isinstance(data, TrialData):
        return data.patients
    raise InputError(
        f"Give patients from read_patients or read_trial, or a reconstruction's `patients`, not a "
        f"{type(data).__name__}."
    )
