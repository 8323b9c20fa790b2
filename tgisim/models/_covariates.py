"""From a table of patients to the numeric columns that a model reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data import column_labels, column_numbers, evaluate_column, known_labels
from tgisim.models._effects import Effect
from tgisim.models._model import Model

_LARGEST_EFFECT = 25.0


def with_arm(table: pd.DataFrame, arm_names: Sequence[str], control: str) -> pd.DataFrame:
    """Add the columns `arm`, which is 0 for the control and 1 otherwise, and `arm_name`."""
    names = np.asarray(arm_names, object)
    return table.assign(arm=(names != control).astype(float), arm_name=names)


def with_classes(table: pd.DataFrame, model: Model) -> pd.DataFrame:
    """Repeat each row once for every latent class, which the column `class` names."""
    if not model.classes:
        return table
    repeated = table.iloc[np.repeat(np.arange(len(table)), len(model.class_names))]
    return repeated.assign(**{"class": model.class_names * len(table)})


def covariate_columns(model: Model, table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Every column that the model reads, checked. The table's index names its rows in messages."""
    problems, columns = Problems(), {}
    for effect in model.effects:
        with problems.collect():
            columns[effect.column] = _effect_column(model, effect, table)
    for name in model.classes:
        columns[f"class={name}"] = (table["class"] == name).to_numpy(float)
    for name, parameter in model.parameters.items():
        if parameter.column is not None:
            with problems.collect(f"The typical value of {name}"):
                columns[parameter.column] = x = column_numbers(table, parameter.column)
                if parameter.distribution != "normal":
                    top = 1 if parameter.distribution == "logit-normal" else math.inf
                    _refuse(table, (x < 0) | (x > top), f"{parameter.column} is out of range")
    for organ in model.organ_names:
        with problems.collect(f"The organ {organ} needs a 0/1 column that says who has it"):
            columns[organ] = x = column_numbers(table, organ)
            _refuse(table, ~np.isin(x, (0, 1)), f"{organ} is neither 0 nor 1")
    problems.raise_if_any()
    if model.organ_names:
        count = sum(columns[organ] for organ in model.organ_names)
        _refuse(table, count == 0, f"None of the organs {listing(model.organ_names)} is present")
    return columns


def _effect_column(model: Model, effect: Effect, table: pd.DataFrame) -> np.ndarray:
    if effect.level is None:
        x = column_numbers(table, effect.covariate)
    else:
        source = "arm_name" if effect.covariate == "arm" else effect.covariate
        labels = column_labels(table, source)
        known = model.levels.get(effect.covariate) or known_labels(evaluate_column(table, source))
        if strangers := sorted({effect.level, *labels} - set(known)):
            kind = f"level of {effect.covariate}"
            raise InputError(*(unknown(kind, label, known) for label in strangers[:5]))
        x = (labels == effect.level).astype(float)
    if effect.form == "power":
        _refuse(table, x <= 0, f"{effect.covariate} has a power effect but is 0 or less")
    term = effect.value.value * effect.regressor(x, np)
    if effect.form == "linear":
        _refuse(
            table, term <= -1, f"The linear effect of {effect.column} gives a factor of 0 or less"
        )
    return x


def check_effect_sizes(model: Model, table: pd.DataFrame, columns: dict[str, np.ndarray]) -> None:
    """Refuse factors so extreme that they can only come from a wrong unit or a missing centre."""
    problems = Problems()
    for name, entry in model.entries().items():
        effect = entry.source
        if (
            effect is not None
            and effect.column in columns
            and effect.form != "linear"
            and not any(entry.dimension[:2])
        ):
            term = entry.value.value * effect.regressor(columns[effect.column], np)
            with problems.collect(name):
                problem = (
                    f"Check the unit and the centre. The factor is beyond e^{_LARGEST_EFFECT:g}"
                )
                _refuse(table, np.abs(term) > _LARGEST_EFFECT, problem)
    problems.raise_if_any()


def _refuse(table: pd.DataFrame, bad: Any, problem: str) -> None:
    if bad.any():
        rows = listing(table.index[bad].unique())
        raise InputError(f"{problem} for {table.index.name or 'row'} {rows}.")
