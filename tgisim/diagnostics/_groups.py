"""Groups of patients, to be shown apart."""

import itertools

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.data import TrialData, as_labels, as_numbers, column_labels, evaluate_column

RESPONSE_GROUPS = {
    "response": ("CR", "PR"),
    "stable": ("SD",),
    "progression": ("PD",),
    "not evaluable": ("NE",),
}
_FEW_VALUES = 6


def groups_of(data: TrialData, name: str, most: int) -> dict[str, np.ndarray]:
    """The levels of a column or expression; or its thirds, if it is a number with many values."""
    labels = column_labels(data.patients, name)
    levels = sorted(set(labels))
    if name == "arm" and data.arms:
        levels = [arm for arm in data.arms if arm in levels]
    elif len(levels) > _FEW_VALUES:
        column = evaluate_column(data.patients, name)
        if pd.to_numeric(as_labels(column), errors="coerce").notna().all():
            return _thirds(as_numbers(column).to_numpy())
    if len(levels) > most:
        raise InputError(f"{name} gives {len(levels):,} groups; the limit is {most}.")
    return {level: labels == level for level in levels}


def _thirds(values: np.ndarray) -> dict[str, np.ndarray]:
    """Up to three groups, each named by its range. Equal values stay together."""
    cuts = np.quantile(values, [1 / 3, 2 / 3])
    # Where most values are the largest, the cut goes just below them.
    cuts = np.minimum(cuts, values[values < values.max()].max())
    third = np.searchsorted(cuts, values)
    groups = [third == number for number in np.unique(third)]
    ranges = [(values[group].min(), values[group].max()) for group in groups]
    for digits in itertools.count(3 if np.abs(values).max() < 1000 else 6):
        names = [" to ".join(dict.fromkeys(f"{x:.{digits}g}" for x in ends)) for ends in ranges]
        if len(set(names)) == len(names):
            break
    return dict(zip(names, groups, strict=True))
