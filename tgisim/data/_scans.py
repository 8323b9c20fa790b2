"""A trial's scans, doses and patients, checked against each other.

IDs are hashed once. All later steps use their codes, which keeps a million rows quick.
"""

from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data._columns import as_labels, as_numbers, find_column, label_codes, rows_named
from tgisim.data._ledger import Ledger
from tgisim.data._patients import check_patients, one_spelling, required_labels, with_standard_names
from tgisim.data._trial import TrialData
from tgisim.data._units import check_time_unit

LateScans = Literal["refuse", "drop"]
_ROUNDING = 1e-9  # Two tables in different units give one day as slightly different numbers.


class _Rows(NamedTuple):
    """`id`, `time`, an amount and perhaps `organ`, sorted. `patient` is a place in `ids`."""

    table: pd.DataFrame
    ids: np.ndarray


def check_trial(
    scans: pd.DataFrame,
    patients: pd.DataFrame | None,
    doses: pd.DataFrame | None = None,
    *,
    time_unit: str,
    control: object = None,
    late_scans: str = "refuse",
    undated_scans: str = "refuse",
    repeated_scans: str = "refuse",
    negative_sizes: bool = False,
    ledger: Ledger | None = None,
) -> TrialData:
    """Validate a trial's tables, reporting all their problems at once. See `read_trial`."""
    problems, checked, follow_up = Problems(), None, None
    ledger = (ledger or Ledger()).about("scans")
    with problems.collect():
        time_unit = check_time_unit(time_unit)
    choices = ("late", late_scans, "drop"), ("undated", undated_scans, "drop")
    for kind, choice, remedy in (*choices, ("repeated", repeated_scans, "mean")):
        if choice not in ("refuse", remedy):
            problems.add(unknown(f"choice for {kind} scans", choice, ["refuse", remedy]))
    rows = _timed_rows(scans, "size", "Scans", problems, ledger)
    exposures = None if doses is None else _timed_rows(doses, "exposure", "Doses", problems, ledger)
    with problems.collect("Patients"):
        if patients is None and rows is not None:
            patients = _patients_of_scans(scans, ledger)
        if patients is not None:
            try:
                checked = check_patients(
                    patients, time_unit=time_unit, control=control, required=["id"], ledger=ledger
                )
            finally:
                follow_up = _follow_up(patients if checked is None else checked.table)
    if rows is not None:
        used = ledger.leave_out(rows.table, rows.table["size"].isna(), "the size is missing")
        if undated_scans == "drop":
            used = ledger.leave_out(used, used["time"].isna(), "the time is missing")
        if repeated_scans == "mean":
            used = _mean_of_repeats(used, ledger)
        _check_amounts(used, "size", "Scans", problems, negative_sizes)
        if follow_up is not None:
            ends = _ends(_Rows(used, rows.ids), follow_up, "Scans", problems)
            late = used["time"].to_numpy() > ends * (1 + _ROUNDING)
            if late.any() and late_scans == "refuse":
                problems.add(_late_scans_problem(used[late], ends[late]))
            else:
                used = used.assign(time=np.fmin(used["time"].to_numpy(), ends))
                used = ledger.leave_out(used, late, "dated after death or the end of follow-up")
        problems.require(len(used), "Scans: no row has a usable size.")
    if exposures is not None:
        doses, blank = exposures.table, exposures.table["exposure"].isna()
        problems.require(
            not blank.any(), f"Doses: exposure is missing in {rows_named(doses, blank)}."
        )
        _check_amounts(doses[~blank], "exposure", "Doses", problems, False)
        if follow_up is not None:
            _ends(exposures, follow_up, "Doses", problems)
    problems.raise_if_any()
    assert checked is not None
    return TrialData(
        used.drop(columns="patient").reset_index(drop=True),
        checked.table,
        checked.arms,
        checked.time_unit,
        None if doses is None else doses.drop(columns="patient").reset_index(drop=True),
        ledger.left_out,
        ledger.remarks,
    )


def _timed_rows(
    table: pd.DataFrame, amount: str, place: str, problems: Problems, ledger: Ledger
) -> _Rows | None:
    """None if the columns cannot be read."""
    own, columns = Problems(), {}
    with own.collect():
        with_standard_names(table, ["id", "time", amount], [])
    for name in ("id", "time", amount, *["organ"] * (amount == "size")):
        with own.collect():
            if (found := find_column(table, name)) is None:
                continue
            column = table[found].rename(name)
            if name == "id":
                codes, ids = label_codes(column)
                if (codes < 0).any():
                    required_labels(column)
            elif name == "organ":
                columns[name] = one_spelling(required_labels(column), table, ledger).to_numpy()
            else:
                columns[name] = (
                    _amounts(column) if name == "size" else as_numbers(column).to_numpy()
                )
    if own:
        with problems.collect(place):
            own.raise_if_any()
        return None
    alphabetical = np.array(sorted(range(len(ids)), key=ids.tolist().__getitem__), np.intp)
    places = np.empty_like(alphabetical)
    places[alphabetical] = np.arange(len(ids))
    patient = places[codes]
    keys = [pd.factorize(columns["organ"], sort=True)[0]] if "organ" in columns else []
    order = np.argsort(patient, kind="stable")
    if keys or not ((np.diff(patient[order]) > 0) | (np.diff(columns["time"][order]) >= 0)).all():
        order = np.lexsort([*keys, columns["time"], patient])
    patient, index = codes[order], table.index[order]
    rows = {"id": pd.Series(ids[patient], index, object, copy=False), "patient": patient}
    rows |= {name: column[order] for name, column in columns.items()}
    return _Rows(pd.DataFrame(rows, index, copy=False), ids)


