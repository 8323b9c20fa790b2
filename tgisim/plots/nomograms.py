"""Nomograms, and the effects and coefficients behind them."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from tgisim.plots.style import GREY, Plot, colour, styled

_ROW_INCHES = 0.52
_TIER = 0.3
_LETTER = 1.0
"""The width of a label's letter, in points of the nomogram."""


@styled
def nomogram(
    marks: pd.DataFrame,
    scales: pd.DataFrame,
    most: float,
    groups: Mapping[str, tuple[float, float]],
    notes: Sequence[str],
) -> Plot:
    """Points by variable, then total points with the predictions and risk groups they give."""
    figure = Plot(9.5)
    axes = figure.subplots()
    totals = np.array(MaxNLocator(12, steps=[1, 2, 5, 10]).tick_values(0, most))
    stretch = 100 / totals[-1]
    _ruler(axes, 0, "Points", np.arange(0, 101, 10), 1)
    y = 0.0
    for (variable, branch), own in marks.groupby(["variable", "branch"], sort=False):
        shown = own[own["labelled"]]
        labels = shown.groupby(shown["points"].round(6))["value"].agg(
            lambda values: textwrap.shorten(", ".join(values), 70, placeholder=" ...")
        )
        ends = own["points"].agg(["min", "max"])
        y = _axis(axes, y + 1, "" if branch else variable, ends, labels.index, labels, "black")
    y += 1.4
    _ruler(axes, y, "Total points", totals, stretch)
    for title, own in scales.groupby("scale", sort=False):
        places = stretch * own["total_points"]
        y = _axis(axes, y + 1, title, places.agg(["min", "max"]), places, own["value"], colour(0))
    if groups:
        y += 1
        axes.text(-9, y, "Group", ha="right", va="center")
        for index, (name, (start, stop)) in enumerate(groups.items()):
            axes.barh(y, stretch * (stop - start), 0.16, stretch * start, color=colour(index))
            if stop > start:
                middle, side = stretch * (start + stop) / 2, 0.3 if index % 2 else -0.27
                axes.text(middle, y + side, name, ha="center", va="center", size=8.5)
    lines = [line for note in notes for line in textwrap.wrap(note, 120)]
    axes.text(-9, y + 0.8, "\n".join(lines), va="top", size=8, color=GREY)
    y += 0.8 + 0.27 * len(lines)
    axes.set(xlim=(-8, 104), ylim=(y, -0.6))
    axes.set_axis_off()
    figure.set_figheight(_ROW_INCHES * (y + 0.8))
    return figure


def _ruler(axes: Any, y: float, title: str, values: np.ndarray, stretch: float) -> None:
    places = stretch * values
    _axis(axes, y, title, places[[0, -1]], places, [f"{x:g}" for x in values], "black", "bold")
    axes.vlines(np.linspace(0, 100, 5 * len(values) - 4), y - 0.06, y, "black", linewidth=0.6)


def _axis(
    axes: Any,
    y: float,
    title: str,
    ends: Any,
    places: Any,
    labels: Any,
    ink: str,
    weight: str = "normal",
) -> float:
    """Draw one line. A label that would touch its neighbour goes below, and then further out."""
    reached: list[float] = []
    placed = []
    for place, label in zip(places, labels, strict=True):
        width = _LETTER * len(label)
        left = min(max(place - width / 2, -7), 104 - width)
        tier = next((i for i, right in enumerate(reached) if right + 0.8 < left), len(reached))
        reached[tier : tier + 1] = [left + width]
        placed.append((place, left + width / 2, label, tier))
    y += _TIER * ((len(reached) - 1) // 2)
    axes.text(-9, y, textwrap.fill(title, 30), ha="right", va="center", weight=weight)
    axes.plot(list(ends), [y, y], color=ink, linewidth=1, solid_capstyle="projecting")
    for place, middle, label, tier in placed:
        reach = (0.11 + _TIER * (tier // 2)) * (1 if tier % 2 else -1)
        axes.plot([place, place], [y, y + reach], color=ink, linewidth=0.8 if tier < 2 else 0.4)
        axes.text(
            middle,
            y + 1.15 * reach,
            label,
            ha="center",
            va="top" if tier % 2 else "bottom",
            size=8.5,
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 0},
        )
    return y + _TIER * (len(reached) // 2)


@styled
def effects(curves: pd.DataFrame, scale: str) -> Plot:
    """What each `variable` adds to the score, above its lowest."""
    count = curves["variable"].nunique()
    n_columns = min(count, 3)
    figure = Plot(0.6 + 3 * n_columns, 2.6 * math.ceil(count / n_columns))
    panels = figure.subplots(math.ceil(count / n_columns), n_columns, sharey=True, squeeze=False)
    for axes, (variable, own) in zip(
        panels.flat, curves.groupby("variable", sort=False), strict=False
    ):
        if own["continuous"].iloc[0]:
            axes.plot(own["value"].astype(float), own["score"])
        else:
            labels = [textwrap.shorten(value, 22, placeholder="...") for value in own["value"]]
            slant: Any = {"rotation": 30, "ha": "right"} if len("".join(labels)) > 24 else {}
            axes.plot(range(len(own)), own["score"], "o")
            axes.set_xticks(range(len(own)), labels, **slant)
            axes.set_xlim(-0.5, len(own) - 0.5)
        axes.set_xlabel(textwrap.fill(variable, 32))
    for axes in panels.flat[count:]:
        axes.set_axis_off()
    for axes in panels[:, 0]:
        axes.set_ylabel(scale)
    return figure


@styled
def forest(coefficients: pd.DataFrame) -> Plot:
    """Each term's hazard or odds ratio with its interval. A dropped term is grey."""
    table = coefficients[coefficients["term"] != "(intercept)"].reset_index(drop=True)
    ratio = "hazard_ratio" if "hazard_ratio" in table else "odds_ratio"
    figure = Plot(7, 1.2 + 0.27 * len(table))
    axes, inks = figure.subplots(), np.where(table["coefficient"] != 0, colour(0), "#AAAAAA")
    axes.axvline(1, color=GREY, linewidth=0.8)
    limits = table[[f"{ratio}_lower", f"{ratio}_upper", ratio]].clip(1e-6, 1e6).to_numpy().T
    axes.hlines(table.index, limits[0], limits[1], inks.tolist())
    axes.scatter(limits[2], table.index, 22, inks, zorder=3)
    axes.set_yticks(
        table.index, [textwrap.shorten(t, 50, placeholder="...") for t in table["term"]]
    )
    title = f"{ratio.replace('_', ' ').capitalize()} for one unit, with 95% interval"
    axes.set(xscale="log", ylim=(len(table) - 0.5, -0.5), xlabel=title)
    span = max(np.nanmax(limits), 1) / min(np.nanmin(limits), 1)
    decades = LogLocator(subs=(1,) if span > 300 else (1, 2, 5))
    axes.xaxis.set_major_locator(decades if span > 8 else MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return figure
