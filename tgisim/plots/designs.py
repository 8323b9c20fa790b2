"""Plots of design searches and early decisions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from tgisim.plots.style import GREY, Plot, colour, styled


@styled
def search(tried: pd.DataFrame, chosen: Mapping[str, Any], figures: Mapping[str, float]) -> Plot:
    """Power against size, or each candidate's cost, with the choice."""
    figure = Plot()
    axes, key = figure.subplots(), next(iter(chosen))
    if "cost" in figures:
        ranked = tried.sort_values("cost").reset_index()
        for feasible, marker, label in (
            (True, "o", "Meets the constraints"),
            (False, "x", "Does not"),
        ):
            rows = ranked[ranked["feasible"] == feasible]
            axes.plot(
                rows.index + 1,
                rows["cost"],
                marker,
                color=colour(0) if feasible else GREY,
                label=label,
            )
        axes.axhline(figures["cost"], color=colour(1), label="The choice, on fresh random numbers")
        axes.set(xlabel="Candidates, from the cheapest", ylabel="Cost")
    else:
        goal = next(iter(figures))
        axes.errorbar(tried[key], tried[goal], 1.96 * tried["mc_se"], fmt="o", label="The search")
        axes.errorbar(
            chosen[key],
            figures[goal],
            1.96 * figures["mc_se"],
            fmt="D",
            label="The choice, on fresh random numbers",
        )
        axes.set(
            xlabel=key.capitalize(),
            ylabel=f"{goal.capitalize()}, with its 95% Monte Carlo interval",
        )
    axes.legend()
    return figure


@styled
def ratios(table: pd.DataFrame, decision: str) -> Plot:
    """Ratios with their intervals."""
    figure = Plot(7, 2.4)
    axes, rows = figure.subplots(), np.arange(len(table))
    axes.hlines(rows, table["lower"], table["upper"], color=colour(0))
    axes.plot(table["estimate"], rows, "o")
    axes.axvline(1, color=GREY, linewidth=1)
    axes.set_yticks(rows, table.index)
    axes.set(
        ylim=(len(table) - 0.5, -0.5), xlabel="Active over control", title=decision.capitalize()
    )
    return figure


@styled
def go_rates(
    curves: pd.DataFrame, at_rule: pd.DataFrame, title: Callable[[int, float], str]
) -> Plot:
    """Each measure's trade between correct and false go. Points mark the rule's thresholds."""
    keys = ["follow_up", "patients_per_arm"]
    n_rows, n_columns = at_rule[keys].nunique()
    figure = Plot(2.5 + 3.5 * n_columns, 1.3 + 3.2 * n_rows)
    panels = figure.subplots(n_rows, n_columns, sharex=True, sharey=True, squeeze=False).ravel()
    plans = zip(panels, at_rule.groupby(keys), curves.groupby(keys), strict=True)
    for axes, ((time, size), points), (_, lines) in plans:
        for index, point in enumerate(points.itertuples()):
            curve = lines[lines["measure"] == point.measure]
            axes.plot(
                curve["false_go"], curve["correct_go"], color=colour(index), label=point.measure
            )
            axes.plot(point.false_go, point.correct_go, "o", color=colour(index), clip_on=False)
        axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
        axes.set(xlabel="False go", ylabel="Correct go", ylim=(0, 1.02), xlim=(0, 1))
        axes.set_title(title(size, time))
        axes.label_outer()
    panels[-1].legend(loc="lower right")
    return figure
