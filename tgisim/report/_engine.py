"""The reports of fits and campaigns."""

import numpy as np

from tgisim.campaign import SimulatedTrials
from tgisim.fitting import Fit
from tgisim.models import Model
from tgisim.report._page import Page, Section, page_of, with_audit
from tgisim.report._scenarios import scenario_section, screening_notes

_MOST_ANSWERS = 8


@page_of.register
def _fit(fit: Fit) -> Page:
    answer = [fit.verdict, *fit.notes]
    if fit.boundary:
        answer.append(f"At the end of their range: {', '.join(fit.boundary)}.")
    table = fit.to_frame()
    table.insert(3, "rse_percent", (100 * table["se"] / table["estimate"].abs()).round(1))
    table = table.drop(columns=[] if table["status"].any() else ["status"])
    sections = [Section("Estimates", "With standard errors and 95% intervals.", table=table)]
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
        drawn = np.ptp(trials.campaign.scenarios[name].protocol.values, axis=0).any()
        word = "assurance" if drawn else "power"
        for quantity, label in (
            ("success", word),
            ("shrinkage_30", "shrinkage of over 30% in"),
            ("survival_1y", "1-year survival"),
        ):
            if quantity in rows.index:
                mean, error = rows.loc[quantity, ["mean", "mc_se"]]
                parts.append(f"{label} {mean:.1%} (Monte Carlo SE {error:.2%})")
        if "hazard_ratio" in rows.index:
            parts.insert(1, f"median hazard ratio {rows.loc['hazard_ratio', 'median']:.3f}")
        answer += [f"{name}: {'; '.join(parts)}."] * bool(parts)
    if len(trials.scenarios) > _MOST_ANSWERS:
        answer.append(f"The other {len(trials.scenarios) - _MOST_ANSWERS:,} scenarios are below.")
    model = next(iter(trials.campaign.scenarios.values())).model
    text = "mc_se is the mean's Monte Carlo error. 95% of trials fall between lower and upper."
    sections = [
        Section("Main results", figure=trials.plot()),
        scenario_section(trials),
        Section("All results", text, table=summary.drop(columns="median_mc_se")),
        Section("The model of the first scenario", table=model.to_frame().drop(columns="fixed")),
    ]
    provenance = {name: trials.record[name] for name in ("seed", "precision", "device")}
    notes = [*screening_notes(trials), *_model_notes(model)]
    return Page("Simulated trials", [*answer, trials.headline], sections, notes, provenance)


def _model_notes(model: Model) -> list[str]:
    noted = model.to_frame().dropna(subset="note").groupby("note")["parameter"]
    return [f"{note[:1].upper()}{note[1:]}: {', '.join(names)}." for note, names in noted]
