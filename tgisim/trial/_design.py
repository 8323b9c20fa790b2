"""A trial's design."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.data import TrialData, label_text
from tgisim.simulation import Accrual, Regimen, Scans
from tgisim.trial._rules import Cut, Quantity, Recist, Spending, Test

MAX_PATIENTS = 2_000_000
_MAX_ARMS = 50


@final
@dataclass(frozen=True, kw_only=True, eq=False)
class Design:
    """Who is enrolled, how they are followed, and how the trial is analysed.

    Times are in the model's unit.

    Parameters
    ----------
    patients
        The number enrolled in each trial.
    population
        A pool of patients' covariates, whose rows are drawn whole, with replacement.
    eligible
        A rule that a row must meet, such as ``pdl1_ic >= 25``.
    resample
        False enrols each eligible row exactly once.
    arms
        Labels, or labels with allocation ratios. The first is the control.
    randomise
        False keeps the arm in the pool's column `arm`.
    block_strata, block_size
        Randomisation is in permuted blocks, within the levels of these columns or expressions.
    accrual
        An `Accrual`, or the duration of uniform accrual.
    scans
        `Scans`, or their times.
    dosing
        Each arm's `Regimen`. Without it, exposure is 1 from time 0.
    follow_up
        The longest that a patient is followed, or "observed" for what the pool's `time` and
        `event` say was possible. If no date or follow-up ends the trial, it is 10 years.
    loss_per_year
        The share lost to follow-up in a year.
    looks
        The data cuts, in order. By default there is one, when all follow-up has ended.
    strata
        Columns or expressions that stratify tests and hazard ratios.
    tests
        A test, or several by name. By default, a log-rank test of each active arm's survival.
    procedure
        "hierarchical" tests each hypothesis once those before it are rejected, and the trial
        succeeds with the first. "bonferroni" splits alpha, and any rejection is a success. The
        default is "hierarchical" for tests that you list, and "bonferroni" for the default ones.
    alpha
        The one-sided type I error.
    spending
        "obrien-fleming" or "pocock" (Lan-DeMets), a Hwang-Shih-DeCani gamma, or the cumulative
        share of alpha at each look.
    quantities
        What each trial reports, by name. By default `median_survival`, `survival_1y` and
        `shrinkage_30`, as far as the model and the design allow.
    subgroups
        Rules by name. Every quantity is also reported in each, as ``quantity[name]``.
    """

    patients: int
    population: pd.DataFrame | None = field(default=None, repr=False)
    eligible: str | None = None
    resample: bool = True
    arms: Any = ("all",)
    randomise: bool = True
    block_strata: Sequence[str] = ()
    block_size: int | None = None
    accrual: Any = 0.0
    scans: Any = ()
    dosing: Mapping[str, Regimen] | None = None
    follow_up: float | Literal["observed"] | None = None
    loss_per_year: float = 0.0
    looks: Any = ()
    strata: Sequence[str] = ()
    tests: Any = None
    procedure: Literal["hierarchical", "bonferroni"] | None = None
    alpha: float = 0.025
    spending: Spending = "obrien-fleming"
    quantities: Mapping[str, Quantity] | None = None
    subgroups: Mapping[str, str] = field(default_factory=dict)
    recist: Recist = field(default_factory=Recist)

    def __post_init__(self) -> None:
        problems = Problems()

        def settle(name: str, value: Any) -> None:
            object.__setattr__(self, name, value)

        arms = (
            self.arms if isinstance(self.arms, Mapping) else dict.fromkeys(_several(self.arms), 1)
        )
        settle("arms", {label_text(label): ratio for label, ratio in arms.items()})
        settle("looks", _several(self.looks) or (Cut(),))
        settle("strata", _several(self.strata))
        settle("block_strata", _several(self.block_strata))
        if isinstance(self.tests, Test):
            settle("tests", {"primary": self.tests})
        if self.dosing is not None:
            settle("dosing", {label_text(arm): regimen for arm, regimen in self.dosing.items()})
        with problems.collect("accrual"):
            if not isinstance(self.accrual, Accrual):
                settle("accrual", Accrual(duration=self.accrual))
        with problems.collect("scans"):
            if not isinstance(self.scans, Scans):
                settle("scans", Scans(self.scans))
        self._check(problems)
        problems.raise_if_any()

    def replace(self, **changes: Any) -> "Design":
        """A copy with some fields changed."""
        known = [each.name for each in dataclasses.fields(self)]
        if strangers := [name for name in changes if name not in known]:
            raise InputError(*(unknown("part of a design", name, known) for name in strangers))
        return dataclasses.replace(self, **changes)

    @classmethod
    def of_trial(cls, data: TrialData) -> "Design":
        """A real trial's own patients, arms, possible follow-up and typical scan times."""
        after = data.scans[data.scans["time"] > 0].drop_duplicates(["id", "time"])
        by_visit = after.groupby(after.groupby("id").cumcount())["time"].agg(["median", "count"])
        common = by_visit["median"][by_visit["count"] >= 0.1 * by_visit["count"].max()]
        times = np.unique(common.cummax()).tolist()
        pool = data.patients
        for organ in data.organs:
            pool = pool.assign(
                **{organ: pool.index.isin(data.scans["id"][data.scans["organ"] == organ])}
            )
        return cls(
            patients=len(pool),
            population=pool,
            resample=False,
            arms=data.arms or ("all",),
            randomise=not data.arms,
            scans=Scans(times, every=np.median(np.diff(times, prepend=0)) if len(times) else None),
            follow_up="observed" if "time" in pool else max(float(data.scans["time"].max()), 1e-6),
        )

    def _check(self, problems: Problems) -> None:
        problems.require(
            _is_count(self.patients) and self.patients <= MAX_PATIENTS,
            f"patients must be a whole number from 1 to {MAX_PATIENTS:,}, not {self.patients}.",
        )
        problems.require(
            0 < len(self.arms) <= _MAX_ARMS and all(map(_is_count, self.arms.values())),
            f"arms: give 1 to {_MAX_ARMS} arms, with ratios that are whole numbers above 0.",
        )
        problems.require(
            self.follow_up in (None, "observed")
            or (not isinstance(self.follow_up, str) and 0 < (self.follow_up or 0) < math.inf),
            f'follow_up must be above 0 or "observed", not {self.follow_up}.',
        )
        problems.require(
            0 <= self.loss_per_year < 1,
            f"loss_per_year must be a share from 0 up to 1, such as 0.05, not {self.loss_per_year}.",
        )
        rules = (*self.strata, *self.block_strata, *self.subgroups.values())
        problems.require(
            all(isinstance(rule, str) for rule in rules) and isinstance(self.eligible, str | None),
            "eligible, strata and subgroups must be columns or expressions, as text.",
        )
        problems.require(0 < self.alpha < 0.5, "alpha is one-sided, and must be between 0 and 0.5.")
        problems.require(
            self.procedure in (None, "hierarchical", "bonferroni"),
            unknown("procedure", self.procedure, ["hierarchical", "bonferroni"]),
        )
        problems.require(all(isinstance(x, Cut) for x in self.looks), "looks must be Cut objects.")
        problems.require(
            self.tests is None or isinstance(self.tests, Mapping),
            "tests must be one Test, or a dictionary of them by name.",
        )
        problems.require(
            self.dosing is None or set(self.dosing) == set(self.arms),
            f"dosing: give a regimen for each of the arms {list(self.arms)}, and no other.",
        )


def _is_count(number: Any) -> bool:
    return isinstance(number, int | np.integer) and bool(number >= 1)


def _several(items: Any) -> tuple[Any, ...]:
    return (items,) if isinstance(items, str | Cut) else tuple(items)
