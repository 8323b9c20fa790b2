"""The reports of prognostic scores and of hyperprogression."""

from tgisim.prognostic import Hyperprogression, Nomogram, Prognosis, Validation
from tgisim.report._page import Page, Section, page_of

_SURVIVAL_COLUMNS = [
    "status",
    "patients",
    "events",
    "median",
    "hazard_ratio",
    "lower",
    "upper",
    "logrank_p",
]


@page_of.register
def _prognosis(result: Prognosis) -> Page:
    score, settings, first = result.score, result.settings, result.internal.iloc[0]
    model = f"{'Cox' if score.baseline else 'Logistic'} model"
    lasso = settings["penalty"] != "none"
    answer = [
        f"{model}{', by adaptive lasso,' * lasso} with {len(score.terms)} of "
        f"{len(result.univariate)} candidate variables.",
        *(f"{name.capitalize()}: {each.headline}" for name, each in result.cohorts.items()),
    ]
    method = result.intervals
    method += " The last column is the share of them that kept the term." * bool(
        "selected" in result.coefficients and result.coefficients["selected"].notna().any()
    )
    references = [f"{t.expression}: {t.levels[0]}" for t in score.terms if t.levels]
    method += f" Reference levels are {'; '.join(references)}." * bool(references)
    sections = [
        *_nomogram_sections(result.nomogram)[:1],
        Section(
            "Coefficients",
            method,
            result.plot("coefficients"),
            result.summary(),
        ),
    ]
    if result.resamples is not None:
        answer.insert(2, f"Corrected for optimism, that is {first.corrected:.3f}.")
        text = (
            f"All of development was repeated on {settings['bootstrap']:,} resamples. Of those, "
            f"{result.resamples.failed:,} could not be fitted and are left out, and "
            f"{result.resamples.separated:,} had a term with separation."
        )
        sections.append(Section("Internal validation", text, table=result.internal))
    for name, cohort in reversed(list(result.cohorts.items())):
        sections += _cohort_sections(cohort, f"{name.capitalize()} cohort: ")
    screen = settings["screen"]
    text = (
        f"Variables with p below {screen:g} were kept."
        if screen
        else "No variable was screened out."
    )
    sections += [
        *(Section(f"Patients by {name}", table=table) for name, table in result.baseline.items()),
        Section("One variable at a time", text, table=result.univariate),
        *_nomogram_sections(result.nomogram)[1:],
    ]
    notes = [*result.notes, *score.notes, "Figures in the training cohort flatter the score."]
    return Page(score.title, answer, sections, notes, {"seed": settings["seed"]})


@page_of.register
def _validation(result: Validation) -> Page:
    sections = [*_cohort_sections(result, ""), *_nomogram_sections(Nomogram(result.score))]
    return Page(result.score.title, [result.headline], sections, result.score.notes, {})


@page_of.register
def _nomogram(result: Nomogram) -> Page:
    score = result.score
    sections = [*_nomogram_sections(result), Section("Coefficients", table=score.to_frame())]
    return Page(score.title, score.notes[:1], sections, score.notes[1:], {})


@page_of.register
def _hyperprogression(result: Hyperprogression) -> Page:
    summary = result.summary()
    answer = [
        f"{row.definition}: {row.counted_yes:,} of {row.counted:,} patients who can be judged"
        + (f" ({row.share:.1%})." if row.counted else ".")
        for row in summary.itertuples()
    ]
    sections = [
        Section("Definitions", table=summary.assign(rule=list(result.rules.values()))),
        Section("Growth before and on treatment", figure=result.plot()),
        Section("Agreement", "Among patients who are evaluable by both.", table=result.agreement()),
    ]
    if survivals := result.survivals():
        name, survival = next(iter(survivals.items()))
        text = f"By {name}, from when each patient's status is known."
        table = survival.to_frame().rename(columns={"arm": "status"})
        sections.append(Section("Survival", text, survival.plot(), table[_SURVIVAL_COLUMNS]))
    return Page(
        "Hyperprogression", answer, sections, result.notes, {"patients": len(result.status)}
    )


def _nomogram_sections(nomogram: Nomogram) -> list[Section]:
    if not nomogram.score.terms:
        return []
    text = "Read each variable's points off the top line, add them up, and go down from the total."
    return [
        Section("Nomogram", text, nomogram.plot()),
        Section("Effects", figure=nomogram.plot("effects")),
        Section("Points", table=nomogram.to_frame().round(1)),
    ]


def _cohort_sections(cohort: Validation, prefix: str) -> list[Section]:
    tables = {name: table.dropna(axis=1, how="all") for name, table in cohort.tables().items()}
    cuts = ", ".join(f"{cut:.4g}" for cut in cohort.score.cuts)
    curves = None if cohort.survival is None else cohort.plot("survival")
    sections = [
        Section("measures", table=tables["measures"]),
        Section("calibration", figure=cohort.plot(), table=tables["hosmer_lemeshow"]),
        Section("ROC curve and cutoffs", figure=cohort.plot("roc"), table=tables["cutoffs"]),
        Section("decision curve", figure=cohort.plot("decision")),
        Section(
            "risk groups",
            f"Groups begin at scores of {cuts}." * bool(cuts),
            curves,
            tables["groups"],
        ),
    ]
    return [
        each._replace(heading=(text := prefix + each.heading)[0].upper() + text[1:])
        for each in sections
    ]
