"""From a grid of text cells to a table: where the header is, and which columns are numbers."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing
from tgisim.data import Ledger, rows_named

HEAD_ROWS = 100
BLANKS = frozenset({"", "."})
MISSING = BLANKS | {
    spelling
    for word in ("NA", "N/A", "#N/A", "NaN", "NULL", "<NA>")
    for spelling in (word, word.lower(), word.upper(), word.title())
}
LABEL_COLUMNS = frozenset({"id", "arm", "organ", "usubjid", "subjid"})
_FAMILIAR = LABEL_COLUMNS | {"time", "size", "event", "exposure", "dv", "paramcd", "aval"}

_POINT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_COMMA = re.compile(r"[-+]?(\d+,?\d*|,\d+)([eE][-+]?\d+)?", re.ASCII)
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other}' \xa0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, other in (".,", ",.")
}
# The minus sign, and full-width signs and digits.
_TYPOGRAPHY = {0x2212: "-", **{code + 0xFEE0: chr(code) for code in b"+-.0123456789"}}
_PERCENT = re.compile(r"([-+]?[\d.,]*\d)\s?%")
_CODE = re.compile(r"[-+]?(0\d+|\d{16,})")


class Hints(NamedTuple):
    """What the caller knows of a table. Names are in lower case."""

    wanted: Collection[str] = ()
    labels: Collection[str] = LABEL_COLUMNS
    decimal: str | None = None
    coded: Collection[str] = ()
    """Labels that may stay categorical, which spares their checks from hashing every row again."""


def is_plain_number(text: str) -> bool:
    """Whether text is a number with a decimal point, which loses nothing as a float."""
    return bool(_POINT.fullmatch(text)) and not _CODE.fullmatch(text)


def find_header(rows: Sequence[Sequence[str]], hints: Hints) -> int | None:
    """Which of the first rows holds the columns' names. None if all are empty."""
    known = _FAMILIAR | set(hints.wanted)
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    familiar = [len({cell.lower() for cell in row} & known) for row in filled]
    if max(familiar, default=0) >= 2:
        return familiar.index(max(familiar))
    widths = sorted(len(row) for row in filled if row)
    # A title fills fewer cells than the rows do. A header may lack the name of an index.
    usual = widths[len(widths) // 2] if widths else 1
    return next((i for i, row in enumerate(filled) if len(row) >= usual - (usual > 3)), None)


def column_names(
    header: Sequence[str], above: Sequence[Sequence[str]], ledger: Ledger
) -> list[str]:
    """The header's names, with the lines above it recorded."""
    names = [name.strip() for name in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"More than one column is named {listing(repeated)}. Rename all but one.")
    if titles := [title for row in above if (title := " ".join(row).strip())]:
        ledger.note(f"Above the header, and not read: {listing(f'{t:.80}' for t in titles)}.")
    return names


def typed_table(
    cells: pd.DataFrame, names: Sequence[str], hints: Hints, delimiter: str | None, ledger: Ledger
) -> pd.DataFrame:
    """Name the columns, make floats of those that hold only numbers, and drop empty rows.

    A workbook has no `delimiter`. Columns that are numeric already are kept.
    """
    # In CDISC data NA is a value: a region, or "not applicable".
    missing = BLANKS if "usubjid" in map(str.lower, names) else MISSING
    columns, texts, problems = {}, {}, Problems()
    for place, (_, column) in enumerate(cells.items()):
        name = names[place] if place < len(names) else ""
        if column.dtype.kind in "fi" and name.lower() not in hints.labels:
            columns[name] = column.astype(float)
            continue
        codes, distinct = pd.factorize(column)
        if column.dtype.kind == "i":
            columns[name] = _labels(
                codes, list(map(str, distinct.tolist())), cells.index, name, hints
            )
            continue
        stripped = list(map(str.strip, distinct.tolist()))
        if name:
            columns[name], texts[name] = column, (codes, stripped)
        elif (used := np.append([text not in BLANKS for text in stripped], False)[codes]).any():
            if delimiter and not any(names[place:]):
                raise InputError(
                    f"There are more cells than the header has names in {rows_named(cells, used)}. "
                    f"Look for a stray {delimiter!r}, such as a decimal comma that is not in quotes."
                )
            ledger.note(f"Column {place + 1} has no name, and is not read.")
    numeric = {
        name: _without_percent(x, name, ledger)
        for name, (_, x) in texts.items()
        if name.lower() not in hints.labels
    }
    own = {name: _evidence(x, delimiter) for name, x in numeric.items()}
    marks = set(filter(None, own.values()))
    for name, (codes, stripped) in texts.items():
        with problems.collect():
            if name in numeric:
                mark = hints.decimal or own[name] or (min(marks) if len(marks) == 1 else None)
                stripped = _with_points(numeric[name], mark, delimiter, columns[name], name, ledger)
            elif all(text.endswith(".0") or text in missing for text in stripped):
                stripped = [re.sub(r"^(-?\d+)\.0$", r"\1", text) for text in stripped]
            if name in numeric and all(x in MISSING or is_plain_number(x) for x in stripped):
                values = [None if text in MISSING else text for text in stripped]
                columns[name] = pd.Series(np.array([*values, None], float)[codes], cells.index)
            else:
                if absent := missing.intersection(stripped):
                    gone = np.append([text in absent for text in stripped], True)
                    codes = np.where(gone[codes], -1, codes)
                columns[name] = _labels(codes, stripped, cells.index, name, hints)
    problems.raise_if_any()
    table = pd.DataFrame(columns, cells.index, copy=False)
    empty = np.ones(len(table), bool)
    for column in sorted(columns.values(), key=lambda column: column.dtype == object):
        empty &= empty.any() and column.isna().to_numpy()
    return table[~empty] if empty.any() else table


def _labels(
    codes: np.ndarray, texts: Sequence[str], rows: pd.Index, name: str, hints: Hints
) -> pd.Series:
    if name.lower() in hints.coded and (distinct := pd.Index(texts, object)).is_unique:
        return pd.Series(pd.Categorical.from_codes(codes, distinct), rows)
    return pd.Series(np.array([*texts, None], object)[codes], rows, object, copy=False)


def _without_percent(texts: list[str], name: str, ledger: Ledger) -> list[str]:
    """Drop percent signs, unless some numbers lack one and so may be fractions."""
    if not any(map(_PERCENT.fullmatch, texts)) or any(_PERCENT.fullmatch(f"{x}%") for x in texts):
        return texts
    ledger.note(f"{name}: percentages are read as their numbers, so 10% is 10.")
    return [match[1] if (match := _PERCENT.fullmatch(text)) else text for text in texts]


def _evidence(texts: Sequence[str], delimiter: str | None) -> str | None:
    """The decimal mark that most of a column's numbers show beyond doubt."""
    counts = {
        mark: sum(
            bool(plain.fullmatch(text) or _GROUPED[mark].fullmatch(text))
            for text in texts
            if mark in text and not _EITHER.fullmatch(text)
        )
        for mark, plain in ((".", _POINT), (",", _COMMA))
    }
    if counts["."] or not counts[","]:
        return "." if counts["."] else None
    # Where commas part the cells, one or two in quotes are more likely to be slips.
    return "," if delimiter != "," or 2 * counts[","] > len(texts) else None


def _with_points(
    texts: list[str],
    mark: str | None,
    delimiter: str | None,
    column: pd.Series,
    name: str,
    ledger: Ledger,
) -> list[str]:
    """Respell numbers with a decimal point and no thousands separator. Other text stays."""
    if mark is None:
        doubtful = (
            t for t in texts if _EITHER.fullmatch(t) and ("," in t or delimiter in (";", None))
        )
        if text := next(doubtful, None):
            raise InputError(
                f"In the column {name!r}, {text} ({rows_named(column, column.str.strip() == text)}) could "
                "have a decimal mark or a thousands separator. Give the file's decimal mark with "
                "--decimal (decimal= in Python and in a study file)."
            )
    respelled, grouped, plain = [], _GROUPED[mark or "."], _COMMA if mark == "," else _POINT
    for text in texts:
        number = text if text.isascii() else text.translate(_TYPOGRAPHY)
        if grouped.fullmatch(number):
            number = re.sub(rf"[^-+\d{mark or '.'}]", "", number)
        respelled.append(number.replace(",", ".") if plain.fullmatch(number) else text)
    changes = ((old, new) for old, new in zip(texts, respelled, strict=True) if old != new)
    if change := max(changes, key=lambda pair: len(pair[0]) - len(pair[1]), default=None):
        ledger.note(f"{name}: numbers such as {change[0]} are read as {change[1]}.")
    return respelled


def retyped(table: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Make floats of those of the named columns in which only numbers are left."""
    numeric = [
        name
        for name in names
        if table[name].dtype == object
        and name.lower() not in LABEL_COLUMNS
        and all(is_plain_number(str(text)) for text in table[name].dropna().unique())
    ]
    return table.astype(dict.fromkeys(numeric, float))
