"""Exponential growth rates: of a tumour between two scans, and of a marker over many samples."""

import math
from typing import Literal

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.data import as_days, column_labels, column_numbers, find_column, rows_named
from tgisim.io import Source, read_table
from tgisim.prognostic._columns import named_column


def growth_rates(patient: np.ndarray, time: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The least-squares slope of the log value on time, for patients numbered from 0."""
    with np.errstate(all="ignore"):
        offset = time - (np.bincount(patient, time) / np.bincount(patient))[patient]
        return np.bincount(patient, offset * np.log(value)) / np.bincount(patient, offset**2)


def doubling_time(
    samples: Source, marker: str, *, dates: Literal["day-first", "month-first"] | None = None
) -> pd.DataFrame:
    """Each patient's `growth_rate` and `doubling_time`, which is log 2 over that rate.

    `samples` has `id`, the marker, and `time` (whose unit the results take) or `date` (days). The
    time is infinite for a marker that does not rise, and NaN without samples at two times.
    """
    table = read_table(samples)
    ids = column_labels(table, named_column(table, "id"))
    everybody = pd.Index(pd.unique(ids), dtype=object, name="id")
    known = table[named_column(table, marker)].notna().to_numpy()
    table, patient = table[known], pd.factorize(ids[known])
    if find_column(table, "time") is None and (date := find_column(table, "date")):
        table = table.assign(time=as_days(table[date], dates))
    time, value = column_numbers(table, "time"), column_numbers(table, marker)
    if (value <= 0).any():
        raise InputError(
            f"{marker} is 0 or less in {rows_named(table, value <= 0)}, so it has no log. Give the "
            "limit of detection, or leave the cell empty."
        )
    by_patient = pd.DataFrame({"time": time, "value": value}).groupby(patient[0])
    distinct = by_patient.nunique()
    rate = np.where(distinct["value"] > 1, growth_rates(patient[0], time, value), 0)
    rate = np.where(distinct["time"] > 1, rate, np.nan)
    with np.errstate(divide="ignore"):
        columns = {"growth_rate": rate, "doubling_time": math.log(2) / np.maximum(rate, 0)}
    found = pd.DataFrame({"samples": by_patient.size().to_numpy(), **columns}, patient[1])
    return found.reindex(everybody).fillna({"samples": 0}).astype({"samples": int})
