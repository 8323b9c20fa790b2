"""What was observed: the smoothed hazard, and a curve's distance from a Kaplan-Meier curve."""

import numpy as np
import pandas as pd

from tgisim.extrapolation._curve import SurvivalCurve

_BINS = 400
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
        np.exp(1.96 * np.sqrt(kernel**2 @ counts) / weighted),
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


def rank_correlation(x: pd.Series, y: pd.Series) -> float:
    """Spearman's correlation; NaN with fewer than three pairs, or with nothing to rank."""
    return float(x.rank().corr(y.rank())) if min(x.nunique(), y.nunique()) > 2 else np.nan
