"""Population parameters drawn from their uncertainty."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.fitting._space import Space
from tgisim.models import Model

DEFAULT_DRAWS = 20_000
_MOST_DRAWS = 1_000_000


def space_around(model: Model, names: list[str]) -> Space:
    """The transforms of some of a model's parameters."""
    entries, positions = model.entries(), list(model.values)
    free = np.array([positions.index(name) for name in names], int)
    values, scale = np.array(list(model.values.values())), np.ones(len(names))
    return Space([entries[name] for name in names], free, scale, values, values, np.diag(scale))


def draw_parameters(
    model: Model,
    uncertainty: pd.DataFrame | Mapping[str, float],
    *,
    n: int = DEFAULT_DRAWS,
    seed: int = 0,
) -> pd.DataFrame:
    """A table of parameter values around the model's own, for `simulate` to use as `uncertainty`.

    Draws are normal on the log, logit, Fisher-z or plain scale that keeps each value in its
    range. Sets that no population could have, or that break a bound, are drawn again.

    Parameters
    ----------
    uncertainty
        A covariance matrix with parameters' names on both axes, or independent standard errors by
        name; both on the natural scale. Other parameters, and fixed ones, do not move.
    """
    if not (isinstance(n, int | np.integer) and 1 <= n <= _MOST_DRAWS):
        raise InputError(f"n must be a whole number from 1 to {_MOST_DRAWS:,}, not {n}.")
    if not isinstance(uncertainty, pd.DataFrame):
        errors = pd.Series(uncertainty, dtype=float)
        uncertainty = pd.DataFrame(np.diag(errors * errors.abs()), errors.index, errors.index)
    model.check_names(uncertainty.index)
    entries = model.entries()
    names = [
        n for n in uncertainty.index if uncertainty.loc[n, n] != 0 and not entries[n].value.fixed
    ]
    names = [name for name in names if not np.isnan(uncertainty.loc[name, name])]
    space = space_around(model, names)
    theta = space.theta(space.start[space.free])
    slopes = space.slopes(theta)
    with np.errstate(all="ignore"):
        covariance = uncertainty.loc[names, names].to_numpy(float) / np.outer(slopes, slopes)
    if not np.isfinite(covariance).all() or (names and np.linalg.eigvalsh(covariance)[0] <= 0):
        raise InputError(
            f"The uncertainty of {listing(names)} is not a positive definite covariance, or one of "
            "them is at the end of its range."
        )
    generator, root = np.random.default_rng(seed), np.linalg.cholesky(covariance)
    kept: list[np.ndarray] = []
    for _ in range(20):
        # In pairs on opposite sides, so that the table's own mean adds no error.
        half = generator.standard_normal((-(-n // 2), len(names))) @ root.T
        moves = np.stack([half, -half], axis=1).reshape(2 * len(half), len(names))
        values = np.tile(space.start, (len(moves), 1))
        values[:, space.free] = space.natural(theta + moves)
        kept.append(values[possible_values(model, values)])
        if sum(map(len, kept)) >= n:
            return pd.DataFrame(np.concatenate(kept)[:n, space.free], columns=names)
    raise InputError(
        "Nearly every draw breaks a bound or has impossible correlations. Check the errors."
    )


def possible_values(model: Model, values: np.ndarray) -> np.ndarray:
    """Which rows of [draws, parameters] are within their ranges and bounds, and fit together."""
    entries = list(model.entries().values())
    lower, upper = np.array([entry.limits() for entry in entries]).T
    possible = (np.isfinite(values) & (values >= lower) & (values <= upper)).all(axis=1)
    filled = model.skeleton().fill(np.where(possible, values.T, 0))
    possible &= sum(share.value for share in filled.classes.values()) <= 1
    return possible & filled.correlations_possible()
