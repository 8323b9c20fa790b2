"""tgisim: from tumour scans to a trial's verdict.

Names load on first use, so that importing the package costs nothing and changes no setting.
"""

import importlib
from typing import Any

from tgisim.base.version import __version__

_EXPORTS = {
    "base.errors": "InputError ResultWarning",
    "data": "Patients TrialData",
    "io": "DataAudit Input audit_data export_tables read_draws read_patients read_table read_trial",
    "models": "AbstractExactKinetics AbstractKinetics DelayedKill Effect Equations Hazard Model "
    "Parameter ResidualError Solver Value build_model",
    "survival": "SurvivalAnalysis analyse_survival",
    "simulation": "Accrual Covariate Regimen Scans draw_population",
    "fitting": "Fit Stopping compare_fits draw_parameters fit likelihood_ratio_test",
    "trial": "Cut Design Quantity Recist Test analyse_trial as_known_at recist",
    "campaign": "SimulatedTrials cutoffs grid simulate",
    "design": "GoRule backtest_forecast calibrate_go_rule forecast go_no_go optimise_design "
    "required_size",
    "report": "write_report",
    "study": "Study bundled_studies load_campaign load_fit load_study merge_campaigns write_study",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
_PACKAGES = ("diagnostics", "extrapolation", "prognostic")
__all__ = ["__version__", *_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"tgisim.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tgisim' has no attribute {name!r}")
    return getattr(importlib.import_module(f"tgisim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
