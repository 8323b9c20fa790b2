"""A sweep's tables."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.runtime import count_threads
from tgisim.data import DAYS
from tgisim.extrapolation._curve import SurvivalCurve
from tgisim.extrapolation._fitted import FittedModel
from tgisim.extrapolation._outcomes import Outcomes, with_interval
from tgisim.extrapolation._settings import Reporting, Screens

Fits = Mapping[tuple[str, str], FittedModel]
"""By model and arm."""
Curves = Mapping[tuple[str, str], SurvivalCurve]
_FIRST = [
    "model",
    "converged",
    "log_likelihood",
    "aic",
    "bic",
    "survival_5y",
    "mean_survival_years",
    "arm",
]


def curves_of(
    fits: Fits, reporting: Reporting, draw: Callable[[FittedModel], Any] | None = None
) -> Curves:
    """The curve of every fit that has one, with waning if that is asked for."""
    control, curves, lanes = next(iter(fits))[1], {}, {}
    for (model, arm), fit in fits.items():
        if not np.isfinite(fit.solution.estimate).all():
            continue
        # Arms that share a fit share its draws.
        if (key := (model, fit.cohort.arms)) not in lanes:
            lanes[key] = np.vstack([fit.solution.estimate, *([draw(fit)] if draw else [])])
        curve = fit.curves(lanes[key], arm, reporting.at)
        if reporting.waning is None or arm == control:
            curves[model, arm] = curve
        elif (model, control) in curves:
            curves[model, arm] = curve.wane(
                curves[model, control], *np.multiply(reporting.waning, curve.year)
            )
    return curves


def models_table(
    fits: Fits, curves: Curves, outcomes: Outcomes, screens: Screens, waning: bool
) -> pd.DataFrame:
    """One row for each model and arm, whether or not it could be fitted."""
    rows, control = [], next(iter(fits))[1]
    for (model, arm), fit in fits.items():
        values = dict.fromkeys(outcomes.names, np.nan)
        screened = {
            "excess_hazard_5y": np.nan,
            "excess_fades": False,
            "plausible": False,
            "implausible_because": "no curve",
        }
        if curve := curves.get((model, arm)):
            values = dict(zip(outcomes.names, outcomes.of(curve), strict=True))
            screened = screens.apply(curve, arm, values, outcomes.horizon)
        status = fit.status()
        if waning and status["ranked"] and fits[model, control].solution.note:
            status |= {"ranked": False, "note": "it wanes towards a control whose fit is labelled"}
        rows.append({"model": model, "arm": arm, **status, **values, **screened})
    table = pd.DataFrame(rows)
    for criterion in ("aic", "bic"):
        ranks = table[criterion].where(table["ranked"]).groupby(table["arm"]).rank(method="min")
        table[f"{criterion}_rank"] = ranks.astype("Int64")
    return table[[*_FIRST, *table.columns.drop(_FIRST)]]


def overview_table(models: pd.DataFrame) -> pd.DataFrame:
    """The columns to look at first, with one word for what is wrong with a model."""
    label = np.select(
        [~models["converged"], models["collapsed"], ~models["ranked"], ~models["plausible"]],
        ["failed", "collapsed", "boundary", "implausible"],
        "",
    )
    arm = ["arm"] * (models["arm"].nunique() > 1)
    columns = [*arm, "model", "aic", "survival_5y", "mean_survival_years", "mae"]
    table = models.filter(columns).round(3)
    return table.assign(aic=models["aic"].map("{:.1f}".format, "ignore"), label=label)


def estimates_table(
    fits: Fits, models: pd.DataFrame, outcomes: Outcomes, reporting: Reporting
) -> pd.DataFrame:
    """Every quantity with its interval, and each active arm's gain over the control."""

    def draw(fit: FittedModel) -> np.ndarray:
        if reporting.bootstrap and not fit.solution.note:
            estimates, converged = fit.refit(reporting.draws, reporting.seed)
            return estimates[converged]
        return fit.draw(reporting.draws, reporting.seed)

    points = dict(zip(fits, models[outcomes.names].to_numpy(float), strict=True))
    control, rows = next(iter(fits))[1], {}

    def add_rows(model: str) -> None:
        curves = curves_of(
            {key: fit for key, fit in fits.items() if key[0] == model}, reporting, draw
        )
        values = {
            arm: np.vstack([points[model, arm], outcomes.of_draws(curve, points[model, arm])])
            for (_, arm), curve in curves.items()
        }
        for arm, own in values.items():
            parts = {"": own}
            if arm != control and control in values:
                lanes = min(len(own), len(values[control]))
                with np.errstate(invalid="ignore"):
                    parts["_gain"] = own[:lanes] - values[control][:lanes]
            rows[model, arm] = [
                (model, arm, name + suffix, *figures)
                for suffix, part in parts.items()
                for name, figures in zip(outcomes.names, with_interval(part), strict=True)
                if not np.isnan(figures[0])
            ]

    # A few models at a time, since every model's draws together need not fit in memory.
    with ThreadPoolExecutor(min(count_threads(None), 4)) as pool:
        list(pool.map(add_rows, dict.fromkeys(model for model, _ in fits)))
    columns = ["model", "arm", "quantity", "estimate", "lower", "upper"]
    return pd.DataFrame([row for key in fits for row in rows.get(key, ())], columns=columns)


