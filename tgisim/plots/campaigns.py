"""Plots of simulated trials."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tgisim.plots.style import GREY, Plot, colour, styled

_MOST_BANDS = 6
_MOST_ROWS = 30
_LEADING = ("success", "hazard_ratio", "shrinkage_30", "survival_1y", "events")


@styled
def by_scenario(summary: pd.DataFrame, quantities: Sequence[str]) -> Plot:
    """Some quantities in each scenario."""
    figure = Plot(2.5 + 3.5 * len(quantities), _height(summary))
    _draw_quantities(figure, summary, quantities)
    return figure


@styled
def campaign(summary: pd.DataFrame, bands: pd.DataFrame, time_unit: str) -> Plot:
    """Survival bands, above the main quantities in each scenario."""
    present = list(summary["quantity"].unique())
    quantities = [name for name in _LEADING if name in present][:2] or present[:2]
    if bands.empty:
        return by_scenario(summary, quantities)
    figure = Plot(8, 4 + _height(summary))
    top, bottom = figure.subfigures(2, 1, height_ratios=[4, _height(summary)], squeeze=False)[:, 0]
    axes, groups = top.subplots(), list(bands.groupby(["scenario", "arm"], sort=False))
    lines, labels = [], []
    varying = [bands[key].nunique() > 1 for key in ("scenario", "arm")]
    for index, (names, band) in enumerate(groups[:_MOST_BANDS]):
        axes.fill_between(
            band["time"], band["lower"], band["upper"], color=colour(index), alpha=0.2, lw=0
        )
        lines += axes.plot(band["time"], band["median"], color=colour(index))
        labels.append(
            ", ".join(name for name, shown in zip(names, varying, strict=True) if shown) or names[1]
        )
    axes.legend(lines, labels)
    more = f" (the first {_MOST_BANDS} groups)" if len(groups) > _MOST_BANDS else ""
    title = f"Kaplan-Meier curves: the median and the middle 95% of trials{more}"
    axes.set(ylim=(0, 1.02), xlabel=f"Time ({time_unit}s)", ylabel="Survival", title=title)
    _draw_quantities(bottom, summary, quantities)
    return figure


def _height(summary: pd.DataFrame) -> float:
    return 1.1 + 0.25 * min(summary["scenario"].nunique(), _MOST_ROWS)


def _draw_quantities(figure: Any, summary: pd.DataFrame, quantities: Sequence[str]) -> None:
    scenarios = list(summary["scenario"].unique())
    panels = figure.subplots(1, len(quantities), sharey=True, squeeze=False)[0]
    for axes, name in zip(panels, quantities, strict=True):
        rows = summary[summary["quantity"] == name].set_index("scenario").reindex(scenarios)
        if name.startswith(("success", "efficacy", "futility", "target_reached")):
            centre, half = rows["mean"], 1.96 * rows["mc_se"]
            ends, label = (
                (centre - half, centre + half),
                "Share of trials, 95% Monte Carlo interval",
            )
            axes.set_xlim(0, 1)
        else:
            centre, ends, label = (
                rows["median"],
                (rows["lower"], rows["upper"]),
                "Median, and 95% of trials",
            )
        if name.startswith("hazard_ratio"):
            axes.axvline(1, color=GREY, linewidth=1)
        axes.hlines(np.arange(len(rows)), *ends, color=colour(0))
        axes.plot(centre, np.arange(len(rows)), "o", color=colour(0), markersize=5)
        axes.set(title=name, xlabel=label)
    every = -(-len(scenarios) // _MOST_ROWS)
    panels[0].set_yticks(range(0, len(scenarios), every), scenarios[::every])
    panels[0].set_ylim(len(scenarios) - 0.5, -0.5)
