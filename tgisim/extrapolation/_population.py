"""Life tables, and the survival that they expect of a cohort."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data import column_labels, column_numbers, find_column, rows_named
from tgisim.io import read_table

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
        return rate, total - at(age + 0 * time)[1]


def read_life_table(
    source: str | os.PathLike[str] | pd.DataFrame | None = None,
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
        name = "own table" if isinstance(source, pd.DataFrame) else Path(source).name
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


@final
@dataclass(frozen=True, eq=False, repr=False)
class Population:
    """The general population, matched to a cohort. Times are in years.

    Parameters
    ----------
    age, male
        The cohort's age and share of men at time 0; or each patient's age, and 1 for a man. The
        mix of ages and sexes shifts over time, as the frailer die first.
    mortality_ratio
        A standardised mortality ratio, which multiplies every rate.
    """

    age: np.ndarray
    male: np.ndarray
    life_table: LifeTable
    mortality_ratio: float

    def __init__(
        self,
        age: Any,
        male: Any = 0.5,
        *,
        life_table: LifeTable | None = None,
        mortality_ratio: float = 1.0,
    ) -> None:
        ages, men = np.broadcast_arrays(
            np.atleast_1d(age).astype(float), np.atleast_1d(male).astype(float)
        )
        table = life_table or read_life_table()
        problems = Problems()
        problems.require(
            ((ages >= table.edges[0]) & (ages < table.edges[-1])).all(),
            f"Ages must be in years and within the life table, which runs from "
            f"{table.edges[0]:g} to {table.edges[-1]:g}.",
        )
        problems.require(
            ((men >= 0) & (men <= 1)).all(),
            "The share of men must be from 0 to 1, such as 0.6 for 60%.",
        )
        problems.require(
            0 < mortality_ratio <= 100, "The mortality ratio must be above 0 and at most 100."
        )
        problems.raise_if_any()
        vars(self).update(
            age=ages, male=men, life_table=table, mortality_ratio=float(mortality_ratio)
        )

    def __repr__(self) -> str:
        age = f"{'mean age' if np.ptp(self.age) else 'age'} {self.age.mean():.3g}"
        men = f"{self.male.mean():.0%} men"
        return f"{self.life_table.name}, {age}, {men}, mortality ratio {self.mortality_ratio:g}"

    def survival(self, years: Any) -> np.ndarray:
        """The cohort's expected survival."""
        return np.exp(-self.hazards(np.ravel(years).astype(float))[1]).reshape(np.shape(years))

    def hazards(self, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cohort's expected hazard per year, and cumulative hazard."""
        self.check_reach(years.max(initial=0))
        # Ages to a tenth of a year keep a large cohort to a few hundred groups.
        rounded = (
            np.maximum(self.age.round(1), self.life_table.edges[0])
            if np.ptp(self.age)
            else self.age
        )
        ages, group = np.unique(rounded, return_inverse=True)
        shares = np.stack([np.bincount(group, sex) for sex in (self.male, 1 - self.male)]) / len(
            group
        )
        by_group = self.life_table.hazards(ages[:, None], years)
        rate, total = (x.reshape(shares.size, len(years)) for x in by_group)
        return self._pooled(shares.reshape(-1, 1), rate, total)

    def own_hazards(self, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for each patient, at their own time."""
        self.check_reach(years.max(initial=0))
        return self._pooled(
            np.stack([self.male, 1 - self.male]), *self.life_table.hazards(self.age, years)
        )

    def _pooled(
        self, shares: np.ndarray, rate: np.ndarray, total: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        total = np.where(shares > 0, self.mortality_ratio * total, np.inf)
        least = total.min(axis=0)
        alive = shares * np.exp(least - total)
        return self.mortality_ratio * (alive * rate).sum(axis=0) / alive.sum(
            axis=0
        ), least - np.log(alive.sum(axis=0))

    def check_reach(self, years: float) -> None:
        """Refuse a time beyond the life table.

        A table that reaches 100 need only cover the mean age; older patients keep its last rate.
        """
        end = self.life_table.edges[-1]
        needed = (self.age.mean() if end >= 100 else self.age.max()) + years
        if needed > end + 1e-6:
            raise InputError(
                f"The life table ends at age {end:g}, but age {needed:.4g} is needed. Give a longer "
                "table or a shorter horizon, and check the time unit."
            )

    def to_dict(self) -> dict[str, Any]:
        """The content that `from_dict` reads."""
        return {**vars(self), "life_table": dict(vars(self.life_table))}

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Population":
        """A population as it was saved."""
        table = content["life_table"]
        life_table = LifeTable(
            np.array(table["edges"], float), np.array(table["rates"], float), table["name"]
        )
        return Population(**{**content, "life_table": life_table})
