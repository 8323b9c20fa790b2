"""Delimited text, as people save it."""

import csv
import io
import itertools
import re
from collections import Counter
from pathlib import Path

import charset_normalizer
import pandas as pd

from tgisim.base.errors import InputError, listing

MAX_BYTES = 2**31
_MISSING = {"", ".", "na", "n/a", "#n/a", "nan", "null"}
_TEXT_COLUMNS = {"id", "arm", "organ"}
_POINT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_COMMA = re.compile(r"[-+]?(\d+,?\d*|,\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, in UTF-8, UTF-16 or Windows-1252 unless an encoding is named."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES / 2**30:g} GiB.")
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(raw, cp_isolation=encodings).best()
    if decoded is None:
        raise InputError(f"{path} is not text in {listing(encodings)}. Name its encoding.")
    return str(decoded)


def read_delimited(path: Path, encoding: str | None = None) -> pd.DataFrame:
    """A CSV or TSV file, indexed by line number. Numbers become floats; IDs and arms stay text."""
    text = read_text(path, encoding)
    delimiter, header = _find_header(text, path)
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=delimiter,
            header=None,
            skiprows=header,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise InputError(
            f"Cannot read {path}: {str(error).split('error: ')[-1].strip()}."
        ) from None
    cells.index = pd.RangeIndex(header + 1, header + 1 + len(cells), name="line")
    names = [name.strip() for name in cells.iloc[0]]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has more than one column named {listing(repeated)}.")
    columns = {
        name: _typed(cells.iloc[1:, index].rename(name), delimiter, path)
        for index, name in enumerate(names)
        if name
    }
    return pd.DataFrame(columns).dropna(how="all")


def _find_header(text: str, path: Path) -> tuple[str, int]:
    """The delimiter, and the number of title or blank lines above the header."""
    lines = list(itertools.islice(io.StringIO(text, newline=None), 200))
    best = (0, 0, ",", -1)
    for delimiter in "\t;|,":
        try:
            rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"{path} is not a table: {error}.") from None
        filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
        widths = Counter(len(row) for row, count in zip(rows, filled, strict=True) if count)
        if not widths:
            continue
        width, agreeing = max(widths.items(), key=lambda item: item[::-1])
        fullest = max(n for row, n in zip(rows, filled, strict=True) if len(row) == width)
        header = next(
            i for i, n in enumerate(filled) if n > 0.6 * fullest and len(rows[i]) >= fullest
        )
        if (width > 1, agreeing) > best[:2]:
            best = (width > 1, agreeing, delimiter, header)
    if best[3] < 0:
        raise InputError(f"{path} is empty.")
    return best[2:]


def _typed(column: pd.Series, delimiter: str, path: Path) -> pd.Series:
    codes, distinct = pd.factorize(column.fillna(""))
    texts = [None if text.strip().lower() in _MISSING else text.strip() for text in distinct]
    known = [text for text in texts if text is not None]
    values: list[object] = list(texts)
    numeric = str(column.name).lower() not in _TEXT_COLUMNS
    if numeric and all(map(_POINT.fullmatch, known)):
        mark = "."
    elif numeric and all(map(_COMMA.fullmatch, known)):
        mark = ","
    else:
        return pd.Series(pd.array(values, dtype=object).take(codes), column.index, dtype=object)
    marked = [text for text in known if mark in text]
    foreign = mark == "," or delimiter == ";"
    if foreign and 0 < len(marked) < len(known) and all(map(_GROUPED.fullmatch, marked)):
        raise InputError(
            f"{path}: in the column {column.name!r}, {marked[0]} could have a decimal mark or a "
            "thousands separator. Save the file without thousands separators."
        )
    numbers = pd.Series(
        [float(text.replace(",", ".")) if text else None for text in texts], dtype=float
    )
    return pd.Series(numbers.to_numpy()[codes], column.index)
