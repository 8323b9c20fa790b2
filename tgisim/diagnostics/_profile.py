"""Profile-likelihood intervals."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import Problems, unknown
from tgisim.base.progress import progress_bar
from tgisim.base.runtime import DeviceKind, Precision
from tgisim.diagnostics._results.estimates import Profile
from tgisim.fitting import LEVELS, Fit, Submodels, machine_for, space_around

_MOST_POINTS = 10
# The root of the likelihood ratio is in standard errors, and so are these.
_CLOSE = 0.1
_NOISE = 0.07


def profile(
    fit: Fit,
    parameters: Sequence[str] | str | None = None,
    *,
    level: float = 0.95,
    seed: int = 0,
    device: DeviceKind = "auto",
    precision: Precision = "float32",
    threads: int | None = None,
    progress: bool = True,
) -> Profile:
    """The values of each parameter that a likelihood-ratio test would not reject.

    All others are estimated again at each point. Where the likelihood never falls far enough, the
    limit is the end of the parameter's range.
    """
    estimated, problems = list(fit.covariance.index), Problems()
    names = [parameters] if isinstance(parameters, str) else list(parameters or estimated)
    for name in names:
        problems.require(name in estimated, unknown("estimated parameter", name, estimated))
    problems.require(
        0.5 <= level < 1, f"level must be from 0.5 up to 1, such as 0.95, not {level}."
    )
    problems.require(
        fit.converged and fit.route == "joint", "A profile needs a joint fit that converged."
    )
    problems.raise_if_any()
    target, points, rows = NormalDist().inv_cdf((1 + level) / 2), [], []
    settings: Any = {"seed": seed, "device": device, "precision": precision, "threads": threads}
    settings["solver"] = fit.solver
    with (
        machine_for(**settings) as machine,
        progress_bar("Profiles", len(names), progress) as advance,
    ):
        submodels = Submodels(fit.model, fit.data, {}, machine)
        for name in names:
            (lower, below), (upper, above) = (
                _limit(submodels, name, fit.se[name], side, target) for side in (-1, 1)
            )
            top = submodels.estimates()[name], 0.0, 0.0
            points += [(name, *point) for point in sorted([*below, top, *above])]
            rows.append((name, fit.estimates[name], lower, upper, *_wald(fit, name, target)))
            advance(1)
    return Profile(
        pd.DataFrame(
            rows, columns=["parameter", "estimate", "lower", "upper", "wald_lower", "wald_upper"]
        ),
        pd.DataFrame(points, columns=["parameter", "value", "likelihood_ratio", "mc_se"]),
        level,
        target**2,
    )


def _wald(fit: Fit, name: str, z: float) -> list[float]:
    """The fit's own interval, which is symmetric on the scale that the fit works on."""
    if math.isnan(fit.se[name]):
        return [math.nan, math.nan]
    space = space_around(fit.model, [name])
    theta = space.theta(np.array([fit.estimates[name]]))
    half = z * fit.se[name] / space.slopes(theta)
    return [float(space.natural(theta + side * half)[0]) for side in (-1, 1)]


def _limit(
    submodels: Submodels, name: str, se: float, side: int, target: float
) -> tuple[float, list[tuple[float, float, float]]]:
    """One limit and the points on the way to it, by secants on the root of the likelihood ratio,
    which is nearly straight on the scale that the fit works on."""
    space = submodels.whole.space
    index = [entry.name for entry in space.entries].index(name)
    theta = space.theta(np.array(list(submodels.estimates().values()))[space.free])
    room = abs((space.lower if side < 0 else space.upper)[index] - theta[index])

    def value_at(distance: float) -> float:
        return float(space.natural(theta + side * distance)[index])

    distance = 1.0 if math.isnan(se) else min(target * se / space.slopes(theta)[index], 1.5)
    inside, outside, points = (0.0, 0.0), None, []
    for _ in range(_MOST_POINTS if room > 1e-6 else 0):
        distance = min(distance, room)
        for accuracy in range(len(LEVELS)):
            ratio, error = submodels.likelihood_ratio({name: value_at(distance)}, accuracy)
            root = math.sqrt(min(max(-ratio, 0), 1e4))
            if error / (2 * target) < _NOISE or abs(-ratio - target**2) > 4 * error + 2:
                break
        points.append((value_at(distance), -ratio, error))
        if abs(root - target) < _CLOSE:
            return value_at(min(distance * target / root, room)), points
        if root > target:
            outside = distance, root
        elif distance == room:
            break
        else:
            inside = distance, root
        if outside is None:
            distance *= min(target / max(root, 1e-3), 2.5)
        else:
            share = (target - inside[1]) / (outside[1] - inside[1])
            distance = inside[0] + (outside[0] - inside[0]) * min(max(share, 0.2), 0.95)
    if outside is not None:
        return value_at(distance), points
    return float(space.entries[index].limits()[side > 0]), points
