"""Patients' own courses: spider and waterfall plots, and individual predictions."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tgisim.plots.panels import panels
from tgisim.plots.style import GREY, Plot, colour, styled
from tgisim.plots.survival import kaplan_meier

_RESPONSES = {"CR": colour(2), "PR": colour(0), "SD": colour(4), "PD": colour(1), "NE": colour(7)}
_TOP_PERCENT = 150


def _percent_axis(axes: Any, group: str, count: int, highest: float) -> None:
    for threshold in (20, -30):
        axes.axhline(threshold, color=GREY, linewidth=0.8, linestyle="--")
    axes.set_ylim(-103, min(max(highest, 25) + 5, _TOP_PERCENT))
    axes.set_title(f"{group} ({count:,} patients)")


def _change_label(start: str, highest: float) -> str:
    return f"{start} from baseline (%{f', cut at {_TOP_PERCENT}' * bool(highest > _TOP_PERCENT)})"


@styled
def spider(changes: pd.DataFrame, groups: Sequence[str], time_unit: str) -> Plot:
    """Each patient's percent change over time, with RECIST's two thresholds."""
    figure, axes = panels(len(groups), 3, (4.6, 3.8), sharex=True, sharey=True)
    for index, (panel, group) in enumerate(zip(axes, groups, strict=True)):
        own = changes[changes["group"] == group]
        lines = [rows.to_numpy() for _, rows in own.groupby("id")[["time", "change"]]]
        alpha = min(max(4 / max(len(lines), 1) ** 0.5, 0.1), 0.9)
        panel.add_collection(
            LineCollection(lines, colors=colour(index), alpha=alpha, linewidths=0.9)
        )
        panel.set(xlim=(0, 1.02 * changes["time"].max()), xlabel=f"Time ({time_unit}s)")
        _percent_axis(panel, group, len(lines), changes["change"].max())
    axes[0].set_ylabel(_change_label("Change", changes["change"].max()))
    return figure


@styled
def waterfall(patients: pd.DataFrame, groups: Sequence[str]) -> Plot:
    """Each patient's best percent change, coloured by best response."""
    patients = patients.dropna(subset="best_change").sort_values("best_change", ascending=False)
    figure, axes = panels(len(groups), 3, (4.6, 3.6), sharey=True)
    for panel, group in zip(axes, groups, strict=True):
        own = patients[patients["group"] == group]
        shades, width = list(own["best_response"].map(_RESPONSES)), 0.85 if len(own) < 100 else 1
        # A bar of no height would look like a missing patient.
        level = own["best_change"].abs() < 1
        heights = own["best_change"].mask(level, 2)
        panel.bar(range(len(own)), heights, width, bottom=-1.0 * level, color=shades or None)
        panel.set(xticks=[], xlabel="Patients, from worst to best")
        _percent_axis(panel, group, len(own), patients["best_change"].max())
    axes[0].set_ylabel(_change_label("Best change", patients["best_change"].max()))
    seen = [name for name in _RESPONSES if name in set(patients["best_response"])]
    handles = [Patch(color=_RESPONSES[name]) for name in seen]
    figure.legend(handles, seen, loc="outside lower center", ncols=5, title="Best response")
    return figure


@styled
def from_landmark(curves: pd.DataFrame, landmark: float | None, time_unit: str) -> Plot:
    """Kaplan-Meier curves whose clock starts at a landmark."""
    figure = kaplan_meier(curves, time_unit)
    figure.axes[0].set(
        title=f"By best response up to {time_unit} {landmark:.3g}",
        xlabel=f"Time since the landmark ({time_unit}s)",
    )
    return figure


@styled
def predictions(
    scans: pd.DataFrame,
    sizes: pd.DataFrame,
    survival: pd.DataFrame,
    shown: Sequence[str],
    time_unit: str,
) -> Plot:
    """For each patient, the size if alive above the probability of being alive."""
    n_rows = 1 + bool(len(survival))
    figure = Plot(max(2.9 * len(shown), 5), 2.5 * n_rows + 0.7)
    grid = figure.subplots(n_rows, len(shown), sharex=True, squeeze=False)
    organs, handles = sorted(sizes["organ"].unique()) if "organ" in sizes else [""], {}
    for axes, patient in zip(grid.T, shown, strict=True):
        own, curves, alive = (table[table["id"] == patient] for table in (scans, sizes, survival))
        for index, organ in enumerate(organs):
            points, curve = (t[t["organ"] == organ] if organ else t for t in (own, curves))
            shade = colour(index)
            axes[0].fill_between(
                curve["time"], curve["lower"], curve["upper"], color=shade, alpha=0.2, lw=0
            )
            handles[organ] = axes[0].plot(curve["time"], curve["size"], color=shade)[0]
            axes[0].plot(points["time"], points["size"], "o", color=shade, markersize=4)
        highest = 3 * curves["upper"][curves["time"] <= curves["landmark"]].max()
        axes[0].set_ylim(min(0, curves["lower"].min()), min(highest, 1.05 * curves["upper"].max()))
        axes[0].set_title(f"Patient {patient}")
        if n_rows == 2:
            axes[1].fill_between(
                alive["time"], alive["lower"], alive["upper"], color=GREY, alpha=0.2, lw=0
            )
            axes[1].plot(alive["time"], alive["survival"], color="black")
            axes[1].set_ylim(0, 1.02)
        for panel in axes:
            panel.axvline(curves["landmark"].iloc[0], color=GREY, linewidth=1, linestyle="--")
    for panel, label in zip(
        grid[:, 0], ("Median size, if alive", "Chance of being alive"), strict=False
    ):
        panel.set_ylabel(label)
    keys = {
        "Scans so far": Line2D([], [], color=GREY, marker="o", markersize=4, linestyle=""),
        "Landmark": Line2D([], [], color=GREY, linewidth=1, linestyle="--"),
        **{organ: line for organ, line in handles.items() if organ},
    }
    figure.legend(keys.values(), keys.keys(), loc="outside upper center", ncols=2 * len(shown))
    figure.supxlabel(f"Time ({time_unit}s). Bands are 95% intervals.", fontsize=10)
    return figure
