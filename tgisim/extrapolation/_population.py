"""The survival that a life table expects of a cohort."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tgisim.base.errors import InputError, Problems
from tgisim.extrapolation._life_table import LifeTable, read_life_table
from tgisim.io import Source


def pooled(
    shares: np.ndarray, hazard: np.ndarray, cumulative: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The hazard and cumulative hazard of a mix of groups, which lie along the first axis."""
    cumulative = np.where(shares > 0, np.minimum(cumulative, 1e300), np.inf)
    least = cumulative.min(axis=0)
    alive = shares * np.exp(least - cumulative)
    total = alive.sum(axis=0)
    # While few have died, the sum of the dead keeps digits that the sum of the living loses.
    dead = -(shares * np.expm1(least - cumulative)).sum(axis=0)
    log_alive = np.where(dead < 0.5, np.log1p(-np.minimum(dead, 0.5)), np.log(total))
    return (alive * np.where(alive > 0, hazard, 0)).sum(axis=0) / total, least - log_alive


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
        life_table: LifeTable | Source | None = None,
        mortality_ratio: float = 1.0,
    ) -> None:
        ages, men = np.broadcast_arrays(
            np.atleast_1d(age).astype(float), np.atleast_1d(male).astype(float)
        )
        table = life_table if isinstance(life_table, LifeTable) else read_life_table(life_table)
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

    @property
    def varied(self) -> bool:
        """Whether the patients differ in age or sex."""
        return bool(np.ptp(self.age) or np.ptp(self.male))

    @property
    def youngest(self) -> float:
        """The age from which a lifetime counts, so that it cuts nobody's life short."""
        return float(self.age.min())

    def survival(self, years: Any) -> np.ndarray:
        """The cohort's expected survival."""
        return np.exp(-self.hazards(np.ravel(years).astype(float))[1]).reshape(np.shape(years))

    def hazards(self, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cohort's expected hazard per year, and cumulative hazard."""
        shares, rate, total = self._by_kind(years, np.zeros(len(self.age), int))
        return pooled(shares.T, rate, total)

    def survivors(self, years: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[groups, times]: each group's share of those expected to be alive, and its hazard per year."""
        shares, rate, total = self._by_kind(years, members)
        alive = np.exp(np.maximum(total.min(axis=0) - total, -600))
        own = shares @ alive
        return own / own.sum(axis=0), shares @ (alive * rate) / own

    def _by_kind(
        self, years: np.ndarray, members: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[groups, kinds] shares of each sex and age, and their [kinds, times] hazards."""
        self.check_reach(years.max(initial=0))
        # Ages to a tenth of a year keep a large cohort to a few hundred kinds.
        rounded = np.maximum(self.age.round(1), self.life_table.edges[0])
        ages, kind = np.unique(rounded if np.ptp(self.age) else self.age, return_inverse=True)
        cells, n_groups = members * len(ages) + kind, members.max() + 1
        shares = np.hstack(
            [
                np.bincount(cells, sex, n_groups * len(ages)).reshape(n_groups, -1)
                for sex in (self.male, 1 - self.male)
            ]
        )
        by_kind = self.life_table.hazards(ages[:, None], years)
        rate, total = (self.mortality_ratio * x.reshape(-1, len(years)) for x in by_kind)
        return shares / len(kind), rate, total

    def own_hazards(self, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for each patient, at their own time."""
        self.check_reach(years.max(initial=0))
        rate, total = (self.mortality_ratio * x for x in self.life_table.hazards(self.age, years))
        return pooled(np.stack([self.male, 1 - self.male]), rate, total)

    def check_reach(self, years: float) -> None:
        """Refuse a time beyond the life table.

        A table that reaches 100 need only cover the youngest; older patients keep its last rate.
        """
        end = self.life_table.edges[-1]
        needed = (self.youngest if end >= 100 else self.age.max()) + years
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
