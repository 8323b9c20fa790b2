"""What was observed: the smoothed hazard, and a curve's distance from a Kaplan-Meier curve."""

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.data import Patients, convert_time
from tgisim.extrapolation._curve import SurvivalCurve
from tgisim.survival import Z_95, analyse_survival

_BINS = 400
_LARGEST_GAP = 0.2
_FEWEST_AT_RISK = 10


def smoothed_hazard(time: np.ndarray, event: np.ndarray) -> pd.DataFrame:
    """`time`, `hazard` and a 95% band, up to the last time with 10 at risk.

    It is deaths over time at risk, both weighted by a Gaussian kernel. The ratio needs no
    correction at the ends, and the kernel widens where deaths are few.
    """
    ordered, deaths = np.sort(time), np.sort(time[event])
    end = ordered[-min(_FEWEST_AT_RISK, (len(time) + 1) // 2)] or ordered[-1]
    edges = np.linspace(0, ordered[-1], _BINS + 1)
    before = np.searchsorted(ordered, edges)
    exposure = np.diff(np.append(0, ordered.cumsum())[before] + (len(time) - before) * edges)
    counts, middles = np.histogram(deaths, edges)[0], (edges[1:] + edges[:-1]) / 2
    grid = np.linspace(0, end, 101)[1:]
    nearest = np.quantile(np.abs(grid[:, None] - deaths), min(1, len(deaths) ** -0.3), axis=1)
    blur = np.exp(-0.5 * ((grid[:, None] - grid) / (0.1 * end)) ** 2)
    width = np.maximum(0.8 * (blur @ nearest) / blur.sum(axis=1), end / 50 + edges[1])
    kernel = np.exp(-0.5 * ((grid[:, None] - middles) / width[:, None]) ** 2)
    weighted = np.maximum(kernel @ counts, 1e-100)
    hazard, margin = (
        weighted / (kernel @ exposure),
        np.exp(Z_95 * np.sqrt(kernel**2 @ counts) / weighted),
    )
    return pd.DataFrame(
        {"time": grid, "hazard": hazard, "lower": hazard / margin, "upper": hazard * margin}
    )


def prediction_errors(
    curve: SurvivalCurve, steps: pd.DataFrame, seen_until: float
) -> dict[str, float]:
    """The distance from a Kaplan-Meier curve, taken at each of its events.

    `mae_beyond` counts only events after the follow-up that was fitted.
    """
    time, weight = steps["time"].to_numpy(), steps["events"].to_numpy(float)
    error, beyond = (
        curve.survival(time) - steps["survival"].to_numpy(),
        weight * (time > seen_until),
    )
    with np.errstate(invalid="ignore"):
        return {
            "mae": weight @ np.abs(error) / weight.sum(),
            "rmse": np.sqrt(weight @ error**2 / weight.sum()),
            "mae_beyond": beyond @ np.abs(error) / beyond.sum(),
        }


def survival_at(steps: pd.DataFrame, time: np.ndarray) -> np.ndarray:
    """A Kaplan-Meier curve's height at some times."""
    return np.append(1, steps["survival"])[np.searchsorted(steps["time"], time, side="right")]


def later_curves(early: pd.DataFrame, cut: Patients, time_unit: str) -> pd.DataFrame:
    """A later cut's Kaplan-Meier curves, in the unit of the early ones and checked against them."""
    arms = tuple(early["arm"].unique())
    if len(cut.arms) == len(arms) == 1:
        cut = Patients(cut.table.assign(arm=arms[0]), arms, cut.time_unit)
    if missing := [arm for arm in arms if arm not in cut.arms]:
        raise InputError(
            f"The later cut has no arm {listing(missing)}. Its arms are {listing(cut.arms)}."
        )
    steps = analyse_survival(cut).curves
    steps["time"] *= convert_time(1, cut.time_unit, time_unit)
    for arm in arms:
        old, new = (table[table["arm"] == arm] for table in (early, steps))
        if new["time"].max() <= old["time"].max() or not new["events"].any():
            raise InputError(
                f"In arm {arm}, the later cut has {new['events'].sum()} events and runs to "
                f"{new['time'].max():.4g} {time_unit}s, and the fitted one to {old['time'].max():.4g}. "
                "It needs events and a longer follow-up. Check the files' order and time units."
            )
        sure = old[old["at_risk"] >= max(30, old["at_risk"].max() / 3)]
        gaps = survival_at(new, sure["time"].to_numpy()) - sure["survival"].to_numpy()
        if (gap := np.abs(gaps).max(initial=0)) > _LARGEST_GAP:
            raise InputError(
                f"In arm {arm}, the two cuts' survival differs by {gap:.2f} early in follow-up. "
                "Check that they are the same endpoint, in the same time unit."
            )
    return steps
