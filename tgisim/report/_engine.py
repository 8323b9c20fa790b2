"""The reports of survival analyses, fits and campaigns."""

import math

from tgisim.campaign import SimulatedTrials
from tgisim.fitting import Fit
from tgisim.models import Model
from tgisim.report._page import Page, Section, page_of, with_audit
from tgisim.survival import SurvivalAnalysis

_MOST_ANSWERS = 8


@page_of.register
def _survival(result: SurvivalAnalysis) -> Page:
    control, unit = result.arms.index[0], result.time_unit
    answer = [
        f"{arm} against {control}: hazard ratio {row.hazard_ratio:.2f} (95% interval {row.lower:.2f} "
        f"to {row.upper:.2f}); two-sided log-rank p = {row.logrank_p:.2g}."
        for arm, row in result.comparisons.iterrows()
    ]
    medians = (
        f"{'not reached' if math.isinf(m) else f'{m:.4g}'} ({arm})"
        for arm, m in result.arms["median"].items()
    )
    answer.append(f"Median survival in {unit}s: {', '.join(medians)}.")
    sections = [
        Section("Survival", figure=result.plot()),
        Section(
            "By arm",
            f"The restricted mean (rmst) is up to {result.rmst_time:g} {unit}s.",
            table=result.arms.reset_index(),
        ),
    ]
    if len(result.comparisons):
        sections.append(Section("Against the control", table=result.comparisons.reset_index()))
    strata = f"Stratified by {', '.join(result.strata)}." if result.strata else "Not stratified."
    return Page(
        "Survival analysis", answer, sections, [strata], {"patients": result.arms["patients"].sum()}
    )


@page_of.register
def _fit(fit: Fit) -> Page:
    answer = [fit.verdict, *fit.notes]
    if fit.boundary:
        answer.append(f"At the end of their range: {', '.join(fit.boundary)}.")
    sections = [
        Section("Estimates", "With standard errors and 95% intervals.", table=fit.to_frame())
    ]
    if fit.converged:
        sections.append(Section("Fit to the scans", figure=fit.plot()))
    if len(fit.shrinkage):
        text = "Above about 0.3, individual estimates say more about the population than about the patient."
        sections.append(
            Section("Shrinkage", text, table=fit.shrinkage.rename_axis("parameter").reset_index())
        )
    assumptions = [f"Sizes are in mm and times in {fit.data.time_unit}s.", *_model_notes(fit.model)]
    if fit.route != "joint":
        assumptions.append("The hazards' errors take the individual curves as known.")
    provenance = {"standard errors": fit.standard_errors, "seed": fit.seed, "device": fit.device}
    return with_audit(Page("Model fit", answer, sections, assumptions, provenance), fit.data)


@page_of.register
def _campaign(trials: SimulatedTrials) -> Page:
    summary, answer = trials.summary(), []
    for name, rows in list(summary.groupby("scenario", sort=False))[:_MOST_ANSWERS]:
        rows, parts = rows.set_index("quantity"), []
        word = "assurance" if trials.campaign.scenarios[name].uncertain else "power"
        for quantity, label in (
            ("success", word),
            ("shrinkage_30", "shrinkage over 30%"),
            ("survival_1y", "1-year survival"),
        ):
            if quantity in rows.index:
                mean, error = rows.loc[quantity, ["mean", "mc_se"]]
                parts.append(f"{label} {mean:.1%} (Monte Carlo SE {error:.2%})")
        if "hazard_ratio" in rows.index:
            parts.insert(1, f"median hazard ratio {rows.loc['hazard_ratio', 'median']:.3f}")
        answer += [f"{name}: {'; '.join(parts)}."] * bool(parts)
    model = next(iter(trials.campaign.scenarios.values())).model
    text = "mc_se is the mean's Monte Carlo error. 95% of trials fall between lower and upper."
    sections = [
        Section("Main results", figure=trials.plot()),
        Section("All results", text, table=summary),
        Section(
            "Patients in the pool who support each scenario", table=trials.overview().iloc[:, :5]
        ),
        Section("The model of the first scenario", table=model.to_frame().drop(columns="fixed")),
    ]
    provenance = {name: trials.record[name] for name in ("seed", "precision", "device")}
    return Page(
        "Simulated trials", [*answer, trials.headline], sections, _model_notes(model), provenance
    )


def _model_notes(model: Model) -> list[str]:
    noted = model.to_frame().dropna(subset="note").groupby("note")["parameter"]
    return [f"{note[:1].upper()}{note[1:]}: {', '.join(names)}." for note, names in noted]
