"""Delimited text, as people save it."""

import csv
import functools
import io
import math
import re
from pathlib import Path

import charset_normalizer
import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.data import Ledger
from tgisim.io._cells import (
    HEAD_ROWS,
    MISSING,
    Hints,
    column_names,
    find_header,
    is_plain_number,
    typed_table,
)

MAX_BYTES = 2**31
_HEAD_CHARACTERS = 2**20
_SAMPLE_LINES = 30
_SAMPLE_CHARACTERS = 20_000
_BLOCK = 2**17  # Bytes that stay in the processor's cache.
_COMMENT = re.compile(r"^#[ \t].*", re.MULTILINE)


def check_size(path: Path) -> None:
    """Refuse a file that is missing or past the limit, before any of it is read."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES / 2**30:g} GiB.")


def read_text(path: Path, encoding: str | None = None) -> str:
    """A file's text, in UTF-8, UTF-16 or Windows-1252 unless an encoding is named."""
    check_size(path)
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    matches = charset_normalizer.from_bytes(
        raw, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False
    )
    if not matches:
        raise InputError(f"{path} is not text in {listing(encodings)}. Name its encoding.")
    # The library's own ranking takes UTF-8 with a minus sign in it for Windows-1252.
    text = str(min(matches, key=lambda match: "utf_8" not in match.could_be_from_charset))
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def parse_delimited(text: str, hints: Hints, ledger: Ledger) -> pd.DataFrame:
    """A CSV or TSV table, indexed by line number. Numbers become floats; IDs and arms stay text."""
    import clevercsv

    if "\0" in text:
        raise InputError("It holds NUL characters, so it is not a table in text. Export it again.")
    lines = text[:_HEAD_CHARACTERS].split("\n", HEAD_ROWS)[:HEAD_ROWS]
    sample = "\n".join([line for line in lines if line.strip()][:_SAMPLE_LINES])[
        :_SAMPLE_CHARACTERS
    ]
    delimiters = [mark for mark in ",;\t|" if mark in sample] or [" "]
    dialect = clevercsv.Detector().detect(sample, delimiters=delimiters) if sample else None
    delimiter = (dialect and dialect.delimiter) or delimiters[0]
    try:
        head = [
            next(csv.reader([x], delimiter=delimiter, skipinitialspace=True), []) for x in lines
        ]
    except csv.Error as error:
        raise InputError(f"It is not a table: {error}.") from None
    if (header := find_header(head, hints)) is None:
        raise InputError("It is empty.")
    names = column_names(head[header], head[:header], ledger)
    body = "".join(text.split("\n", header + 1)[header + 1 :])
    if "#" in body:
        body, comments = _COMMENT.subn("", body)
        if comments:
            ledger.note(f"Comment lines that start with #, and are not read: {comments:,}.")
    rows = head[header + 1 :]
    width = max(len(row) for row in head[header:])
    content = body.encode()
    # pandas is far faster where it infers a column's type, so it may wherever nothing can be lost.
    expected = _expected_kinds(rows, names, hints, delimiter, content)
    cells = _cells(content, delimiter, width, expected, header)
    confirmed = {place: kind for place, kind in expected.items() if _is_of_kind(cells[place], kind)}
    if confirmed != expected:
        cells = _cells(content, delimiter, width, confirmed, header)
    cells.index = pd.RangeIndex(header + 2, header + 2 + len(cells), name="line")
    return typed_table(cells, names, hints, delimiter, ledger)


def _has_padded_number(content: bytes) -> bool:
    """Whether a cell may start with + or with a 0 before another digit."""
    characters = np.frombuffer(b"\n" + content, np.uint8)
    for start in range(0, len(characters), _BLOCK):
        block = characters[start : start + _BLOCK + 2]
        if ((block[:-2] < ord(".")) & (block[1:-1] == ord("0")) & (block[2:] >= ord("0"))).any():
            return True
    return b"+" in content


def _expected_kinds(
    rows: list[list[str]], names: list[str], hints: Hints, delimiter: str, content: bytes
) -> dict[int, str]:
    """The columns whose first rows are "numbers", "whole" numbers that are labels, or "text"."""
    kinds, padded = {}, functools.cache(lambda: delimiter == "|" or _has_padded_number(content))
    points = (
        hints.decimal != "," and delimiter != ";" and not any("," in c for r in rows for c in r)
    )
    for place, name in enumerate(names):
        cells = [row[place] for row in rows if place < len(row) and row[place] not in MISSING]
        is_label = name.lower() in hints.labels
        if not all(map(is_plain_number, cells)):
            if any(re.search(r"[^-+\d.\s]|\d-", cell) for cell in cells):
                kinds[place] = "text"
        elif name and cells and points and not (is_label and padded()):
            kinds[place] = "whole" if is_label else "numbers"
    return kinds


def _is_of_kind(column: pd.Series, kind: str) -> bool:
    if kind == "text":
        return pd.api.types.is_string_dtype(column)
    exact = column.dtype.kind in "fi" and not (column.max() > 2**53 or column.min() < -(2**53))
    return exact and (kind == "numbers" or column.dtype.kind == "i")


def _cells(
    content: bytes, delimiter: str, width: int, kinds: dict[int, str], header: int
) -> pd.DataFrame:
    try:
        return pd.read_csv(
            io.BytesIO(content),
            sep=r"\s+" if delimiter == " " else delimiter,
            header=None,
            names=range(width),
            index_col=False,
            dtype={place: object for place in range(width) if place not in kinds},
            keep_default_na=False,
            na_values={place: MISSING for place, kind in kinds.items() if kind != "text"},
            skip_blank_lines=False,
            skipinitialspace=delimiter != "\t",
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        cause = re.sub(r"line (\d+)", lambda line: f"line {int(line[1]) + header + 1}", cause)
        raise InputError(f"{cause}. Look for a stray {delimiter!r} or quotation mark.") from None
