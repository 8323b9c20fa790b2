"""Plots of estimates and their uncertainty."""

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from tgisim.plots.panels import panels
from tgisim.plots.style import GREY, Plot, colour, styled


@styled
def bootstrap(draws: pd.DataFrame, summary: pd.DataFrame, asymptotic: pd.DataFrame) -> Plot:
    """A histogram of each parameter's refits, over its two 95% intervals."""
    figure, axes = panels(len(summary), size=(2.7, 1.8))
    wald = asymptotic.set_index("parameter")
    for panel, row in zip(axes, summary.itertuples(), strict=True):
        top = np.max(panel.hist(draws[row.parameter], 20, color=colour(0), alpha=0.45)[0])
        panel.axvline(row.estimate, color="black", linewidth=1)
        panel.plot([row.lower, row.upper], [-0.08 * top] * 2, color=colour(0), linewidth=2.5)
        limits = wald.loc[row.parameter, ["lower", "upper"]]
        panel.plot(limits, [-0.18 * top] * 2, color=colour(1), linewidth=2.5)
        panel.set_title(row.parameter, fontsize=9)
        panel.set_yticks([])
        panel.spines["left"].set_visible(False)
        panel.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        panel.tick_params(labelsize=8)
    names = {"Estimate": "black", "Bootstrap 95%": colour(0), "Asymptotic 95%": colour(1)}
    handles = [Line2D([], [], color=shade) for shade in names.values()]
    figure.legend(handles, names, loc="outside upper center", ncols=3)
    return figure


@styled
def profiles(points: pd.DataFrame, intervals: pd.DataFrame, threshold: float) -> Plot:
    """The root of the likelihood ratio, beside the V that joins the Wald limits."""
    figure, axes = panels(len(intervals), size=(2.9, 2.3))
    for panel, row in zip(axes, intervals.itertuples(), strict=True):
        own, height = points[points["parameter"] == row.parameter], threshold**0.5
        panel.plot(own["value"], own["likelihood_ratio"].clip(0, 25) ** 0.5, "o-", markersize=4)
        panel.plot(
            [row.wald_lower, row.estimate, row.wald_upper],
            [height, 0, height],
            ":",
            color=colour(1),
        )
        panel.axhline(height, color=GREY, linewidth=1)
        panel.set_title(row.parameter, fontsize=9)
        panel.xaxis.set_major_locator(MaxNLocator(4))
    names = ["Profile", "Wald", "Level of the limits"]
    figure.legend(axes[0].lines[:3], names, loc="outside upper center", ncols=3)
    figure.supylabel("Root of the likelihood ratio", fontsize=10)
    return figure


@styled
def forest(table: pd.DataFrame) -> Plot:
    """Ratios on a log scale, and below them any differences, grouped by what they act on."""
    parts = [part for _, part in table.groupby(table["measure"] == "difference")]
    heights = [len(part) + part["target"].nunique() + 1.5 for part in parts]
    figure = Plot(9, 0.27 * sum(heights) + 0.6)
    for axes, part in zip(
        figure.subplots(len(parts), squeeze=False, height_ratios=heights)[:, 0], parts, strict=True
    ):
        labels: list[str] = []
        figures, headings = [], []
        for (target, measure), rows in part.groupby(["target", "measure"], sort=False):
            headings.append(len(labels))
            labels.append(f"{target} ({measure})")
            figures.append("")
            for row in rows.itertuples():
                axes.plot([row.lower, row.upper], [len(labels)] * 2, color=colour(0))
                axes.plot(row.estimate, len(labels), "s", color=colour(0), markersize=5)
                labels.append(f"{row.covariate}: {row.contrast}")
                estimate, lower, upper = (
                    f"{x:#.3g}".removesuffix(".") for x in (row.estimate, row.lower, row.upper)
                )
                figures.append(estimate + f" ({lower} to {upper})" * (not np.isnan(row.lower)))
        ratios = part["measure"].iloc[0] != "difference"
        axes.axvline(int(ratios), color=GREY, linewidth=1)
        if ratios:
            axes.set_xscale("log")
            span = np.log10(np.divide(*axes.get_xlim()[::-1]))
            steps = (
                (1,)
                if span > 3
                else (1, 2, 5)
                if span > 0.9
                else (1, 1.25, 1.5, 2, 3, 4, 5, 6.5, 8)
            )
            axes.xaxis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator())
            axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:g}"))
        axes.set_yticks(range(len(labels)), labels)
        for index in headings:
            axes.get_yticklabels()[index].set_fontweight("bold")
        right = axes.secondary_yaxis("right")
        right.set_yticks(range(len(labels)), figures)
        for side, edge in ((axes, "left"), (right, "right")):
            side.tick_params("y", length=0)
            side.spines[edge].set_visible(False)
        axes.grid(False, axis="y")
        axes.set_ylim(len(labels) - 0.4, -0.6)
        axes.set_xlabel(f"{'Ratio' if ratios else 'Difference'}, with 95% interval")
    return figure
