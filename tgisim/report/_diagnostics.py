"""The reports of checks, bootstraps, searches, predictions and a first look."""

from tgisim.diagnostics import (
    Bootstrap,
    Check,
    FirstLook,
    Forest,
    Prediction,
    Profile,
    Selection,
    VisualCheck,
    covariate_effects,
)
from tgisim.report._page import Page, Section, page_of

_DIAGNOSTICS = {
    "scans": (
        "Residuals of the scans",
        "Residuals should scatter evenly about 0; the line joins their means. The NPDE should be "
        "standard normal.",
    ),
    "patients": (
        "Individual fits",
        "The worst-fitted patients come first, then a spread of others.",
    ),
    "covariates": (
        "Random effects against covariates",
        "The strongest associations, with martingale residuals too. The p-values are not adjusted.",
    ),
    "events": ("Residuals of the events", "The Cox-Snell plot should follow the line of identity."),
}
_LOOKS = {
    "spider": "Change in size",
    "waterfall": "Best change up to progression",
    "survival": "Survival",
    "response": "Survival by best response, from a landmark",
}
_CONTRASTS = "A number's 5th and 95th percentiles are each set against its median."


@page_of.register
def _visual_check(result: VisualCheck) -> Page:
    text = "Under a right model, about 95% of the observed points fall inside their bands."
    sections = [
        Section("Visual predictive checks", text, result.plot(), result.coverage.reset_index())
    ]
    provenance = {"replicates": result.replicates}
    return Page("Model checks", result.answer, sections, result.assumptions, provenance)


@page_of.register
def _check(result: Check) -> Page:
    page = _visual_check(result.vpc)
    kinds = result.diagnostics.plots if result.diagnostics else []
    return page._replace(
        answer=result.answer,
        sections=[*page.sections, *(Section(*_DIAGNOSTICS[k], result.plot(k)) for k in kinds)],
        provenance={**page.provenance, "seed": result.seed},
    )


def _forest_sections(forest: Forest) -> list[Section]:
    if not len(forest.table):
        return []
    return [Section("Covariate effects", _CONTRASTS, forest.plot(), forest.table)]


@page_of.register
def _forest(result: Forest) -> Page:
    return Page("Covariate effects", result.answer, _forest_sections(result), [], {})


@page_of.register
def _bootstrap(result: Bootstrap) -> Page:
    sections = [Section("Errors and 95% percentile intervals", table=result.summary())]
    if len(result.draws()) > 1:
        sections.append(Section("The refits", figure=result.plot()))
        sections += _forest_sections(covariate_effects(result))
    if len(result.failures):
        sections.append(Section("Failed refits", table=result.failures))
    within = f" within {', '.join(result.strata)}" if result.strata else ""
    assumptions = [f"Patients are resampled whole{within}. Each refit starts from the estimates."]
    return Page("Bootstrap", result.answer, sections, assumptions, {"seed": result.seed})


@page_of.register
def _profile(result: Profile) -> Page:
    sections = [Section("Profiles", figure=result.plot(), table=result.intervals)]
    return Page("Profile likelihood", result.answer, sections, [], {})


@page_of.register
def _selection(result: Selection) -> Page:
    text = "mc_se is the statistic's Monte Carlo error. A test without one is from scores alone."
    sections = [
        Section("The steps that changed the model", table=result.moves),
        *_forest_sections(result.forest),
        Section("The first and the final model", table=result.tables()[2]),
        Section("The final estimates", result.fit.verdict, table=result.fit.to_frame()),
        Section("Every test", text, table=result.steps),
    ]
    assumptions = [
        "The final intervals ignore the search, so they are too narrow for weak effects."
    ]
    return Page(
        "Covariate selection", result.answer, sections, assumptions, {"method": result.method}
    )


@page_of.register
def _prediction(result: Prediction) -> Page:
    sections = [Section("The first patients", figure=result.plot())]
    return Page("Individual predictions", result.answer, sections, [], {})


@page_of.register
def _first_look(result: FirstLook) -> Page:
    sections = [Section(_LOOKS[kind], figure=result.plot(kind)) for kind in result.plots]
    sections.append(Section("Baseline characteristics", table=result.baseline))
    assumptions = ["Responses follow RECIST 1.1, from the sum of the sizes."]
    return Page("A first look", result.answer, sections, assumptions, {})
