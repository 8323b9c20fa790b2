"""Life tables, and how they are read."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data import column_labels, column_numbers, find_column, rows_named
from tgisim.io import Source, read_table, source_name

_KINDS = {"rate": ("hazard_per_year", "hazard", "rate", "mx"), "probability": ("qx", "probability")}
_SEXES = {"male": ("male", "males", "men", "m"), "female": ("female", "females", "women", "f")}
_OLDEST = 130
# A table that is closed with a probability of 1 would otherwise have an infinite rate.
_LARGEST_RATE = 20.0


@final
@dataclass(frozen=True, eq=False, repr=False)
class LifeTable:
    """Death rates per year for men and women, constant between the ages in `edges`."""

    edges: np.ndarray
    rates: np.ndarray
    """[men and women, bands of age]."""
    name: str

    def __repr__(self) -> str:
        return f"LifeTable({self.name}, from age {self.edges[0]:g} to {self.edges[-1]:g})"

    def hazards(self, age: np.ndarray, time: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sex's rate after some years from an age, and its integral over those years."""
        totals = np.cumsum(np.pad(self.rates * np.diff(self.edges), ((0, 0), (1, 0))), axis=1)

        def at(ages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            band = np.searchsorted(self.edges[:-1], ages + 1e-9, side="right") - 1
            return self.rates[:, band], totals[:, band] + self.rates[:, band] * (
                ages - self.edges[band]
            )

        rate, total = at(age + time)
        return rate, total - at(age)[1]


def read_life_table(
    source: Source | None = None,
    *,
    year: int | None = None,
    kind: Literal["rate", "probability"] | None = None,
    encoding: str | None = None,
) -> LifeTable:
    """Read a life table; without a source, the bundled one for the United States in 2018.

    It has `age`, perhaps `sex`, and either rates per year (`rate`, `hazard`, `hazard_per_year` or
    `mx`) or probabilities of dying within the year (`qx` or `probability`). Or it has `age`, `male`
    and `female`, and `kind` says which of the two these hold. `year` picks from a column `year`.
    """
    if source is None:
        name, source = "US 2018", Path(__file__).with_name("us_2018.csv")
    else:
        name = source_name(source) or "own table"
    if kind not in (None, *_KINDS):
        raise InputError(unknown("kind of life table", kind, _KINDS))
    problems = Problems()
    with problems.collect("The life table"):
        kind, by_sex = _by_sex(_one_year(read_table(source, encoding=encoding), year), kind)
        edges, rates = _rates(by_sex, kind)
    problems.raise_if_any()
    return LifeTable(edges, rates, name if year is None else f"{name}, {year}")


def _one_year(table: pd.DataFrame, year: int | None) -> pd.DataFrame:
    years = column_numbers(table, "year") if find_column(table, "year") else np.zeros(0)
    known = [f"{value:g}" for value in np.unique(years)]
    if year is None and len(known) > 1:
        raise InputError(
            f"It covers the years {listing(known)}. Choose one with --life-table-year (year=)."
        )
    if year is not None and year not in years:
        raise InputError(unknown("year", year, known))
    return table if year is None else table[years == year]


def _by_sex(table: pd.DataFrame, kind: Any) -> tuple[Any, list[pd.Series]]:
    ages = column_numbers(table, "age")
    if wide := [name for name in _SEXES if find_column(table, name)]:
        if kind is None or len(wide) < 2:
            raise InputError(
                "A table with a column for each sex needs both `male` and `female`, and "
                "--life-table-kind (kind=) to say whether they hold a rate or a probability."
            )
        return kind, [pd.Series(column_numbers(table, sex), ages) for sex in _SEXES]
    wanted = [(k, name) for k, names in _KINDS.items() if kind in (None, k) for name in names]
    found = [(k, name) for k, name in wanted if find_column(table, name)]
    if not found:
        raise InputError(
            f"It needs one of the columns {listing((name for _, name in wanted), 6)}. "
            f"Its columns are: {listing(table.columns, 20)}."
        )
    values = pd.Series(column_numbers(table, found[0][1]), ages)
    if not find_column(table, "sex"):
        return found[0][0], [values, values]
    men = is_male(table, "sex")
    return found[0][0], [values[men], values[~men]]


def is_male(table: pd.DataFrame, column: str) -> np.ndarray:
    """Which rows are men's, from a column of words."""
    labels = np.array([label.lower() for label in column_labels(table, column)])
    men, women = (np.isin(labels, words) for words in _SEXES.values())
    if (odd := ~(men | women)).any():
        raise InputError(
            f"{column} must be male or female, but is {listing(np.unique(labels[odd]))} "
            f"in {rows_named(table, odd)}."
        )
    return men


def _rates(by_sex: list[pd.Series], kind: Any) -> tuple[np.ndarray, np.ndarray]:
    men, women = (values.sort_index() for values in by_sex)
    if not (len(men) and men.index.is_unique and men.index.equals(women.index)):
        raise InputError(
            "It needs exactly one row for each age and sex, with the same ages for both sexes."
        )
    ages, values = men.index.to_numpy(float), np.stack([men, women])
    widths, top = np.diff(ages), 1 if kind == "probability" else _LARGEST_RATE
    problems = Problems()
    problems.require(
        0 <= ages[0] <= ages[-1] <= _OLDEST, f"Ages must be in years, from 0 to {_OLDEST}."
    )
    problems.require(
        ((values >= 0) & (values <= top)).all(),
        f"Each {kind} must be from 0 to {top:g}, per person and year: not in percent or per 1,000.",
    )
    problems.require(
        not 0 < values[:, ages >= 80].max(initial=0) < 0.01,
        "Under 1% a year die at ages over 80. Give values per year, not per day or month.",
    )
    problems.require(
        kind == "rate" or (widths == 1).all(),
        "Probabilities need a row for every year of age. For wider bands, give rates per year.",
    )
    problems.raise_if_any()
    if kind == "probability":
        values = -np.log1p(-np.minimum(values, -math.expm1(-_LARGEST_RATE)))
    return np.append(ages, ages[-1] + (widths[-1] if len(widths) else 1)), values
