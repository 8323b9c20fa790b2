"""The candidate variables of a training set, and their columns in the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data import as_labels, check_spread, find_column, label_text
from tgisim.prognostic._columns import evaluate_term, level_order, sources, typed_column
from tgisim.prognostic._score import Predictor

MAX_TERMS = 500
_MOST_CELLS = 20_000_000


@final
@dataclass(frozen=True, eq=False)
class Candidates:
    """Variables, each a column or an expression. A categorical one becomes several terms.

    Attributes
    ----------
    levels
        By variable, with the reference first; empty for a number.
    values
        [patients, variables]: numbers, or the index of the level. NaN is missing.
    """

    names: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    values: np.ndarray

    @cached_property
    def owner(self) -> np.ndarray:
        """Each term's variable."""
        return np.repeat(np.arange(len(self.names)), [max(len(x) - 1, 1) for x in self.levels])

    @cached_property
    def terms(self) -> np.ndarray:
        """The terms' names."""
        own = zip(self.names, self.levels, strict=True)
        names = ([f"{name}={x}" for x in levels[1:]] or [name] for name, levels in own)
        return np.array([term for each in names for term in each], object)

    @cached_property
    def discrete(self) -> np.ndarray:
        """Whether a variable has levels, or is a number with only two values."""
        counts = pd.DataFrame(self.values).nunique().to_numpy()
        return np.array([bool(levels) for levels in self.levels]) | (counts <= 2)

    @cached_property
    def scaling(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and spread of each term. They steady the arithmetic, and change no result."""
        terms = self.expand(self.values)
        return np.nanmean(terms, axis=0), np.nanstd(terms, axis=0)

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Terms from variables, along the last axis."""
        code = np.concatenate([np.arange(1, len(x)) if x else [0] for x in self.levels])
        own = values[..., self.owner]
        shape = (1,) * (own.ndim - 1) + code.shape
        return np.where((code.reshape(shape) == 0) | np.isnan(own), own, own == code)

    def standard(self, values: np.ndarray) -> np.ndarray:
        """Centred and scaled terms from variables."""
        return (self.expand(values) - self.scaling[0]) / self.scaling[1]


def read_candidates(
    table: pd.DataFrame,
    names: Sequence[str],
    categorical: Sequence[str],
    reference: Mapping[str, Any],
) -> Candidates:
    """Evaluate and check the variables. The commonest level is the reference unless one is named."""

    def spelt(name: str) -> str:
        return find_column(table, name) or name

    names, declared = list(dict.fromkeys(map(spelt, names))), set(map(spelt, categorical))
    reference = {spelt(name): label_text(level) for name, level in reference.items()}
    _check_size(len(table), len(names))
    problems, levels, columns = Problems(), [], []
    problems.require(names, "There is no covariate to build a score from. Name the terms.")
    for name in sorted((declared | set(reference)) - set(names)):
        problems.add(unknown("term", name, names))
    for name in names:
        with problems.collect():
            source = evaluate_term(table, name)
            column = typed_column(source.to_frame(), name, name in declared or name in reference)
            if column.nunique() < 2:
                state = "constant" if column.nunique() else "missing for everybody"
                raise InputError(f"{name} is {state} in the training set. Leave it out.")
            own: list[str] = []
            if column.dtype == object:
                order, counts = level_order(source), column.value_counts()
                first = reference.get(name, max(order, key=counts.get))
                if first not in order:
                    raise InputError(unknown(f"reference level of {name}", first, order))
                own = list(dict.fromkeys([first, *order]))
                column = column.map({level: code for code, level in enumerate(own)})
            check_spread(name, column.to_numpy(float))
            levels.append(tuple(own))
            columns.append(column.to_numpy(float))
    problems.raise_if_any()
    found = Candidates(tuple(names), tuple(levels), np.stack(columns, axis=1))
    _check_size(len(table), len(found.terms))
    return found


def _check_size(n_patients: int, n_terms: int) -> None:
    if n_terms > MAX_TERMS:
        raise InputError(f"There are {n_terms:,} terms; the limit is {MAX_TERMS}.")
    if n_patients * n_terms > _MOST_CELLS:
        raise InputError(
            f"Patients times terms may be {_MOST_CELLS:,} at most, but there are {n_patients:,} with "
            f"{n_terms}. Use fewer."
        )


def require_independent(x: np.ndarray, terms: np.ndarray) -> None:
    """Refuse standardised terms of which one follows from the others."""
    values, vectors = np.linalg.eigh(np.atleast_2d(np.cov(x.T)))
    involved = (np.abs(vectors[:, values < 1e-10]) > 1e-4).any(axis=1)
    if involved.any():
        raise InputError(
            f"The terms {listing(terms[involved], 12)} are collinear: one follows from the others. "
            "Leave one out."
        )


def describe_inputs(
    table: pd.DataFrame,
    terms: Mapping[str, tuple[str, ...]],
    labels: Mapping[str, str],
    units: Mapping[str, str],
) -> tuple[Predictor, ...]:
    """The columns that some terms, given with their levels, read."""
    inputs = []
    for name in dict.fromkeys(found for term in terms for found in sources(table, term).values()):
        column = typed_column(table, name, bool(terms.get(name)))
        words = (name, labels.get(name, ""), units.get(name, ""))
        if column.dtype == object or set(as_labels(column).dropna()) == {"0", "1"}:
            levels = level_order(table[name] if column.dtype == object else column)
            inputs.append(Predictor(*words, levels=tuple(levels)))
        else:
            low, high = float(column.min()), float(column.max())
            width = high - low
            limits = (low / 2, 2 * high) if low > 0 else (low - width * (low < 0), high + width)
            inputs.append(Predictor(*words, span=(low, high), limits=limits))
    return tuple(inputs)
