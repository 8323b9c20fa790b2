"""Kaplan-Meier curves, log-rank tests and the Cox model, for real and simulated trials alike."""

from tgisim.survival._kaplan_meier import Curve, kaplan_meier
from tgisim.survival._result import SurvivalAnalysis, analyse_survival
from tgisim.survival._two_arms import (
    Comparison,
    Statistic,
    difference,
    fleming_harrington,
    mantel_haenszel,
)

__all__ = [
    "Comparison",
    "Curve",
    "Statistic",
    "SurvivalAnalysis",
    "analyse_survival",
    "difference",
    "fleming_harrington",
    "kaplan_meier",
    "mantel_haenszel",
]
