"""Columns of dates, in the spellings that people and their programs use."""

import re

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.data._columns import as_labels, rows_named

DATE_ORDERS = ("day-first", "month-first")
_CLOCK = re.compile(r"[T :]\d{1,2}:\d\d.*$|(?<=\d)T\d\d$")
_YEAR_LAST = re.compile(r"(\d{1,2})([-/.]) ?(\d{1,2})\2 ?(\d{4}|(?<!-)\d\d)")
_YEAR_FIRST = re.compile(r"\d{4}([-/.])\d{1,2}\1\d{1,2}")
_NAMED = re.compile(r"(\d{1,2}\W*[a-z]{3,9}\W*|[a-z]{3,9}\W+\d{1,2}\W+)(\d{4}|\d\d)", re.I)
_PARTIAL = re.compile(r"\d{4}(-\d\d|---\d\d)?")
_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d %B %y")


def holds_dates(column: pd.Series) -> bool:
    """Whether most of a column's first values are written as dates."""
    if pd.api.types.is_numeric_dtype(column):
        return False
    texts = [_CLOCK.sub("", text) for text in as_labels(column.dropna().head(200)).dropna()]
    patterns = (_YEAR_FIRST, _YEAR_LAST, _NAMED)
    return 2 * sum(any(p.fullmatch(text) for p in patterns) for text in texts) > len(texts)


def as_days(column: pd.Series, order: str | None = None, *, partial: bool = False) -> pd.Series:
    """Dates as days from 1970-01-01, without the time of day; NaN where they are missing.

    With `partial`, an ISO date that lacks its day or month counts as missing.
    """
    codes, distinct = pd.factorize(as_labels(column))
    texts = pd.Series([_CLOCK.sub("", text) for text in distinct], dtype=object)
    parts = [match for text in texts if (match := _YEAR_LAST.fullmatch(text))]
    formats = list(_FORMATS)
    if parts:
        first = "%d %m" if (order or _order(parts, column)) == "day-first" else "%m %d"
        formats += [f"{first} %Y", f"{first} %y"]
    words = texts.map(lambda text: " ".join(re.findall(r"\d+|[^\W\d]+", text)))
    days = pd.Series(np.nan, texts.index)
    for spelling in formats:
        if days.notna().all():
            break
        dates = pd.to_datetime(words[days.isna()], format=spelling, errors="coerce")
        dates = dates[dates.dt.year.between(1800, 2200)]
        days[dates.index] = dates.to_numpy("datetime64[D]").astype(float)
    excused = np.array([partial and bool(_PARTIAL.fullmatch(text)) for text in texts], bool)
    bad = days.isna().to_numpy() & ~excused
    if bad.any():
        raise InputError(
            f"The column {column.name!r} must hold whole dates, such as 2024-01-31, but has "
            f"{listing(map(repr, distinct[bad]))} in "
            f"{rows_named(column, np.append(bad, False)[codes])}."
        )
    return pd.Series(np.append(days, np.nan)[codes], column.index, name=column.name)


def _order(dates: list[re.Match[str]], column: pd.Series) -> str:
    """Day or month first, where the dates themselves settle it."""
    days_first = [date for date in dates if int(date[1]) > 12 or date[2] == "."]
    months_first = [date for date in dates if int(date[3]) > 12]
    unsettled = [date for date in dates if int(date[1]) != int(date[3])]
    if days_first and months_first:
        raise InputError(
            f"The column {column.name!r} has the day first in {days_first[0][0]} and the month "
            f"first in {months_first[0][0]}. Write its dates in one way."
        )
    if unsettled and not (days_first or months_first):
        rows = as_labels(column).map(lambda text: str(text).startswith(unsettled[0][0]))
        raise InputError(
            f"In the column {column.name!r}, {unsettled[0][0]} ({rows_named(column, rows)}) could "
            "have the day or the month first. Say which, with --dates day-first or month-first "
            "(dates= in Python and in a study file)."
        )
    return "month-first" if months_first else "day-first"
