"""What to report from a sweep, and what counts as plausible."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, final

import numpy as np

from tgisim.base.errors import InputError, Problems
from tgisim.data import DAYS, Patients, convert_time, label_text
from tgisim.extrapolation._cohort import Cohort, choose_arm
from tgisim.extrapolation._curve import LONGEST_YEARS, SurvivalCurve
from tgisim.extrapolation._fitted import check_draws
from tgisim.extrapolation._outcomes import Outcomes

_LANDMARKS = (1.0, 2.0, 10.0, 20.0)
_MOST_LANDMARKS = 50
_FADED = 0.01
_MOST_SURVIVORS = 0.01


@final
@dataclass(frozen=True, kw_only=True)
class Reporting:
    """What to report. Every time here is in years, whatever the data's unit.

    Parameters
    ----------
    horizon
        The end of mean survival and life-years. By default, when the youngest patient is 100; without
        background mortality, 100 years.
    landmarks
        When to report survival, besides at 5 years. By default 1, 2, 10 and 20, within the horizon.
    rmst
        The end of the restricted mean. By default, the shortest of the arms' follow-ups.
    discount
        The annual rate for discounted life-years.
    cycle_days
        The cycle length of the tables of survival.
    waning
        When the active arms' hazard starts to move to the control's, and when it gets there.
    at
        Covariates to give every patient. Curves are averaged over the patients' other covariates.
    draws, bootstrap
        The number of draws behind intervals. They come from the estimates' normal distribution or,
        with `bootstrap`, from refits.
    """

    horizon: float | None = None
    landmarks: Sequence[float] | None = None
    rmst: float | None = None
    discount: float = 0.035
    cycle_days: float = DAYS["month"]
    waning: tuple[float, float] | None = None
    at: Mapping[str, Any] = field(default_factory=dict)
    draws: int = 1000
    bootstrap: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("landmarks", "waning"):
            if (years := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(np.ravel(years).tolist()))
        problems = Problems()
        times = [t for t in (self.horizon, self.rmst, *(self.landmarks or ())) if t is not None]
        problems.require(
            all(0 < t <= 130 for t in times),
            "The horizon, landmarks and rmst are in years: above 0, and at most 130.",
        )
        problems.require(
            len(self.landmarks or ()) <= _MOST_LANDMARKS,
            f"The limit is {_MOST_LANDMARKS} landmarks.",
        )
        problems.require(
            0 <= self.discount < 0.5,
            "The discount rate must be from 0 to under 0.5, such as 0.035 for 3.5%.",
        )
        problems.require(1 <= self.cycle_days < math.inf, "A cycle must last a day or more.")
        problems.require(
            self.waning is None
            or (len(self.waning) == 2 and 0 <= self.waning[0] <= self.waning[1] < math.inf),
            "Waning needs a start and an end in years, in that order.",
        )
        problems.require(
            self.draws or not self.bootstrap, "A bootstrap needs at least one replicate."
        )
        with problems.collect():
            check_draws(self.draws, self.seed)
        problems.raise_if_any()


@final
@dataclass(frozen=True, kw_only=True)
class Screens:
    """Outside knowledge that a plausible model must agree with. No floor suits every disease.

    One screen always holds: without background mortality, and with a horizon of 100 years, a curve
    must leave no more than 1% alive by then. Its mean would otherwise count people who never die.

    Parameters
    ----------
    survival_5y, cure_fraction
        Floors on 5-year survival, and on a cure model's cure fraction.
    fading
        Whether the excess hazard must fade: be no higher at the horizon than at 5 years, and be
        under 0.01 a year there.
    arms
        The arms that those apply to; by default, all.
    """

    survival_5y: float = 0.0
    cure_fraction: float = 0.0
    fading: bool = False
    arms: Sequence[Any] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "arms", tuple(map(label_text, np.ravel(self.arms))))
        if not (0 <= self.survival_5y <= 1 and 0 <= self.cure_fraction <= 1):
            raise InputError("A floor must be a share from 0 to 1, such as 0.16 for 16%.")

    def apply(
        self, curve: SurvivalCurve, arm: str, outcomes: Mapping[str, float], horizon: float
    ) -> dict[str, Any]:
        """The columns of `models.csv` on plausibility."""
        early, late = (
            curve.hazard(np.array([5, max(horizon, 5)]) * curve.year, excess=True) * curve.year
        )
        fades = bool(late <= min(max(early, 0) + 1e-6, _FADED))
        lifelong = curve.population is None and horizon >= LONGEST_YEARS
        immortal = lifelong and curve.survival(curve.lifetime) > _MOST_SURVIVORS
        failures: dict[str, Any] = {
            f"over {_MOST_SURVIVORS:.0%} outlive {LONGEST_YEARS:g} years: give an age": immortal
        }
        if arm in (self.arms or [arm]):
            failures |= {
                f"5-year survival under {self.survival_5y:g}": outcomes["survival_5y"]
                < self.survival_5y,
                f"cure fraction under {self.cure_fraction:g}": outcomes["cure_fraction"]
                < self.cure_fraction,
                "excess hazard does not fade": self.fading and not fades,
            }
        failed = "; ".join(reason for reason, fails in failures.items() if fails)
        return {
            "excess_hazard_5y": early,
            "excess_fades": fades,
            "plausible": not failed,
            "implausible_because": failed,
        }


def plan_outcomes(
    cohort: Cohort, patients: Patients, reporting: Reporting, screens: Screens
) -> Outcomes:
    """The quantities with the defaults filled in, once the settings are known to suit the trial."""
    problems = Problems()
    problems.require(
        reporting.waning is None or len(patients.arms) > 1,
        "Waning needs a control arm to wane towards.",
    )
    for arm in screens.arms:
        with problems.collect():
            choose_arm(arm, patients.arms)
    with problems.collect():
        cohort.covariates(cohort.arms[0], reporting.at)
    problems.raise_if_any()
    population = cohort.population_at(reporting.at)
    horizon = reporting.horizon or LONGEST_YEARS - (population.youngest if population else 0)
    if horizon <= 0:
        raise InputError("The cohort is aged 100 or more already. Give a horizon.")
    landmarks = reporting.landmarks
    if landmarks is None:
        landmarks = [t for t in _LANDMARKS if t <= horizon]
    follow_up = patients.table.groupby("arm")["time"].max().min()
    rmst = reporting.rmst or convert_time(follow_up, patients.time_unit, "year")
    if population is not None:
        population.check_reach(max(horizon, rmst, 5, *landmarks))
    return Outcomes(horizon, sorted({5.0, *landmarks}), rmst, reporting.discount)
