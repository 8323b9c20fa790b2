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

from tgisim.base.errors import InputError, listing, unknown
from tgisim.data import Patients, TrialData, convert_time
from tgisim.extrapolation import _saved, _tables
from tgisim.extrapolation._cohort import as_patients, choose_arm
from tgisim.extrapolation._curve import SurvivalCurve
from tgisim.extrapolation._fitted import FittedModel
from tgisim.extrapolation._forms import model_names
from tgisim.extrapolation._observed import (
    prediction_errors,
    rank_correlation,
    smoothed_hazard,
    survival_at,
)
from tgisim.extrapolation._outcomes import Outcomes
from tgisim.extrapolation._population import Population
from tgisim.extrapolation._settings import Reporting, Screens
from tgisim.extrapolation._workbook import write_workbook
from tgisim.io import claim_folder, write_csv, write_json
from tgisim.survival import analyse_survival

FILES = ("models.csv", "estimates.csv", "parameters.csv", "survival.csv", "extrapolation.xlsx")
_LARGEST_GAP = 0.2


@final
@dataclass(frozen=True, eq=False, repr=False)
class Extrapolation:
    """Every model that was asked for, in every arm. It chooses none of them.

    Every survival, hazard and mean is all-cause unless its name says otherwise.
    """

    fits: _tables.Fits
    patients: Patients
    population: Population | None
    outcomes: Outcomes
    reporting: Reporting
    screens: Screens
    later: pd.DataFrame | None = None
    """The Kaplan-Meier curves of a later cut, after `back_test`."""

    def __repr__(self) -> str:
        table = self.to_frame()
        status = np.select(
            [~table["converged"], table["collapsed"], ~table["ranked"], ~table["plausible"]],
            ["failed", "collapsed", "boundary", "implausible"],
            "",
        )
        columns = ["arm"] * (len(self.arms) > 1) + [
            "model",
            "aic",
            "survival_5y",
            "mean_survival_years",
        ]
        shown = table[columns + ["mae"] * ("mae" in table)].assign(label=status)
        text = shown.to_string(
            index=False,
            float_format="{:.3f}".format,
            formatters={"aic": "{:.1f}".format},
            na_rep="",
        )
        return "\n".join([text, "", *self.findings(), *self.assumptions()[:2]])

    @property
    def arms(self) -> tuple[str, ...]:
        """The arms' labels, the control first; "all" if the data had none."""
        return self.patients.arms

    def fit(self, model: str, arm: object = None) -> FittedModel:
        """One model's parameters, covariance and bootstrap."""
        names = dict.fromkeys(name for name, _ in self.fits)
        if model not in names:
            raise InputError(unknown("fitted model", model, names))
        return self.fits[
            model,
            choose_arm(
                arm,
                self.fits[model, self.arms[0]].cohort.arms[:1]
                if self._together and arm is None
                else self.arms,
            ),
        ]

    def curve(self, model: str, arm: object = None) -> SurvivalCurve:
        """One model's curve in an arm, as it is reported: at the chosen covariates, with any waning."""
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

    def back_test(self, later: Patients | TrialData) -> "Extrapolation":
        """This result with `mae`, `rmse` and `mae_beyond`, against a later cut's Kaplan-Meier curves."""
        cut = as_patients(later)
        if len(cut.arms) == len(self.arms) == 1:
            cut = Patients(cut.table.assign(arm=self.arms[0]), self.arms, cut.time_unit)
        if missing := [arm for arm in self.arms if arm not in cut.arms]:
            raise InputError(
                f"The later cut has no arm {listing(missing)}. Its arms are {listing(cut.arms)}."
            )
        steps = analyse_survival(cut).curves
        steps["time"] *= convert_time(1, cut.time_unit, self.patients.time_unit)
        for arm in self.arms:
            old, new = (table[table["arm"] == arm] for table in (self._steps, steps))
            if new["time"].max() <= old["time"].max() or not new["events"].any():
                raise InputError(
                    f"In arm {arm}, the later cut has {new['events'].sum()} events and runs to {new['time'].max():.4g} "
                    f"{self.patients.time_unit}s, and the fitted one to {old['time'].max():.4g}. It needs events and "
                    "a longer follow-up. Check the files' order and time units."
                )
            sure = old[old["at_risk"] >= max(30, old["at_risk"].max() / 3)]
            gap = np.abs(
                survival_at(new, sure["time"].to_numpy()) - sure["survival"].to_numpy()
            ).max(initial=0)
            if gap > _LARGEST_GAP:
                raise InputError(
                    f"In arm {arm}, the two cuts' survival differs by {gap:.2f} early in follow-up. "
                    "Check that they are the same endpoint, in the same time unit."
                )
        return dataclasses.replace(self, later=steps)

    def agreement(self) -> pd.DataFrame:
        """By arm, how closely AIC and BIC track the back-test's errors among the ranked models."""
        if self.later is None:
            raise InputError("This needs a later data cut: call back_test first.")
        rows = []
        for arm, table in self._models[self._models["ranked"]].groupby("arm", sort=False):
            row = {"arm": arm, "models": len(table)}
            for criterion in ("aic", "bic"):
                row |= {
                    f"spearman_{criterion}_{error}": rank_correlation(
                        table[criterion], table[error]
                    )
                    for error in ("mae", "rmse")
                }
            for measure in ("aic", "mae"):
                best = table.loc[table[measure].idxmin()]
                row |= {
                    f"best_by_{measure}": best["model"],
                    f"mae_of_best_by_{measure}": best["mae"],
                }
            rows.append(row)
        return pd.DataFrame(rows)

    def findings(self) -> list[str]:
        """The result in a few sentences."""
        lines, shortlist = [], self.shortlist()
        for arm, table in self._models.groupby("arm", sort=False):
            kept = shortlist[shortlist["arm"] == arm]
            text = (
                f"{table['converged'].sum()} of {len(table)} models converged; {table['ranked'].sum()} are clear "
                f"of boundaries and collapse, and {len(kept)} of those pass the screens."
            )
            if len(kept):
                low, high = (
                    kept[["survival_5y", "mean_survival_years"]].agg(["min", "max"]).to_numpy()
                )
                text += f" They put 5-year survival at {low[0]:.1%} to {high[0]:.1%}, and mean survival at {low[1]:.2f} to {high[1]:.2f} years."
            lines.append(f"Arm {arm}: {text}" if len(self.arms) > 1 else text)
        for row in self.agreement().itertuples() if self.later is not None else ():
            lines.append(
                f"Back-test{f' of arm {row.arm}' * (len(self.arms) > 1)}: {row.best_by_mae} is closest (MAE "
                f"{row.mae_of_best_by_mae:.3f}). {row.best_by_aic} has the lowest AIC (MAE {row.mae_of_best_by_aic:.3f}). "
                f"The rank correlation of AIC with MAE is {row.spearman_aic_mae:.2f}."
            )
        return lines

    def assumptions(self) -> list[str]:
        """What the figures rest on."""
        reporting, cohort = self.reporting, next(iter(self.fits.values())).cohort
        floors = [
            f"{name} at least {floor:g}"
            for name, floor in vars(self.screens).items()
            if floor and name != "fading"
        ]
        floors += ["the excess hazard fades"] * self.screens.fading
        lines = [
            f"Background mortality: {self.population}. Survival is all-cause."
            if self.population
            else "No background mortality: a curve that levels off never falls again. Give an age to apply it.",
            f"Means run to {self.outcomes.horizon:.4g} years, and the restricted mean to {self.outcomes.rmst:.4g}. "
            f"Discounting is {100 * self.outcomes.discount:g}% a year.",
            f"Screens: {listing(floors) or 'none set'}. No model is chosen: AIC measures fit within follow-up only.",
            f"95% intervals are from {reporting.draws:,} {'bootstrap refits' if reporting.bootstrap else 'normal draws of the parameters'}.",
        ]
        if len(self.arms) > 1:
            how = "together, with a treatment effect" if self._together else "apart"
            lines.append(
                f"Arms are fitted {how}. In order, the control first: {listing(self.arms, 20)}."
            )
        if reporting.waning:
            lines.append(
                "The hazard moves to the control's from year {:g} to year {:g}.".format(
                    *reporting.waning
                )
            )
        if cohort.levels:
            values = zip(cohort.terms, cohort.profile(self.arms[0], reporting.at), strict=True)
            shown = [f"{term} {value:.4g}" for term, value in values][len(cohort.arms) - 1 :]
            lines.append(f"Curves are those of a patient with {listing(shown, 20)}.")
        return lines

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
        write_workbook(
            folder / FILES[-1],
            self.assumptions(),
            {"Models": tables[0], "Estimates": tables[1], **cycles},
            self.fits,
        )

    @property
    def _together(self) -> bool:
        return len(next(iter(self.fits.values())).cohort.arms) > 1

    @functools.cached_property
    def _curves(self) -> _tables.Curves:
        return _tables.curves_of(self.fits, self.reporting)

    @functools.cached_property
    def _steps(self) -> pd.DataFrame:
        return analyse_survival(self.patients).curves

    @functools.cached_property
    def _estimates(self) -> pd.DataFrame:
        return _tables.estimates_table(self.fits, self.outcomes, self.reporting)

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
