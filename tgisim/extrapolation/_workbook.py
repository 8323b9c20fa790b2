"""The workbook that goes into a cost-effectiveness model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from tgisim.extrapolation._tables import Fits, distinct_fits

FORMAT = 1
_GUIDE = (
    "The Survival sheets hold all-cause survival at the start of each cycle, one sheet for each arm.",
    "Parameters gives each model's relative survival R(t). All-cause survival is R(t) times the "
    "general population's, if there is background mortality, and before any waning.",
    "For a probabilistic analysis, draw standard normal z and take transformed + Cholesky z. Add "
    "each effect times its covariate to its parameter, then undo the transform (log or logit).",
    "With covariates, the Survival sheets hold the mean of every patient's all-cause survival. The "
    "curve at the covariates' means is another curve, and usually has a thinner tail.",
    "A fit with a note has no covariance: it is on a boundary, has collapsed or did not converge.",
)


def workbook_sheets(
    notes: Sequence[str], tables: Mapping[str, pd.DataFrame], fits: Fits
) -> dict[str, Any]:
    """The notes, the tables, and each fit's parameters, covariance, Cholesky factor and knots."""
    knots = [
        (fit.name, arms, number, knot, math.exp(knot))
        for arms, fit in distinct_fits(fits)
        for number, knot in enumerate(fit.knots)
    ]
    return {
        "About": [f"tgisim extrapolation workbook, format {FORMAT}", *notes, *_GUIDE],
        **tables,
        "Parameters": list(_parameters(fits)),
        "Knots": pd.DataFrame(knots, columns=["model", "arm", "knot", "log_time", "time"]),
    }


def _parameters(fits: Fits) -> Iterator[pd.DataFrame | str]:
    for arms, fit in distinct_fits(fits):
        yield pd.DataFrame(columns=[fit.name, f"arm {arms}"])
        if fit.solution.note:
            yield fit.solution.note
        yield f"{fit.solution.form.equation}; t in {fit.cohort.time_unit}s"
        yield fit.to_frame()
        if fit.solution.covariance is not None:
            yield fit.covariance.reset_index(names="covariance")
            yield fit.cholesky.reset_index(names="Cholesky")
        yield ""
