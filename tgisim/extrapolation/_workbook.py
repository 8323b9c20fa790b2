"""The workbook that goes into a cost-effectiveness model."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tgisim.extrapolation._tables import Fits, distinct_fits
from tgisim.io import atomic_path

FORMAT = 1
_GUIDE = (
    "The Survival sheets hold all-cause survival at the start of each cycle, one sheet for each arm.",
    "Parameters gives each model's relative survival R(t). All-cause survival is R(t) times the "
    "general population's, if there is background mortality, and before any waning.",
    "For a probabilistic analysis, draw standard normal z and take transformed + Cholesky z. Add "
    "each effect times its covariate to its parameter, then undo the transform (log or logit).",
    "A fit with a note has no covariance: it is on a boundary, has collapsed or did not converge.",
)


class _Heading(list[Any]):
    """A row to be set in bold."""


def write_workbook(
    path: Path, notes: Sequence[str], tables: Mapping[str, pd.DataFrame], fits: Fits
) -> None:
    """Write the notes, the tables, and each fit's parameters, covariance, Cholesky factor and knots."""
    import xlsxwriter

    sheets: dict[str, Iterable[Sequence[Any]]] = {
        "About": [
            _Heading([f"tgisim extrapolation workbook, format {FORMAT}"]),
            *([x] for x in (*notes, *_GUIDE)),
        ],
        **{name: _rows(table) for name, table in tables.items()},
        "Parameters": _parameters(fits),
        "Knots": _knots(fits),
    }
    options = {"strings_to_formulas": False, "strings_to_urls": False, "constant_memory": True}
    with (
        atomic_path(path) as scratch,
        scratch.open("wb") as file,
        xlsxwriter.Workbook(file, options) as book,
    ):
        bold = book.add_format({"bold": True})
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            sheet.set_column(0, 0, 16 if name.startswith("Survival") else 44)
            sheet.set_column(1, 200, 20)
            if name in tables:
                sheet.freeze_panes(1, 1)
            for number, row in enumerate(rows):
                style = bold if isinstance(row, _Heading) else None
                for column, value in enumerate(row):
                    if isinstance(value, str):
                        sheet.write_string(number, column, value, style)
                    elif isinstance(value, bool):
                        sheet.write_boolean(number, column, value)
                    elif value is not pd.NA and math.isfinite(value):
                        sheet.write_number(number, column, value)
                    elif not pd.isna(value):
                        sheet.write_string(number, column, str(value))


def _rows(table: pd.DataFrame) -> list[Sequence[Any]]:
    return [_Heading(table.columns), *table.to_numpy(object).tolist()]


def _parameters(fits: Fits) -> Iterator[Sequence[Any]]:
    for arms, fit in distinct_fits(fits):
        yield _Heading([fit.name, f"arm {arms}", fit.solution.note])
        yield [f"{fit.solution.form.equation}; t in {fit.cohort.time_unit}s"]
        yield from _rows(fit.to_frame())
        if fit.solution.covariance is not None:
            for name, matrix in (("covariance", fit.covariance), ("Cholesky", fit.cholesky)):
                yield from _rows(matrix.reset_index(names=name))
        yield []


def _knots(fits: Fits) -> Iterator[Sequence[Any]]:
    yield _Heading(["model", "arm", "knot", "log_time", "time"])
    for arms, fit in distinct_fits(fits):
        for number, knot in enumerate(fit.knots):
            yield [fit.name, arms, number, knot, math.exp(knot)]
