"""From a table of patients to the groups that are fitted, with their covariates."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, ResultWarning, listing, unknown
from tgisim.data import (
    Patients,
    TrialData,
    check_spread,
    check_time_unit,
    column_labels,
    column_numbers,
    convert_time,
    evaluate_column,
    find_column,
    label_text,
    patients_of,
    rows_named,
)
from tgisim.extrapolation._curve import LONGEST_YEARS
from tgisim.extrapolation._life_table import is_male
from tgisim.extrapolation._population import Population
from tgisim.extrapolation._sample import Sample, make_sample

MOST_PATIENTS = 200_000
_MOST_ARMS = 12
_MOST_TERMS = 20
_SHORTEST_YEARS = 1e-6


class Cohort(NamedTuple):
    """Patients who are fitted together. The terms of a treatment effect come first."""

    arms: tuple[str, ...]
    terms: list[str]
    values: np.ndarray
    """[patients, terms], over the whole trial."""
    levels: dict[str, list[str] | None]
    """Each covariate's labels, or None for a number."""
    sample: Sample
    n_patients: int
    time_unit: str
    population: Population | None
    matched: Mapping[str, str]
    """The columns, if any, that give the population's `age` and `male`."""

    def covariates(self, arm: object, at: Mapping[str, Any] | None) -> np.ndarray:
        """[patients, terms] of the whole trial, as if all were in an arm and had some covariates."""
        values = dict(zip(self.terms, self.values.T, strict=True))
        label = choose_arm(arm, self.arms)
        values.update(
            zip(self.terms, (float(label == other) for other in self.arms[1:]), strict=False)
        )
        for name, value in (at or {}).items():
            if name not in self.levels:
                raise InputError(unknown("covariate", name, self.levels))
            if (levels := self.levels[name]) is None:
                values[name] = column_numbers(pd.DataFrame({name: [value]}), name)[0]
            elif label_text(value) in levels:
                values.update(
                    {f"{name}={level}": level == label_text(value) for level in levels[1:]}
                )
            else:
                raise InputError(unknown(f"level of {name}", value, levels))
        found = np.empty_like(self.values)
        for column, value in zip(found.T, values.values(), strict=True):
            column[:] = value
        return found

    def population_at(self, at: Mapping[str, Any] | None) -> Population | None:
        """The population, with any age or sex that is among these covariates."""
        if self.population is None:
            return None
        row = pd.DataFrame([at or {}])
        given = {role: name for role, name in self.matched.items() if find_column(row, name)}
        return Population(**{**vars(self.population), **matched_values(row, given)})


