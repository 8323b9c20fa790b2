"""Prognostic scores and nomograms, their validation, and hyperprogression."""

from tgisim.prognostic._baseline import baseline_table
from tgisim.prognostic._curves import predictive_values
from tgisim.prognostic._definitions import DEFINITIONS
from tgisim.prognostic._develop import develop
from tgisim.prognostic._growth import doubling_time
from tgisim.prognostic._hyperprogression import hyperprogression
from tgisim.prognostic._measures import auc, concordance, measure
from tgisim.prognostic._published import load_score
from tgisim.prognostic._results.hyperprogression import Hyperprogression
from tgisim.prognostic._results.nomogram import Nomogram
from tgisim.prognostic._results.prognosis import Prognosis
from tgisim.prognostic._results.validation import Validation
from tgisim.prognostic._sample import read_sample
from tgisim.prognostic._score import Baseline, Predictor, Score, Term
from tgisim.prognostic._simulated import simulate_hyperprogression
from tgisim.prognostic._validate import validate

__all__ = [
    "DEFINITIONS",
    "Baseline",
    "Hyperprogression",
    "Nomogram",
    "Predictor",
    "Prognosis",
    "Score",
    "Term",
    "Validation",
    "auc",
    "baseline_table",
    "concordance",
    "develop",
    "doubling_time",
    "hyperprogression",
    "load_score",
    "measure",
    "predictive_values",
    "read_sample",
    "simulate_hyperprogression",
    "validate",
]
