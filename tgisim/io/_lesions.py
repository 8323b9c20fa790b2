"""Sizes from ADTR and from SDTM's TR and TU, with lesions summed by organ as RECIST 1.1 has it."""

import re

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing, unknown
from tgisim.data import Ledger, as_labels, as_numbers, rows_named
from tgisim.io._cdisc import analysis_rows, cdisc_days, cdisc_start, one_reader, with_id
from tgisim.io._layout import Clock, first_column, only, upper_text

_MILLIMETRES = {"": 1.0, "MM": 1.0, "CM": 10.0}
_NODE = r"LYMPH|\bNOD(?:E|ES|AL)\b"
# DIAMETER is the one that the sponsor counted, so it comes before a choice of ours.
_NODE_AXES = {"SAXIS": 0, "DIAMETER": 1, "LPERP": 2, "": 3}
_OTHER_AXES = {"DIAMETER": 0, "LDIAM": 1, "": 2}
_TOO_SMALL_MM = 5.0
_NORMAL_NODE_MM = 10.0
_LINKS = ("TRLNKID", "TULNKID", "LESIONID")
_VISIT = ["id", "visit"]


def adtr_scans(
    table: pd.DataFrame,
    parameter: str | None,
    reader: str | None,
    start: pd.Series | None,
    clock: Clock,
    ledger: Ledger,
) -> pd.DataFrame:
    """`id`, `time` and `size` from a sum of diameters, or from rows of single lesions."""
    table = only(with_id(table), "PARAMCD", parameter, "parameter", ledger)
    table = analysis_rows(one_reader(table, reader, ledger), ledger)
    rows = _timed(table, "ADT", "ADY", start, clock, ledger)
    rows["size"] = _in_mm(table, "AVAL", "AVALU")
    if first_column(table, _LINKS) is None and table["PARAMCD"].nunique() == 1:
        ledger.note(f"size is AVAL of {table['PARAMCD'].iloc[0]}.")
        partial = upper_text(table, "LSEXP") != upper_text(table, "LSASS")
        partial &= {"LSEXP", "LSASS"} <= set(table.columns)
        rows = ledger.leave_out(rows, partial, "not every target lesion was measured")
        return ledger.leave_out(rows, rows["time"].isna(), "it has no whole date or study day")
    rows = rows.assign(
        lesion=upper_text(table, *_LINKS, "PARAMCD"),
        organ=as_labels(table[name]) if (name := first_column(table, ["organ", "TULOC"])) else "",
        node=upper_text(table, "TULOC", "organ").str.contains(_NODE),
        test=upper_text(table, "TRTESTCD"),
        visit=upper_text(table, "AVISITN", "AVISIT", "VISITNUM"),
        role="TARGET",
    )
    if (sums := rows["lesion"] == "").any():
        raise InputError(f"The parameters mix lesions and sums: see {rows_named(rows, sums)}.")
    rows = _one_axis(_by_visit(rows, ledger), ledger)
    return _by_organ(rows, rows[["id", "lesion", "organ"]].drop_duplicates(), ledger)[0]


