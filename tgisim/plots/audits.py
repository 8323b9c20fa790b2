"""Plots of a trial's data, before any model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.patches import Patch

from tgisim.plots.style import GREY, Plot, colour, styled

_MOST_PATIENTS = 400
_MOST_ARMS = 8
_TOP = 150


def _spread(items: np.ndarray) -> np.ndarray:
    return items[np.unique(np.linspace(0, len(items) - 1, _MOST_PATIENTS).astype(int))]


@styled
def spider_and_waterfall(
    changes: pd.DataFrame, best: pd.DataFrame, arms: Sequence[str], time_unit: str
) -> Plot:
    """Each patient's `change` from baseline over time, above their `best` change in order."""
    figure = Plot(7.5, 6.4)
    spider, waterfall = figure.subplots(2, 1)
    shown = best.iloc[_spread(np.arange(len(best)))]
    by_arm = 1 < len(arms) <= _MOST_ARMS
    colours = [colour(list(arms).index(arm) * by_arm) for arm in shown["arm"]]
    points = changes[changes["id"].isin(shown["id"])]
    values, rows = points[["time", "change"]].to_numpy(float), points.groupby("id").indices
    lines = [np.vstack([[0, 0], values[rows[patient]]]) for patient in shown["id"]]
    spider.add_collection(LineCollection(lines, colors=colours, linewidths=0.8, alpha=0.5))
    spider.autoscale()
    some = f" ({len(shown):,} of {len(best):,} patients)" * (len(shown) < len(best))
    spider.set(title=f"Change in size{some}", xlabel=f"Time ({time_unit}s)", xlim=(0, None))
    places = np.arange(len(shown))
    waterfall.vlines(
        places, 0, shown["change"], colors=colours, linewidths=min(400 / len(shown), 24)
    )
    waterfall.set(title="Best change", xlabel="Patients", xticks=[], xlim=(-1, len(shown)))
    for axes, top in ((spider, points["change"].max()), (waterfall, shown["change"].max())):
        cut = f", cut at {_TOP}" * bool(top > _TOP)
        axes.set(ylabel=f"% from baseline{cut}", ylim=(-105, min(max(top, 20) + 10, _TOP)))
        for threshold in (-30, 20):
            axes.axhline(threshold, color=GREY, linewidth=0.8, linestyle="--")
    if by_arm:
        handles = [Patch(color=colour(index)) for index in range(len(arms))]
        waterfall.legend(handles, arms, title="Arm", loc="upper right", ncols=1 + (len(arms) > 4))
    return figure


@styled
def sizes(scans: pd.DataFrame, time_unit: str) -> Plot:
    """Sizes over time, for trials in which no patient has both a baseline and a later scan."""
    figure = Plot()
    axes = figure.subplots()
    axes.plot(scans["time"], scans["size"], ".", alpha=0.4, rasterized=True)
    axes.set(xlabel=f"Time ({time_unit}s)", ylabel="Size")
    return figure


@styled
def follow_up(patients: pd.DataFrame, time_unit: str) -> Plot:
    """When follow-up ended, by how."""
    figure = Plot(7, 3.4)
    axes = figure.subplots()
    times = [patients["time"][patients["event"] == event] for event in (True, False)]
    axes.hist(times, bins=30, stacked=True, label=["Event", "Censored"])
    axes.legend()
    axes.set(xlabel=f"End of follow-up ({time_unit}s)", ylabel="Patients")
    return figure
