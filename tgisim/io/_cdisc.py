"""CDISC tables of patients (ADSL, DM, ADTTE), and the readers and dates that all domains share."""

import re
from collections.abc import Sequence

import pandas as pd

from tgisim.base.errors import InputError, listing, unknown
from tgisim.data import (
    DAYS,
    Ledger,
    as_days,
    as_labels,
    as_numbers,
    check_time_unit,
    convert_time,
    holds_dates,
)
from tgisim.io._layout import (
    Clock,
    by_patient,
    events_of_censoring,
    first_column,
    matching,
    only,
    upper_text,
)

_SAS_EPOCH = -3653  # 1960-01-01, in days from 1970
_STARTS = ("start", "STARTDT", "TRTSDT", "RANDDT", "RFXSTDTC", "RFSTDTC")
_READERS = ("PARQUAL", "AEVAL", "AEVALID", "TREVAL", "TREVALID", "TUEVAL", "TUEVALID")
_READER_WORDS = re.compile(
    r"INVESTIGATOR|INDEPENDENT|CENTRAL|ASSESSOR|REVIEW|\b(BICR|IRC|IRF|INV)\b"
)
_NOT_IN_TRIAL = re.compile(r"SCREEN.?FAIL|SCRNFAIL|NOT ?ASSIGNED")
# What an ADTTE row says of its own endpoint. Left in, these would pass for covariates.
_OF_THE_ENDPOINT = re.compile(r"PAR[AQC].*|AVAL.*|CNS.*|EVNTDESC|SRC.*|ADT.?|ADY|ASEQ|ANL\d+FL")


def cdisc_days(table: pd.DataFrame, names: Sequence[str], clock: Clock) -> pd.Series | None:
    """The first of these date columns, in days. Partial dates are missing; numbers are SAS's."""
    if (name := first_column(table, names)) is None:
        return None
    if pd.api.types.is_numeric_dtype(table[name]):
        return table[name].astype(float) + _SAS_EPOCH
    return as_days(table[name], clock.dates, partial=True)


def cdisc_start(table: pd.DataFrame, clock: Clock) -> pd.Series | None:
    """Each row's date of time 0. A patient who lacks the first kind of date takes the next."""
    start = None
    for name in _STARTS:
        if (days := cdisc_days(table, [name], clock)) is not None:
            start = days if start is None else start.fillna(days)
    return start


def with_id(table: pd.DataFrame) -> pd.DataFrame:
    """The table with `id`, which is USUBJID unless another column was mapped."""
    return table.assign(id=as_labels(table["id" if "id" in table else "USUBJID"]))


def one_reader(table: pd.DataFrame, reader: str | None, ledger: Ledger) -> pd.DataFrame:
    """The rows of one reader of the scans. Rows that name no reader are everyone's."""
    names = [name for name in _READERS if first_column(table, [name])] or [
        name
        for name in ("PARCAT1", "PARCAT2", "PARCAT3")
        if any(map(_READER_WORDS.search, upper_text(table, name).unique()))
    ]
    parts = [upper_text(table, name) for name in names]
    if not parts:
        return table
    labels = parts[0].str.cat(parts[1:], sep=" ").str.strip() if parts[1:] else parts[0]
    known = sorted(set(labels.unique()) - {""})
    accepted = upper_text(table, "TRACPTFL", "TUACPTFL", "ACPTFL") == "Y"
    choices = [*known, *["accepted"] * bool(accepted.any())]
    wanted = (reader or "").strip().upper()
    if wanted == "ACCEPTED" and accepted.any():
        ledger.note("The reader is the accepted one at each visit.")
        return ledger.leave_out(table, ~accepted, "the reading is not the accepted one")
    chosen = [x for x in known if x == wanted] or [x for x in known if wanted in x]
    if not chosen:
        raise InputError(unknown("reader", reader, choices))
    if len(chosen) > 1:
        raise InputError(
            f"The table mixes readers. Choose one of {listing(choices, 20)} with --reader (reader= in "
            "Python and in a study file)."
        )
    ledger.note(f"The reader is {chosen[0]}.")
    return ledger.leave_out(table, ~labels.isin(["", *chosen]), f"the reader is not {chosen[0]}")


