"""Two-arm trials put together from other trials' patients, and their plain early measures."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.data import TrialData, find_column
from tgisim.trial import Design, Quantity, Test, analyse_trial, as_known_at, entry_dates


def with_historical_control(data: TrialData, history: TrialData) -> TrialData:
    """A single arm, and an earlier trial's control arm with follow-up as short as its own."""
    patients = data.patients
    entry = entry_dates(data) if find_column(patients, "entry") else np.zeros(len(patients))
    rows = _rows_of(history, 0) if history.arms else np.arange(len(history.patients))
    date, entries = float((entry + patients["time"]).max()), np.zeros(len(history.patients))
    # A cut drops anyone who enters on its very date, which would shift the rows.
    entries[rows] = np.resize(entry[entry < date], len(rows))
    shortened = as_known_at(
        dataclasses.replace(history, patients=history.patients.assign(entry=entries)), date
    )
    return _joined(
        {
            "historical control": (shortened, rows),
            (data.arms or ("active",))[0]: (data, np.arange(len(patients))),
        }
    )


def resampled_trials(
    data: TrialData, follow_up: float, n_control: int, n_active: int, replicates: int, seed: int
) -> Iterator[tuple[dict[str, Any], TrialData]]:
    """Pairs of trials that share a control arm: one with the active arm, and one without."""
    data = as_known_at(
        dataclasses.replace(data, patients=data.patients.assign(entry=0.0)), follow_up
    )
    for replicate in range(replicates):
        generator = np.random.default_rng([seed, replicate])
        control = generator.choice(_rows_of(data, 0), n_control)
        for truth, arm in (("effective", 1), ("null", 0)):
            parts = (data, control), (data, generator.choice(_rows_of(data, arm), n_active))
            keys = {"truth": truth, "replicate": replicate}
            yield keys, _joined(dict(zip(data.arms, parts, strict=True)))


def plain_measures(data: TrialData, z: float) -> dict[str, list[float]]:
    """The difference in unconfirmed response rates, and the hazard ratio of progression or death.

    Each comes with its limits at `z` standard errors: Newcombe's (1998, method 10), and Wald's.
    """
    design = Design(
        patients=len(data.patients),
        arms=data.arms,
        tests=Test("cox", endpoint="pfs"),
        quantities={"response": Quantity("response", confirmed=False)},
    )
    result = analyse_trial(data, design)
    control, active = (
        _wilson(result[f"response_{label}"], len(_rows_of(data, arm)), z)
        for arm, label in enumerate(data.arms)
    )
    difference = active[0] - control[0]
    below = math.hypot(active[0] - active[1], control[2] - control[0])
    above = math.hypot(active[2] - active[0], control[0] - control[1])
    ratio, p_value = result[["hazard_ratio", "p_value"]]
    spread = math.nan
    if 0 < ratio < math.inf and 0 < p_value < 1 and p_value != 0.5:
        spread = math.exp(min(z * math.log(ratio) / NormalDist().inv_cdf(p_value), 700))
    return {
        "response_difference": [difference, difference - below, difference + above],
        "pfs_hazard_ratio": [ratio, ratio / spread, ratio * spread],
    }


def _wilson(rate: float, n: int, z: float) -> tuple[float, float, float]:
    centre, half = n * rate + z**2 / 2, z * math.sqrt(n * rate * (1 - rate) + z**2 / 4)
    return rate, (centre - half) / (n + z**2), (centre + half) / (n + z**2)


def _rows_of(data: TrialData, arm: int) -> np.ndarray:
    return np.flatnonzero(data.patients["arm"] == data.arms[arm])


def _joined(arms: dict[str, tuple[TrialData, np.ndarray]]) -> TrialData:
    """A trial whose arms are some rows of other trials' patients, with what they all recorded."""
    tables: dict[str, list[pd.DataFrame]] = {}
    numbers = itertools.count(1)
    for arm, (data, rows) in arms.items():
        ids = pd.DataFrame({"id": data.patients.index[rows]})
        ids["new"] = [f"{patient}#{next(numbers)}" for patient in ids["id"]]
        index = pd.Index(ids["new"], dtype=object, name="patient")
        own = {"patients": data.patients.iloc[rows].set_axis(index).assign(arm=arm)}
        for name in ("scans", "doses", "visits"):
            if (table := getattr(data, name)) is not None:
                own[name] = ids.merge(table).drop(columns="id").rename(columns={"new": "id"})
        for name, table in own.items():
            tables.setdefault(name, []).append(table)
    if len(tables.get("doses", arms)) < len(arms):
        raise InputError("Give doses for both trials, or for neither.")
    joined: dict[str, Any] = {
        name: pd.concat(parts, join="inner", ignore_index=name != "patients")
        if len(parts) == len(arms)
        else None
        for name, parts in tables.items()
    }
    return dataclasses.replace(data, arms=tuple(arms), **joined)
