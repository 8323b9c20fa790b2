"""The readers behind every command."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from tgisim.base.errors import InputError, Problems
from tgisim.data import (
    LateScans,
    Ledger,
    Patients,
    TrialData,
    check_patients,
    check_time_unit,
    check_trial,
)
from tgisim.io._input import Source, as_input, load
from tgisim.io._reading import Reading


def read_json(path: Path, *, kind: str, newest: int) -> dict[str, Any]:
    """A file that tgisim saved, in a format that this version knows."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is damaged: it is not valid JSON.") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{path} is not a {kind} that tgisim saved.")
    if content["format"] > newest:
        raise InputError(
            f"{path} has format {content['format']}, from a later tgisim. Upgrade to read it."
        )
    return content


def read_table(source: Source, *, encoding: str | None = None) -> pd.DataFrame:
    """A table from a file, or a copy of a DataFrame. An `Input` chooses its rows and columns."""
    if as_input(source).time_unit is not None:
        raise InputError("This table is read as it stands, so it takes no time unit of its own.")
    return load(as_input(source), (), encoding, Ledger())


def read_patients(
    source: Source,
    *,
    time_unit: str,
    control: object = None,
    subjects: Source | None = None,
    endpoint: str | int | None = None,
    reader: str | None = None,
    encoding: str | None = None,
) -> Patients:
    """Read and check a lone table of patients: `time`, `event`, and perhaps `id` and `arm`.

    ADTTE, ADSL, DM and NONMEM tables are read too. The options are those of `read_trial`.
    """
    reading = Reading(check_time_unit(time_unit), None, endpoint, reader, encoding, Ledger())
    table = reading.patients(source, subjects, alone=True).table
    return check_patients(
        table,
        time_unit=reading.time_unit,
        control=control,
        required=["time", "event"],
        ledger=reading.ledger,
    )


def read_trial(
    scans: Source,
    patients: Source | None = None,
    *,
    time_unit: str,
    control: object = None,
    doses: Source | None = None,
    subjects: Source | None = None,
    lesions: Source | None = None,
    parameter: str | int | None = None,
    endpoint: str | int | None = None,
    reader: str | None = None,
    late_scans: LateScans = "refuse",
    undated_scans: Literal["refuse", "drop"] = "refuse",
    repeated_scans: Literal["refuse", "mean"] = "refuse",
    negative_sizes: bool = False,
    encoding: str | None = None,
) -> TrialData:
    """Read and check a trial. Each table is a path, a DataFrame, or an `Input` with its options.

    Parameters
    ----------
    scans
        `id`, `time`, `size` in mm, and `organ` if there is one. Time 0 is the start of treatment.
        Or ADaM's ADTR, SDTM's TR, or a NONMEM or Monolix data set.
    patients
        `id`, then `time` and `event` (1 for a death), `arm` and covariates. Another hazard NAME
        reads `NAME_time` and `NAME_event`. Times may be dates, counted from the date in `entry`.
        Or ADTTE, ADSL or DM.
    time_unit
        "day", "week", "month" or "year".
    control
        The control arm's label. With arms 0 and 1, it is 0.
    doses
        `id`, `time` and `exposure`: a dose, concentration or AUC that holds from that time on.
    subjects
        More columns for the patients, joined by ID, such as ADSL beside ADTTE.
    lesions
        SDTM's TU, which TR needs.
    parameter, endpoint
        The PARAMCD, or DVID, of the sizes and of the event, where a table holds several. For ADTR's
        single lesions, "LDIAM*" takes all that match.
    reader
        Whose readings to use, where there are several: "investigator", "radiologist 1", "accepted".
    late_scans, undated_scans
        "drop" leaves out scans after the end of follow-up, or with no time, and lists them.
    repeated_scans
        "mean" averages a patient's sizes at one time, and lists them.
    negative_sizes
        Accept sizes below 0, as a transformed marker or simulated additive error can give.
    """
    problems, unit = Problems(), "day"
    with problems.collect():
        unit = check_time_unit(time_unit)
    reading = Reading(unit, parameter, endpoint, reader, encoding, Ledger())
    people = sizes = exposures = None
    if patients is None:
        patients, subjects = subjects, None
    with problems.collect("Patients"):
        people = None if patients is None else reading.patients(patients, subjects, alone=False)
    unread = patients is not None and people is None
    with problems.collect("Scans"):
        sizes = reading.scans(scans, lesions, people, unread)
    with problems.collect("Doses"):
        exposures = None if doses is None or unread else reading.doses(doses, people)
    with problems.collect("Patients"):
        if sizes is None and people is not None:
            check_patients(people.table, time_unit=unit, control=control, required=["id"])
    with problems.collect():
        if sizes is not None:
            data = check_trial(
                sizes.table,
                sizes.patients,
                exposures,
                time_unit=unit,
                control=None if unread else control,
                late_scans=late_scans,
                undated_scans=undated_scans,
                repeated_scans=repeated_scans,
                negative_sizes=negative_sizes,
                ledger=reading.ledger,
            )
    problems.raise_if_any()
    assert sizes is not None
    return data if sizes.visits is None else _with_visits(data, sizes.visits)


def _with_visits(data: TrialData, visits: pd.DataFrame) -> TrialData:
    patients = data.patients
    end = visits["id"].map(patients["time"]) if "time" in patients else math.inf
    visits = visits[visits["id"].isin(patients.index) & (visits["time"] <= end)]
    first = visits[visits["new_lesion"]].groupby("id")["time"].min()
    if len(first):
        patients = patients.assign(new_lesion_time=first.reindex(patients.index))
    visits = visits.drop(columns="new_lesion").reset_index(drop=True)
    return dataclasses.replace(data, patients=patients, visits=visits)
