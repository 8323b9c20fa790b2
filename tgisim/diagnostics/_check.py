"""Checking a fit against its data."""

import warnings
from collections.abc import Sequence

from tgisim.base.errors import ResultWarning
from tgisim.diagnostics._replicates import StopRule, replicate_trial
from tgisim.diagnostics._residuals import diagnostics_of
from tgisim.diagnostics._results.checks import Check, VisualCheck
from tgisim.diagnostics._vpc import PERCENTILES, check_request, visual_check
from tgisim.fitting import Fit


def vpc(fit: Fit, **options: object) -> VisualCheck:
    """The visual predictive checks alone, which are quicker. The options are those of `check`."""
    return check(fit, residuals=False, **options).vpc  # type: ignore[arg-type]


def check(
    fit: Fit,
    *,
    by: Sequence[str] | str = (),
    replicates: int = 500,
    seed: int = 0,
    stop_at_progression: StopRule = "auto",
    prediction_corrected: bool = False,
    bins: Sequence[float] | None = None,
    percentiles: Sequence[float] = PERCENTILES,
    loq: float | None = None,
    cut: float | None = None,
    residuals: bool = True,
) -> Check:
    """Visual predictive checks and residuals, from the fitted trial simulated again and again.

    Each copy has the trial's own patients, doses and scan times, continued at the usual gaps. Its
    scans end at death, dropout, progression or the end of the patient's possible follow-up.

    Parameters
    ----------
    by
        Columns or expressions to stratify by, or "best_response". A number with many values is
        split in thirds. Organs are always shown apart.
    stop_at_progression
        Whether scans stop at RECIST progression, or the probability that they do. "auto" takes
        the probability from the data.
    prediction_corrected
        Scale each size by its bin's median typical size over its own (Bergstrand et al. 2011).
    bins
        The ends of the time bins. By default they fall between the usual visits.
    loq
        A limit of quantification for both observed and simulated sizes. By default, the model's.
    cut
        The date of the data cut, counted like the patients' column `entry`. With that column, it
        is by default the date of the last observation.
    residuals
        False leaves out the diagnostics.
    """
    by = (by,) if isinstance(by, str) else tuple(by)
    check_request(fit.data, by, bins, percentiles)
    if not fit.converged:
        warnings.warn("This checks a fit that did not converge.", ResultWarning, stacklevel=2)
    copies = replicate_trial(
        fit.model,
        fit.data,
        replicates=replicates,
        seed=seed,
        stop_at_progression=stop_at_progression,
        cut=cut,
        loq=loq,
        solver=fit.solver,
    )
    visual = visual_check(copies, by, bins, prediction_corrected, percentiles)
    return Check(visual, diagnostics_of(fit, copies, seed) if residuals else None, seed)
