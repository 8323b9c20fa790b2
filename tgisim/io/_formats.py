"""One table from a file of any format, chosen by its extension."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data import Ledger, label_text
from tgisim.io._cells import HEAD_ROWS, Hints, column_names, find_header, typed_table
from tgisim.io._text import MAX_BYTES, check_size, parse_delimited, read_text
from tgisim.io._write import check_table_format

ALL_SHEETS = "*"
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FOREIGN = (".rda", ".rds", ".rdata", ".sav", ".dta", ".zip", ".gz", ".pdf", ".docx", ".json")


def read_file(
    path: Path, hints: Hints, sheets: Sequence[str], encoding: str | None, ledger: Ledger
) -> pd.DataFrame:
    """A file's table. Its index gives the line or row, as the user's own program shows it."""
    check_size(path)
    suffix, problems = path.suffix.lower(), Problems()
    if suffix in _FOREIGN:
        raise InputError(f"{path} must be saved as CSV, TSV, xlsx, xpt, sas7bdat or Parquet.")
    if sheets and suffix not in _WORKBOOKS:
        raise InputError(f"{path} is not a workbook, so it has no sheets.")
    binary = suffix in (*_WORKBOOKS, ".xpt", ".sas7bdat", ".parquet", ".pq")
    text = "" if binary else read_text(path, encoding)
    with problems.collect(str(path)):
        if not binary:
            table = parse_delimited(text, hints, ledger)
        elif suffix in _WORKBOOKS:
            table = _workbook(path, hints, sheets, ledger)
        else:
            table = _sas(path, encoding) if suffix in (".xpt", ".sas7bdat") else _parquet(path)
            table.index = pd.RangeIndex(1, len(table) + 1, name="row")
    problems.raise_if_any()
    return table


def _sas(path: Path, encoding: str | None) -> pd.DataFrame:
    import pyreadstat

    read = pyreadstat.read_xport if path.suffix.lower() == ".xpt" else pyreadstat.read_sas7bdat
    try:
        table = read(str(path), encoding=encoding)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"Cannot read it as a SAS file: {error}. If its text is not UTF-8, name the encoding, "
            "such as --encoding windows-1252."
        ) from None
    return table.mask(table.astype(object) == "")


def _parquet(path: Path) -> pd.DataFrame:
    check_table_format("parquet")
    import pyarrow

    try:
        table = pd.read_parquet(path, dtype_backend="numpy_nullable")
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"Cannot read it as Parquet: {error}") from None
    return table.reset_index(drop=not any(table.index.names))


def _workbook(path: Path, hints: Hints, sheets: Sequence[str], ledger: Ledger) -> pd.DataFrame:
    import python_calamine

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
                    raise InputError(
                        f"Unpacked, it is past the limit of {MAX_BYTES / 2**30:g} GiB."
                    )
        with path.open("rb") as file:
            book = python_calamine.CalamineWorkbook.from_filelike(file)
        names = {name.strip().casefold(): name for name in book.sheet_names}
        if strangers := [s for s in sheets if s != ALL_SHEETS and s.casefold() not in names]:
            raise InputError(unknown("sheet", strangers[0], book.sheet_names))
        named = [names[sheet.casefold()] for sheet in sheets if sheet != ALL_SHEETS]
        grids = {
            name: [
                list(map(_cell_text, row))
                for row in book.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
            ]
            for name in named or book.sheet_names
        }
    except (python_calamine.CalamineError, zipfile.BadZipFile, OSError) as error:
        raise InputError(f"Cannot read it as a workbook: {error}.") from None
    found = {name: find_header(grid[:HEAD_ROWS], hints) for name, grid in grids.items()}
    headers = {name: header for name, header in found.items() if header is not None}
    if not headers:
        raise InputError("It is empty.")
    if not sheets and len(headers) > 1:
        wanted = set(hints.wanted)
        fits = {
            n: len({c.strip().lower() for c in grids[n][h]} & wanted) for n, h in headers.items()
        }
        best = [name for name in fits if fits[name] == max(fits.values())]
        if len(best) > 1:
            raise InputError(
                f"It has the sheets {listing(headers, 20)}. Choose with --sheet (sheet= in Python and "
                f"in a study file); {ALL_SHEETS!r} stacks them all."
            )
        headers = {best[0]: headers[best[0]]}
    ledger.note(f"Sheets read: {listing(headers, 20)}, of {len(book.sheet_names)} in the workbook.")
    tables = []
    for name, header in headers.items():
        grid = grids[name]
        columns = column_names(grid[header], grid[:header], ledger)
        rows = pd.Index(np.arange(header + 2, len(grid) + 1), name="row")
        cells = pd.DataFrame(grid[header + 1 :], rows, range(len(columns)), dtype=object)
        tables.append(typed_table(cells, columns, hints, None, ledger))
        if len(headers) > 1 or ALL_SHEETS in sheets:
            tables[-1] = tables[-1].assign(sheet=name).rename(index=f"{name}!{{0}}".format)
    return pd.concat(tables)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float) and not cell.is_integer():
        # With an exponent, no stored number can pass for one with a thousands separator.
        text = repr(cell)
        return f"{text}e0" if text[-4:-3] == "." and 1 < abs(cell) < 1000 else text
    return label_text(cell)
