"""Maximum-likelihood fitting, with the random effects integrated out by importance sampling."""

from tgisim.fitting._curves import size_curves
from tgisim.fitting._fit import estimate, fit, machine_for
from tgisim.fitting._group import Machine
from tgisim.fitting._optimiser import Stopping
from tgisim.fitting._posterior import PosteriorDraws, posterior_draws
from tgisim.fitting._problem import covariate_table, pose
from tgisim.fitting._refits import Refit, Refitter
from tgisim.fitting._result import (
    FIT_FORMAT,
    ChiSquareTest,
    Fit,
    compare_fits,
    likelihood_ratio_test,
)
from tgisim.fitting._submodels import LEVELS, Statistic, Submodels
from tgisim.fitting._timeline import dosing_of, outcomes_of
from tgisim.fitting._uncertainty import (
    DEFAULT_DRAWS,
    draw_parameters,
    possible_values,
    space_around,
)

__all__ = [
    "DEFAULT_DRAWS",
    "FIT_FORMAT",
    "LEVELS",
    "ChiSquareTest",
    "Fit",
    "Machine",
    "PosteriorDraws",
    "Refit",
    "Refitter",
    "Statistic",
    "Stopping",
    "Submodels",
    "compare_fits",
    "covariate_table",
    "dosing_of",
    "draw_parameters",
    "estimate",
    "fit",
    "likelihood_ratio_test",
    "machine_for",
    "outcomes_of",
    "pose",
    "possible_values",
    "posterior_draws",
    "size_curves",
    "space_around",
]
