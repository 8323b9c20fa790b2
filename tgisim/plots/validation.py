"""Calibration, ROC and decision curves, and tumour growth before and on treatment."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from tgisim.plots.style import GREY, Plot, colour, styled


def _panels(table: pd.DataFrame, unit: str) -> tuple[Plot, Iterator[tuple[Any, Any]]]:
    """A panel for each horizon, with a function that picks a table's rows for it."""
    horizons = table["horizon"].unique()
    n_columns = 2 if len(horizons) == 4 else min(len(horizons), 3)
    n_rows, side = math.ceil(len(horizons) / n_columns), 4.6 if len(horizons) == 1 else 3.4
    figure, panels = Plot(side * n_columns, side * n_rows + 0.3), []
    for index, horizon in enumerate(horizons):
        axes = figure.add_subplot(n_rows, n_columns, index + 1)
        axes.set_title("" if math.isnan(horizon) else f"At {horizon:g} {unit}s")
        panels.append((axes, lambda rows, at=horizon: rows[rows["horizon"].isin([at])]))
    return figure, iter(panels)


@styled
def calibration(groups: pd.DataFrame, tests: pd.DataFrame, unit: str) -> Plot:
    """Observed against predicted risk."""
    figure, panels = _panels(groups, unit)
    for axes, rows in panels:
        own, p = rows(groups), rows(tests)["p"].iloc[0]
        top = min(1, 1.08 * own[["upper", "predicted"]].max(axis=None))
        axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.9)
        axes.vlines(own["predicted"], own["lower"], own["upper"], colour(0), linewidth=1)
        axes.plot(own["predicted"], own["observed"], "o", markersize=4.5, clip_on=False)
        text = "" if math.isnan(p) else f"Hosmer-Lemeshow p = {p:.2g}"
        axes.text(0.97, 0.04, text, ha="right", size=9, transform=axes.transAxes)
        axes.set(
            xlim=(0, top), ylim=(0, top), xlabel="Predicted risk", ylabel="Observed risk", aspect=1
        )
    return figure


@styled
def roc(curves: pd.DataFrame, cutoffs: pd.DataFrame, measures: pd.DataFrame, unit: str) -> Plot:
    """ROC curves, with their areas and cutoffs."""
    figure, panels = _panels(curves, unit)
    for axes, rows in panels:
        own, area = rows(curves), rows(measures[measures["measure"] == "auc"]).iloc[0]
        limits = "" if math.isnan(area.lower) else f" ({area.lower:.2f} to {area.upper:.2f})"
        axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.9)
        axes.plot(
            1 - own["specificity"], own["sensitivity"], label=f"AUC {area.estimate:.2f}{limits}"
        )
        for index, point in enumerate(rows(cutoffs).itertuples()):
            label = "Frozen cutoff" if point.rule == "frozen" else point.rule
            axes.plot(
                1 - point.specificity,
                point.sensitivity,
                "oD"[index],
                color=colour(index + 1),
                label=label,
                markersize=7 - 2 * index,
            )
        axes.legend(loc="lower right", fontsize=8.5)
        axes.set(
            xlim=(0, 1), ylim=(0, 1.01), xlabel="1 - specificity", ylabel="Sensitivity", aspect=1
        )
    return figure


@styled
def decision(curves: pd.DataFrame, unit: str) -> Plot:
    """Net benefit by threshold, against treating all and treating none."""
    figure, panels = _panels(curves, unit)
    for axes, rows in panels:
        own, index = rows(curves), 0
        lines = {"treat none": axes.axhline(0, color="black", linewidth=0.9)}
        for name, curve in own.groupby("strategy", sort=False):
            everybody = name == "treat all"
            style = {"color": GREY, "linestyle": "--"} if everybody else {"color": colour(index)}
            (lines[name],) = axes.plot(
                curve["threshold"], curve["net_benefit"], **style, zorder=9 - index / 9
            )
            index += not everybody
        top = max(own["net_benefit"].max(), 0.01)
        end = own["threshold"][own["net_benefit"] > 0].max()
        axes.set(xlim=(0, min(1, end + 0.1)), ylim=(-0.2 * top, 1.1 * top))
        axes.set(xlabel="Threshold probability", ylabel="Net benefit")
    figure.legend(
        lines.values(),
        lines.keys(),
        loc="outside lower center",
        ncols=min(len(lines), int(figure.get_figwidth() // 2)),
    )
    return figure


@styled
def growth(kinetics: pd.DataFrame, status: pd.Series) -> Plot:
    """Each patient's tumour growth rate on treatment against that before it."""
    figure = Plot(6, 5)
    axes = figure.subplots()
    axes.set_xscale("asinh", linear_width=50)
    axes.set_yscale("asinh", linear_width=50)
    for label, ink in (("not evaluable", "#AAAAAA"), ("no", colour(0)), ("yes", colour(1))):
        own = kinetics[status == label]
        axes.scatter(
            own["tgr_before"], own["tgr_after"], 16, ink, alpha=0.75, linewidths=0, label=label
        )
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        ticks = [x for x in (-100, -50, -25, 0, 25, 50, 100, 300, 1000, 10_000) if low <= x <= high]
        axis.set_ticks(ticks, [f"{x:,}" for x in ticks])
    axes.minorticks_off()
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.axvline(0, color=GREY, linewidth=0.8)
    axes.set(xlabel="TGR before treatment (% a month)", ylabel="TGR on treatment (% a month)")
    axes.set_title(f"Hyperprogression by {status.name}")
    figure.legend(loc="outside lower center", ncols=3)
    return figure