def analysis_rows(table: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    """Without the rows that ADaM marks as derived by imputation, or as not for analysis."""
    imputed = upper_text(table, "DTYPE").str.fullmatch(r".OCF|.*IMPUT.*|PHANTOM|MINIMUM|MAXIMUM")
    table = ledger.leave_out(table, imputed, "DTYPE marks it as imputed or as a copy")
    flagged = upper_text(table, "ANL01FL") == "Y"
    if not flagged.any():
        return table
    flagged |= upper_text(table, "ABLFL") == "Y"
    return ledger.leave_out(table, ~flagged, "ANL01FL is not Y")


def adtte_patients(
    table: pd.DataFrame,
    endpoint: str | None,
    reader: str | None,
    clock: Clock,
    ledger: Ledger,
    *,
    other_endpoints: bool,
) -> pd.DataFrame:
    """`time` and `event` from one parameter, and perhaps the others as NAME_time and NAME_event."""
    if missing := [name for name in ("AVAL", "CNSR") if name not in table]:
        raise InputError(f"An ADTTE table needs the column {listing(missing)}.")
    table, column = with_id(table), first_column(table, ["PARAMCD"])
    codes, extra = upper_text(table, "PARAMCD"), {}
    if other_endpoints and column:
        main = matching(as_labels(table[column]), endpoint, "endpoint")
        for code in codes[~main].unique():
            try:
                rows = one_reader(table[codes == code], reader, Ledger())
                time, event = _outcome(rows, clock, Ledger())
            except InputError:
                continue  # An endpoint that was not asked for stays out, and is listed below.
            if code and rows["id"].is_unique:
                extra[f"{code.lower()}_time"] = by_patient(time, rows["id"])
                extra[f"{code.lower()}_event"] = by_patient(event, rows["id"])
                ledger.note(f"{code} is kept as {code.lower()}_time and {code.lower()}_event.")
                table, codes = table.drop(rows.index), codes.drop(rows.index)
    table = only(table, column, endpoint, "endpoint", ledger)
    if table["id"].duplicated().any():
        table = one_reader(table, reader, ledger)
    table = analysis_rows(table, ledger)
    time, event = _outcome(table, clock, ledger)
    ledger.note("time is AVAL. CNSR 0 is an event, and any CNSR above 0 is censored.")
    table = table.drop(columns=[name for name in table if _OF_THE_ENDPOINT.fullmatch(name)])
    return table.assign(time=time, event=event, **{n: table["id"].map(x) for n, x in extra.items()})


def _outcome(rows: pd.DataFrame, clock: Clock, ledger: Ledger) -> tuple[pd.Series, pd.Series]:
    """AVAL's unit is in AVALU or PARAM, or is shown by the dates, or else is the one given."""
    value, unit = as_numbers(rows["AVAL"]), clock.unit
    stated = set(upper_text(rows, "AVALU").unique()) - {""} or set(
        re.findall(r"\((DAY|WEEK|MONTH|YEAR)S?\)", " ".join(upper_text(rows, "PARAM").unique()))
    )
    dates = cdisc_days(rows, ["ADT"], clock), cdisc_days(rows, ["STARTDT"], clock)
    if len(stated) > 1:
        raise InputError(f"AVAL mixes the units {listing(sorted(stated))}.")
    if stated:
        unit = check_time_unit(stated.pop())
    elif dates[0] is not None and dates[1] is not None:
        ratio = (dates[0] - dates[1] + 1).sum() / max(value.sum(), 1e-300)
        unit = next((name for name, days in DAYS.items() if abs(ratio / days - 1) < 0.2), unit)
    ledger.note(f"AVAL is in {unit}s.")
    return value * convert_time(1, unit, clock.trial_unit), events_of_censoring(rows["CNSR"])


def cdisc_patients(
    table: pd.DataFrame, clock: Clock, ledger: Ledger, *, survival: bool
) -> pd.DataFrame:
    """Add `arm` and `entry`, and with `survival` the time to death from ADSL's or DM's dates."""
    table = with_id(table)
    arm = first_column(
        table, ["arm"] if "arm" in table else ["TRT01P", "TRTP", "ARM", "TRT01A", "TRTA"]
    )
    outside = upper_text(table, arm or "ARM").map(_NOT_IN_TRIAL.search).notna()
    table = ledger.leave_out(
        table, outside | (upper_text(table, "ARMNRS") != ""), "never assigned to an arm"
    )
    if (start := cdisc_start(table, clock)) is not None:
        if "time" not in table:
            table = ledger.leave_out(table, start.isna(), "never randomised or treated")
            start = start.dropna()
        ledger.note(f"Time 0 is {first_column(table, _STARTS)}.")
    if arm is not None and arm != "arm":
        ledger.note(f"arm is {arm}.")
        table = table.assign(arm=table[arm])
    entry = cdisc_days(table, ["RANDDT"], clock)
    if "entry" in table and not holds_dates(table["entry"]):
        pass
    elif "ENTRY" in table:
        table = table.rename(columns={"ENTRY": "entry"})
        table["entry"] = clock.from_days(as_numbers(table["entry"]))
    elif start is not None:
        entry = cdisc_days(table, ["entry"], clock) if "entry" in table else entry
        entry = start if entry is None else entry.fillna(start)
        table = table.assign(entry=clock.from_days(entry - entry.min()))
        if entry.notna().any():
            ledger.note_opening(entry.min())
    deaths, alive = ("DTHDT", "DTHDTC"), ("LSTALVDT", "RFPENDTC")
    if survival and start is not None and (last := cdisc_days(table, alive, clock)) is not None:
        death = cdisc_days(table, deaths, clock)
        died = (upper_text(table, *deaths) != "") | (upper_text(table, "DTHFL") == "Y")
        early = ~died & (last < start)
        ledger.reinterpret(table, early, "last seen before time 0, so censored on the first day")
        last = last.mask(early, start)
        # A death with no whole date leaves the time missing, which is refused, not censored.
        end = last.mask(died, death if death is not None else float("nan"))
        table = table.assign(time=clock.from_days(end - start + 1), event=died.astype(float))
        ledger.note(
            f"time runs to the date of death, or else to {first_column(table, alive)}, and counts "
            "both the first day and the last, as ADTTE does."
        )
    return table
