"""Published scores. Coefficients and cut points are the papers'; limits and spans are ours."""

import math
import os
from pathlib import Path

from tgisim.base.errors import InputError, unknown
from tgisim.prognostic._score import FOR_RESEARCH, Baseline, Predictor, Score, Term, read_score

_FLAG = ("0", "1")


def _halabi() -> Score:
    hazard_ratios = {
        "pain": 1.23,
        "measurable_disease": 1.20,
        "ecog": 1.37,
        "early_progression": 1.78,
        "visceral_disease": 1.13,
        "hormone_years": 0.90,
        "hemoglobin": 0.83,
        "log(psa)": 1.08,
        "log(alp)": 1.02,
    }
    # The paper prints no baseline, only this patient's survival at 18 and 24 months.
    example = {
        "hormone_years": 4,
        "hemoglobin": 12,
        "log(psa)": math.log(120),
        "log(alp)": math.log(200),
    }
    relative = math.prod(hazard_ratios[name] ** value for name, value in example.items())
    early, late = (-math.log(survival) / relative for survival in (0.634, 0.471))
    shape = math.log(late / early) / math.log(24 / 18)
    return Score(
        title="Overall survival in metastatic castration-resistant prostate cancer after docetaxel",
        # The spans put the nomogram's zero where the paper's total points have it.
        inputs=(
            Predictor("pain", "Pain", levels=_FLAG),
            Predictor("measurable_disease", "Measurable disease", levels=_FLAG),
            Predictor("ecog", "ECOG performance status", levels=("0", "1", "2")),
            Predictor(
                "early_progression", "Progression on docetaxel within 6 months", levels=_FLAG
            ),
            Predictor("visceral_disease", "Visceral disease", levels=_FLAG),
            Predictor("hormone_years", "Time on hormones", "years", span=(0, 20), limits=(0, 30)),
            Predictor("hemoglobin", "Haemoglobin", "g/dL", span=(6, 18), limits=(3, 25)),
            Predictor("psa", "PSA", "ng/mL", span=(0.2, 10_000), limits=(0.001, 100_000)),
            Predictor("alp", "Alkaline phosphatase", "U/L", span=(25, 5000), limits=(10, 20_000)),
        ),
        terms=tuple(Term(name, (math.log(ratio),)) for name, ratio in hazard_ratios.items()),
        baseline=Baseline(36, weibull=(18 / early ** (1 / shape), shape)),
        time_unit="month",
        horizons=(12, 15, 18, 24),
        cuts=(-1.55, -1.01),
        strict_limits=True,
        points_per_unit=44.06,
        notes=(
            FOR_RESEARCH,
            "Source: Halabi et al. 2013. Coefficients are the logs of its two-decimal hazard ratios.",
            "The baseline is reconstructed, not published: a Weibull curve through the paper's worked "
            "example at 18 and 24 months. Other times are extrapolated.",
            "The units and natural logs are inferred from the paper's cut points. The ranges are ours.",
        ),
    )


def _hyperprogression() -> Score:
    coefficients = {
        "liver_metastasis": 0.8225,
        "over_two_sites": 0.3954,
        "aptt": 0.2140,
        "treg": 0.0873,
    }
    return Score(
        title="Hyperprogression on anti-PD-1 or PD-L1 treatment in advanced non-small cell lung cancer",
        inputs=(
            Predictor("liver_metastasis", "Liver metastasis", levels=_FLAG),
            Predictor("over_two_sites", "More than two metastatic sites", levels=_FLAG),
            Predictor("aptt", "APTT", "seconds", span=(20, 55), limits=(10, 150)),
            Predictor("treg", "Regulatory T cells", "percent", span=(1, 40), limits=(1, 100)),
        ),
        terms=tuple(Term(name, (value,)) for name, value in coefficients.items()),
        intercept=-11.2476,
        cuts=(-1.37,),
        thresholds=(-1.37,),
        outcome="hyperprogression",
        strict_limits=True,
        notes=(
            FOR_RESEARCH,
            'Source: "Predictive Nomogram for Hyperprogressive Disease During Anti-PD-1/PD-L1 '
            'Treatment in Patients with Advanced Non-Small Cell Lung Cancer".',
            "Seconds and percent are assumed, and the cells of which Treg is a percentage are not "
            "known. The ranges are ours.",
        ),
    )


PUBLISHED = {"halabi2013": _halabi, "hyperprogression": _hyperprogression}


def load_score(source: str | os.PathLike[str]) -> Score:
    """A score from its JSON file, from the folder of a result, or by its published name.

    The names are "halabi2013" (survival in prostate cancer) and "hyperprogression" (lung cancer).
    """
    path = Path(source)
    if path.is_file() or (path / "score.json").is_file():
        return read_score(path if path.is_file() else path / "score.json")
    if str(source) in PUBLISHED:
        return PUBLISHED[str(source)]()
    raise InputError(
        f"There is no score at {path}. {unknown('published score', str(source), PUBLISHED)}"
    )
