"""NONMEM and Monolix data sets: one table of sizes, events, doses and covariates."""

import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.data import (
    BELOW_LOQ,
    Ledger,
    as_labels,
    as_numbers,
    constant_columns,
    find_column,
    rows_named,
)
from tgisim.io._cells import retyped
from tgisim.io._layout import first_column, matching, upper_text

_VALUES = ("DV", "Y", "OBSERVATION", "OBS")
_KINDS = ("DVID", "YTYPE", "OBSID", "OBSERVATION_ID", "FLAG", "TYPE", "CMT")
_RESERVED = {*_VALUES, *_KINDS, "ID", "TIME", "EVID", "MDV", "AMT", "AMOUNT", "RATE", "II", "ADDL"}
_RESERVED |= {"SS", "CENS", "BLQ", "BQL", "LIMIT", "C", "ORGAN"}


def is_nonmem(table: pd.DataFrame) -> bool:
    """Whether a table has a dependent variable, rather than sizes or events by name."""
    names = {str(name).upper() for name in table}
    return "TIME" in names and bool(names & set(_VALUES)) and not names & {"SIZE", "EVENT"}


def nonmem_tables(
    table: pd.DataFrame, parameter: object, endpoint: object, ledger: Ledger, *, sizes: bool = True
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scans, and the patients with their event if `endpoint` names its kind of row."""
    table = table.rename(columns={table.columns[0]: table.columns[0].lstrip("#@ ")})
    table = _without_comments(table, ledger)
    if (identity := find_column(table, "id")) is None:
        raise InputError("The column ID is missing.")
    table = table.rename(columns={identity: "id", find_column(table, "time"): "time"})
    table = table.assign(id=as_labels(table["id"]))
    covariates = [name for name in table if name.upper() not in _RESERVED]
    patients = constant_columns(table[covariates], table["id"])
    if varying := [name for name in covariates if name not in patients]:
        ledger.note(
            f"Not covariates, as they are empty or vary within a patient: {listing(varying, 30)}."
        )

    def flag(*names: str) -> pd.Series:
        name = first_column(table, names)
        return as_numbers(table[name]).fillna(0) if name else pd.Series(0.0, table.index)

    dose = flag("EVID") != 0 if first_column(table, ["EVID"]) else flag("AMT", "AMOUNT") != 0
    table = ledger.leave_out(table, dose, "it is a dose or another event, not an observation")
    table = ledger.leave_out(table, (flag("MDV") != 0) & (flag("BLQ", "BQL") == 0), "MDV is 1")
    value, kind = first_column(table, _VALUES), first_column(table, _KINDS)
    if value is None:
        raise InputError("No row is an observation.")
    kinds = as_labels(table[kind]) if kind else pd.Series("1", table.index, object)
    if kind is None and (parameter is not None or endpoint is not None):
        raise InputError(
            f"No column says what each row observes. Name one of {listing(_KINDS, 9)}."
        )
    if endpoint is not None or not sizes:
        events = matching(kinds, endpoint, "endpoint")
        patients = patients.join(_follow_up(table[events], value), on="id")
        table, kinds = table[~events], kinds[~events]
        ledger.note(
            f"time and event are from each patient's first event row with {value} 1, or the last."
        )
    chosen = matching(kinds, parameter, "parameter") if sizes else kinds.isin([])
    table = ledger.leave_out(table, ~chosen, "it observes something else")
    if (above := flag("CENS") < 0).any():
        raise InputError(
            f"CENS is -1 in {rows_named(table, above)}, but sizes have no upper limit."
        )
    below = flag("CENS", "BLQ", "BQL") > 0
    ledger.reinterpret(table, below, BELOW_LOQ)
    scans = table[["id", "time", *filter(None, [first_column(table, ["organ"])])]]
    return scans.assign(size=table[value].mask(below, 0.0)), patients


def _without_comments(table: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    """Rows that start with C, # or @, as IGNORE=C and IGNORE=@ leave out."""
    first = upper_text(table, table.columns[0])
    comment = first.str.match(r"[C#@]")
    # IDs such as C-001 are no comments. NONMEM's own IDs are numbers.
    if not comment.any() or comment.all() or not first[~comment].str.fullmatch(r"[-\d.]*").all():
        return table
    table = ledger.leave_out(table, comment, "it is a comment")
    return retyped(table, list(table.columns))


def _follow_up(rows: pd.DataFrame, value: str) -> pd.DataFrame:
    rows = rows.assign(time=as_numbers(rows["time"]), event=as_numbers(rows[value]))
    if (odd := ~rows["event"].isin([0, 1]) | rows["time"].isna()).any():
        raise InputError(
            f"An event row needs its time, and {value} 1 for the event or 0 for none so far. See "
            f"{rows_named(rows, odd)}."
        )
    first = rows[rows["event"] == 1].groupby("id")["time"].min()
    last = rows.groupby("id")["time"].max()
    return pd.DataFrame(
        {"time": first.combine_first(last), "event": last * 0 + last.index.isin(first.index)}
    )
