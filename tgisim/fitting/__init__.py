"""Maximum-likelihood fitting, with the random effects integrated out by importance sampling."""

from tgisim.fitting._fit import fit, machine_for
from tgisim.fitting._optimiser import Stopping
from tgisim.fitting._refits import Refit, Refitter
from tgisim.fitting._result import (
    FIT_FORMAT,
    ChiSquareTest,
    Fit,
    compare_fits,
    likelihood_ratio_test,
)
from tgisim.fitting._uncertainty import draw_parameters, possible_values

__all__ = [
    "FIT_FORMAT",
    "ChiSquareTest",
    "Fit",
    "Refit",
    "Refitter",
    "Stopping",
    "compare_fits",
    "draw_parameters",
    "fit",
    "likelihood_ratio_test",
    "machine_for",
    "possible_values",
]