def _amounts(sizes: pd.Series) -> np.ndarray:
    try:
        return as_numbers(sizes).to_numpy()
    except InputError as error:
        raise InputError(
            f"{error} Mend it, or declare what it means, with a code such as "
            '--code "size:NOT EVALUABLE=missing" or "size:TOO SMALL=below-loq".'
        ) from None


def _repeats(rows: pd.DataFrame) -> np.ndarray:
    """Which sorted rows have the patient, time and organ of the row before."""
    same = np.arange(len(rows)) > 0
    for name in {"patient", "time", "organ"} & set(rows.columns):
        values = rows[name].to_numpy()
        same[1:] &= values[1:] == values[:-1]
    return same


def _mean_of_repeats(rows: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    repeats = _repeats(rows)
    means = rows["size"].groupby(np.cumsum(~repeats)).transform("mean").to_numpy()
    ledger.reinterpret(
        rows, ~repeats & (means != rows["size"]), "the mean of the sizes at its time"
    )
    return ledger.leave_out(rows.assign(size=means), repeats, "a second size at one time")


def _check_amounts(
    rows: pd.DataFrame, amount: str, place: str, problems: Problems, signed: bool
) -> None:
    def refuse(bad: np.ndarray, problem: str, remedy: str) -> None:
        if bad.any():
            remedy = f" {remedy}" if amount == "size" else ""
            where = rows_named(rows[bad].sort_index(), np.ones(bad.sum()))
            problems.add(f"{place}: {problem} in {where}.{remedy}")

    refuse(
        rows["time"].isna().to_numpy(),
        "time is missing",
        'To leave such scans out and list them, use --drop-undated-scans (undated_scans="drop").',
    )
    refuse(
        (rows[amount].to_numpy() < 0) & (not signed),
        f"{amount} is negative",
        "Leave the cell empty if it is missing. If they are real readings, allow them with "
        "--negative-sizes.",
    )
    repeats = _repeats(rows)
    refuse(
        repeats | np.roll(repeats, -1),
        f"patient {listing(rows['id'][repeats].unique())} has two rows at one time,",
        "Keep one, or sum lesions, or name their organ. If they are readings of one scan, use "
        '--average-repeats (repeated_scans="mean").',
    )


def constant_columns(table: pd.DataFrame, ids: pd.Series) -> pd.DataFrame:
    """One row for each `id`, with the columns that never vary within a patient."""
    codes, labels = label_codes(ids)
    table, codes = table[codes >= 0], codes[codes >= 0]
    groups = table.groupby(codes)
    constant = [name for name in table if groups[name].nunique().max() == 1]
    patients = groups[constant].first() if constant else pd.DataFrame(index=range(len(labels)))
    return patients.assign(id=pd.Series(labels, patients.index, object))


def _patients_of_scans(scans: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    scans = with_standard_names(scans, ["id", "time", "size"], ["organ", "event"])
    if (footnotes := scans["time"].isna() & scans["size"].isna()).any():
        scans = scans[~footnotes]
    others = scans.drop(columns=["id", "time", "size", "organ", "event"], errors="ignore")
    patients = constant_columns(others, scans["id"])
    if varying := [name for name in others if name not in patients]:
        ledger.note(
            f"Not covariates, as they are empty or vary within a patient: {listing(varying, 30)}."
        )
    return patients


def _follow_up(patients: pd.DataFrame) -> pd.Series | None:
    """Follow-up by ID as far as it can be read, so that scans are checked despite other faults."""
    identity, time = find_column(patients, "id"), find_column(patients, "time")
    if identity is None and patients.index.name != "patient":
        return None
    ids = patients.index if identity is None else pd.Index(as_labels(patients[identity]), object)
    times = np.nan if time is None else pd.to_numeric(patients[time], errors="coerce")
    follow_up = pd.Series(np.broadcast_to(times, len(ids)), ids, float)
    follow_up = follow_up.where(follow_up.to_numpy() >= 0)
    return follow_up if ids.is_unique else follow_up[~ids.duplicated()]


def _ends(rows: _Rows, follow_up: pd.Series, place: str, problems: Problems) -> np.ndarray:
    """The end of follow-up of each row's patient, who must be in the table of patients."""
    found = rows.table["patient"].to_numpy()
    if not np.array_equal(rows.ids, follow_up.index.to_numpy()):
        found = follow_up.index.get_indexer(pd.Index(rows.ids, object))[found]
    if (found < 0).any():
        problems.add(
            f"{place}: patient {listing(rows.table['id'][found < 0].unique())} is not in the table of "
            "patients. IDs are compared as text, so 007 is not 7."
        )
    return np.append(follow_up, np.nan)[found]


def _late_scans_problem(late: pd.DataFrame, ends: np.ndarray) -> str:
    cases = (
        f"patient {patient} at {time:g} (followed until {end:g})"
        for patient, time, end in zip(late["id"], late["time"], ends, strict=True)
    )
    return (
        f"Scans dated after death or the end of follow-up: {listing(cases)}; see "
        f"{rows_named(late, np.ones(len(late), bool))}. Check that both tables use one time unit. To "
        'leave such scans out and list them, use --drop-late-scans (late_scans="drop").'
    )
