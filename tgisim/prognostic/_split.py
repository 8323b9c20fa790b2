"""Random choices of patients, which depend on the seed and on what was observed of them."""

import math
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.base.keys import purpose, seed_words
from tgisim.data import (
    as_days,
    as_labels,
    as_numbers,
    rows_named,
)
from tgisim.prognostic._columns import IDENTIFIER, named_column


def in_order(table: pd.DataFrame, outcomes: Collection[str | None]) -> pd.DataFrame:
    """The rows sorted by what they hold, so that no draw depends on row order, IDs or arm labels.

    Outcomes only break ties, so other outcomes and later data cuts keep the same split.
    """

    def priority(name: str) -> tuple[bool, ...]:
        labelling = name.lower() == "arm" or bool(IDENTIFIER.fullmatch(name))
        return labelling, name in outcomes, not pd.api.types.is_numeric_dtype(table[name])

    rank = np.zeros(len(table), np.int64)
    for name in sorted(table.columns, key=priority):
        column = table[name]
        values = column if pd.api.types.is_numeric_dtype(column) else as_labels(column)
        codes, distinct = pd.factorize(values, sort=True)
        ranks, rank = np.unique(rank * (len(distinct) + 1) + codes + 1, return_inverse=True)
        if len(ranks) == len(table):
            break
    return table.iloc[np.argsort(rank, kind="stable")]


def generator(seed: int, use: str, replicate: int = 0) -> np.random.Generator:
    """Random numbers that depend on the seed, their use and the replicate alone."""
    return np.random.default_rng([*seed_words(seed), purpose(use), replicate])


def held_out(
    table: pd.DataFrame, share: float | None, by: str | None, at: Any, dates: str | None, seed: int
) -> np.ndarray:
    """Who is in the test set: a random share, the latest share, or those from a date on."""
    if (share is None) == (at is None) or (at is not None and by is None):
        raise InputError(
            "Split by a share of the patients, or at a value of the column to split by."
        )
    if share is not None and not 0 < share < 1:
        raise InputError(f"The split is the test set's share, between 0 and 1, not {share}.")
    if by is None:
        chosen = generator(seed, "split").permutation(len(table)) < round((share or 0) * len(table))
    else:
        column = table[named_column(table, by)]
        numeric = pd.api.types.is_numeric_dtype(column)
        read: Any = as_numbers if numeric else partial(as_days, order=dates)
        values = read(column).to_numpy(float)
        if np.isnan(values).any():
            raise InputError(f"{by} is missing for {rows_named(table, np.isnan(values))}.")
        if share is None:
            start = read(pd.Series([str(at)], name="The value to split at", dtype=object)).iloc[0]
        else:
            start = np.sort(values)[-math.ceil(share * len(values))]
        chosen = values >= start
    if chosen.all() or not chosen.any():
        raise InputError(
            f"The split leaves the {'training' if chosen.any() else 'test'} set empty."
        )
    return chosen
