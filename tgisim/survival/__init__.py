"""Kaplan-Meier curves, log-rank tests and the Cox model, for real and simulated trials alike."""

from tgisim.survival._analysis import Z_95, analyse_survival
from tgisim.survival._cox import CoxLikelihood, censoring_weights, runs, time_slots
from tgisim.survival._groups import overall_log_rank, survival_by, survival_in_groups
from tgisim.survival._kaplan_meier import Curve, kaplan_meier
from tgisim.survival._newton import AbstractLikelihood, Maximum, maximise, solve_within
from tgisim.survival._result import SurvivalAnalysis
from tgisim.survival._two_arms import (
    Comparison,
    Statistic,
    difference,
    fleming_harrington,
    mantel_haenszel,
)

__all__ = [
    "Z_95",
    "AbstractLikelihood",
    "Comparison",
    "CoxLikelihood",
    "Curve",
    "Maximum",
    "Statistic",
    "SurvivalAnalysis",
    "analyse_survival",
    "censoring_weights",
    "difference",
    "fleming_harrington",
    "kaplan_meier",
    "mantel_haenszel",
    "maximise",
    "overall_log_rank",
    "runs",
    "solve_within",
    "survival_by",
    "survival_in_groups",
    "time_slots",
]
