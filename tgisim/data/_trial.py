"""A trial's scans and patients, checked against each other."""

from dataclasses import dataclass, replace
from typing import Literal, final

import numpy as np
import pandas as pd

from tgisim.base.errors import Problems, listing, unknown
from tgisim.data._columns import as_labels, as_numbers, find_column, rows_named
from tgisim.data._patients import Patients, check_patients, required_labels, with_standard_names
from tgisim.data._units import check_time_unit, convert_time

LateScans = Literal["refuse", "drop"]
_LEFT_OUT = ["table", "row", "id", "reason"]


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
        Every input row that is not used, with the reason.
    """

    scans: pd.DataFrame
    patients: pd.DataFrame
    arms: tuple[str, ...]
    time_unit: str
    doses: pd.DataFrame | None
    left_out: pd.DataFrame

    def __repr__(self) -> str:
        events = f", {self.patients['event'].sum():,} events" if "event" in self.patients else ""
        left_out = f", {len(self.left_out):,} rows left out" if len(self.left_out) else ""
        return (
            f"TrialData({len(self.patients):,} patients, {len(self.scans):,} scans{events}, "
            f"in {self.time_unit}s{left_out})"
        )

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
        """The same trial with `time`, and every patient column `*_time`, in another unit."""
        time_unit = check_time_unit(time_unit)
        factor = convert_time(1, self.time_unit, time_unit)

        def converted(table: pd.DataFrame) -> pd.DataFrame:
            times = [
                name for name in table if name == "time" or str(name).lower().endswith("_time")
            ]
            return table.assign(**{name: as_numbers(table[name]) * factor for name in times})

        return replace(
            self,
            scans=converted(self.scans),
            patients=converted(self.patients),
            doses=None if self.doses is None else converted(self.doses),
            time_unit=time_unit,
        )

    def total_size(self) -> "TrialData":
        """The same trial with organs summed. A visit that lacks one of them is left out."""
        if not self.organs:
            return self
        visits = self.scans.groupby(["id", "time"])["size"].agg(["sum", "count"]).reset_index()
        whole = visits["count"] == visits["id"].map(self.scans.groupby("id")["organ"].nunique())
        reason = "the visit at " + visits["time"].map("{:g}".format) + " lacks an organ"
        left_out = visits.assign(table="scans", row=None, reason=reason)[~whole][_LEFT_OUT]
        return replace(
            self,
            scans=visits[whole].rename(columns={"sum": "size"})[["id", "time", "size"]],
            left_out=pd.concat([self.left_out, left_out], ignore_index=True),
        )


def check_trial(
    scans: pd.DataFrame,
    patients: pd.DataFrame | None,
    doses: pd.DataFrame | None = None,
    *,
    time_unit: str,
    control: object = None,
    late_scans: LateScans = "refuse",
    negative_sizes: bool = False,
) -> TrialData:
    """Validate a trial's tables, reporting all their problems at once."""
    problems, checked, follow_up = Problems(), None, None
    with problems.collect():
        time_unit = check_time_unit(time_unit)
    if late_scans not in ("refuse", "drop"):
        problems.add(unknown("choice for late scans", late_scans, ["refuse", "drop"]))
    rows = _timed_rows(scans, "size", "Scans", problems, negative_sizes)
    if doses is not None:
        doses = _timed_rows(doses, "exposure", "Doses", problems, False)
    with problems.collect("Patients"):
        if patients is None and rows is not None:
            patients = _patients_of_scans(scans)
        if patients is not None:
            follow_up = _follow_up(patients)
            checked = check_patients(
                patients, time_unit=time_unit, control=control, required=["id"]
            )
    reasons = pd.Series(dtype=object)
    if rows is not None:
        reasons = pd.Series(np.where(rows["size"].isna(), "the size is missing", ""), rows.index)
        if follow_up is not None:
            _check_ids(rows, follow_up, "Scans", problems)
            late = (rows["time"] > rows["id"].map(follow_up)).to_numpy() & (
                reasons == ""
            ).to_numpy()
            reasons[late] = "dated after death or the end of follow-up"
            if late.any() and late_scans == "refuse":
                problems.add(_late_scans_problem(rows[late], follow_up))
        problems.require((reasons == "").any(), "Scans: no row has a usable size.")
    if doses is not None:
        blank = doses["exposure"].isna()
        problems.require(
            not blank.any(), f"Doses: exposure is missing in {rows_named(doses, blank)}."
        )
        if follow_up is not None:
            _check_ids(doses, follow_up, "Doses", problems)
    problems.raise_if_any()
    assert rows is not None and checked is not None
    return _assemble(rows, reasons, checked, doses)


