"""A trial that is still running: its data as known at a date, and the rest of it as a scenario."""

import dataclasses
import datetime
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems
from tgisim.data import TrialData, as_numbers, column_numbers, convert_time, find_column
from tgisim.models import Model, varying_parameters
from tgisim.simulation import Past
from tgisim.trial._design import Design
from tgisim.trial._observed import entry_dates
from tgisim.trial._protocol import Prepared, prepare, screen
from tgisim.trial._rules import Quantity

_LOST_AFTER_DAYS = 120


def as_known_at(
    data: TrialData, date: float | str | datetime.date, *, reporting_delay: float = 0
) -> TrialData:
    """The trial as it was known at a date, by the calendar or counted like the column `entry`.

    Later patients, scans and doses are dropped, and later events are censored: progression at the
    last scan, and others at the date. The column `lost` says who is no longer followed, and a blank
    there means no. Where the data lack it, that is a living patient last seen more than 120 days
    before the date.

    Parameters
    ----------
    reporting_delay
        The longest that news of a patient takes to arrive. Entries count up to the date, but all
        follow-up ends this much earlier, where it is complete.
    """
    patients, date = data.patients.assign(entry=entry_dates(data)), data.time_of(date)
    if "event" not in patients:
        raise InputError("A data cut needs a table of patients with time and event.")
    patients = patients[patients["entry"] < date]
    if not len(patients):
        raise InputError(f"Nobody had entered by {date:g}. Check the date's unit and origin.")
    if not 0 <= reporting_delay < date - patients["entry"].min():
        raise InputError(
            f"reporting_delay is in {data.time_unit}s. It must be 0 or more, and shorter than the "
            f"trial so far, not {reporting_delay:g}."
        )
    ends = patients["entry"].clip(lower=date - reporting_delay)
    reach = ends - patients["entry"]

    def known(rows: pd.DataFrame) -> pd.DataFrame:
        kept = rows["id"].map(patients["entry"]) + rows["time"] <= rows["id"].map(ends)
        return rows[kept].reset_index(drop=True)

    scans = known(data.scans)
    last_scan = scans.groupby("id")["time"].max().clip(lower=0).reindex(ends.index, fill_value=0)
    censored_earlier = ~patients["event"] & (patients["time"] < reach)
    if (flag := find_column(patients, "lost")) is None:
        lost = reach - patients["time"] > convert_time(_LOST_AFTER_DAYS, "day", data.time_unit)
    else:
        lost = as_numbers(patients[flag].astype(object).replace({"Y": 1, "N": 0})) == 1
    changes: dict[str, Any] = {flag or "lost": (censored_earlier & lost).astype(float)}
    for name in (str(c) for c in patients if f"_{c}".lower().endswith("_time")):
        time, event = as_numbers(patients[name]), find_column(patients, name[:-4] + "event")
        later = patients["entry"] + time > ends
        censoring = last_scan if name.lower() == "pfs_time" else reach
        changes[name] = time.mask(later, np.nan if event is None else censoring)
        if event is not None:
            changes[event] = patients[event].mask(later, False if event == "event" else 0)
    doses, visits = (None if rows is None else known(rows) for rows in (data.doses, data.visits))
    return dataclasses.replace(
        data, scans=scans, patients=patients.assign(**changes), doses=doses, visits=visits
    )


def enrolling_from(pool: pd.DataFrame, design: Design) -> Design:
    """The design, with patients who have already passed its screening as its population."""
    accrual = design.accrual
    if design.eligible is not None and accrual.duration is None:
        if design.population is None:
            raise InputError(
                "The accrual rates count patients screened, and without a population the share who "
                "are eligible is unknown. Give the rates of enrolment, and no rule."
            )
        share = screen(design.population, design.eligible)[1]["prevalence"]
        accrual = dataclasses.replace(accrual, rates=[share * rate for rate in accrual.rates])
    return design.replace(
        population=pool, eligible=None, resample=True, randomise=True, accrual=accrual
    )


def prepare_running(
    model: Model,
    design: Design,
    data: TrialData,
    date: float,
    values: np.ndarray,
    classes: np.ndarray,
    etas: Mapping[str, np.ndarray],
) -> Prepared:
    """The rest of a trial whose data are known at a date, and whose patients are the design's pool.

    Each row of `values` comes with a draw of every patient's class and random effects.
    """
    patients, n_listed, problems = data.patients, len(data.patients), Problems()
    problems.require("death" in model.hazards, "Completing a trial needs a hazard named death.")
    problems.require(
        design.patients >= n_listed,
        f"The trial already has {n_listed:,} patients, more than the design's.",
    )
    problems.require(
        design.patients == n_listed
        or design.accrual.duration is None
        or design.accrual.duration > date,
        f"{design.patients - n_listed:,} patients are still to enrol, but the design's accrual has ended. "
        "Lengthen it, or set patients to the number enrolled.",
    )
    endpoints = {x.endpoint for x in (*design.looks, *(design.tests or {}).values())}
    problems.require(
        endpoints == {"os"}
        and all(test.method != "response" for test in (design.tests or {}).values()),
        "A trial can be completed for overall survival only. Remove its other tests and cuts.",
    )
    problems.require(
        set(data.arms) <= set(design.arms), f"The design lacks an arm of {list(data.arms)}."
    )
    problems.require(
        data.doses is None or design.dosing is not None,
        "The data have doses, so the design needs dosing.",
    )
    problems.raise_if_any()
    quantities = {"median_survival": Quantity("median")} | {
        name: quantity
        for name, quantity in (design.quantities or {}).items()
        if quantity.endpoint == "os" and quantity.kind in ("survival", "median", "rmst", "events")
    }
    prepared = prepare(model, design.replace(quantities=quantities), values)
    time, died = patients["time"].to_numpy(), patients["event"].to_numpy()
    parts: Any = (
        time,
        np.where(died, time, np.inf),
        died | (column_numbers(patients, "lost") == 1),
        classes,
        np.array([etas[name] for name in varying_parameters(model)]),
    )
    listed: dict[str, Any] = {
        "n_listed": np.array(n_listed),
        "own_arms": pd.Index(list(design.arms)).get_indexer(patients["arm"]) if data.arms else None,
        "own_entries": entry_dates(data),
        "accrued": design.accrual.total_by(date),
    }
    _, intake, care, _ = protocol = prepared.protocol
    protocol = protocol._replace(
        intake=intake._replace(**listed), care=care._replace(past=Past(*parts))
    )
    return dataclasses.replace(prepared, protocol=protocol)
