"""A model and a trial, checked against each other."""

from dataclasses import dataclass
from typing import Any, final

import jax
import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems
from tgisim.data import TrialData, as_numbers, column_labels, evaluate_column, find_column
from tgisim.fitting._kernel import Subjects
from tgisim.fitting._timeline import observe, outcomes_of, scans_used
from tgisim.models import Effect, Model, covariate_columns, with_arm, with_classes

_MAX_LEVELS = 30


@final
@dataclass(frozen=True, eq=False)
class Problem:
    """What a fit works on. Patients are in the order of `TrialData.in_order`."""

    model: Model
    data: TrialData
    table: pd.DataFrame
    """Covariates, with one row for each patient and latent class."""
    columns: dict[str, np.ndarray]
    scans: pd.DataFrame
    outcomes: dict[str, tuple[np.ndarray, np.ndarray]]

    def subjects(self, splits: int) -> Subjects:
        """The arrays that the kernel reads, with each patient's organs moved to the first slots."""
        model, n_classes = self.model, len(self.model.class_names)
        patient = np.arange(len(self.table)) // n_classes
        present = np.array(
            [self.columns[o.name] > 0 if o.name else patient >= 0 for o in model.organs]
        )
        order = np.argsort(~present, axis=0, kind="stable")
        organs = np.where(np.take_along_axis(present, order, axis=0), order, -1)
        varies = np.array(
            [any(p.sd is not None for p in o.parameters.values()) for o in model.organs]
        )
        walk = observe(model, self.data, self.scans, self.outcomes, splits)
        timeline, n_intervals, dosing = jax.tree.map(lambda x: x[..., patient], tuple(walk))
        readings, observed = (np.take_along_axis(x, order[None], axis=1) for x in timeline[2:4])
        return Subjects(
            np.arange(len(patient)),
            np.arange(len(patient)) % n_classes,
            self.columns,
            organs,
            (organs >= 0) & varies[order],
            timeline._replace(readings=readings, observed=observed),
            n_intervals,
            dosing,
        )


def pose(model: Model, data: TrialData) -> Problem:
    """Check a model against a trial, reporting all their problems at once."""
    problems = Problems()
    problems.require(
        model.time_unit in (None, data.time_unit),
        f"The model is in {model.time_unit}s but the data are in {data.time_unit}s. Convert them "
        f"with data.in_unit({model.time_unit!r}).",
    )
    problems.require(
        len(data.patients) > 1
        or all(e.value.fixed for e in model.entries().values() if e.role == "sd"),
        "One patient cannot show how patients differ. Fix the SDs, or add patients.",
    )
    data = data.in_order()
    table = covariate_table(model, data)
    with problems.collect():
        model = with_levels(model, table, data)
        table = with_classes(table, model)
        columns = covariate_columns(model, table)
    with problems.collect():
        scans = scans_used(model, data)
    with problems.collect():
        outcomes = outcomes_of(model, data.patients)
    problems.raise_if_any()
    return Problem(model, data, table, columns, scans, outcomes)


def covariate_table(model: Model, data: TrialData) -> pd.DataFrame:
    """The patients' covariates, with the arm as the model reads it and the organs that they have."""
    table = data.patients
    if data.arms:
        known = model.levels.get("arm", ())
        table = with_arm(
            table, table["arm"], known[0] if set(data.arms) <= set(known) else data.arms[0]
        )
    for organ in model.organ_names if data.organs else ():
        scanned = table.index.isin(data.scans["id"][data.scans["organ"] == organ])
        flag = find_column(table, organ)
        if flag is not None and (scanned & (as_numbers(table[flag]) == 0)).any():
            raise InputError(
                f"The column {flag!r} says that a patient with scans of it lacks the organ."
            )
        table = table if flag is not None else table.assign(**{organ: scanned})
    return table


def with_levels(model: Model, table: pd.DataFrame, data: TrialData) -> Model:
    """Give each effect of a categorical covariate one value for every level but the reference."""
    levels: dict[str, Any] = model.levels
    if data.arms and not set(data.arms) <= set(levels.get("arm", ())):
        levels["arm"] = data.arms
    problems = Problems()

    def expand(effect: Effect) -> list[Effect]:
        name = effect.covariate
        if name not in (*levels, *dict(model.metrics), "class"):
            with problems.collect():
                column = evaluate_column(table, name)
                if effect.level is not None or _is_text(column):
                    levels[name] = sorted(set(column_labels(table, name)))
                    problems.require(
                        len(levels[name]) <= _MAX_LEVELS,
                        f"{name} has {len(levels[name]):,} levels; the limit is {_MAX_LEVELS}.",
                    )
        known = model.class_names if name == "class" else levels.get(name)
        whole_arm = name == "arm" and (len(data.arms) <= 2 or not np.isnan(effect.value.value))
        if effect.level is not None or known is None or len(known) < 2 or whole_arm:
            return [effect]
        return [Effect(**{**vars(effect), "level": level}) for level in known[1:]]

    def visit(node: Any) -> Any:
        return (
            tuple(new for effect in node for new in expand(effect)) if _are_effects(node) else node
        )

    expanded = jax.tree.map(visit, model, is_leaf=_are_effects)
    problems.raise_if_any()
    return expanded.replace(levels=levels, time_unit=data.time_unit)


def _are_effects(node: Any) -> bool:
    return isinstance(node, tuple) and len(node) > 0 and isinstance(node[0], Effect)


def _is_text(column: pd.Series) -> bool:
    """Whether a column holds labels. Mostly numbers with a stray word is a fault, found later."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    try:
        as_numbers(column)
    except InputError:
        return bool(pd.to_numeric(column.dropna(), errors="coerce").notna().mean() < 0.5)
    return False