def cycles_table(curves: Curves, arm: str, outcomes: Outcomes, cycle_days: float) -> pd.DataFrame:
    """All-cause survival at the start of each cycle, with a column for each model."""
    cycle = np.arange(int(outcomes.horizon * DAYS["year"] / cycle_days + 1e-9) + 1)
    years = np.minimum(cycle * cycle_days / DAYS["year"], outcomes.horizon)
    columns: dict[str, Any] = {
        "arm": arm,
        "cycle": cycle,
        "years": years,
        "discount_factor": (1 + outcomes.discount) ** -years,
    }
    for (model, own), curve in curves.items():
        if curve.population is not None and "general_population" not in columns:
            columns["general_population"] = curve.population.survival(years)
        if own == arm:
            relative = curve.survival(years * curve.year, relative=True)
            columns[model] = relative * columns.get("general_population", 1)
    return pd.DataFrame(columns)


def distinct_fits(fits: Fits) -> list[tuple[str, FittedModel]]:
    """Each fit once, with the arms that it covers."""
    return [
        (", ".join(fit.cohort.arms), fit)
        for (_, arm), fit in fits.items()
        if arm == fit.cohort.arms[0]
    ]


def parameters_table(fits: Fits) -> pd.DataFrame:
    """Every model's parameters."""
    tables = {(fit.name, arms): fit.to_frame() for arms, fit in distinct_fits(fits)}
    return (
        pd.concat(tables, names=["model", "arm"]).reset_index(level=[0, 1]).reset_index(drop=True)
    )


def lines_table(curves: Curves, ends: tuple[float, float]) -> pd.DataFrame:
    """Survival and hazard per year for plots: on a fine grid to the first end, then on to the second."""
    years = np.unique(np.concatenate([np.linspace(0, ends[0], 129)[1:], np.geomspace(*ends, 64)]))
    parts, population = [], None
    for (model, arm), curve in curves.items():
        (hazard,), (cumulative,) = curve.hazards(years * curve.year)
        parts.append((model, arm, hazard * curve.year, cumulative))
        population = curve.population
    if population is not None:
        parts += [
            ("general_population", arm, *population.hazards(years))
            for arm in dict.fromkeys(arm for _, arm in curves)
        ]
    columns = {
        name: np.repeat([part[i] for part in parts], len(years))
        for i, name in enumerate(("model", "arm"))
    }
    hazards, cumulatives = (np.ravel([part[i] for part in parts]) for i in (2, 3))
    return pd.DataFrame(
        {
            **columns,
            "years": np.tile(years, len(parts)),
            "hazard": hazards,
            "survival": np.exp(-cumulatives),
        }
    )


def agreement_table(models: pd.DataFrame) -> pd.DataFrame:
    """By arm, Spearman's correlation of each criterion with each error, and the best model by each."""
    rows = []
    for arm, table in models[models["ranked"]].groupby("arm", sort=False):
        row = {"arm": arm, "models": len(table)}
        correlations = table[["aic", "bic", "mae", "rmse"]].corr("spearman", min_periods=3)
        for criterion in ("aic", "bic"):
            for error in ("mae", "rmse"):
                row[f"spearman_{criterion}_{error}"] = correlations.loc[criterion, error]
        for measure in ("aic", "mae"):
            best = table.loc[table[measure].idxmin()]
            row |= {f"best_by_{measure}": best["model"], f"mae_of_best_by_{measure}": best["mae"]}
        rows.append(row)
    return pd.DataFrame(rows)
