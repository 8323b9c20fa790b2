"""Summaries over replicates, each with its Monte Carlo error."""

import math

import numpy as np


def summarise(values: np.ndarray) -> dict[str, float]:
    """A quantity's summary.

    NaN means that a trial has no value, and `replicates` counts the others. Infinity, as for a
    median that was not reached, stays in: it ranks last and makes the mean infinite.
    """
    known = np.sort(values[~np.isnan(values)])
    n = len(known)

    def quantile(share: float) -> float:
        if not n:
            return math.nan
        position = min(max(share, 0), 1) * (n - 1)
        low, high = float(known[math.floor(position)]), float(known[math.ceil(position)])
        return low if low == high else low + (high - low) * (position % 1)

    finite = n > 1 and np.isfinite(known).all()
    # The median's rank is binomial, which gives its error without assuming a distribution.
    reach = 0.98 / math.sqrt(n or 1)
    return {
        "mean": float(known.mean(dtype=float)) if n else math.nan,
        "median": quantile(0.5),
        "mc_se": float(known.std(ddof=1, dtype=float)) / math.sqrt(n) if finite else math.nan,
        "median_mc_se": (quantile(0.5 + reach) - quantile(0.5 - reach)) / 3.92
        if n > 1
        else math.nan,
        "lower": quantile(0.025),
        "upper": quantile(0.975),
        "replicates": n,
        "not_reached": int(np.isinf(known).sum()),
    }
