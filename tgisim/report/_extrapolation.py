"""The reports of extrapolations, reconstructions and rehearsals."""

import pandas as pd

from tgisim.extrapolation import Extrapolation, Reconstruction, Rehearsal
from tgisim.report._page import Page, Section, page_of

_SURVIVAL = {
    "survival_5y": "5-year survival",
    "cure_fraction": "cure fraction",
}
_LIFE_YEARS = {
    "mean_survival_years": "mean",
    "discounted_life_years": "discounted",
    "discounted_life_years_gain": "gained, discounted",
}


@page_of.register
def _extrapolation(result: Extrapolation) -> Page:
    models, estimates, sections = result.to_frame(), result.estimates(), []
    for arm in result.arms:
        suffix, own = f": arm {arm}" * (len(result.arms) > 1), models[models["arm"] == arm]
        text = "The smoothed observed hazard is in black, with its 95% band."
        sections.append(Section(f"Survival and hazard{suffix}", text, figure=result.plot(arm)))
        kept = own["ranked"] & own["plausible"]
        fit = own.filter(["model", "aic", "bic", "mae"])
        fit = fit.assign(**{n: fit[n].map("{:.1f}".format, "ignore") for n in ("aic", "bic")})
        if kept.any():
            for heading, table, names in (
                ("Models to choose from", fit, _SURVIVAL),
                ("Their life-years", fit[["model"]], _LIFE_YEARS),
            ):
                cells = _with_intervals(estimates[estimates["arm"] == arm], names)
                table = table[kept].join(cells, on="model")
                sections.append(Section(heading + suffix, "With 95% intervals.", table=table))
        if not kept.all():
            reasons = (own["note"] + "; " + own["implausible_because"]).str.strip("; ")
            table = fit.assign(mean_years=own["mean_survival_years"], reason=reasons)[~kept]
            sections.append(Section(f"Models set aside{suffix}", table=table.drop(columns="bic")))
    text = "Models that fit the data equally well can differ widely beyond it."
    sections.append(Section("Fit against extrapolation", text, figure=result.plot_choice()))
    text = "A straight line suggests a Weibull hazard, and parallel lines proportional hazards."
    sections.append(Section("Log cumulative hazard", text, figure=result.plot_cumulative_hazard()))
    provenance = {"patients": len(result.patients.table), "seed": result.reporting.seed}
    return Page(
        "Survival extrapolation", result.findings(), sections, result.assumptions(), provenance
    )


def _with_intervals(estimates: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    rows = estimates[estimates["quantity"].isin(list(names))]
    cells = [
        f"{row.estimate:.2f}" + f" ({row.lower:.2f} to {row.upper:.2f})" * bool(pd.notna(row.lower))
        for row in rows.itertuples()
    ]
    table = rows.assign(cell=cells).pivot(index="model", columns="quantity", values="cell")
    return table[[name for name in names if name in table]].rename(columns=names)


@page_of.register
def _reconstruction(result: Reconstruction) -> Page:
    answer = [
        f"{arm}: {row.patients:,.0f} patients and {row.events:,.0f} events, within {row.mean_gap:.4f} of the "
        f"curve on average and {row.largest_gap:.3f} at most."
        for arm, row in result.arms.iterrows()
    ]
    sections = [
        Section("Overlay", figure=result.plot()),
        Section("Numbers at risk", table=result.at_risk),
        Section(
            "To compare with the publication",
            table=result.survival.to_frame().iloc[:, :9].dropna(axis=1, how="all"),
        ),
    ]
    notes = [
        *result.notes,
        "These are pseudo-patients: they have no covariates and cannot be followed across cuts.",
    ]
    return Page("Reconstructed patients", answer, sections, notes, {"method": "Guyot et al. 2012"})


@page_of.register
def _rehearsal(result: Rehearsal) -> Page:
    summary = result.to_frame()
    answer = [
        f"Arm {row.arm}: {row.model} is closest on average (MAE {row.mae:.3f}, Monte Carlo SE "
        f"{row.mae_mc_se:.3f}), and is usable in {row.usable:.0%} of trials."
        for row in summary.dropna(subset="mae").groupby("arm").head(1).itertuples()
    ]
    sections = [
        Section("Error against the whole follow-up", figure=result.plot()),
        Section("By group", table=result.to_frame("group")),
        Section("By model", table=summary),
    ]
    notes = [*result.notes, "Errors are means over the fits that were ranked and plausible."]
    return Page(
        "Extrapolation of simulated trials",
        answer,
        sections,
        notes,
        {"trials": result.trials["trial"].nunique()},
    )
