"""Filling in missing covariates, from the training set alone."""

import numpy as np

from tgisim.prognostic._candidates import Candidates
from tgisim.survival import CoxLikelihood


def typical_values(candidates: Candidates, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """[lanes, variables]: the median or commonest value among each lane's rows, where wanted."""
    typical, lanes = np.zeros((len(rows), len(wanted))), np.arange(len(rows))
    for variable in np.flatnonzero(wanted):
        column = candidates.values[:, variable]
        values = column[rows]
        if candidates.discrete[variable]:
            choices = np.unique(column[~np.isnan(column)])
            counts = np.stack([(values == choice).sum(axis=1) for choice in choices])
            typical[:, variable] = choices[counts.argmax(axis=0)]
        else:
            values, known = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1)
            middle = (values[lanes, (known - 1) // 2] + values[lanes, known // 2]) / 2
            # A resample that never sees the variable leaves it out, so any number will do.
            typical[:, variable] = np.where(known, middle, 0)
    return typical


def impute_by_svm(
    candidates: Candidates,
    rows: np.ndarray,
    typical: np.ndarray,
    event: np.ndarray,
    slots: np.ndarray | None,
) -> np.ndarray:
    """The rows' variables, with each gap predicted by a support vector machine (Halabi et al. 2013).

    The predictors are the other variables, the event, and the Nelson-Aalen cumulative hazard at the
    patient's time. Since it reads the outcome, this serves for fitting and never for scoring.
    """
    from sklearn.preprocessing import scale
    from sklearn.svm import SVC, SVR

    values = candidates.values[rows]
    absent = np.isnan(values)
    filled = np.where(absent, typical, values)
    outcomes = [event.astype(float)]
    if slots is not None:
        null = CoxLikelihood(np.zeros((1, len(rows), 1)), slots[None])
        hazard = null.cumulative_hazard(np.zeros((1, 1)))[0]
        outcomes.append(hazard[np.searchsorted(slots, slots, side="right") - 1])
    terms = candidates.standard(filled)
    for variable in np.flatnonzero(absent.any(axis=0)):
        gaps = absent[:, variable]
        known = values[~gaps, variable]
        if len(np.unique(known)) < 2:
            continue
        features = scale(np.column_stack([terms[:, candidates.owner != variable], *outcomes]))
        if candidates.discrete[variable]:
            choices, classes = np.unique(known, return_inverse=True)
            guess = choices[SVC().fit(features[~gaps], classes).predict(features[gaps])]
        else:
            guess = SVR().fit(features[~gaps], scale(known)).predict(features[gaps])
            guess = np.clip(known.mean() + known.std() * guess, known.min(), known.max())
        filled[gaps, variable] = guess
    return filled
