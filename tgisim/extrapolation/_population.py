"""The survival that a life table expects of a cohort."""

from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tgisim.base.errors import InputError, Problems
from tgisim.extrapolation._life_table import LifeTable, read_life_table
from tgisim.io import Source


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
