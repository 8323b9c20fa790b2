"""Columns of a table as numbers or labels. A table's index names its rows in messages."""

import re
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.base.expressions import Expression

_TRUTH = {"true": 1.0, "false": 0.0}


def label_text(value: Any) -> str:
    """A label as text. Whole numbers lose their decimal point, so that 1.0 and 1 are one level."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def label_codes(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """A column's distinct labels as text, and each row's place among them, or -1 if it is blank."""
    codes, distinct = pd.factorize(column.array)
    values = distinct.astype(object).tolist()
    try:
        texts = list(map(str.strip, values))
    except TypeError:
        texts = list(map(label_text, values))
    labels = np.array(texts, object)
    if texts != values or "" in texts:
        labels[labels == ""] = None
        merged, labels = pd.factorize(labels)
        codes = np.append(merged, -1)[codes]
    return codes, labels


def as_labels(column: pd.Series) -> pd.Series:
    """A column as text, with None where it is missing or blank."""
    codes, labels = label_codes(column)
    texts = np.append(labels, np.array([None]))[codes]
    return pd.Series(texts, column.index, dtype=object, name=column.name, copy=False)


def known_labels(column: pd.Series) -> list[str]:
    """A column's labels, with those of a categorical column that no row has."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.cat.categories.to_series()
    return sorted(as_labels(column).dropna().unique())


def as_numbers(column: pd.Series) -> pd.Series:
    """A column as floats, with NaN where it is missing. Other text is refused."""
    if pd.api.types.is_numeric_dtype(column):
        numbers = column.astype(float)
        bad = np.isinf(numbers.to_numpy())
    else:
        codes, labels = label_codes(column)
        texts = pd.Series([_TRUTH.get(text.lower(), text) for text in labels], dtype=object)
        # to_numeric says which texts are numbers, but only float() rounds every one correctly.
        values = texts.where(pd.to_numeric(texts, errors="coerce").notna()).astype(float)
        numbers = pd.Series(np.append(values, np.nan)[codes], column.index, name=column.name)
        bad = (codes >= 0) & ~np.isfinite(numbers.to_numpy())
    if bad.any():
        raise InputError(
            f"The column {column.name!r} must hold numbers, but has "
            f"{listing(map(repr, dict.fromkeys(column[bad].tolist())))} in {rows_named(column, bad)}."
        )
    return numbers


def check_spread(name: str, values: np.ndarray) -> None:
    """Refuse a covariate whose variance would overflow or vanish in floating point."""
    half = np.nanmax(values) / 2 - np.nanmin(values) / 2
    if half and not 1e-100 < half < 1e100:
        raise InputError(
            f"{name} spans {2 * float(half):.3g}, too extreme to compute with. Rescale it."
        )


def time_columns(table: pd.DataFrame) -> list[str]:
    """The columns that are in the trial's unit of time: `time`, `entry` and every `*_time`."""
    names = {name: str(name).lower() for name in table}
    return [name for name, x in names.items() if x in ("time", "entry") or x.endswith("_time")]


def rows_named(table: pd.DataFrame | pd.Series, chosen: Any) -> str:
    """Some rows, in the user's terms: "line 3, 8" or "patient A-1"."""
    rows = table.index[np.asarray(chosen, bool)].unique()
    return f"{table.index.name or 'row'} {listing(rows)}"


def find_column(table: pd.DataFrame, name: str) -> str | None:
    """The column of that name, in any letter case."""
    if name in table.columns:
        return name
    matches = [column for column in table.columns if str(column).casefold() == name.casefold()]
    if len(matches) > 1:
        raise InputError(
            f"The columns {listing(matches)} could all be {name!r}. Rename all but one."
        )
    return matches[0] if matches else None


def evaluate_column(table: pd.DataFrame, text: str) -> pd.Series:
    """A column by its name, or an expression of columns. It is missing where an input is."""
    if (name := find_column(table, text)) is not None:
        return table[name]
    expression, problems, inputs, labels = Expression(text), Problems(), {}, set()
    literals = [a or b for a, b in re.findall(r"\"([^\"]*)\"|'([^']*)'", text)]
    for variable in expression.names:
        with problems.collect():
            if (name := find_column(table, variable)) is None:
                raise InputError(unknown("column", variable, table.columns))
            if literals and not pd.api.types.is_numeric_dtype(table[name]):
                inputs[variable] = as_labels(table[name])
                labels.update(known_labels(table[name]))
            else:
                inputs[variable] = as_numbers(table[name])
    problems.raise_if_any()
    if strangers := [literal for literal in literals if literal not in labels]:
        raise InputError(
            *(f"In {text!r}: {unknown('level', s, sorted(labels))}" for s in strangers)
        )
    known = np.ones(len(table), bool)
    for column in inputs.values():
        known &= column.notna().to_numpy()
    try:
        with np.errstate(all="ignore"):
            value = expression.evaluate({n: x.to_numpy()[known] for n, x in inputs.items()}, np)
    except TypeError:
        raise InputError(f"{text!r} does arithmetic on text. Compare text with == or in.") from None
    value = np.asarray(value)
    result = np.full(len(table), np.nan, object if value.dtype.kind in "OU" else float)
    result[known] = value
    return pd.Series(result, table.index, name=text)


def column_numbers(table: pd.DataFrame, text: str) -> np.ndarray:
    """A column or expression as numbers, none of them missing."""
    return _complete(as_numbers(evaluate_column(table, text))).to_numpy(float)


def column_labels(table: pd.DataFrame, text: str) -> np.ndarray:
    """A column or expression as labels, none of them missing."""
    return _complete(as_labels(evaluate_column(table, text))).to_numpy(object)


def stratum_codes(table: pd.DataFrame, strata: Any) -> np.ndarray:
    """Number the combinations of the strata's labels from 0."""
    problems, codes = Problems(), np.zeros(len(table), np.int64)
    for text in [strata] if isinstance(strata, str) else strata:
        with problems.collect("strata"):
            own, levels = pd.factorize(column_labels(table, text), sort=True)
            codes = pd.factorize(codes * len(levels) + own, sort=True)[0]
    problems.raise_if_any()
    return codes


def _complete(column: pd.Series) -> pd.Series:
    if column.isna().any():
        raise InputError(
            f"{column.name} is missing for {rows_named(column, column.isna())}. Fill it in, or "
            "leave those patients out."
        )
    return column
