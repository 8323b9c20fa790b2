"""From tables in any layout to the standard columns, on one clock, ready to be checked."""

from dataclasses import dataclass
from typing import NamedTuple, final

import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.data import Ledger, as_labels, constant_columns, find_column, holds_dates
from tgisim.io._cdisc import adtte_patients, cdisc_patients, cdisc_start, with_id
from tgisim.io._input import Source, as_input, load
from tgisim.io._layout import (
    Clock,
    by_patient,
    events_of_censoring,
    first_column,
    on_trial_clock,
    only,
    start_dates,
    upper_text,
)
from tgisim.io._lesions import adtr_scans, sdtm_scans
from tgisim.io._nonmem import is_nonmem, nonmem_tables


class People(NamedTuple):
    """The patients' table, and by ID the date of time 0 in days, if it is known."""

    table: pd.DataFrame
    start: pd.Series | None


class Sizes(NamedTuple):
    """The scans, the patients that go with them, and RECIST's visits if there are lesions."""

    table: pd.DataFrame
    patients: pd.DataFrame | None
    visits: pd.DataFrame | None = None


@final
@dataclass(frozen=True)
class Reading:
    """The choices that hold for all of a trial's tables."""

    time_unit: str
    parameter: str | int | None
    endpoint: str | int | None
    reader: str | None
    encoding: str | None
    ledger: Ledger

    def patients(self, source: Source, subjects: Source | None, *, alone: bool) -> People:
        """The table of patients, joined with `subjects`. `alone` means that there are no scans."""
        table, clock, ledger = self._load(source, "patients", ["id", "time", "event", "arm"])
        endpoint = None if self.endpoint is None else str(self.endpoint)
        cdisc = "USUBJID" in table and find_column(table, "time") is None
        adtte = cdisc and ("AVAL" in table or "CNSR" in table)
        if adtte:
            table = adtte_patients(
                table, endpoint, self.reader, clock, ledger, other_endpoints=not alone
            )
        elif is_nonmem(table) and alone:
            table = nonmem_tables(table, None, endpoint, ledger, sizes=False)[1]
        else:
            # A column named endpoint may just say how each patient's follow-up ended.
            mixed = endpoint is not None or upper_text(table, "endpoint").isin(["OS", "PFS"]).any()
            kind = first_column(table, ["PARAMCD", "endpoint"] if mixed else ["PARAMCD"])
            flag = (
                "censored" if "censored" in as_input(source).columns else find_column(table, "CNSR")
            )
            table = _with_event(only(table, kind, endpoint, "endpoint", ledger), flag, ledger)
        if subjects is not None:
            table = self._joined(table, subjects)
        if cdisc:
            table = cdisc_patients(table, clock, ledger, survival=not adtte)
            start = cdisc_start(table, clock)
        else:
            table = with_id(table) if "USUBJID" in table and not find_column(table, "id") else table
            start = start_dates(table, clock)
            if start is not None and find_column(table, "entry") is None:
                table = table.rename(columns={find_column(table, "start"): "entry"})
            table = on_trial_clock(table, start, clock, ledger)
        identity = find_column(table, "id")
        return People(
            table, by_patient(start, table[identity]) if start is not None and identity else None
        )

    def scans(
        self, source: Source, lesions: Source | None, people: People | None, unread: bool
    ) -> Sizes | None:
        """The scans. None if they need the patients' table, which is `unread` for a fault of its own."""
        table, clock, ledger = self._load(source, "scans", ["id", "time", "size"])
        patients, start = people or (None, None)
        parameter, visits = None if self.parameter is None else str(self.parameter), None
        cdisc = "USUBJID" in table and find_column(table, "size") is None
        time = find_column(table, "time")
        if unread and (cdisc or (time and holds_dates(table[time]))):
            return None
        if cdisc and ({"PARAMCD", "AVAL"} <= set(table.columns) or "TRTESTCD" in table):
            table = self._of_chosen_patients(with_id(table), patients, ledger)
            if "AVAL" in table:
                scans = adtr_scans(table, parameter, self.reader, start, clock, ledger)
                if patients is None:
                    own = constant_columns(table.drop(columns="id"), table["id"])
                    patients = cdisc_patients(own, clock, Ledger(), survival=False)
            else:
                found = None if lesions is None else self._load(lesions, "lesions", ["usubjid"])[0]
                scans, visits = sdtm_scans(table, found, self.reader, start, clock, ledger)
            return Sizes(scans, patients, visits)
        if is_nonmem(table):
            endpoint = self.endpoint if people is None else None
            table, own = nonmem_tables(table, parameter, endpoint, ledger)
            if people is None:
                patients = on_trial_clock(own, None, clock, ledger.about("patients"))
        else:
            table = only(table, first_column(table, ["PARAMCD"]), parameter, "parameter", ledger)
        return Sizes(self._timed(table, people, clock, ledger), patients)

    def doses(self, source: Source, people: People | None) -> pd.DataFrame:
        """The table of exposures."""
        table, clock, ledger = self._load(source, "doses", ["id", "time", "exposure"])
        return self._timed(table, people, clock, ledger)

    def _load(
        self, source: Source, role: str, wanted: list[str]
    ) -> tuple[pd.DataFrame, Clock, Ledger]:
        given, ledger = as_input(source), self.ledger.about(role)
        clock = Clock(given.time_unit or self.time_unit, self.time_unit, given.dates)
        return load(given, wanted, self.encoding, ledger), clock, ledger

    def _timed(
        self, table: pd.DataFrame, people: People | None, clock: Clock, ledger: Ledger
    ) -> pd.DataFrame:
        table = with_id(table) if "USUBJID" in table and not find_column(table, "id") else table
        patients, starts = people or (None, None)
        table = self._of_chosen_patients(table, patients, ledger)
        start, identity = start_dates(table, clock), find_column(table, "id")
        if starts is not None and identity:
            start = as_labels(table[identity]).map(starts)
        return on_trial_clock(table, start, clock, ledger)

    def _of_chosen_patients(
        self, table: pd.DataFrame, patients: pd.DataFrame | None, ledger: Ledger
    ) -> pd.DataFrame:
        """Without the rows of patients who were left out of their own table."""
        entries, identity = self.ledger.left_out, find_column(table, "id")
        gone = set(entries["id"][entries["table"].isin(["patients", "subjects"])].dropna())
        if not gone or identity is None or patients is None:
            return table
        gone -= set(as_labels(patients[name])) if (name := find_column(patients, "id")) else gone
        return ledger.leave_out(
            table, as_labels(table[identity]).isin(gone), "the patient is left out"
        )

    def _joined(self, table: pd.DataFrame, subjects: Source) -> pd.DataFrame:
        more, _, ledger = self._load(subjects, "subjects", ["id", "arm"])
        keys = [find_column(each, "id") or find_column(each, "USUBJID") for each in (table, more)]
        if None in keys:
            raise InputError("To join the subjects' table, both tables need id or USUBJID.")
        ids, others = as_labels(table[keys[0]]), as_labels(more[keys[1]])
        if not others.is_unique:
            twice = listing(others[others.duplicated()].unique())
            raise InputError(f"Patient {twice} has more than one row in the subjects' table.")
        entries = self.ledger.left_out
        unwanted = ids.isin(entries["id"][entries["table"] == "subjects"]) & ~ids.isin(others)
        table = ledger.about("patients").leave_out(table, unwanted, "the patient is left out")
        ids = ids[~unwanted]
        if (strangers := ~ids.isin(others)).any():
            raise InputError(
                f"Patient {listing(ids[strangers].unique())} is not in the subjects' table."
            )
        more = ledger.leave_out(more, ~others.isin(ids), "the patient has no row for the endpoint")
        more = more.set_axis(as_labels(more[keys[1]])).drop(columns=keys[1])
        if shared := [name for name in more if name in table]:
            ledger.note(
                f"Both tables have {listing(shared, 30)}, so these are not read from this one."
            )
        more = more.drop(columns=shared).reindex(ids).set_axis(table.index)
        return pd.concat([table, more], axis=1)


def _with_event(table: pd.DataFrame, flag: str | None, ledger: Ledger) -> pd.DataFrame:
    """`event` from a flag that was mapped to `censored`, or from CNSR, whose meaning is standard."""
    if flag is None or find_column(table, "event") is not None:
        return table
    ledger.note(f"{flag} 0 is an event, and any value above 0 is censored.")
    return table.assign(event=events_of_censoring(table[flag])).drop(columns=flag)
