"""Kinetics, individual parameters, scan error and hazards, joined in one `Model`."""

from tgisim.models import _plain  # noqa: F401  Registers how models are written.
from tgisim.models._cohort import (
    Cohort,
    by_organ,
    class_shares,
    cohort_of,
    correlation_matrix,
    varying_parameters,
)
from tgisim.models._course import Course, Position, has_links, runaway
from tgisim.models._covariates import (
    check_effect_sizes,
    covariate_columns,
    with_arm,
    with_classes,
)
from tgisim.models._effects import Effect
from tgisim.models._equations import Equations
from tgisim.models._error import ResidualError
from tgisim.models._families import FAMILIES, AbstractFamily
from tgisim.models._hazards import SCAN_LINKS, Hazard, PatientHazard
from tgisim.models._kinetics import AbstractExactKinetics, AbstractKinetics
from tgisim.models._library import KINETICS, DelayedKill
from tgisim.models._metrics import evaluate_metrics
from tgisim.models._model import Model, Skeleton
from tgisim.models._parameters import KINDS, Parameter, natural, skew
from tgisim.models._shorthand import build_model
from tgisim.models._trajectory import Dosing, Solver, solves_exactly, trajectory_of
from tgisim.models._values import Entry, Value

__all__ = [
    "FAMILIES",
    "KINDS",
    "KINETICS",
    "SCAN_LINKS",
    "AbstractExactKinetics",
    "AbstractFamily",
    "AbstractKinetics",
    "Cohort",
    "Course",
    "DelayedKill",
    "Dosing",
    "Effect",
    "Entry",
    "Equations",
    "Hazard",
    "Model",
    "Parameter",
    "PatientHazard",
    "Position",
    "ResidualError",
    "Skeleton",
    "Solver",
    "Value",
    "build_model",
    "by_organ",
    "check_effect_sizes",
    "class_shares",
    "cohort_of",
    "correlation_matrix",
    "covariate_columns",
    "evaluate_metrics",
    "has_links",
    "natural",
    "runaway",
    "skew",
    "solves_exactly",
    "trajectory_of",
    "varying_parameters",
    "with_arm",
    "with_classes",
]
