"""Survival analysis of one table of patients."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from tgisim_kernels.risk_sets import MAX_STRATA, Records, count_risk_sets, sort_records

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.base.runtime import run_on_cpu
from tgisim.data import Patients, TrialData, patients_of, stratum_codes
from tgisim.survival._cox import tie_ranks
from tgisim.survival._kaplan_meier import kaplan_meier
from tgisim.survival._result import SurvivalAnalysis
from tgisim.survival._two_arms import Comparison

Z_95 = NormalDist().inv_cdf(0.975)
_MAX_ARMS = 50
_MOST_RECORDS = 20_000_000


def analyse_survival(
    data: Patients | TrialData,
    *,
    strata: Sequence[str] | str = (),
    rmst_time: float | None = None,
    ties: Literal["efron", "breslow"] = "efron",
) -> SurvivalAnalysis:
    """Kaplan-Meier figures, and a stratified log-rank test and Cox model for each active arm.

    Parameters
    ----------
    strata
        Columns, or expressions of columns.
    rmst_time
        The horizon of the restricted mean. By default, the shortest of the arms' follow-ups.
    """
    table = patients_of(data)
    strata = (strata,) if isinstance(strata, str) else tuple(strata)
    if "event" not in table:
        raise InputError("Survival needs a table of patients with the columns time and event.")
    arms = data.arms or ("all",)
    # Every arm's curve has a row for every patient.
    if len(arms) <= _MAX_ARMS and len(table) * len(arms) > _MOST_RECORDS:
        raise InputError(
            f"Patients times arms may be {_MOST_RECORDS:,} at most, but there are {len(table):,} in "
            f"{len(arms)}. Analyse fewer at a time."
        )
    arm = pd.Index(arms).get_indexer(table["arm"]) if data.arms else np.zeros(len(table), int)
    time, event = table["time"].to_numpy(float), table["event"].to_numpy(bool)
    stratum = stratum_codes(table, strata)
    ends = pd.Series(time).groupby(arm).max()
    horizon = float(ends.min()) if rmst_time is None else float(rmst_time)
    problems = Problems()
    problems.require(
        ties in ("efron", "breslow"), unknown("rule for ties", ties, ["efron", "breslow"])
    )
    problems.require(
        len(arms) <= _MAX_ARMS, f"There are {len(arms):,} arms; the limit is {_MAX_ARMS}."
    )
    problems.require(stratum.max() < MAX_STRATA, f"The limit is {MAX_STRATA:,} strata.")
    problems.require(
        rmst_time is None or 0 < horizon < math.inf, "The restricted mean needs a horizon above 0."
    )
    problems.raise_if_any()

    distinct, rank = tie_ranks(time)
    # Padding with patients of no arm lets tables of about one size share a compilation.
    capacity = max(256, 1 << (len(time) - 1).bit_length())
    columns: Any = zip((rank, stratum, event, arm), (0, 0, False, len(arms)), strict=True)
    padded: Any = (np.pad(x, (0, capacity - len(x)), constant_values=pad) for x, pad in columns)
    records = Records(*(column[:, None] for column in padded))
    by_arm, by_pair, steps = run_on_cpu(
        _analyse,
        (len(arms), ties == "efron"),
        records,
        np.resize(distinct, capacity),
        np.array(stratum.max() + 1),
        horizon,
    )

    summary = pd.DataFrame(by_arm, pd.Index(arms, name="arm"), ["median", "rmst", "rmst_se"])
    if summary["rmst"].isna().any():
        raise InputError(
            f"The restricted mean's horizon of {horizon:g} is beyond the follow-up of arm "
            f"{listing(summary.index[summary['rmst'].isna()])}. Choose {ends.min():g} or less."
        )
    summary.insert(0, "patients", np.bincount(arm))
    summary.insert(1, "events", np.bincount(arm, event).astype(int))
    comparisons = _comparisons(by_pair[1:], summary.index[1:])
    return SurvivalAnalysis(
        summary, comparisons, _curves(steps, arms), horizon, strata, data.time_unit
    )


def _analyse(
    static: tuple[int, bool], records: Records, times: Array, n_strata: Array, horizon: Array
) -> Any:
    n_arms, efron = static
    records = sort_records(records)
    time = times[records.rank]

    def one_arm(arm: Array) -> Any:
        member = records.label == arm
        curve = kaplan_meier(time, records.event, member)
        mean, variance = curve.restricted_mean(horizon)
        sets = count_risk_sets(records, (records.label == 0, member), n_strata)
        comparison = Comparison(sets, member, time.dtype)
        return (
            jnp.concatenate([curve.median(), mean, jnp.sqrt(variance)]),
            jnp.concatenate([*comparison.cox(efron), *comparison.log_rank()]),
            curve,
        )

    return jax.lax.map(one_arm, jnp.arange(n_arms))


def _comparisons(rows: np.ndarray, arms: pd.Index) -> pd.DataFrame:
    estimate, error, z, variance = rows.T
    with np.errstate(invalid="ignore"):
        columns = {
            "hazard_ratio": np.exp(estimate),
            "lower": np.exp(estimate - Z_95 * error),
            "upper": np.exp(estimate + Z_95 * error),
            "log_hazard_ratio_se": error,
            "logrank_z": z,
            "logrank_variance": variance,
            "logrank_p": [math.erfc(abs(value) / 2**0.5) for value in z],
        }
    return pd.DataFrame(columns, arms, dtype=float)


def _curves(steps: Any, arms: Sequence[str]) -> pd.DataFrame:
    rows = pd.DataFrame({name: column.ravel() for name, column in steps._asdict().items()})
    rows["arm"] = pd.Categorical.from_codes(np.arange(len(rows)) // steps.time.shape[1], arms)
    curves = (
        rows[rows["member"]]
        .groupby(["arm", "time"], observed=True)
        .agg(at_risk=("at_risk", "max"), events=("event", "sum"), survival=("survival", "min"))
    )
    return curves.reset_index().astype({"at_risk": int, "arm": object})
