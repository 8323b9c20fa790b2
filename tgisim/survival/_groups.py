"""Survival in many groups of one table of patients."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from tgisim.base.runtime import run_on_cpu
from tgisim.data import Patients
from tgisim.survival._analysis import analyse_survival
from tgisim.survival._kaplan_meier import kaplan_meier
from tgisim.survival._result import SurvivalAnalysis

_LANES = 32


def survival_in_groups(
    time: np.ndarray, event: np.ndarray, members: np.ndarray, at: float
) -> tuple[np.ndarray, np.ndarray]:
    """Kaplan-Meier survival at one time and its variance, for a [patients, groups] mask.

    Groups may overlap. Both are NaN for a group whose follow-up ends sooner.
    """
    order, n_groups = np.lexsort((event, -time)), members.shape[1]
    # Padding with patients of no group lets tables of about one size share a compilation.
    spare = max(1024, 1 << (len(time) - 1).bit_length()) - len(time)
    time, event = (np.pad(x[order], (0, spare))[:, None] for x in (time.astype(float), event))
    members = np.pad(members[order], ((0, spare), (0, -n_groups % _LANES)))
    parts = [
        run_on_cpu(_at, None, time, event, members[:, start : start + _LANES], float(at))
        for start in range(0, n_groups, _LANES)
    ]
    survival, variance = np.concatenate(parts, axis=1)[:, :n_groups]
    return survival, variance


def _at(_: Any, time: Array, event: Array, members: Array, at: Array) -> tuple[Array, Array]:
    curve = kaplan_meier(jax.numpy.broadcast_to(time, members.shape), event, members)
    return curve.at(at.reshape(1, 1))[0], curve.variance_at(at)


def survival_by(
    group: pd.Categorical, time: np.ndarray, event: np.ndarray, time_unit: str
) -> SurvivalAnalysis:
    """Kaplan-Meier curves of the groups that have patients, each against the first."""
    arms = tuple(group.remove_unused_categories().categories)
    table = pd.DataFrame({"time": time, "event": event, "arm": np.asarray(group, object)})
    return analyse_survival(Patients(table, arms, time_unit))


def overall_log_rank(curves: pd.DataFrame) -> float:
    """The p-value of the unstratified log-rank test that all of `SurvivalAnalysis.curves` are one."""
    from scipy.special import chdtrc

    wide = curves.pivot(index="time", columns="arm")
    at_risk = wide["at_risk"].bfill().fillna(0).to_numpy(float)
    events = wide["events"].fillna(0).to_numpy(float)
    total, tied = at_risk.sum(axis=1), events.sum(axis=1)
    share, spread = at_risk / total[:, None], tied * (total - tied) / np.maximum(total - 1, 1)
    excess = events.sum(axis=0) - tied @ share
    covariance = (np.diag(spread @ share) - (share.T * spread) @ share)[1:, 1:]
    if not covariance.any():
        return np.nan
    statistic = excess[1:] @ np.linalg.pinv(covariance) @ excess[1:]
    return float(chdtrc(np.linalg.matrix_rank(covariance), statistic))
