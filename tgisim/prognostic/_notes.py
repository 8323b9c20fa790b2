"""What a developed score's user must be told."""

import warnings
from collections.abc import Sequence

import numpy as np

from tgisim.base.errors import InputError, ResultWarning, listing
from tgisim.data import rows_named
from tgisim.prognostic._estimation import Estimate
from tgisim.prognostic._sample import (
    Sample,
)
from tgisim.prognostic._score import Score

_MOST_FOR_SVM = 20_000


def imputation_notes(
    sample: Sample, names: Sequence[str], absent: np.ndarray, method: str
) -> list[str]:
    """What was imputed. Gaps that the method cannot fill are refused."""
    gaps = {name: column for name, column in zip(names, absent.T, strict=True) if column.any()}
    if gaps and method == "none":
        raise InputError(
            *(f"{n} is missing for {rows_named(sample.table, x)}." for n, x in gaps.items())
        )
    if gaps and method == "svm" and len(absent) > _MOST_FOR_SVM:
        raise InputError(
            f"Imputation by SVM takes up to {_MOST_FOR_SVM:,} patients. Use the median."
        )
    counts = listing((f"{name} {column.sum():,}" for name, column in gaps.items()), 30)
    how = "support vector machines" if method == "svm" else "the median or the commonest level"
    return [f"Missing values in the training set were imputed by {how}: {counts}."] * bool(gaps)


def cautions(fitted: Estimate, score: Score) -> list[str]:
    """Signs of a weak score, each also given as a warning."""
    pipeline, notes = fitted.pipeline, []
    events = pipeline.sample.event.sum()
    events = min(events, len(pipeline.sample.event) - events) if pipeline.n_fixed else events
    if events < 10 * (count := fitted.prepared.free.sum() - pipeline.n_fixed):
        notes.append(
            f"There are only {events / count:.1f} events for each term, so expect overfitting."
        )
    if not score.terms:
        notes.append("No term was selected, so every patient has the same score.")
    for note in notes:
        warnings.warn(note, ResultWarning, stacklevel=3)
    return notes
