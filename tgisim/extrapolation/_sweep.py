"""Fitting every model to a trial."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tgisim.base.errors import Problems
from tgisim.data import Patients, TrialData
from tgisim.extrapolation._cohort import as_patients, make_cohorts, matched_values
from tgisim.extrapolation._fitted import FittedModel
from tgisim.extrapolation._forms import PARAMETRIC, Spline, form_of, model_names
from tgisim.extrapolation._life_table import LifeTable
from tgisim.extrapolation._population import Population
from tgisim.extrapolation._results.sweep import Extrapolation
from tgisim.extrapolation._search import fit_parametric
from tgisim.extrapolation._settings import Reporting, Screens, plan_outcomes
from tgisim.extrapolation._splines import fit_spline
from tgisim.io import Source


def extrapolate(
    data: Patients | TrialData,
    *,
    models: Sequence[str] | str = "all",
    age: float | str | None = None,
    male: float | str | None = None,
    life_table: LifeTable | Source | None = None,
    mortality_ratio: float = 1.0,
    treatment_effect: bool = False,
    covariates: Sequence[str] | str = (),
    weights: str | None = None,
    screens: Screens | None = None,
    reporting: Reporting | None = None,
) -> Extrapolation:
    """Fit survival models, and carry each forward over a lifetime.

    Parameters
    ----------
    models
        Names of models, or of groups: "all" (the 48), "standard", "cure", "spline", "mixture"
        and "nonmixture". A spline may have up to 10 inner knots, as in "spline_odds_4".
    age, male
        The cohort's age in years and share of men (by default a half), or the columns that hold
        each patient's. With an age, the models describe the excess over background mortality.
    life_table, mortality_ratio
        The background mortality, by default that of the US in 2018, and a ratio that multiplies it.
        The table is one from `read_life_table`, or a file that it reads without options.
    treatment_effect
        Fit the arms together, with the arm as a covariate. By default each is fitted apart.
    covariates
        Columns or expressions. They act on each scale or rate, on a cure fraction or a mixture's
        share, and on a spline's intercept. Each arm's curve is then the mean of the curves that all
        the trial's patients would have in that arm.
    weights
        A column with the number of patients that each row stands for.
    """
    names, patients = model_names(models), as_patients(data, weights)
    reporting, population = reporting or Reporting(), None
    problems = Problems()
    problems.require(
        age is not None or (male is None and life_table is None and mortality_ratio == 1),
        "A share of men, a life table or a mortality ratio needs an age too.",
    )
    problems.require(
        all(x is None or np.ndim(x) == 0 for x in (age, male)),
        "Give age and male each as one number, or a column's name.",
    )
    problems.raise_if_any()
    given: dict[str, Any] = {"age": age, "male": 0.5 if male is None else male}
    matched = {role: value for role, value in given.items() if isinstance(value, str)}
    if age is not None:
        given |= matched_values(patients.table, matched)
        population = Population(**given, life_table=life_table, mortality_ratio=mortality_ratio)
    covariates = [covariates] if isinstance(covariates, str) else list(dict.fromkeys(covariates))
    cohorts = make_cohorts(patients, covariates, treatment_effect, population, matched)
    screens = screens or Screens()
    outcomes = plan_outcomes(cohorts[0], patients, reporting, screens)

    fits: dict[tuple[str, str], FittedModel] = {}
    for cohort in cohorts:
        solutions = fit_parametric(
            [name for name in names if name in PARAMETRIC], cohort.sample, cohort.terms
        )
        for name in names:
            if isinstance(form := form_of(name), Spline):
                solutions[name] = fit_spline(form, cohort.sample, cohort.terms)
        for arm in cohort.arms:
            fits |= {(name, arm): FittedModel(name, solutions[name], cohort) for name in names}
    return Extrapolation(fits, patients, outcomes, reporting, screens)
