"""Plots of extrapolated survival and of reconstructed curves."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from tgisim.plots.style import GREY, Plot, colour, styled
from tgisim.plots.survival import kaplan_meier

_GROUPS = {"standard": 0, "cure": 1, "spline": 2, "mixture": 3, "nonmixture": 4}
_MOST_NAMED = 6


@styled
def curves(
    models: pd.DataFrame, lines: pd.DataFrame, cuts: Sequence[pd.DataFrame], observed: pd.DataFrame
) -> Plot:
    """Survival and hazard, within follow-up and over a lifetime. A few models are told apart by name."""
    figure = Plot(10, 7.2)
    (near, far), (near_hazard, far_hazard) = panels = figure.subplots(2, 2)
    by_model, named, legend = dict(list(lines.groupby("model"))), len(models) <= _MOST_NAMED, {}

    def draw(model: str, label: str, **style: Any) -> None:
        if model in by_model:
            for row, quantity in zip(panels, ("survival", "hazard"), strict=True):
                for axes in row:
                    axes.add_line(
                        Line2D(
                            by_model[model]["years"].to_numpy(),
                            by_model[model][quantity].to_numpy(),
                            **style,
                        )
                    )
            legend[label] = Line2D([], [], **{**style, "alpha": 1})

    for number, row in enumerate(models.itertuples()):
        if named:
            draw(row.model, row.model, color=colour(number), linewidth=1.4)
        elif row.ranked and row.plausible:
            draw(
                row.model,
                row.group,
                color=colour(_GROUPS[row.group]),
                linewidth=1,
                alpha=0.7,
                zorder=2 - (row.group == "mixture") / 2,
            )
        else:
            draw(row.model, "labelled or implausible", color="#CCCCCC", linewidth=0.7, zorder=1)
    draw("general_population", "general population", color=GREY, linestyle="--", linewidth=1.3)
    for cut, label, style in zip(cuts, ("observed", "later cut"), ("-", ":"), strict=False):
        for axes in (near, far):
            (legend[label],) = axes.step(
                [0, *cut["years"]],
                [1, *cut["survival"]],
                style,
                where="post",
                color="black",
                linewidth=1.6,
            )
    for axes in (near_hazard, far_hazard):
        axes.fill_between(
            observed["years"],
            observed["lower"],
            observed["upper"],
            color="black",
            alpha=0.1,
            linewidth=0,
        )
        axes.plot(observed["years"], observed["hazard"], color="black", linewidth=1.6)
    follow_up, top = cuts[-1]["years"].max(), 1.6 * observed["hazard"].max() or 1
    lifetime = lines["years"].max() if len(lines) else follow_up
    near.set(
        xlim=(0, follow_up), ylim=(0, 1.02), ylabel="All-cause survival", title="Within follow-up"
    )
    far.set(xlim=(0, lifetime), ylim=(0, 1.02), title="Over a lifetime")
    near_hazard.set(
        xlim=(0, follow_up), ylim=(0, top), xlabel="Years", ylabel="All-cause hazard per year"
    )
    far_hazard.set(xlim=(0, lifetime), ylim=(1e-3, max(3 * top, 2)), yscale="log", xlabel="Years")
    far_hazard.yaxis.set_major_formatter("{x:g}")
    far_hazard.minorticks_off()
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4)
    return figure


@styled
def choice(models: pd.DataFrame) -> Plot:
    """By arm: mean survival, and `mae` if there is one, against AIC."""
    quantities = {"mean_survival_years": "Mean survival (years)", "mae": "Back-test MAE"}
    shown, arms = [name for name in quantities if name in models], models["arm"].unique()
    figure, legend = Plot(5.5 + 4 * (len(shown) - 1), 0.6 + 3 * max(len(arms), 1)), {}
    for arm, row in zip(
        arms, figure.subplots(max(len(arms), 1), len(shown), squeeze=False), strict=False
    ):
        for quantity, axes in zip(shown, row, strict=True):
            for (group, plausible), own in models[models["arm"] == arm].groupby(
                ["group", "plausible"]
            ):
                label = group if plausible else "implausible"
                shade = colour(_GROUPS[group]) if plausible else "#BBBBBB"
                (legend[label],) = axes.plot(
                    own["aic"], own[quantity], "o", color=shade, markersize=5, alpha=0.8
                )
            axes.set(
                xlabel="AIC",
                ylabel=quantities[quantity],
                ylim=(0, 1.1 * models[quantity].max() or 1),
                title=f"Arm {arm}" * (len(arms) > 1),
            )
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=5)
    return figure


@styled
def cumulative_hazard(steps: pd.DataFrame, time_unit: str) -> Plot:
    """Each arm's `cumulative` hazard against time, both on log scales."""
    figure = Plot(6, 3.8)
    axes, arms = figure.subplots(), steps["arm"].unique()
    lines = [
        axes.step(own["time"], own["cumulative"], where="post")[0]
        for _, own in steps.groupby("arm", sort=False)
    ]
    axes.set(xscale="log", yscale="log", xlabel=f"Time ({time_unit}s)", ylabel="Cumulative hazard")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1,) if high > 1000 * low else (1, 2, 5)))
        axis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    if len(arms) > 1:
        axes.legend(lines, arms)
    return figure


@styled
def overlay(steps: pd.DataFrame, points: pd.DataFrame, time_unit: str) -> Plot:
    """Reconstructed Kaplan-Meier curves over the digitised points."""
    figure = kaplan_meier(steps, time_unit)
    figure.axes[0].plot(
        points["time"], points["survival"], ".", color="black", markersize=2.5, zorder=3
    )
    figure.axes[0].set_title("Reconstructed curves, and digitised points in black")
    return figure


@styled
def rehearsal(summary: pd.DataFrame) -> Plot:
    """Each `model`'s mean `mae` in each arm, with 95% Monte Carlo intervals."""
    order = summary.groupby("model")["mae"].mean().dropna().sort_values().index
    figure = Plot(7.5, 1.4 + 0.2 * len(order))
    axes, arms, marks = figure.subplots(), summary["arm"].unique(), []
    for number, arm in enumerate(arms):
        own = summary[summary["arm"] == arm].set_index("model").reindex(order)
        places = [
            place + 0.5 * (number - (len(arms) - 1) / 2) / len(arms) for place in range(len(order))
        ]
        marks.append(
            axes.errorbar(
                own["mae"],
                places,
                xerr=1.96 * own["mae_mc_se"],
                fmt="o",
                markersize=4,
                color=colour(number),
            )
        )
    axes.set_yticks(range(len(order)), order, fontsize=8)
    axes.set(
        xlabel="Mean absolute error in survival", xlim=(0, None), ylim=(len(order) - 0.4, -0.6)
    )
    if len(arms) > 1:
        axes.legend(marks, arms)
    return figure
