"""A few weighted profiles whose mean curve stands for that of all the patients."""

import numpy as np

PROFILES = 256
PROFILES_FOR_DRAWS = 16


def profiles_of(
    covariates: np.ndarray, effects: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """[profiles, terms] covariates, and each patient's profile.

    `covariates` is [patients, terms], and `effects` is [predictors, terms]. Patients of few kinds
    keep their own covariates. Others are grouped by their linear predictors, of which a model has
    at most three, and the groups are spread until the predictors have the patients' covariance.
    """
    if (covariates == covariates[0]).all():
        return covariates[:1], np.zeros(len(covariates), int)
    kinds, members = np.unique(covariates, axis=0, return_inverse=True)
    if len(kinds) <= most:
        return kinds, members
    predictors = (covariates - covariates.mean(axis=0)) @ effects.T
    # Whitened, so that the groups' covariance is a share of the identity.
    basis, sizes, _ = np.linalg.svd(predictors, full_matrices=False)
    white = basis[:, sizes > 1e-9 * sizes[0]] * len(predictors) ** 0.5
    members = _bisected(predictors, most)
    shares = np.bincount(members)[:, None] / len(members)
    means, centres = (
        np.array([np.bincount(members, x) for x in own.T]).reshape(-1, len(shares)).T
        / (shares * len(members))
        for own in (covariates, white)
    )
    kept, axes = np.linalg.eigh(centres.T @ (shares * centres))
    moves = centres @ (axes * (np.maximum(kept, 1e-4) ** -0.5 - 1)) @ axes.T
    return means + moves @ (white.T @ covariates) / len(members), members


def _bisected(points: np.ndarray, most: int) -> np.ndarray:
    """Each point's group, from cutting the most scattered group across its longest axis."""
    members, scatter = np.zeros(len(points), int), np.zeros(most)
    for new in range(1, most):
        old = int(scatter.argmax())
        rows = np.flatnonzero(members == old)
        offsets = points[rows] - points[rows].mean(axis=0)
        side = offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1] > 0
        if side.all() or not side.any():
            break
        members[rows[side]] = new
        scatter[[old, new]] = [
            x.var(axis=0).sum() * len(x) for x in (offsets[~side], offsets[side])
        ]
    return members