def sdtm_scans(
    table: pd.DataFrame,
    lesions: pd.DataFrame | None,
    reader: str | None,
    start: pd.Series | None,
    clock: Clock,
    ledger: Ledger,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Scans by organ, and the table of visits that `TrialData.visits` describes."""
    if lesions is None or not {"USUBJID", "TULNKID", "TULOC"} <= set(lesions.columns):
        raise InputError(
            "SDTM's TR needs TU, with TULNKID and TULOC, to tell organs and lymph nodes. Give it with "
            "--lesions (lesions= in Python and in a study file)."
        )
    if missing := [name for name in ("TRLNKID", "TRSTRESN") if name not in table]:
        raise InputError(f"A TR table needs the column {listing(missing)}.")
    table = one_reader(with_id(table), reader, ledger)
    table = ledger.leave_out(table, table["TRLNKID"].isna(), "it is a sum, not a lesion")
    known = _identified(with_id(lesions), table)
    keys = pd.MultiIndex.from_arrays([table["id"], upper_text(table, "TRLNKID")])
    found = known.set_index(["id", "lesion"]).reindex(keys).set_axis(table.index)
    rows = _timed(table, "TRDTC", "TRDY", start, clock, ledger).assign(
        lesion=upper_text(table, "TRLNKID"),
        organ=found["organ"],
        node=found["node"].eq(True),
        role=found["role"].fillna(upper_text(table, "TRGRPID")),
        test=upper_text(table, "TRTESTCD"),
        state=upper_text(table, "TRSTRESC", "TRORRES"),
        visit=upper_text(table, "VISITNUM", "VISIT"),
        size=_in_mm(table, "TRSTRESN", "TRSTRESU"),
    )
    if (unplaced := rows["role"].isin(["TARGET", ""]) & rows["organ"].isna()).any():
        raise InputError(
            f"TU gives no location for lesion {listing(rows['lesion'][unplaced].unique())} of patient "
            f"{listing(rows['id'][unplaced].unique())}; see {rows_named(rows, unplaced)}."
        )
    small = (
        rows["size"].isna() & rows["state"].str.contains("TOO SMALL") & (rows["role"] == "TARGET")
    )
    ledger.reinterpret(rows, small, "too small to measure, so 5 mm as in RECIST 1.1")
    rows = _by_visit(rows.assign(size=rows["size"].mask(small, _TOO_SMALL_MM)), ledger)
    others = rows[rows["role"] != "TARGET"]
    ledger.leave_out(others, np.ones(len(others)), "not a target lesion; used only for RECIST")
    targets = _one_axis(rows[rows["role"] == "TARGET"], ledger)
    expected = known[(known["role"] == "TARGET") & known["original"]]
    parents = known[~known["original"]].set_index(["id", "lesion"]).index
    scans, whole = _by_organ(targets, expected, ledger, parents)
    return scans, _visits(rows, targets, whole, known)


def _identified(lesions: pd.DataFrame, readings: pd.DataFrame) -> pd.DataFrame:
    """Each patient's lesions, as the readers of the chosen readings identified them."""
    for ours, theirs in (("TUEVAL", "TREVAL"), ("TUEVALID", "TREVALID")):
        if first_column(lesions, [ours]) and first_column(readings, [theirs]):
            pairs = pd.MultiIndex.from_arrays([lesions["id"], upper_text(lesions, ours)])
            lesions = lesions[
                pairs.isin(
                    list(set(zip(readings["id"], upper_text(readings, theirs), strict=True)))
                )
            ]
        elif first_column(lesions, [ours]) and theirs in readings:
            lesions = lesions[upper_text(lesions, ours) == ""]
    columns = {
        "id": lesions["id"],
        "lesion": upper_text(lesions, "TULNKID"),
        "organ": as_labels(lesions["organ" if "organ" in lesions else "TULOC"]),
        "node": upper_text(lesions, "TULOC").str.contains(_NODE),
        "role": upper_text(lesions, "TUSTRESC", "TUORRES"),
        "original": ~upper_text(lesions, "TUTESTCD").isin(["TUSPLIT", "TUMERGE"]),
    }
    known = pd.DataFrame(columns).drop_duplicates()
    if (twice := known.duplicated(["id", "lesion"], keep=False)).any():
        raise InputError(
            f"TU describes one lesion in two ways, in {rows_named(known, twice)}. Choose one reader."
        )
    return known


def _in_mm(table: pd.DataFrame, value: str, unit: str) -> pd.Series:
    sizes, units = as_numbers(table[value]), upper_text(table, unit)
    if strangers := sorted(set(units[sizes.notna()]) - set(_MILLIMETRES)):
        raise InputError(unknown(f"unit of size in {unit}", strangers[0], ["mm", "cm"]))
    return sizes * units.map(_MILLIMETRES).astype(float)


def _timed(
    table: pd.DataFrame, date: str, day: str, start: pd.Series | None, clock: Clock, ledger: Ledger
) -> pd.DataFrame:
    """`id` and `time`, from the dates where both are whole, and otherwise from the study day."""
    origin = cdisc_start(table, clock) if start is None else table["id"].map(start)
    dates, days = cdisc_days(table, [date], clock), pd.Series(np.nan, table.index)
    if dates is not None and origin is not None:
        days = dates - origin
    if first_column(table, [day]):
        study_day = as_numbers(table[day])
        elapsed = study_day - (study_day > 0)
        # Study days may count from the first dose while the dates count from randomisation.
        elapsed += (days - elapsed).groupby(table["id"]).transform("median").fillna(0)
        if days.notna().any():
            ledger.reinterpret(
                table, days.isna() & elapsed.notna(), f"timed by {day}, as it has no whole date"
            )
        else:
            ledger.note(f"time is {day}, less 1 from day 1 on, as there is no study day 0.")
        days = days.fillna(elapsed)
    elif origin is None or dates is None:
        raise InputError(
            f"It needs {day}, or else {date} and a table of patients with start dates."
        )
    return pd.DataFrame({"id": table["id"], "time": clock.from_days(days)})


def _by_visit(rows: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    """Lesions scanned on different days of one visit belong together, at the last of those days."""
    rows = ledger.leave_out(rows, rows["time"].isna(), "it has no whole date or study day")
    visit = rows["visit"].where(rows["visit"] != "", "at " + rows["time"].astype(str))
    # A name such as UNSCHEDULED is used again for a later visit, which measures the lesions again.
    times = rows["time"].groupby([rows["id"], visit, rows["lesion"]])
    rows = rows.assign(visit=visit + "#" + times.rank(method="dense").astype(str))
    visits = [rows["id"], rows["visit"]]
    last = rows["time"].where(rows["role"] == "TARGET").groupby(visits).transform("max")
    last = last.fillna(rows["time"].groupby(visits).transform("max"))
    moved = (last != rows["time"]) & (rows["role"] == "TARGET")
    ledger.reinterpret(rows, moved, "timed at the last scan of its visit")
    return rows.assign(time=last, visit=last)


def _one_axis(rows: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    """The short axis of a lymph node, and the longest diameter of any other lesion."""
    rank = rows["test"].map(_NODE_AXES).where(rows["node"], rows["test"].map(_OTHER_AXES))
    lesion = [rows["id"], rows["lesion"]]
    if (lacking := rank.groupby(lesion).transform("count").eq(0) & rows["size"].notna()).any():
        raise InputError(
            "A lymph node needs its short axis (SAXIS or LPERP) and any other lesion its LDIAM, or "
            f"either its DIAMETER. These have only {listing(rows['test'][lacking].unique())}: "
            f"{rows_named(rows, lacking)}. Include those rows, or recode TRTESTCD."
        )
    best = rank.groupby([*lesion, rows["visit"]]).transform("min")
    rows = ledger.leave_out(rows, rank != best, "not the diameter that RECIST uses for this lesion")
    rows = ledger.leave_out(rows, rows["size"].isna(), "the size is missing")
    rows = ledger.leave_out(rows, rows.duplicated([*_VISIT, "lesion", "size"]), "an exact repeat")
    if (twice := rows.duplicated([*_VISIT, "lesion"], keep=False)).any():
        raise InputError(
            f"A lesion has two sizes at one visit, in {rows_named(rows, twice)}. Keep one."
        )
    ledger.note(
        "size is the sum of an organ's target lesions, with lymph nodes by their short axis."
    )
    return rows


def _by_organ(
    rows: pd.DataFrame, expected: pd.DataFrame, ledger: Ledger, changed: pd.Index | None = None
) -> tuple[pd.DataFrame, pd.Series]:
    """Sums by organ where none of its lesions is missing, and whether each visit lacks none.

    A `changed` lesion stands for those it came from: T01.2 for T01, and T02/T03 for both.
    """
    measured = rows[[*_VISIT, "lesion"]]
    if changed is not None and len(changed):
        derived = pd.MultiIndex.from_frame(measured[["id", "lesion"]]).isin(changed)
        origins = [
            [re.sub(r"\.\d+$", "", part) for part in lesion.split("/")] if is_derived else [lesion]
            for lesion, is_derived in zip(measured["lesion"], derived, strict=True)
        ]
        measured = measured.assign(lesion=origins).explode("lesion").drop_duplicates()
    due = rows[_VISIT].drop_duplicates().merge(expected[["id", "lesion", "organ"]], on="id")
    due["done"] = pd.MultiIndex.from_frame(due[measured.columns]).isin(
        pd.MultiIndex.from_frame(measured)
    )
    keys = [*_VISIT, "organ"]
    complete = due.groupby(keys)["done"].all()
    # If one organ never has a whole scan, the others' sum would pass for the patient's tumour.
    seen = complete.groupby(["id", "organ"]).any().groupby("id").all()
    usable = complete.reindex(pd.MultiIndex.from_frame(rows[keys]), fill_value=False).to_numpy()
    usable = usable & rows["id"].map(seen).eq(True).to_numpy()
    rows = ledger.leave_out(rows, ~usable, "not every target lesion was measured")
    scans = rows[["id", "time", "size", "organ"]].assign(
        size=rows.groupby(keys)["size"].transform("sum")
    )
    scans = scans[~rows.duplicated(keys)]
    scans = scans.drop(columns="organ") if (scans["organ"] == "").all() else scans
    return scans, complete.groupby(_VISIT).all()


def _visits(
    rows: pd.DataFrame, targets: pd.DataFrame, whole: pd.Series, known: pd.DataFrame
) -> pd.DataFrame:
    index = pd.MultiIndex.from_frame(rows[_VISIT].drop_duplicates().sort_values(_VISIT))

    def count(chosen: pd.DataFrame) -> np.ndarray:
        return chosen.groupby(_VISIT)["lesion"].nunique().reindex(index, fill_value=0).to_numpy()

    def due(role: str) -> np.ndarray:
        counts = known[known["role"] == role].groupby("id").size()
        return counts.reindex(index.get_level_values("id"), fill_value=0).to_numpy()

    state, role = rows["state"], rows["role"]
    gone = state.str.fullmatch("ABSENT|NON-?PATHOLOGICAL")
    new = (role == "NEW") & ~gone & ~state.isin(["EQUIVOCAL", "", "NOT EVALUABLE", "NE"])
    worse = (role == "NON-TARGET") & state.str.contains("UNEQUIVOCAL")
    left = targets["size"].ge(_NORMAL_NODE_MM).where(targets["node"], targets["size"] > 0)
    complete = whole.reindex(index, fill_value=False).to_numpy(bool) | (due("TARGET") == 0)
    cleared = (
        complete
        & (count(targets[left.astype(bool)]) == 0)
        & (count(rows[(role != "TARGET") & ~gone]) == 0)
    )
    columns = {
        "size": targets.groupby(_VISIT)["size"].sum().reindex(index).to_numpy(),
        "whole": complete,
        "cleared": cleared & (count(rows[(role == "NON-TARGET") & gone]) >= due("NON-TARGET")),
        "other_progression": count(rows[new | worse]) > 0,
        "new_lesion": count(rows[new]) > 0,
    }
    return (
        pd.DataFrame(columns, index)
        .rename_axis(["id", "time"])
        .reset_index()
        .astype({"id": object})
    )
