"""The rules of a trial's analysis. Their numbers are leaves, so a sweep compiles once."""

import math
from collections.abc import Sequence
from typing import Any, Literal, final

import equinox as eqx

from tgisim.base.errors import InputError, Problems, unknown

METHODS = ("logrank", "cox", "fleming-harrington", "maxcombo", "rmst", "milestone", "response")
SURVIVAL_KINDS = ("survival", "median", "rmst", "events")
SHARE_KINDS = ("shrinkage", "response", "complete_response", "disease_control")
Spending = Literal["obrien-fleming", "pocock"] | float | Sequence[float]


def _check_positive(owner: Any, problems: Problems, *names: str) -> None:
    for name in names:
        value = getattr(owner, name)
        problems.require(
            value is None or 0 < value < math.inf, f"{name} must be above 0, not {value}."
        )


@final
class Cut(eqx.Module):
    """A data cut, made once every given condition holds, but no later than `latest`.

    With no condition it waits until all follow-up has ended. Dates count from the opening of
    accrual.

    Parameters
    ----------
    date
        This date has come.
    events
        This many events of `endpoint` have happened, in the subgroup `within` if one is named.
    follow_up
        The last patient entered this long ago.
    fraction
        The share of the final information that alpha spending assumes. By default the share of
        the final look's `events`, `date` or `follow_up`, or else equal steps.
    futility_hazard_ratio, futility_z
        Stop if the first test's hazard ratio is above this, or its z below this. Neither binds:
        efficacy boundaries ignore them.
    """

    date: Any = eqx.field(default=None, kw_only=True)
    events: Any = eqx.field(default=None, kw_only=True)
    follow_up: Any = eqx.field(default=None, kw_only=True)
    latest: Any = eqx.field(default=None, kw_only=True)
    endpoint: str = eqx.field(default="os", static=True, kw_only=True)
    within: str | None = eqx.field(default=None, static=True, kw_only=True)
    fraction: Any = eqx.field(default=None, kw_only=True)
    futility_hazard_ratio: Any = eqx.field(default=None, kw_only=True)
    futility_z: Any = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        problems = Problems()
        _check_positive(self, problems, "date", "events", "latest", "futility_hazard_ratio")
        problems.require(
            self.events is None or self.events % 1 == 0, "events must be a whole number."
        )
        problems.require(
            self.follow_up is None or self.follow_up >= 0, "follow_up must be 0 or more."
        )
        problems.require(
            self.fraction is None or 0 < self.fraction <= 1, "fraction must be in (0, 1]."
        )
        problems.raise_if_any()

    @property
    def last_date(self) -> float:
        """The date by which the cut is sure to have been made."""
        by_date = self.date is not None and self.events is None and self.follow_up is None
        return min(self.date if by_date else math.inf, self.latest or math.inf)


@final
class Test(eqx.Module):
    """A one-sided test that an active arm is better than the control.

    Parameters
    ----------
    method
        "logrank", "cox" (Wald), "fleming-harrington" (weights S^rho (1 - S)^gamma) and
        "maxcombo" are stratified. "rmst" and "milestone" compare Kaplan-Meier curves up to or at
        `time`. "response" is the Cochran-Mantel-Haenszel test of the response rate.
    endpoint
        "os", "pfs", or any other endpoint with a time to an event.
    arm
        The active arm, if there is more than one.
    within
        A subgroup's name, or a rule such as ``pdl1_level == 2``.
    confirmed
        Whether a response must be confirmed.
    alpha
        Under the procedure "bonferroni", this test's own level. By default, an equal share.
    """

    __test__ = False  # Keeps pytest from collecting the class in users' test files.

    method: str = eqx.field(default="logrank", static=True)
    endpoint: str = eqx.field(default="os", static=True, kw_only=True)
    arm: str | None = eqx.field(default=None, static=True, kw_only=True)
    within: str | None = eqx.field(default=None, static=True, kw_only=True)
    time: Any = eqx.field(default=None, kw_only=True)
    rho: Any = eqx.field(default=0.0, kw_only=True)
    gamma: Any = eqx.field(default=0.0, kw_only=True)
    confirmed: bool = eqx.field(default=True, static=True, kw_only=True)
    alpha: Any = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(unknown("test", self.method, METHODS))
        problems = Problems()
        _check_positive(self, problems, "time", "alpha")
        problems.require(
            (self.time is not None) == (self.method in ("rmst", "milestone")),
            "The tests rmst and milestone need a time, and no other takes one.",
        )
        problems.require(
            min(self.rho, self.gamma) >= 0
            and (self.method == "fleming-harrington" or not (self.rho or self.gamma)),
            "rho and gamma must be 0 or more, and belong to the test fleming-harrington.",
        )
        problems.raise_if_any()


@final
class Quantity(eqx.Module):
    """A figure that each trial reports: overall, by arm and by subgroup.

    Parameters
    ----------
    kind
        From an endpoint's Kaplan-Meier curve: "survival" at `time`, "median", "rmst" up to `time`
        or "events". As a share of the patients enrolled: "shrinkage" (a scan more than `percent`
        under the baseline), and the RECIST rates "response", "complete_response" and
        "disease_control".
    endpoint
        "os", "pfs", "dor" (duration of response), "size_pfs", "size_pfs_ORGAN", or the name of a
        hazard.
    confirmed
        Whether a response must be confirmed.
    """

    kind: str = eqx.field(static=True)
    time: Any = eqx.field(default=None, kw_only=True)
    percent: Any = eqx.field(default=None, kw_only=True)
    endpoint: str = eqx.field(default="os", static=True, kw_only=True)
    confirmed: bool = eqx.field(default=True, static=True, kw_only=True)

    def __check_init__(self) -> None:
        if self.kind not in (*SURVIVAL_KINDS, *SHARE_KINDS):
            raise InputError(
                unknown("kind of quantity", self.kind, (*SURVIVAL_KINDS, *SHARE_KINDS))
            )
        problems = Problems()
        _check_positive(self, problems, "time")
        problems.require(
            (self.time is not None) == (self.kind in ("survival", "rmst")),
            "The quantities survival and rmst need a time, and no other takes one.",
        )
        problems.require(
            (self.percent is not None) == (self.kind == "shrinkage")
            and 0 <= (self.percent or 0) < 100,
            "The quantity shrinkage needs a percent under 100, and no other takes one.",
        )
        problems.raise_if_any()


@final
class Recist(eqx.Module):
    """The settings of RECIST 1.1, in days whatever the model's unit.

    Parameters
    ----------
    confirm_days
        A response is confirmed by another at least this much later.
    stable_days
        Stable disease counts from this day on.
    gap_days
        Progression or death longer than this after the last evaluable scan is censored at that
        scan. By default it allows one missed scan but not two.
    """

    confirm_days: Any = eqx.field(default=28.0, kw_only=True)
    stable_days: Any = eqx.field(default=42.0, kw_only=True)
    gap_days: Any = eqx.field(default=None, kw_only=True)

    def __check_init__(self) -> None:
        if not (self.confirm_days > 0 and self.stable_days >= 0 and (self.gap_days or 1) > 0):
            raise InputError("RECIST's numbers of days must be above 0.")
