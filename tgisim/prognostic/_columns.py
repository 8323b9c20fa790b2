"""A cohort's columns and terms, as numbers or as levels."""

import re

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing, unknown
from tgisim.base.expressions import Expression
from tgisim.data import (
    as_labels,
    as_numbers,
    evaluate_column,
    find_column,
    rows_named,
    time_columns,
)

MAX_LEVELS = 50
IDENTIFIER = re.compile(r"(p|pt|u?subj|(.*[_ .])|patient|subject|sample)?id|patient|subject", re.I)
_EVENT = re.compile(r"(.+)[_ .](event|status|cnsr|censor(ed)?)", re.I)
_TIME = re.compile(r"(.+)[_ .](time|days?|weeks?|months?|years?)", re.I)


def named_column(table: pd.DataFrame, name: str) -> str:
    """The table's spelling of a column that it must have."""
    if (found := find_column(table, name)) is None:
        raise InputError(unknown("column", name, table.columns))
    return found


def not_baseline(table: pd.DataFrame) -> list[str]:
    """Columns whose names mark them as no baseline covariate: labels, times and other endpoints."""
    events, times = (
        {name: match[1].lower() for name in table if (match := pattern.fullmatch(name))}
        for pattern in (_EVENT, _TIME)
    )
    endpoints = set(events.values()) & set(times.values())
    return [
        name
        for name in table
        if name.lower() == "arm"
        or IDENTIFIER.fullmatch(name)
        or name in time_columns(table)
        or (events | times).get(name) in endpoints
    ]


def sources(table: pd.DataFrame, expression: str) -> dict[str, str]:
    """The columns that a term reads, by the names that it uses for them."""
    names = [expression] if find_column(table, expression) else Expression(expression).names
    return {name: named_column(table, name) for name in names}


def evaluate_term(table: pd.DataFrame, expression: str) -> pd.Series:
    """A term's values. It may be missing only where one of its inputs is."""
    values = evaluate_column(table, expression).rename(expression)
    if find_column(table, expression) is None and values.dtype != object:
        inputs = table[list(dict.fromkeys(sources(table, expression).values()))]
        undefined = ~np.isfinite(values.to_numpy()) & inputs.notna().all(axis=1).to_numpy()
        if undefined.any():
            raise InputError(
                f"{expression} has no finite value for {rows_named(values, undefined)}. Look for "
                "the log of 0 or a division by 0."
            )
    return values


def typed_column(table: pd.DataFrame, name: str, categorical: bool = False) -> pd.Series:
    """A column or expression as floats, or as labels if it is declared so or holds no number.

    A mixture of numbers and text, such as a laboratory value with "<5" in it, is refused.
    """
    column = evaluate_column(table, name)
    if pd.api.types.is_datetime64_any_dtype(column):
        raise InputError(f"{name} holds dates. Leave it out, or turn it into a number.")
    if not (categorical or isinstance(column.dtype, pd.CategoricalDtype)):
        try:
            return as_numbers(column)
        except InputError as error:
            if pd.to_numeric(column, errors="coerce").notna().any():
                raise InputError(f"{error} Mend those, or declare it categorical.") from None
    labels = as_labels(column)
    if labels.nunique() > MAX_LEVELS:
        raise InputError(
            f"{name} has {labels.nunique():,} levels ({listing(labels.dropna().unique(), 3)}); the "
            f"limit is {MAX_LEVELS}. Leave it out if it is an identifier or a date, or merge levels."
        )
    distinct = pd.Series(labels.dropna().unique(), dtype=object)
    alike = distinct.str.normalize("NFKC").str.casefold().duplicated(keep=False)
    if alike.any():
        raise InputError(
            f"{name} has levels that differ only in how they are typed: {listing(distinct[alike])}. "
            "Spell them alike."
        )
    return labels


def level_order(column: pd.Series) -> list[str]:
    """The labels that occur: in a categorical column's own order, by number, or by name."""
    labels = as_labels(column).dropna().unique().tolist()
    if isinstance(column.dtype, pd.CategoricalDtype):
        return [label for label in as_labels(column.cat.categories.to_series()) if label in labels]
    numbers = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce").fillna(np.inf)
    return [label for _, label in sorted(zip(numbers, labels, strict=True))]
