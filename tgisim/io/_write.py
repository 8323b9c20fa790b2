"""Writing results so that a crash never leaves half a file."""

import importlib.util
import io
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing, unknown

WORKBOOK_ROWS = 2**20 - 1
_FORMULA = re.compile(r"[=@]|[-+](?![\d.]*$)")


@contextmanager
def atomic_path(path: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """Yield a scratch path, which replaces `path` once it is written whole.

    With `exclusive`, a file that another process put there first stays.
    """
    scratch = path.with_name(f".{path.name}.{os.urandom(6).hex()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            if exclusive:
                with suppress(FileExistsError):
                    path.hardlink_to(scratch)
            else:
                scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def claim_folder(folder: Path, marker: str, others: Sequence[str]) -> None:
    """Refuse a folder where writing would destroy another kind of result, or a user's own file.

    `marker` is the file by which this kind of result is known.
    """
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the results.")
    taken = [name for name in (*others, "report.html") if (folder / name).exists()]
    if taken and not (folder / marker).exists():
        raise InputError(
            f"{folder} already holds {listing(taken)} from other work. Choose another folder."
        )


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text."""
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_csv(path: Path, table: pd.DataFrame | Iterable[pd.DataFrame]) -> None:
    """Write a table, or its parts one after another, without the index."""
    with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for number, part in enumerate([table] if isinstance(table, pd.DataFrame) else table):
            _inert(part).to_csv(file, index=False, header=number == 0)


def write_parquet(path: Path, parts: Iterable[pd.DataFrame]) -> None:
    """Write a table's parts as the row groups of one file."""
    import pyarrow
    import pyarrow.parquet

    tables = (pyarrow.Table.from_pandas(part, preserve_index=False) for part in parts)
    first = next(tables)
    with (
        atomic_path(path) as scratch,
        pyarrow.parquet.ParquetWriter(scratch, first.schema) as writer,
    ):
        for table in itertools.chain([first], tables):
            writer.write_table(table.cast(first.schema))


def write_workbook(path: Path, sheets: Mapping[str, pd.DataFrame]) -> None:
    """Write tables as the sheets of an xlsx workbook. Text never becomes a formula or a link."""
    import xlsxwriter

    if long := [name for name, table in sheets.items() if len(table) > WORKBOOK_ROWS]:
        raise InputError(
            f"A sheet holds {WORKBOOK_ROWS:,} rows at most, and {listing(long)} has more."
        )
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, options) as book:
        bold = book.add_format({"bold": True})
        for name, table in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate([table.columns, *table.itertuples(index=False)]):
                for column, cell in enumerate(map(_plain, cells)):
                    # write() would take {=...} for an array formula, whatever the options say.
                    write = sheet.write_string if isinstance(cell, str) else sheet.write
                    write(row, column, None if pd.isna(cell) else cell, None if row else bold)
            sheet.freeze_panes(1, 0)
            sheet.autofit()
    with atomic_path(path) as scratch:
        scratch.write_bytes(buffer.getvalue())


def check_table_format(name: str) -> None:
    """Refuse to start work whose results could not be written."""
    if name not in ("csv", "parquet"):
        raise InputError(unknown("format", name, ["csv", "parquet"]))
    if name == "parquet" and importlib.util.find_spec("pyarrow") is None:
        raise InputError("Parquet needs pyarrow: install tgisim with the parquet extra.")


def _inert(table: pd.DataFrame) -> pd.DataFrame:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""

    def safe(text: Any) -> Any:
        return f"'{text}" if isinstance(text, str) and _FORMULA.match(text) else text

    texts = table.select_dtypes(exclude=["number", "bool"])
    risky = [name for name in texts if any(safe(text) is not text for text in texts[name].unique())]
    return table.assign(**{name: table[name].map(safe) for name in risky}).rename(columns=safe)


def write_json(path: Path, content: Any, *, exclusive: bool = False) -> None:
    """Write strict JSON: NaN and infinities become null."""
    with atomic_path(path, exclusive=exclusive) as scratch:
        scratch.write_text(
            json.dumps(_plain(content), ensure_ascii=False, indent=1) + "\n", encoding="utf-8"
        )


def _plain(content: Any) -> Any:
    if isinstance(content, np.ndarray | np.generic):
        content = content.tolist()
    if isinstance(content, dict):
        return {key: _plain(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_plain(item) for item in content]
    return None if isinstance(content, float) and not math.isfinite(content) else content
