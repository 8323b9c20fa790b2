"""Plots of simulated trials."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tgisim.plots.style import COLOURS, GREY, Plot, colour, styled

_MOST_PANELS = 6
_MOST_ROWS = 40
_MOST_LINES = len(COLOURS) * 2
_LEADING = ("success", "hazard_ratio", "shrinkage_30", "survival_1y", "events")
_SHARES = ("success", "efficacy", "futility", "target_reached")
# A number in a scenario's name, as `grid` and `cutoffs` write it: "patients=600", "pdl1 >= 25".
_SETTING = re.compile(r"(?<!\S)([^\s<>=]+ ?(?:[<>]=?|=)) ?(-?\d+\.?\d*(?:e[+-]?\d+)?)(?!\S)")


@styled
def by_scenario(summary: pd.DataFrame, quantities: Sequence[str]) -> Plot:
    """Some quantities in each scenario."""
    figure = Plot(3.5 + 3.5 * len(quantities), _height(summary))
    _draw_quantities(figure, summary, quantities)
    return figure


@styled
def campaign(summary: pd.DataFrame, bands: pd.DataFrame, time_unit: str) -> Plot:
    """Survival bands, above the main quantities in each scenario."""
    present = list(summary["quantity"].unique())
    quantities = [name for name in _LEADING if name in present][:2] or present[:2]
    if bands.empty:
        return by_scenario(summary, quantities)
    names, sweep = list(bands["scenario"].unique()), _sweep(summary)
    shown = names if sweep is None else list(sweep.index[sweep["line"] == sweep["line"].iloc[0]])
    shown = shown[:_MOST_PANELS]
    n_columns = 3 if len(shown) in (3, 5, 6) else min(len(shown), 2)
    n_rows = -(-len(shown) // n_columns)
    heights = [4 if len(shown) == 1 else 1 + 2.3 * n_rows, _height(summary)]
    figure = Plot(8, sum(heights))
    top, bottom = figure.subfigures(2, 1, height_ratios=heights, squeeze=False)[:, 0]
    first = None
    for index, name in enumerate(shown, start=1):
        axes = top.add_subplot(n_rows, n_columns, index, sharex=first)
        first = first or axes
        _draw_bands(axes, bands[bands["scenario"] == name], legend=index == 1)
        axes.set_title(textwrap.fill(name, 90 // n_columns) * (len(names) > 1), fontsize=9)
        axes.set_ylabel("Survival" * ((index - 1) % n_columns == 0))
    some = f" ({len(shown)} of {len(names):,} scenarios)" * (len(shown) < len(names))
    top.suptitle(f"Kaplan-Meier curves: the median and the middle 95% of trials{some}", fontsize=11)
    top.supxlabel(f"Time ({time_unit}s)", fontsize=10)
    _draw_quantities(bottom, summary, quantities)
    return figure


def _draw_bands(axes: Any, bands: pd.DataFrame, legend: bool) -> None:
    lines = {}
    for index, (arm, band) in enumerate(bands.groupby("arm", sort=False)):
        # A curve that has reached 0 is known for ever after, and would stretch the axis.
        band, shade = band[band["upper"].shift(fill_value=1) > 0], colour(index)
        axes.fill_between(band["time"], band["lower"], band["upper"], color=shade, alpha=0.2, lw=0)
        lines[arm] = axes.plot(band["time"], band["median"], color=shade)[0]
    axes.set_ylim(0, 1.02)
    if legend:
        axes.legend(lines.values(), lines.keys())


def _sweep(summary: pd.DataFrame) -> pd.DataFrame | None:
    """By scenario: the number `x` of the first `setting` that varies, and the `line` of the rest.

    None unless the scenarios form a few whole lines.
    """
    names = list(summary["scenario"].unique())
    for setting, _ in _SETTING.findall(names[0]):
        rows = {}
        for name in names:
            for found in _SETTING.finditer(name):
                if found[1] == setting:
                    rest = " ".join(f"{name[: found.start()]} {name[found.end() :]}".split())
                    rows[name] = (re.sub("(?<![<>])=$", "", setting), float(found[2]), rest)
        table = pd.DataFrame(rows.values(), list(rows), ["setting", "x", "line"])
        points = table.groupby("line")["x"].nunique()
        if points.sum() == len(names) and points.min() > 1 and len(points) <= _MOST_LINES:
            return table
    return None


def _height(summary: pd.DataFrame) -> float:
    if (sweep := _sweep(summary)) is not None:
        return 3.4 + 0.25 * -(-sweep["line"].nunique() // 2)
    return 1.1 + 0.25 * min(summary["scenario"].nunique(), _MOST_ROWS)


def _draw_quantities(figure: Any, summary: pd.DataFrame, quantities: Sequence[str]) -> None:
    """Against the swept number if there is one, and otherwise in a row for each scenario."""
    scenarios, sweep = list(summary["scenario"].unique()), _sweep(summary)
    panels = figure.subplots(1, len(quantities), sharey=sweep is None, squeeze=False)[0]
    for axes, name in zip(panels, quantities, strict=True):
        rows = summary[summary["quantity"] == name].set_index("scenario").reindex(scenarios)
        rows, label = rows.assign(centre=rows["median"]), "Median, and 95% of trials"
        if name.startswith(_SHARES):
            centre, half = rows["mean"], 1.96 * rows["mc_se"]
            rows = rows.assign(centre=centre, lower=centre - half, upper=centre + half)
            label = "Share of trials, 95% Monte Carlo interval"
            (axes.set_xlim if sweep is None else axes.set_ylim)(0, 1.02)
        if name.startswith("hazard_ratio"):
            (axes.axvline if sweep is None else axes.axhline)(1, color=GREY, linewidth=1)
        axes.set_title(name)
        if sweep is None:
            axes.hlines(np.arange(len(rows)), rows["lower"], rows["upper"], color=colour(0))
            axes.plot(rows["centre"], np.arange(len(rows)), "o", color=colour(0), markersize=5)
            axes.set_xlabel(label)
        else:
            lines = _draw_lines(axes, rows.join(sweep))
            axes.set_ylabel(label, fontsize=9)
    if sweep is None:
        every = -(-len(scenarios) // _MOST_ROWS)
        panels[0].set_yticks(range(0, len(scenarios), every), scenarios[::every])
        panels[0].set_ylim(len(scenarios) - 0.5, -0.5)
    elif len(lines) > 1:
        figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=2)


def _draw_lines(axes: Any, rows: pd.DataFrame) -> dict[Any, Any]:
    lines, n_lines = {}, rows["line"].nunique()
    for index, (name, line) in enumerate(rows.groupby("line", sort=False)):
        line, shade = line.sort_values("x"), colour(index)
        # Side by side, so that the intervals do not hide one another.
        x = line["x"] + (index - (n_lines - 1) / 2) * np.ptp(rows["x"]) / 120
        axes.vlines(x, line["lower"], line["upper"], color=shade, linewidth=1)
        style = "o-" if index < len(COLOURS) else "s--"
        lines[name] = axes.plot(x, line["centre"], style, color=shade, markersize=4)[0]
    axes.set_xlabel(rows["setting"].iloc[0])
    if rows["x"].nunique() <= _MOST_PANELS:
        axes.set_xticks(rows["x"].unique())
    return lines
