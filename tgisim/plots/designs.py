"""Plots of design searches, forecasts and early decisions."""

from collections.abc import Mapping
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
def forecast(
    ratios: pd.Series, observed: float, deaths: np.ndarray, fan: pd.DataFrame, time_unit: str
) -> Plot:
    """The final hazard ratio, and the deaths so far with the dates of those to come."""
    figure = Plot(10, 4)
    left, right = figure.subplots(1, 2)
    left.hist(ratios[np.isfinite(ratios)], bins=40, color=colour(0), alpha=0.8)
    left.axvline(observed, color=colour(1), label="Observed so far")
    left.set(xlabel="Final hazard ratio", ylabel="Simulated endings")
    left.legend()
    right.step(
        deaths, np.arange(1, len(deaths) + 1), where="post", color=colour(1), label="Observed"
    )
    if len(fan):
        right.fill_betweenx(
            fan.index, fan["lower_90"], fan["upper_90"], color=colour(0), alpha=0.25, lw=0
        )
        right.plot(
            fan["median"], fan.index, color=colour(0), label="Forecast, with its 90% interval"
        )
    right.set(xlabel=f"Date ({time_unit}s)", ylabel="Deaths")
    right.legend()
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
def go_rates(curves: pd.DataFrame, at_rule: pd.DataFrame) -> Plot:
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
            axes.plot(point.false_go, point.correct_go, "o", color=colour(index))
        axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
        axes.set(xlabel="False go", ylabel="Correct go", ylim=(0, 1.02), xlim=(0, 1))
        axes.set_title(f"{size} an arm, followed for {time:g}")
        axes.label_outer()
    panels[-1].legend(loc="lower right")
    return figure
