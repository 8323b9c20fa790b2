"""What the search for a model's maximum finds."""

from typing import NamedTuple

import numpy as np

from tgisim.extrapolation._forms import Form


class Solution(NamedTuple):
    """A model's maximum, in the user's units. `note` says what is wrong with it, if anything."""

    form: Form
    estimate: np.ndarray
    covariance: np.ndarray | None
    log_likelihood: float
    converged: bool
    boundary: bool
    collapsed: bool
    note: str
    working: np.ndarray
    """The optimiser's own point, from which refits start."""


def undetermined(information: np.ndarray, names: list[str]) -> str:
    """A note on the parameter whose standard error is over 10 on the working scale, if any."""
    curvature, axes = np.linalg.eigh(information)
    if curvature[0] > 0.01:
        return ""
    return f"the likelihood is flat in {names[np.abs(axes[:, 0]).argmax()]}"


def coefficient_names(form: Form, covariates: list[str]) -> list[str]:
    """The parameters, and then their effects as `parameter:covariate`."""
    effects = [f"{t.name}:{name}" for t in form.terms if t.shifted for name in covariates]
    return [*(term.name for term in form.terms), *effects]
