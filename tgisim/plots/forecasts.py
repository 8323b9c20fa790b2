"""Plots of a running trial's forecasts."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import dates

from tgisim.data import TrialData, convert_time
from tgisim.plots.style import GREY, Plot, colour, styled


@styled
def forecast(
    ratios: pd.Series | None, observed: float, fan: pd.DataFrame, data: TrialData, date: float
) -> Plot:
    """The final hazard ratio, if there is one, and the deaths so far with the dates of those to come."""
    figure = Plot(7 if ratios is None else 10, 4)
    *others, axes = figure.subplots(1, 1 + (ratios is not None), squeeze=False)[0]
    if ratios is not None:
        others[0].hist(ratios[np.isfinite(ratios)], bins=40, color=colour(0), alpha=0.8)
        others[0].axvline(observed, color=colour(1), label="Observed so far")
        others[0].set(xlabel="Final hazard ratio", ylabel="Simulated endings")
        others[0].legend()
    dead = data.patients[data.patients["event"]]
    deaths = _placed(np.sort(dead["entry"] + dead["time"]), data)
    axes.step(deaths, np.arange(1, len(dead) + 1), where="post", color=colour(1), label="Observed")
    if len(fan):
        lower, median, upper = (_placed(fan[x], data) for x in ("lower_90", "median", "upper_90"))
        axes.fill_betweenx(fan["events"], lower, upper, color=colour(0), alpha=0.25, lw=0)
        axes.plot(median, fan["events"], color=colour(0), label="Forecast, with its 90% interval")
    axes.axvline(_placed(date, data), color=GREY, linewidth=1, linestyle="--", label="The data cut")
    axes.set_ylabel("Deaths")
    _date_axis(axes.xaxis, "Date", data)
    axes.legend()
    return figure


@styled
def by_cut(
    table: pd.DataFrame, actual: Mapping[str, float], events: int | None, data: TrialData
) -> Plot:
    """Each cut's forecasts, against what all the data show."""
    names = [name for name in actual if name in table]
    figure, cuts = Plot(2 + 4 * max(len(names), 1), 4.2), _placed(table["date"], data)
    for index, name in enumerate(names, start=1):
        axes = figure.add_subplot(1, len(names), index)
        values = [table[name], table[f"{name}_lower"], table[f"{name}_upper"], actual[name]]
        if name == "target_date":
            values = [_placed(each, data) for each in values]
            _date_axis(axes.yaxis, f"Date of death number {events}", data)
        else:
            axes.plot(cuts, table[f"observed_{name}"], "s:", color=colour(1), label="Seen by then")
            axes.set_ylabel("Hazard ratio")
        axes.plot(cuts, values[0], "o-", color=colour(0), label="Forecast, with its 90% interval")
        axes.vlines(cuts, values[1], values[2], color=colour(0))
        if math.isfinite(values[3]):
            axes.axhline(values[3], color=GREY, linestyle="--", label="In all the data")
        _date_axis(axes.xaxis, "Date of the cut", data)
        if index == 1:
            figure.legend(loc="outside lower center", ncols=3)
    return figure


def _placed(times: Any, data: TrialData) -> Any:
    """Times since the trial opened, as places on a date axis."""
    if data.opening is None:
        return times
    return dates.date2num(data.opening) + times * convert_time(1.0, data.time_unit, "day")


def _date_axis(axis: Any, label: str, data: TrialData) -> None:
    if data.opening is None:
        axis.set_label_text(f"{label} ({data.time_unit}s)")
        return
    axis.set_label_text(label)
    axis.set_major_locator(dates.AutoDateLocator(minticks=3, maxticks=7))
    axis.set_major_formatter(dates.DateFormatter("%d %b\n%Y"))
