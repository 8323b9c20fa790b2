"""Inverting the Kaplan-Meier equations (Guyot, Ades, Ouwens and Welton 2012).

Between two numbers at risk, censoring is spread evenly, and its amount is what leaves the next
number. Deaths at each point are those that keep the running product closest to the curve.
"""

import bisect
import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.extrapolation._points import Points

# Powers that move censoring earlier or later in each interval, the mildest first.
_SKEWS = (1.0, *(1.25 ** (sign * step) for step in range(1, 7) for sign in (1, -1)))
_SLIP, _SLIP_SHARE = 3, 0.02
_MOST_CONFLICT = 0.08


class _Stretch(NamedTuple):
    deaths: list[float]
    censored: list[float]
    left: int
    survival: float


class _Interval(NamedTuple):
    start: float
    end: float
    points: list[tuple[float, float]]
    at_risk: int
    survival: float
    skew: float

    def walk(self, n_censored: int, fewest_left: int = 0) -> _Stretch:
        places = (np.arange(1, n_censored + 1) / (n_censored + 1)) ** self.skew
        censored = (self.start + (self.end - self.start) * places).tolist()
        deaths: list[float] = []
        survival = self.survival
        for time, height in self.points:
            at_risk = self.at_risk - len(deaths) - bisect.bisect_left(censored, time)
            if at_risk > 0 and height < survival:
                count = min(round(at_risk * (1 - height / survival)), at_risk - fewest_left)
                deaths += [time] * count
                survival *= 1 - count / at_risk
        return _Stretch(deaths, censored, self.at_risk - len(deaths) - n_censored, survival)

    def leaving(self, target: int) -> _Stretch:
        """The stretch that ends with this number at risk, unless the curve clearly allows fewer."""
        counts = range(self.at_risk - target + 1)
        count = (
            bisect.bisect_left(counts, True, key=lambda count: self.walk(count).left < target) - 1
        )
        if count < 0:
            # The curve has fallen further than the table allows.
            excess = target - self.walk(0).left
            if excess > max(_SLIP, _MOST_CONFLICT * self.at_risk):
                raise InputError(
                    f"The curve implies at most {target - excess:,} at risk at time {self.end:g}, "
                    f"but the table has {target:,}. Check that they show one arm, in one time unit."
                )
            # A few deaths were clicked just too early. Delaying more would put a step in the curve.
            slipped = excess <= max(_SLIP, _SLIP_SHARE * self.at_risk)
            return self.walk(0, target if slipped else 0)
        stretch = self.walk(count)
        last = self.end - 1e-6 * (self.end - self.start)
        return stretch._replace(
            censored=stretch.censored + [last] * (stretch.left - target), left=target
        )

    def last(self, usual: int, deaths: int | None) -> _Stretch:
        """The stretch after the table: censoring as usual, or whatever gives the deaths still due."""
        counts = range(self.at_risk + 1)
        most = bisect.bisect_left(counts, True, key=lambda count: self.walk(count).left < 0) - 1
        # One patient stays to the end of the curve, unless the deaths are too many for that.
        count = min(usual, max(most - 1, 0))
        if deaths is not None and len(self.walk(count).deaths) != deaths:
            near = bisect.bisect_left(
                counts[:most], True, key=lambda count: len(self.walk(count).deaths) <= deaths
            )
            nearby = [
                n
                for n in range(max(near - 5, 0), min(near + 5, most) + 1)
                if self.walk(n).left >= 0
            ]
            count = min(
                nearby, key=lambda n: (abs(len(self.walk(n).deaths) - deaths), abs(n - usual))
            )
        stretch = self.walk(count)
        return stretch._replace(censored=stretch.censored + [self.end] * stretch.left, left=0)


def invert(points: Points, at_risk: pd.Series, events: int | None) -> pd.DataFrame:
    """`time` and `event` of patients. `at_risk` starts with everyone, at time 0."""
    counts, curve_end = at_risk.astype(int), points.time[-1]
    if (counts == 0).any():
        counts = counts.loc[: counts.idxmin()]
    table_end, drops = (
        counts.index[counts > 0][-1],
        points.time[np.diff(points.survival, prepend=1) < -0.01],
    )
    emptied = counts.iloc[-1] == 0 and drops.max(initial=0) > 1.05 * counts.index[-1]
    if emptied or table_end > 2 * curve_end or (len(counts) > 3 and curve_end > 3.5 * table_end):
        raise InputError(
            f"The curve runs to time {curve_end:g}, but the numbers at risk to {counts.index[-1]:g}. "
            "Check that they show one arm, in one time unit."
        )
    best = None
    for skew in _SKEWS if events is not None else _SKEWS[:1]:
        found = _stretches(points, counts, events, skew)
        miss = 0 if events is None else abs(sum(len(stretch.deaths) for stretch in found) - events)
        if best is None or miss < best[0]:
            best = miss, found
        if not miss:
            break
    assert best is not None
    rows = [
        (time, event)
        for s in best[1]
        for event, times in ((1, s.deaths), (0, s.censored))
        for time in times
    ]
    return pd.DataFrame(rows, columns=["time", "event"]).sort_values(
        "time", kind="stable", ignore_index=True
    )


def _stretches(
    points: Points, counts: pd.Series, events: int | None, skew: float
) -> list[_Stretch]:
    followed = counts[counts > 0]
    found: list[_Stretch] = []
    for start, end, target in zip(
        followed.index, [*followed.index[1:], math.inf], [*followed.iloc[1:], 0], strict=True
    ):
        at_risk = found[-1].left if found else int(followed.iloc[0])
        inside = (points.time >= start) & (points.time < end)
        steps = list(
            zip(points.time[inside].tolist(), points.survival[inside].tolist(), strict=True)
        )
        interval = _Interval(start, end, steps, at_risk, found[-1].survival if found else 1.0, skew)
        if target:
            found.append(interval.leaving(target))
            continue
        # The curve ends with its last patient, and the table says when nobody is left.
        emptied = math.inf if counts.iloc[-1] else counts.index[-1] * (1 - 1e-9)
        end = max(start, min(points.time[-1], emptied))
        interval = interval._replace(
            end=end, points=[(min(time, end), height) for time, height in steps]
        )
        if counts.iloc[-1] == 0:
            usual = at_risk - len(interval.walk(0).deaths) - 1
        else:
            usual = (
                round(sum(len(s.censored) for s in found) * (end - start) / start) if start else 0
            )
        due = None if events is None else events - sum(len(s.deaths) for s in found)
        found.append(interval.last(max(usual, 0), due))
    return found
