"""A table and how to read it: which rows, which columns, and what its codes mean."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.base.expressions import Expression
from tgisim.data import (
    BELOW_LOQ,
    CENSORING_NAME,
    DATE_ORDERS,
    Ledger,
    as_labels,
    as_numbers,
    censoring_flag_problem,
    check_time_unit,
    evaluate_column,
    find_column,
    label_codes,
    label_text,
)
from tgisim.io._cells import LABEL_COLUMNS, Hints, retyped
from tgisim.io._formats import read_file

_ROUNDED_ID = re.compile(r"-?\d[.,]\d+E\+\d\d", re.I)


@final
@dataclass(frozen=True, eq=False)
class Input:
    """A file or DataFrame, with how to read it. It goes wherever a path does.

    Attributes
    ----------
    columns
        Our name for a column, and the table's name for it or an expression of its columns:
        ``{"time": "os_months", "size": "10 * sld_cm"}``. A list joins several into one label, as
        for IDs that are unique only within a study. `censored` stands in for `event`, with any value
        above 0 meaning censored. `start` is the date of time 0, if that is not `entry`.
    codes
        By column, what its values mean: another value, "missing", or for sizes "below-loq". Letter
        case is ignored.
    where
        An expression that chooses the rows, in the table's names or ours.
    sheet
        A workbook's sheet, or several, or "*" for all. Stacked sheets gain the column `sheet`. It
        can be left out if one sheet has more of the wanted columns than any other.
    time_unit
        The unit of this table's times, if it is not the trial's.
    dates
        "day-first" or "month-first", where dates such as 01/02/2024 do not settle it.
    decimal
        "." or ",", where numbers such as 1,234 do not settle it.
    encoding
        Unless it is UTF-8, UTF-16 or Windows-1252.
    """

    source: str | os.PathLike[str] | pd.DataFrame
    _: KW_ONLY
    columns: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    codes: Mapping[str, Mapping[Any, Any]] = field(default_factory=dict)
    where: str | None = None
    sheet: str | Sequence[str] = ()
    time_unit: str | None = None
    dates: str | None = None
    decimal: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        problems = Problems()
        problems.require(
            isinstance(self.source, str | os.PathLike | pd.DataFrame),
            f"A table is a file's path or a DataFrame, not a {type(self.source).__name__}.",
        )
        if self.dates not in (None, *DATE_ORDERS):
            problems.add(unknown("order of dates", self.dates, DATE_ORDERS))
        problems.require(self.decimal in (None, ".", ","), 'The decimal mark must be "." or ",".')
        if self.time_unit is not None:
            with problems.collect():
                object.__setattr__(self, "time_unit", check_time_unit(self.time_unit))
        problems.raise_if_any()
        columns = {_standard(name): source for name, source in self.columns.items()}
        object.__setattr__(self, "columns", columns)


Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | Input


def _standard(name: str) -> str:
    ours = ("id", "time", "size", "organ", "event", "censored", "arm", "entry", "start", "exposure")
    return name.strip().lower() if name.strip().lower() in ours else name.strip()


def as_input(source: Source) -> Input:
    """A source with its options, which are the defaults for a bare path or DataFrame."""
    return source if isinstance(source, Input) else Input(source)


def source_name(source: Source) -> str | None:
    """The name of a source's file; None for a DataFrame."""
    own = as_input(source).source
    return None if isinstance(own, pd.DataFrame) else Path(own).name


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def load(given: Input, wanted: Sequence[str], encoding: str | None, ledger: Ledger) -> pd.DataFrame:
    """The table, with its options applied. `wanted` helps to find its header and its sheet.

    A CDISC table's own columns are put in upper case, so that lower-case ones are always ours.
    """
    sources = {name: [s.lower() for s in _listed(x)] for name, x in given.columns.items()}
    if isinstance(given.source, pd.DataFrame):
        name, table = "a DataFrame", given.source.rename(columns=lambda name: str(name).strip())
        if not table.columns.is_unique:
            raise InputError("Two of the DataFrame's columns have one name. Rename one.")
        if table.index.name in ("id", "patient") and find_column(table, "id") is None and wanted:
            table = table.rename_axis("id").reset_index()
        elif wanted and not table.index.is_unique:
            table = table.reset_index(drop=True)
    else:
        name = Path(given.source).name
        hints = Hints(
            [source for column in wanted for source in sources.get(column, [column])],
            LABEL_COLUMNS | {source for ours in LABEL_COLUMNS for source in sources.get(ours, ())},
            given.decimal,
            sources.get("id", ["id"]) if wanted else (),
        )
        sheets = _listed(given.sheet)
        table = read_file(Path(given.source), hints, sheets, given.encoding or encoding, ledger)
    ledger.note(f"Read {name}: {len(table):,} rows of {table.shape[1]:,} columns.")
    if wanted and is_cdisc(table) and not {"time", "size"} & set(map(str.lower, table.columns)):
        table = table.rename(columns=str.upper)
    # Codes for the table's own columns come first, so that an expression can use their values.
    early = {name: x for name, x in given.codes.items() if _standard(name) not in given.columns}
    sizes = ["size", "dv", "aval", *sources.get("size", ())]
    mapped = _mapped(_decoded(table, early, sizes, ledger), given.columns, ledger)
    late = {name: codes for name, codes in given.codes.items() if name not in early}
    mapped = _decoded(mapped, late, sizes, ledger)
    if given.where is not None:
        everything = table.assign(**{name: mapped[name] for name in mapped})
        chosen = as_numbers(evaluate_column(everything, given.where)).fillna(0) != 0
        if not chosen.any():
            raise InputError(f"No row meets {given.where!r}.")
        mapped = ledger.leave_out(mapped, ~chosen, f"it does not meet {given.where}")
    if (identity := find_column(mapped, "id")) and len(mapped):
        _refuse_rounded_ids(mapped[identity])
    return mapped


