"""Building and checking models: what a reviewer asks for before trusting a fit."""

from tgisim.diagnostics._bootstrap import bootstrap
from tgisim.diagnostics._check import check, vpc
from tgisim.diagnostics._effects import covariate_effects
from tgisim.diagnostics._first_look import first_look
from tgisim.diagnostics._prediction import predict_patients, score_predictions
from tgisim.diagnostics._profile import profile
from tgisim.diagnostics._result import (
    Bootstrap,
    Check,
    Diagnostics,
    FirstLook,
    Forest,
    Prediction,
    Profile,
    Selection,
    VisualCheck,
)
from tgisim.diagnostics._saving import AbstractResult
from tgisim.diagnostics._selection import select_covariates
from tgisim.fitting import compare_fits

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
    "compare_fits",
    "covariate_effects",
    "first_look",
    "predict_patients",
    "profile",
    "score_predictions",
    "select_covariates",
    "vpc",
]