def _assemble(
    rows: pd.DataFrame, reasons: pd.Series, patients: Patients, doses: pd.DataFrame | None
) -> TrialData:
    unused = (reasons != "").to_numpy()
    left_out = rows.assign(table="scans", row=rows.index, reason=reasons.to_numpy())[unused]
    return TrialData(
        rows[~unused].sort_values([name for name in rows if name != "size"]).reset_index(drop=True),
        patients.table,
        patients.arms,
        patients.time_unit,
        None if doses is None else doses.sort_values(["id", "time"]).reset_index(drop=True),
        left_out[_LEFT_OUT].reset_index(drop=True),
    )


def _timed_rows(
    table: pd.DataFrame, amount: str, place: str, problems: Problems, signed: bool
) -> pd.DataFrame | None:
    """The columns id, time, the amount and perhaps organ; None if they cannot be read."""
    columns, readers = {}, {"id": required_labels, "time": as_numbers, amount: as_numbers}
    with problems.collect(place):
        table = with_standard_names(table, list(readers), ["organ"])
        readers |= {"organ": required_labels} if "organ" in table and amount == "size" else {}
        for name, read in readers.items():
            with problems.collect(place):
                columns[name] = read(table[name]).to_numpy()
    if len(columns) < len(readers):
        return None
    rows = pd.DataFrame(columns, table.index).astype({"id": object})
    undated = rows["time"].isna() & rows[amount].notna()
    problems.require(not undated.any(), f"{place}: time is missing in {rows_named(rows, undated)}.")
    hint = (
        " If they are real readings, allow them with --negative-sizes." if amount == "size" else ""
    )
    problems.require(
        signed or not (rows[amount] < 0).any(),
        f"{place}: {amount} is negative in {rows_named(rows, rows[amount] < 0)}. Leave the cell "
        f"empty if it is missing.{hint}",
    )
    used = rows[rows[amount].notna()]
    repeated = used.duplicated([name for name in used if name != amount], keep=False)
    problems.require(
        not repeated.any(),
        f"{place}: patient {listing(used['id'][repeated].unique())} has two rows at one time, in "
        f"{rows_named(used, repeated)}. Keep one; for sizes, sum lesions or name their organ.",
    )
    return rows


def _patients_of_scans(scans: pd.DataFrame) -> pd.DataFrame:
    """Without a table of patients, the scans' columns that never vary within a patient."""
    scans = with_standard_names(scans, ["id", "time", "size"], ["organ", "event"])
    others = scans.drop(columns=["id", "time", "size", "organ", "event"], errors="ignore")
    groups = others.groupby(as_labels(scans["id"]).to_numpy())
    constant = [name for name, most in groups.nunique().max().items() if most <= 1]
    return groups.first()[constant].rename_axis("id").reset_index()


def _follow_up(patients: pd.DataFrame) -> pd.Series | None:
    """Follow-up by ID as far as it can be read, so that scans are checked despite other faults."""
    identity, time = find_column(patients, "id"), find_column(patients, "time")
    if identity is None:
        return None
    times = (
        np.nan if time is None else pd.to_numeric(patients[time], errors="coerce").to_numpy(float)
    )
    follow_up = pd.Series(times, as_labels(patients[identity]).to_numpy())
    return follow_up.where(follow_up >= 0)[~follow_up.index.duplicated()]


def _check_ids(rows: pd.DataFrame, follow_up: pd.Series, place: str, problems: Problems) -> None:
    strangers = rows["id"][~rows["id"].isin(follow_up.index)].unique()
    problems.require(
        not len(strangers),
        f"{place}: patient {listing(strangers)} is not in the table of patients. IDs are compared "
        "as text, so 007 is not 7.",
    )


def _late_scans_problem(late: pd.DataFrame, follow_up: pd.Series) -> str:
    cases = (
        f"patient {row.id} at {row.time:g} (followed until {follow_up[row.id]:g})"
        for row in late.itertuples()
    )
    return (
        f"Scans dated after death or the end of follow-up: {listing(cases)}; see "
        f"{rows_named(late, np.ones(len(late), bool))}. Check that both tables use one time unit. To "
        'leave such scans out and list them, use --drop-late-scans (late_scans="drop").'
    )
