"""Visual predictive checks and residual plots."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tgisim.plots.panels import panels
from tgisim.plots.style import GREY, Plot, colour, styled

_LABELS = {
    "survival": "Survival",
    "scanned": "Share of patients with a later scan",
    "below_loq": "Share of scans under the limit\nof quantification",
}
_DOTS: Any = {"linestyle": "", "marker": ".", "alpha": 0.35, "markersize": 4, "rasterized": True}
_MOST_PAIRS = 12


@styled
def visual_check(table: pd.DataFrame, time_unit: str, corrected: bool) -> Plot:
    """One panel for each kind of quantity, organ and stratum."""
    table = table.assign(kind=table["quantity"].str.replace(r"^size_p.*", "size", regex=True))

    kinds = sorted(
        dict.fromkeys(zip(table["kind"], table["organ"], strict=True)), key=lambda k: k[0] != "size"
    )
    strata = list(table["stratum"].unique())
    columns = min(len(strata), 4) if len(strata) > 1 else 2 if len(kinds) == 4 else 3
    padded = strata + [None] * (-len(strata) % columns * (len(strata) > 1))
    cells = [(*kind, stratum) for kind in kinds for stratum in padded]
    figure, axes = panels(len(cells), columns, (4.6, 3.2) if columns < 3 else (3.6, 3))
    for panel, (kind, organ, stratum) in zip(axes, cells, strict=True):
        alike = table[(table["kind"] == kind) & (table["organ"] == organ)]
        rows = alike[alike["stratum"] == stratum]
        panel.set_visible(bool(len(rows)))
        for quantity, own in rows.groupby("quantity", sort=False):
            outer = kind == "size" and quantity != "size_p50"
            shade = colour(5 if outer else 0)
            panel.fill_between(
                own["time"], own["lower"], own["upper"], color=shade, alpha=0.3, lw=0
            )
            panel.plot(own["time"], own["median"], color=shade, linewidth=1)
            if len(own) == 1:
                panel.vlines(own["time"], own["lower"], own["upper"], shade, alpha=0.3, linewidth=8)
            marker = "o" if len(own) < 20 else ""
            line = "k--" if outer else "k-"
            panel.plot(own["time"], own["observed"], line, marker=marker, markersize=3, lw=1.2)
            outside = own[~own["observed"].between(own["lower"], own["upper"])]
            panel.plot(outside["time"], outside["observed"], "o", color=colour(1), markersize=5)
        label = _LABELS.get(kind, f"Free of {kind.replace('_', ' ')}")
        top = 1.03
        if kind in ("size", "below_loq"):
            top = 1.05 * min(
                alike[["observed", "upper"]].max().max(), 3 * alike["observed"].max() or 1
            )
        if kind == "size":
            ranks = ", ".join(name.removeprefix("size_p") for name in rows["quantity"].unique())
            label = f"{'Corrected size' if corrected else 'Size'}\n(percentiles {ranks})"
        title = ", ".join(x for x in (organ, stratum) if x and x != "all")
        panel.set(title=title, ylabel=label, xlabel=f"Time ({time_unit}s)")
        top = top or 1
        panel.set_ylim(min(0, alike["lower"].min()) - 0.03 * top, top)
        end = alike["time"].max() or 1
        panel.set_xlim(min(0, alike["time"].min()) - 0.03 * end, 1.03 * end)
    handles = {
        "Observed": Line2D([], [], color="black"),
        "Observed, outer percentiles": Line2D([], [], color="black", linestyle="--"),
        "Outside the band": Line2D([], [], color=colour(1), marker="o", linestyle=""),
        "Simulated median": Line2D([], [], color=colour(0), linewidth=1),
        "Simulated 95% band": Patch(color=colour(0), alpha=0.3, linewidth=0),
    }
    legend: Any = {"loc": "outside upper center", "ncols": 5 if figure.get_figwidth() > 10 else 3}
    figure.legend(handles.values(), handles.keys(), fontsize=9, **legend)
    return figure


def _trend(axes: Any, x: pd.Series, y: pd.Series) -> None:
    """Points, with their means in ten groups along x."""
    axes.plot(x, y, **_DOTS)
    tenths = (x.rank(pct=True) * min(10, max(len(x) // 15, 1))).apply(np.ceil)
    axes.plot(x.groupby(tenths).median(), y.groupby(tenths).mean(), color=colour(1))
    axes.axhline(0, color=GREY, linewidth=1)


@styled
def scan_residuals(scans: pd.DataFrame, time_unit: str) -> Plot:
    """Observed against predicted sizes, and residuals against time and prediction."""
    figure, axes = panels(9, 3, (3.4, 2.7))
    names = {"population": "Population prediction", "predicted": "Individual prediction"}
    names |= {"time": f"Time ({time_unit}s)"}
    for panel, x in zip(axes, ("population", "predicted"), strict=False):
        panel.plot(scans[x], scans["size"], **_DOTS)
        panel.axline((scans[x].median(),) * 2, slope=1, color=GREY, linewidth=1)
        panel.set(xlabel=names[x], ylabel="Observed size")
        ends = [*panel.get_xlim(), *panel.get_ylim()]
        panel.set(xlim=(min(ends), max(ends)), ylim=(min(ends), max(ends)))
    npde = np.sort(scans["npde"].dropna())
    normal = [NormalDist().inv_cdf((rank + 0.5) / len(npde)) for rank in range(len(npde))]
    axes[2].plot(normal, npde, **_DOTS)
    axes[2].axline((0, 0), slope=1, color=GREY, linewidth=1)
    axes[2].set(xlabel="Normal quantile", ylabel="NPDE")
    pairs = [("time", y) for y in ("pwres", "iwres", "npde")]
    pairs += [("population", "pwres"), ("predicted", "iwres"), ("population", "npde")]
    for panel, (x, y) in zip(axes[3:], pairs, strict=True):
        _trend(panel, scans[x], scans[y])
        panel.set(xlabel=names[x], ylabel=y.upper())
    return figure


@styled
def patients(
    scans: pd.DataFrame, curves: pd.DataFrame, shown: Sequence[str], time_unit: str
) -> Plot:
    """Some patients' scans, with their individual curves and population predictions."""
    figure, axes = panels(len(shown))
    organs = sorted(scans["organ"].unique()) if "organ" in scans else [""]
    for panel, patient in zip(axes, shown, strict=True):
        own, curve = (table[table["id"] == patient] for table in (scans, curves))
        curve = curve[curve["time"] <= max(1.1 * own["time"].max(), 0.1 * curves["time"].max())]
        for index, organ in enumerate(organs):
            points, line = (t[t["organ"] == organ] if organ else t for t in (own, curve))
            panel.plot(points["time"], points["size"], "o", color=colour(index), markersize=4)
            panel.plot(line["time"], line["predicted"], color=colour(index))
            panel.plot(points["time"], points["population"], ":", color=colour(index))
        panel.set_title(f"Patient {patient}", fontsize=9)
        panel.set_ylim(bottom=min(0, own["size"].min()))
    handles = {
        "Observed": Line2D([], [], color=GREY, marker="o", markersize=4, ls=""),
        "Individual": Line2D([], [], color=GREY),
        "Population": Line2D([], [], color=GREY, ls=":"),
    }
    handles |= {organ: Line2D([], [], color=colour(i)) for i, organ in enumerate(organs) if organ}
    figure.legend(handles.values(), handles.keys(), loc="outside upper center", ncols=8)
    figure.supxlabel(f"Time ({time_unit}s)", fontsize=10)
    figure.supylabel("Size", fontsize=10)
    return figure


