"""Long-term survival: from a published curve or a trial's patients to life-years."""

from tgisim.extrapolation._curve import SurvivalCurve, survival_curve
from tgisim.extrapolation._fitted import FittedModel
from tgisim.extrapolation._forms import GROUPS, MODELS
from tgisim.extrapolation._life_table import LifeTable, read_life_table
from tgisim.extrapolation._population import Population
from tgisim.extrapolation._reconstruction import reconstruct
from tgisim.extrapolation._rehearsal import rehearse_extrapolation
from tgisim.extrapolation._results.reconstruction import Reconstruction
from tgisim.extrapolation._results.rehearsal import Rehearsal
from tgisim.extrapolation._results.sweep import Extrapolation
from tgisim.extrapolation._saved import load_curve
from tgisim.extrapolation._settings import Reporting, Screens
from tgisim.extrapolation._simulator import as_hazard
from tgisim.extrapolation._sweep import extrapolate

__all__ = [
    "GROUPS",
    "MODELS",
    "Extrapolation",
    "FittedModel",
    "LifeTable",
    "Population",
    "Reconstruction",
    "Rehearsal",
    "Reporting",
    "Screens",
    "SurvivalCurve",
    "as_hazard",
    "extrapolate",
    "load_curve",
    "read_life_table",
    "reconstruct",
    "rehearse_extrapolation",
    "survival_curve",
]