def is_cdisc(table: pd.DataFrame) -> bool:
    """Whether a table is laid out as SDTM or ADaM."""
    return find_column(table, "USUBJID") is not None


def _refuse_rounded_ids(ids: pd.Series) -> None:
    texts = (text for text in ids.head(1000).unique() if isinstance(text, str))
    if rounded := next(filter(_ROUNDED_ID.fullmatch, texts), None):
        raise InputError(
            f"IDs such as {rounded} have been rounded by a spreadsheet, so different patients may "
            "share one. Export them again as text."
        )


def _mapped(table: pd.DataFrame, columns: Mapping[str, Any], ledger: Ledger) -> pd.DataFrame:
    problems, made, spent = Problems(), {}, set()
    for name, source in columns.items():
        with problems.collect(name):
            parts = _listed(source)
            if not parts:
                raise InputError("Name at least one column.")
            values = [_source_column(table, part) for part in parts]
            own = [found for part in parts if (found := find_column(table, part))]
            if name == "event" and own and CENSORING_NAME.search(own[0]):
                raise InputError(censoring_flag_problem(own[0]))
            made[name] = values[0]
            for more in values[1:]:
                made[name] = as_labels(made[name]).str.cat(as_labels(more), sep="/")
            if len(parts) == 1 and own:
                spent.add(own[0])
            elif len(parts) == 1 and name in ("time", "event", "censored"):
                # An outcome left behind under its old name would pass for a covariate.
                spent.update(find_column(table, x) or x for x in Expression(parts[0]).names)
            ledger.note(f"{name} is {' and '.join(parts)}.")
    problems.raise_if_any()
    if not is_cdisc(table):
        table = table.drop(columns=list(spent))
        ours = {name.casefold() for name in made} | ({"event"} if "censored" in made else set())
        table = table.rename(columns=lambda x: f"{x}_original" if x.casefold() in ours else x)
    return table.assign(**made) if made else table


def _source_column(table: pd.DataFrame, source: str) -> pd.Series:
    if find_column(table, source) is None and re.fullmatch(r"[\w. ]+", source):
        raise InputError(unknown("column", source, table.columns))
    return evaluate_column(table, source)


def _decoded(
    table: pd.DataFrame,
    codes: Mapping[str, Mapping[Any, Any]],
    sizes: Sequence[str],
    ledger: Ledger,
) -> pd.DataFrame:
    for given, meanings in codes.items():
        if (name := find_column(table, given)) is None:
            raise InputError(f"codes: {unknown('column', given, table.columns)}")
        declared = {label_text(code).casefold(): label_text(x) for code, x in meanings.items()}
        if "below-loq" in declared.values() and name.lower() not in sizes:
            raise InputError(f"Only a size can be below-loq, not {name}. Sizes: {listing(sizes)}.")
        places, labels = label_codes(table[name])
        values, reasons = [*labels, None], [""] * (len(labels) + 1)
        for place, label in enumerate(labels):
            if (meaning := declared.get(label.casefold())) is not None:
                values[place] = {"missing": None, "below-loq": "0"}.get(meaning, meaning)
                reasons[place] = (
                    BELOW_LOQ if meaning == "below-loq" else f"{name} {label} is read as {meaning}"
                )
        reason = np.array(reasons, object)[places]
        ledger.reinterpret(table, reason != "", reason)
        column = pd.Series(np.array(values, object)[places], table.index, object)
        table = retyped(table.assign(**{name: column}), [name])
    return table