@styled
def associations(effects: pd.DataFrame, covariates: pd.DataFrame, tests: pd.DataFrame) -> Plot:
    """Individual estimates against covariates, for the pairs with the smallest p-values."""
    tests = tests.head(_MOST_PAIRS)
    figure, axes = panels(len(tests), size=(2.8, 2.4))
    for panel, test in zip(axes, tests.itertuples(), strict=True):
        known = effects[test.estimate].notna() & covariates[test.covariate].notna()
        x, y = covariates[test.covariate][known], effects[test.estimate][known].astype(float)
        if x.dtype == float and x.nunique() > 5:
            _trend(panel, x, y)
        elif len(x):
            groups = {f"{k:g}" if isinstance(k, float) else k: own for k, own in y.groupby(x)}
            style = {"widths": 0.5, "flierprops": {"markersize": 3}}
            panel.boxplot(list(groups.values()), tick_labels=list(groups), **style)
            panel.axhline(0, color=GREY, linewidth=1)
            panel.tick_params("x", labelsize=8, labelrotation=30 * (sum(map(len, groups)) > 18))
        panel.set(xlabel=test.covariate, ylabel=test.estimate)
        panel.set_title(f"p = {test.p_value:.2g}", fontsize=9)
    return figure


@styled
def event_residuals(events: pd.DataFrame, cumulative: pd.DataFrame, time_unit: str) -> Plot:
    """For each hazard: the Cox-Snell plot, and martingale residuals against follow-up."""
    hazards = events["hazard"].unique()
    figure, axes = panels(2 * len(hazards), 2, (4.4, 3.2))
    for name, left, right in zip(hazards, axes[::2], axes[1::2], strict=True):
        curve, own = (table[table["hazard"] == name] for table in (cumulative, events))
        x, y, half = curve["residual"], curve["cumulative_hazard"], 1.96 * curve["se"]
        # The last step has no width, so its band would only stretch the axis.
        half = half.where(x < x.max(), 0)
        left.fill_between(
            x, (y - half).clip(lower=0), y + half, step="post", alpha=0.25, linewidth=0
        )
        left.step(x, y, where="post")
        left.axline((0, 0), slope=1, color=GREY, linewidth=1)
        left.set(
            title=name, xlabel="Cox-Snell residual", ylabel="Cumulative hazard of the residuals"
        )
        for label, rows in (("Event", own[own["event"]]), ("Censored", own[~own["event"]])):
            right.plot(rows["time"], rows["martingale"], label=label, **_DOTS)
        right.axhline(0, color=GREY, linewidth=1)
        right.set(xlabel=f"Follow-up ({time_unit}s)", ylabel="Martingale residual")
    figure.legend(
        *axes[1].get_legend_handles_labels(), loc="outside upper right", ncols=2, markerscale=2
    )
    return figure
