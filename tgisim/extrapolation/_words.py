"""A sweep's findings and assumptions, in sentences."""

from collections.abc import Sequence

import pandas as pd

from tgisim.base.errors import listing
from tgisim.extrapolation._cohort import Cohort
from tgisim.extrapolation._outcomes import Outcomes
from tgisim.extrapolation._settings import Reporting, Screens


def findings(models: pd.DataFrame, agreement: pd.DataFrame | None) -> list[str]:
    """How many models stand in each arm, what they give, and how they fared in a back-test."""
    lines = []
    for arm, table in models.groupby("arm", sort=False):
        kept = table[table["ranked"] & table["plausible"]]
        text = (
            f"{table['converged'].sum()} of {len(table)} models converged; {table['ranked'].sum()} "
            f"are clear of boundaries and collapse, and {len(kept)} of those pass the screens."
        )
        if len(kept):
            survival, mean = kept["survival_5y"], kept["mean_survival_years"]
            text += (
                f" They put 5-year survival at {survival.min():.1%} to {survival.max():.1%}, and "
                f"mean survival at {mean.min():.2f} to {mean.max():.2f} years."
            )
        lines.append((arm, text))
    for row in () if agreement is None else agreement.itertuples():
        text = (
            f"In the back-test, {row.best_by_mae} is closest (MAE {row.mae_of_best_by_mae:.3f}), "
            f"and {row.best_by_aic} has the lowest AIC (MAE {row.mae_of_best_by_aic:.3f})."
        )
        if pd.notna(row.spearman_aic_mae):
            text += f" The rank correlation of AIC with MAE is {row.spearman_aic_mae:.2f}."
        lines.append((row.arm, text))
    return [f"Arm {arm}: " * (models["arm"].nunique() > 1) + text for arm, text in lines]


def assumptions(
    cohort: Cohort, arms: Sequence[str], outcomes: Outcomes, reporting: Reporting, screens: Screens
) -> list[str]:
    """What the figures rest on, starting with background mortality and the horizon."""
    floors = {"5-year survival": screens.survival_5y, "cure fraction": screens.cure_fraction}
    rules = [f"{name} at least {floor:g}" for name, floor in floors.items() if floor]
    rules += ["the excess hazard fades"] * screens.fading
    where = f" in arm {listing(screens.arms, 20)}" * bool(screens.arms)
    source = "bootstrap refits" if reporting.bootstrap else "normal draws of the parameters"
    lines = [
        f"Background mortality: {cohort.population_at(reporting.at)}. Survival is all-cause."
        if cohort.population
        else "No background mortality: a curve that levels off for life is implausible. Give an age.",
        f"Means run to {outcomes.horizon:.4g} years, and the restricted mean to "
        f"{outcomes.rmst:.4g}. Discounting is {100 * outcomes.discount:g}% a year.",
        f"Screens{where}: {listing(rules) or 'none set'}.",
        "No model is chosen: AIC and BIC measure fit within follow-up only.",
        f"95% intervals are from {reporting.draws:,} {source}.",
    ]
    if len(arms) > 1:
        how = "together, with a treatment effect" if len(cohort.arms) > 1 else "apart"
        lines.append(f"Arms are fitted {how}. In order, the control first: {listing(arms, 20)}.")
    if reporting.waning:
        start, end = reporting.waning
        lines.append(f"The hazard moves to the control's from year {start:g} to year {end:g}.")
    if cohort.levels:
        given = listing((f"{name} {value}" for name, value in reporting.at.items()), 20)
        lines.append(
            f"Curves are adjusted for {listing(cohort.levels, 20)}, and are means over the trial's "
            f"{len(cohort.values):,} patients{f', each given {given}' * bool(given)}."
        )
    return lines
