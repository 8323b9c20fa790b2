"""Plots of a fit against its data."""

import numpy as np
import pandas as pd

from tgisim.plots.style import GREY, Plot, colour, styled

_PATIENTS_SHOWN = 6


@styled
def individual_fits(scans: pd.DataFrame, curves: pd.DataFrame, time_unit: str) -> Plot:
    """Observed against predicted sizes, beside patients spread from few scans to many."""
    figure = Plot(10, 4.2)
    left, right = figure.subfigures(1, 2, width_ratios=[2, 3], squeeze=False)[0]
    axes = left.subplots()
    axes.plot(scans["predicted"], scans["size"], ".", alpha=0.3, markersize=4, rasterized=True)
    axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
    axes.set(xlabel="Individual prediction", ylabel="Observed size", title="All scans")
    by_count = scans.groupby("id").size().sort_values(kind="stable").index
    shown = by_count[
        np.unique(np.linspace(0.4 * len(by_count), len(by_count) - 1, _PATIENTS_SHOWN).astype(int))
    ]
    organs = sorted(scans["organ"].unique()) if "organ" in scans else [""]
    panels, handles = right.subplots(2, _PATIENTS_SHOWN // 2).ravel(), {}
    for panel, patient in zip(panels, shown, strict=False):
        own, curve = (table[table["id"] == patient] for table in (scans, curves))
        curve = curve[curve["time"] <= max(1.15 * own["time"].max(), 0.1 * curves["time"].max())]
        for index, organ in enumerate(organs):
            points, line = (t[t["organ"] == organ] if organ else t for t in (own, curve))
            if len(points):
                panel.plot(points["time"], points["size"], "o", color=colour(index), markersize=4)
                handles[organ] = panel.plot(line["time"], line["predicted"], color=colour(index))[0]
        panel.set_title(f"Patient {patient}", fontsize=9)
        top = max(own["size"].max(), curve["predicted"].max())
        panel.set_ylim(min(0, own["size"].min()), 1.08 * top if top > 0 else None)
    for panel in panels[len(shown) :]:
        panel.set_visible(False)
    if organs != [""]:
        right.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=5)
    right.supxlabel(f"Time ({time_unit}s)", fontsize=10)
    return figure