def matched_values(table: pd.DataFrame, columns: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Each patient's `age` or `male`, from the columns named. Sex may be in words."""
    found = {}
    for role, name in columns.items():
        try:
            found[role] = column_numbers(table, name)
        except InputError:
            if role == "age":
                raise
            found[role] = 1.0 * is_male(table, name)
    return found


def choose_arm(arm: object, arms: Sequence[str]) -> str:
    """An arm's label. It may be left out if there is only one."""
    if arm is None and len(arms) > 1:
        raise InputError(f"Say which arm: {listing(arms, _MOST_ARMS)}.")
    if arm is not None and label_text(arm) not in arms:
        raise InputError(unknown("arm", label_text(arm), arms))
    return arms[0] if arm is None else label_text(arm)


def as_patients(data: Patients | TrialData, weights: str | None = None) -> Patients:
    """Checked patients, always with an arm, and each row repeated as often as its weight says."""
    table = patients_of(data)
    if "event" not in table:
        raise InputError("Extrapolation needs a table of patients with the columns time and event.")
    counts = np.ones(len(table)) if weights is None else column_numbers(table, weights)
    problems = Problems()
    odd = (counts < 0) | (counts != counts.round())
    problems.require(
        not odd.any(),
        f"Weights must be whole numbers of patients, unlike that of {rows_named(table, odd)}.",
    )
    problems.require(
        0 < counts.sum() <= MOST_PATIENTS, f"There must be from 1 to {MOST_PATIENTS:,} patients."
    )
    problems.require(
        len(data.arms) <= _MOST_ARMS,
        f"There are {len(data.arms):,} arms; the limit is {_MOST_ARMS}.",
    )
    years = convert_time(table["time"].max(), data.time_unit, "year")
    problems.require(
        not 0 < years < _SHORTEST_YEARS and years <= LONGEST_YEARS,
        f"In {data.time_unit}s, follow-up reaches {years:.3g} years. Check the time unit.",
    )
    for name in filter(None, (find_column(table, name) for name in ("unit", "time_unit"))):
        with problems.collect(f"The column {name!r}"):
            units = sorted(
                {check_time_unit(unit) for unit in np.unique(column_labels(table, name))}
            )
            problems.require(
                units == [data.time_unit],
                f"The column {name!r} gives times in {listing(units)}. Convert them all to {data.time_unit}s.",
            )
    problems.raise_if_any()
    if data.arms and (ends := table.groupby("arm")["time"].max()).max() > 6 * ends.min():
        message = (
            f"Arm {ends.idxmax()} is followed to {ends.max():g}, but arm {ends.idxmin()} only to "
            f"{ends.min():g}. Check that both are in {data.time_unit}s."
        )
        warnings.warn(message, ResultWarning, stacklevel=3)
    table = table.iloc[np.repeat(np.arange(len(table)), counts.astype(int))]
    return Patients(
        table if data.arms else table.assign(arm="all"), data.arms or ("all",), data.time_unit
    )


def make_cohorts(
    patients: Patients,
    covariates: Sequence[str],
    together: bool,
    population: Population | None,
    matched: Mapping[str, str],
) -> list[Cohort]:
    """One cohort for each arm; or one in all, with a treatment effect."""
    table, arms, year = patients.table, patients.arms, convert_time(1, "year", patients.time_unit)
    time, event = table["time"].to_numpy(float), table["event"].to_numpy(float)
    arm = pd.Index(arms).get_indexer(table["arm"])
    problems = Problems()
    at_zero = (time == 0) & (event == 1)
    problems.require(
        not at_zero.any(),
        f"The event of {rows_named(table, at_zero)} is at time 0, where most of these distributions "
        "have no density. Give it the time that it stands for, such as half a day.",
    )
    for number, label in enumerate(arms):
        where = f"Arm {label} has" if len(arms) > 1 else "There are"
        problems.require(
            event[arm == number].any(), f"{where} no events, so there is no hazard to extrapolate."
        )
    problems.require(not together or len(arms) > 1, "A treatment effect needs two arms or more.")
    columns = {
        "arm" if len(arms) == 2 else f"arm={label}": 1.0 * (table["arm"] == label).to_numpy()
        for label in arms[1:]
        if together
    }
    levels: dict[str, list[str] | None] = {}
    for name in covariates:
        with problems.collect():
            levels[name], own = _covariate(table, name)
            columns |= own
    problems.require(
        len(columns) <= _MOST_TERMS,
        f"The covariates make {len(columns):,} terms; the limit is {_MOST_TERMS}.",
    )
    problems.raise_if_any()

    x = np.array(list(columns.values())).reshape(len(columns), len(table))
    hazard, cumulative = population.own_hazards(time / year) if population else (0 * time, 0 * time)
    cohorts = []
    for labels in [arms] if together else [(label,) for label in arms]:
        own_rows = table["arm"].isin(labels).to_numpy()
        _check_rank(x[:, own_rows], list(columns), labels)
        expected = hazard[own_rows] / year, cumulative[own_rows]
        sample = make_sample(
            time[own_rows], event[own_rows], arm[own_rows], x[:, own_rows], expected
        )
        cohorts.append(
            Cohort(
                labels,
                list(columns),
                x.T,
                levels,
                sample,
                int(own_rows.sum()),
                patients.time_unit,
                population,
                matched,
            )
        )
    return cohorts


def _covariate(table: pd.DataFrame, name: str) -> tuple[list[str] | None, dict[str, np.ndarray]]:
    if name.casefold() in ("arm", "time", "event"):
        raise InputError(
            f"{name} cannot be a covariate. For the arm, use --treatment-effect (treatment_effect=True)."
        )
    column = evaluate_column(table, name).dropna()
    # Mostly numbers means a numeric column with a slip in it, which is refused, and not labels.
    if (
        pd.api.types.is_numeric_dtype(column)
        or pd.to_numeric(column, errors="coerce").notna().mean() > 0.5
    ):
        check_spread(name, values := column_numbers(table, name))
        return None, {name: values}
    labels = column_labels(table, name)
    levels = np.unique(labels).tolist()
    if not 1 < len(levels) <= _MOST_TERMS:
        raise InputError(f"{name} has {len(levels):,} levels, but needs from 2 to {_MOST_TERMS}.")
    return levels, {f"{name}={level}": 1.0 * (labels == level) for level in levels[1:]}


def _check_rank(x: np.ndarray, terms: list[str], arms: Sequence[str]) -> None:
    scaled = x / np.maximum(np.abs(x).max(axis=1, keepdims=True), 1e-300)
    for count, term in enumerate(terms, start=1):
        if np.linalg.matrix_rank(np.vstack([np.ones(x.shape[1]), scaled[:count]])) <= count:
            raise InputError(
                f"In arm {listing(arms)}, {term} is constant or follows from the other covariates. "
                "Leave it out."
            )
