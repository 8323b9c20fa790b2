"""Fitted curves as the hazard of a simulated trial."""

from collections.abc import Mapping

import numpy as np

from tgisim.base.errors import InputError
from tgisim.data import check_time_unit, convert_time
from tgisim.extrapolation._curve import SurvivalCurve
from tgisim.models import Effect, Hazard, Parameter

_MOST_PIECES = 100


def as_hazard(
    curves: SurvivalCurve | Mapping[str, SurvivalCurve],
    *,
    years: float | None = None,
    time_unit: str | None = None,
    tolerance: float = 0.002,
) -> Hazard:
    """A piecewise-constant hazard that follows one all-cause curve, or one for each arm.

    Parameters
    ----------
    curves
        A curve; or curves by the design's arm labels, the control first.
    years
        How far to follow them, by default for a lifetime. The last rate goes on from there.
    time_unit
        The unit of the model that will hold the hazard; by default the first curve's.
    tolerance
        The largest difference in survival. At the breaks there is none.
    """
    by_arm = {"": curves} if isinstance(curves, SurvivalCurve) else dict(curves)
    if not (by_arm and tolerance > 0 and (years is None or 0 < years < np.inf)):
        raise InputError("A hazard needs at least one curve, and years and a tolerance above 0.")
    first = next(iter(by_arm.values()))
    year = convert_time(1, "year", check_time_unit(time_unit or first.time_unit))
    grid = (years or first.lifetime / first.year) * np.append(0, np.geomspace(1e-7, 1, 2047))
    cumulative = np.array(
        [curve.point().hazards(grid * curve.year)[1][0] for curve in by_arm.values()]
    )
    # Once hardly anyone is left, a rate of its own would only be extreme.
    last = min(int((cumulative.min(axis=0) < 15).sum()), len(grid) - 1)
    grid, cumulative = grid[: last + 1], cumulative[:, : last + 1]
    chosen = [0, last]
    while len(chosen) <= _MOST_PIECES:
        joined = [np.interp(grid, grid[chosen], own[chosen]) for own in cumulative]
        error = np.abs(np.exp(-np.array(joined)) - np.exp(-cumulative)).max(axis=0)
        if error.max() <= tolerance:
            break
        chosen = sorted([*chosen, int(error.argmax())])
    else:
        raise InputError(
            f"A tolerance of {tolerance:g} needs more than {_MOST_PIECES} pieces. Choose a larger one."
        )
    times = grid[chosen] * year
    rates = np.clip(np.diff(cumulative[:, chosen]) / np.diff(times), 1e-6 / year, 1e4 / year)
    levels = list(by_arm)[1:] if len(by_arm) > 2 else [None] * (len(by_arm) - 1)
    parameters = {}
    for piece, (control, *others) in enumerate(rates.T, start=1):
        effects = [
            Effect("arm", float(np.log(rate / control)), level=level)
            for level, rate in zip(levels, others, strict=True)
        ]
        parameters[f"rate_{piece}" if len(chosen) > 2 else "rate"] = Parameter(
            float(control), effects=effects
        )
    return Hazard(
        "piecewise" if len(chosen) > 2 else "exponential", parameters, breaks=times[1:-1].tolist()
    )
