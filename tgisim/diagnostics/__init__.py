"""Building and checking models: what a reviewer asks for before trusting a fit."""

from tgisim.diagnostics._bootstrap import bootstrap
from tgisim.diagnostics._check import check, vpc
from tgisim.diagnostics._effects import covariate_effects
from tgisim.diagnostics._first_look import first_look
from tgisim.diagnostics._prediction import predict_patients, score_predictions
from tgisim.diagnostics._profile import profile
from tgisim.diagnostics._results.base import AbstractResult
from tgisim.diagnostics._results.checks import Check, Diagnostics, VisualCheck
from tgisim.diagnostics._results.estimates import Bootstrap, Forest, Profile, Selection
from tgisim.diagnostics._results.patients import FirstLook, Prediction
from tgisim.diagnostics._selection import select_covariates

__all__ = [
    "AbstractResult",
    "Bootstrap",
    "Check",
    "Diagnostics",
    "FirstLook",
    "Forest",
    "Prediction",
    "Profile",
    "Selection",
    "VisualCheck",
    "bootstrap",
    "check",
    "covariate_effects",
    "first_look",
    "predict_patients",
    "profile",
    "score_predictions",
    "select_covariates",
    "vpc",
]
