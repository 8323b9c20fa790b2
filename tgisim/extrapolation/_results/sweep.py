"""The result of a sweep of models."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError, unknown
from tgisim.data import Patients, TrialData, convert_time
from tgisim.extrapolation import _saved, _tables, _words
from tgisim.extrapolation._cohort import Cohort, as_patients, choose_arm
from tgisim.extrapolation._curve import SurvivalCurve
from tgisim.extrapolation._fitted import FittedModel
from tgisim.extrapolation._forms import model_names
from tgisim.extrapolation._observed import (
    later_curves,
    prediction_errors,
    smoothed_hazard,
)
from tgisim.extrapolation._outcomes import Outcomes
from tgisim.extrapolation._population import Population
from tgisim.extrapolation._settings import Reporting, Screens, plan_outcomes
from tgisim.extrapolation._workbook import workbook_sheets
from tgisim.io import claim_folder, write_csv, write_json, write_workbook
from tgisim.survival import analyse_survival

FILES = ("models.csv", "estimates.csv", "parameters.csv", "survival.csv", "extrapolation.xlsx")


@final
@dataclass(frozen=True, eq=False, repr=False)
class Extrapolation(AbstractShown):
    """Every model that was asked for, in every arm. It chooses none of them.

    Every survival, hazard and mean is all-cause unless its name says otherwise.
    """

    fits: _tables.Fits
    patients: Patients
    outcomes: Outcomes
    reporting: Reporting
    screens: Screens
    later: pd.DataFrame | None = None
    """The Kaplan-Meier curves of a later cut, after `back_test`."""

    def _parts(self) -> Parts:
        table = _tables.overview_table(self._models)
        by_arm = (table[self._models["arm"] == arm] for arm in self.arms)
        return [*by_arm, *self.findings(), *self.assumptions()]

    @property
    def arms(self) -> tuple[str, ...]:
        """The arms' labels, the control first; "all" if the data had none."""
        return self.patients.arms

    @property
    def population(self) -> Population | None:
        """The general population behind the curves, if there is background mortality."""
        return self._cohort.population_at(self.reporting.at)

    def replace(self, *, screens: Screens | None = None, **changes: Any) -> "Extrapolation":
        """The same fits in another scenario: with other screens, or other fields of `Reporting`."""
        known = [each.name for each in dataclasses.fields(Reporting)]
        if odd := [unknown("setting", name, known) for name in changes if name not in known]:
            raise InputError(*odd)
        reporting, screens = dataclasses.replace(self.reporting, **changes), screens or self.screens
        outcomes = plan_outcomes(self._cohort, self.patients, reporting, screens)
        return dataclasses.replace(self, outcomes=outcomes, reporting=reporting, screens=screens)

    def fit(self, model: str, arm: object = None) -> FittedModel:
        """One model's parameters, covariance and bootstrap."""
        names = dict.fromkeys(name for name, _ in self.fits)
        if model not in names:
            raise InputError(unknown("fitted model", model, names))
        first = self.fits[model, self.arms[0]]
        shared = arm is None and len(first.cohort.arms) > 1
        return first if shared else self.fits[model, choose_arm(arm, self.arms)]

    def curve(self, model: str, arm: object = None) -> SurvivalCurve:
        """One model's curve in an arm, as it is reported: over the patients, with any waning."""
        fit, label = self.fit(model, arm), choose_arm(arm, self.arms)
        if (model, label) not in self._curves:
            raise InputError(
                f"{model} has no curve: {fit.solution.note or 'the control has none to wane towards'}."
            )
        return self._curves[model, label]

    def to_frame(self) -> pd.DataFrame:
        """One row for each model and arm: the content of `models.csv`."""
        return self._models.copy()

    def shortlist(self) -> pd.DataFrame:
        """The rows that are ranked and plausible; after a back-test, the most accurate first."""
        table = self._models[self._models["ranked"] & self._models["plausible"]]
        return (table.sort_values(["arm", "mae"]) if "mae" in table else table).reset_index(
            drop=True
        )

    def estimates(self) -> pd.DataFrame:
        """`model`, `arm`, `quantity`, `estimate` and a 95% interval, which a labelled fit lacks.

        A quantity that ends in `_gain` is the arm's value less the control's.
        """
        return self._estimates.copy()

    def parameters(self) -> pd.DataFrame:
        """Every model's parameters, with intervals."""
        return _tables.parameters_table(self.fits)

    def cycles(self, arm: object = None) -> pd.DataFrame:
        """An arm's survival at the start of each cycle, with a column for each model."""
        return _tables.cycles_table(
            self._curves, choose_arm(arm, self.arms), self.outcomes, self.reporting.cycle_days
        )

    def observed_hazard(self, arm: object = None) -> pd.DataFrame:
        """An arm's smoothed all-cause hazard, per unit of time, with a 95% band."""
        own = self.patients.table[self.patients.table["arm"] == choose_arm(arm, self.arms)]
        return smoothed_hazard(own["time"].to_numpy(float), own["event"].to_numpy(bool))

    def back_test(
        self, later: Patients | TrialData, *, weights: str | None = None
    ) -> "Extrapolation":
        """This result with `mae`, `rmse` and `mae_beyond`, against a later cut's Kaplan-Meier curves."""
        steps = later_curves(self._steps, as_patients(later, weights), self.patients.time_unit)
        return dataclasses.replace(self, later=steps)

    def agreement(self) -> pd.DataFrame:
        """By arm, how closely AIC and BIC track the back-test's errors among the ranked models."""
        if self.later is None:
            raise InputError("This needs a later data cut: call back_test first.")
        return _tables.agreement_table(self._models)

    def findings(self) -> list[str]:
        """The result in a few sentences."""
        return _words.findings(self._models, None if self.later is None else self.agreement())

    def assumptions(self) -> list[str]:
        """What the figures rest on."""
        return _words.assumptions(
            self._cohort, self.arms, self.outcomes, self.reporting, self.screens
        )

    def plot(self, arm: object = None, *, models: Sequence[str] | str | None = None) -> Any:
        """Survival and hazard against the data, as a matplotlib figure. By default, the first arm's."""
        from tgisim.plots import extrapolation

        label = self.arms[0] if arm is None else choose_arm(arm, self.arms)
        table = self._models[self._models["arm"] == label]
        if models is not None:
            table = table[
                table["model"].isin([self.fit(name, label).name for name in model_names(models)])
            ]
        year = convert_time(1, "year", self.patients.time_unit)
        cuts = [
            t[t["arm"] == label].assign(years=lambda t: t["time"] / year)
            for t in (self._steps, self.later)
            if t is not None
        ]
        ends = sorted([cuts[-1]["years"].max(), self.outcomes.horizon])
        lines = _tables.lines_table(
            {k: c for k, c in self._curves.items() if k[1] == label}, (ends[0], ends[1])
        )
        observed = self.observed_hazard(label)
        observed = (observed * year).assign(years=observed["time"] / year)
        return extrapolation.curves(table, lines, cuts, observed)

    def plot_choice(self) -> Any:
        """Mean survival, and any back-test error, against AIC."""
        from tgisim.plots import extrapolation

        return extrapolation.choice(self._models[self._models["ranked"]])

    def plot_cumulative_hazard(self) -> Any:
        """The log-cumulative-hazard plot: straight for a Weibull, parallel under proportional hazards."""
        from tgisim.plots import extrapolation

        steps = self._steps[(self._steps["survival"] > 0) & (self._steps["survival"] < 1)]
        return extrapolation.cumulative_hazard(
            steps.assign(cumulative=-np.log(steps["survival"])), self.patients.time_unit
        )

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the tables, the workbook, and the curves for `load_curve`."""
        folder = Path(folder)
        claim_folder(folder, _saved.MARKER, FILES)
        cycles = {
            f"Survival {number}": self.cycles(arm) for number, arm in enumerate(self.arms, start=1)
        }
        tables = self._models, self._estimates, self.parameters(), pd.concat(cycles.values())
        content = {
            "format": _saved.FORMAT,
            "time_unit": self.patients.time_unit,
            "arms": self.arms,
            "assumptions": self.assumptions(),
            "agreement": None if self.later is None else self.agreement().to_dict("records"),
            "population": self.population and self.population.to_dict(),
            "curves": _saved.saved_curves(self._curves),
        }
        write_json(folder / _saved.MARKER, content)
        for name, table in zip(FILES, tables, strict=False):
            write_csv(folder / name, table)
        sheets = {"Models": self._models, "Estimates": self._estimates, **cycles}
        write_workbook(folder / FILES[-1], workbook_sheets(self.assumptions(), sheets, self.fits))

    @property
    def _cohort(self) -> Cohort:
        return next(iter(self.fits.values())).cohort

    @functools.cached_property
    def _curves(self) -> _tables.Curves:
        return _tables.curves_of(self.fits, self.reporting)

    @functools.cached_property
    def _steps(self) -> pd.DataFrame:
        return analyse_survival(self.patients).curves

    @functools.cached_property
    def _estimates(self) -> pd.DataFrame:
        return _tables.estimates_table(self.fits, self._models, self.outcomes, self.reporting)

    @functools.cached_property
    def _models(self) -> pd.DataFrame:
        table = _tables.models_table(
            self.fits, self._curves, self.outcomes, self.screens, bool(self.reporting.waning)
        )
        if self.later is None:
            return table
        steps, ends = (
            dict(list(self.later.groupby("arm"))),
            self.patients.table.groupby("arm")["time"].max(),
        )
        errors = [
            prediction_errors(self._curves[key], steps[key[1]], ends[key[1]])
            if key in self._curves
            else {}
            for key in self.fits
        ]
        return table.join(pd.DataFrame(errors, columns=["mae", "rmse", "mae_beyond"], dtype=float))
