"""Kaplan-Meier plots."""

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from tgisim.plots.style import Plot, colour, styled


@styled
def kaplan_meier(curves: pd.DataFrame, time_unit: str) -> Plot:
    """Curves by `arm`, with censoring marks and numbers at risk."""
    arms, end = curves["arm"].unique(), curves["time"].max() or 1
    figure = Plot(7, 4.2 + 0.22 * len(arms))
    axes, table = figure.subplots(2, 1, sharex=True, height_ratios=[4, 0.15 + 0.25 * len(arms)])
    ticks = [
        t for t in MaxNLocator(7, steps=[1, 2, 3, 5, 6, 10]).tick_values(0, end) if 0 <= t <= end
    ]
    lines = []
    for row, arm in enumerate(arms):
        curve = curves[curves["arm"] == arm]
        lines += axes.step(
            [0, *curve["time"]], [1, *curve["survival"]], where="post", color=colour(row)
        )
        censored = curve[-curve["at_risk"].diff(-1).fillna(curve["at_risk"]) + curve["events"] < 0]
        axes.plot(
            censored["time"], censored["survival"], "|", color=colour(row), markersize=5, alpha=0.7
        )
        at_risk = np.append(curve["at_risk"], 0)[np.searchsorted(curve["time"], ticks)]
        for tick, count in zip(ticks, at_risk, strict=True):
            table.text(tick, row, f"{count:,}", ha="center", va="center", color=colour(row))
    axes.legend(lines, arms)
    axes.set(ylim=(0, 1.02), ylabel="Survival", xlabel=f"Time ({time_unit}s)", xticks=ticks)
    axes.tick_params(labelbottom=True)
    table.set_yticks(range(len(arms)), arms)
    table.set(ylim=(len(arms) - 0.5, -0.5), title="At risk", frame_on=False)
    table.tick_params(length=0, labelbottom=False)
    table.grid(False)
    return figure
