"""Writing results so that a crash never leaves half a file."""

import importlib.util
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing, unknown

WORKBOOK_ROWS = 2**20 - 1
Block: TypeAlias = pd.DataFrame | str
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


def write_workbook(path: Path, sheets: Mapping[str, pd.DataFrame | Sequence[Block]]) -> None:
    """Write an xlsx workbook. Text never becomes a formula or a link.

    A sheet is a table, or a run of tables and lines of text.
    """
    import xlsxwriter

    tables = {name: x for name, x in sheets.items() if isinstance(x, pd.DataFrame)}
    if long := [name for name, table in tables.items() if len(table) > WORKBOOK_ROWS]:
        raise InputError(
            f"A sheet holds {WORKBOOK_ROWS:,} rows at most, and {listing(long)} has more."
        )
    with (
        atomic_path(path) as scratch,
        scratch.open("wb") as file,
        xlsxwriter.Workbook(file, {"constant_memory": True}) as book,
    ):
        bold = book.add_format({"bold": True})
        for name, content in sheets.items():
            sheet, blocks = book.add_worksheet(name), [content] if name in tables else content
            for column, width in enumerate(_widths(blocks)):
                sheet.set_column(column, column, width)
            if name in tables:
                sheet.freeze_panes(1, 1)
            for row, (cells, heading) in enumerate(_sheet_rows(blocks)):
                for column, cell in enumerate(cells):
                    _write_cell(sheet, row, column, cell, bold if heading else None)


def _sheet_rows(blocks: Sequence[Block]) -> Iterator[tuple[Sequence[Any], bool]]:
    for block in blocks:
        if isinstance(block, str):
            yield [block], False
        else:
            yield list(block.columns), True
            yield from ((cells, False) for cells in block.to_numpy(object).tolist())


def _widths(blocks: Sequence[Block]) -> list[int]:
    """Wide enough for the headings and the first rows' text. Lines of text may run on."""
    heads = [block.head(100) for block in blocks if not isinstance(block, str)]
    lengths = (
        [len(cell) if isinstance(cell, str) else 0 for cell in cells]
        for cells, _ in _sheet_rows(heads)
    )
    return [min(max(10, *own), 60) + 2 for own in itertools.zip_longest(*lengths, fillvalue=0)]


def _write_cell(sheet: Any, row: int, column: int, cell: Any, style: Any) -> None:
    if isinstance(cell, bool | np.bool_):
        sheet.write_boolean(row, column, bool(cell), style)
    elif isinstance(cell, int | float | np.number) and math.isfinite(cell):
        sheet.write_number(row, column, cell, style)
    elif not pd.isna(cell) and cell != "":
        sheet.write_string(row, column, str(cell), style)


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
