"""Visual predictive checks: statistics of the observed trial among those of its simulated copies."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jax import Array

from tgisim.base.errors import InputError, Problems
from tgisim.base.runtime import run_on_cpu
from tgisim.data import TrialData
from tgisim.diagnostics._groups import RESPONSE_GROUPS, groups_of
from tgisim.diagnostics._paths import typical_sizes
from tgisim.diagnostics._replicates import Replicates
from tgisim.diagnostics._results.checks import VisualCheck
from tgisim.survival import kaplan_meier
from tgisim.trial import Design, Response

PERCENTILES = (5, 50, 95)
_BY_RESPONSE = "best_response"
_MOST_POINTS = 100
_MOST_STRATA = 12
_MOST_BINS = 12
_SCANS_IN_A_BIN = 15
_FEWEST_SCANS = 5
_CURVE_POINTS = 40
# The number of scans plainly differs if it is off by both of these.
_PLAIN_SHARE = 0.1
_PLAIN_SDS = 3.3
_COLUMNS = ["quantity", "time", "observed", "lower", "upper", "median", "stratum", "organ", "n"]


def visual_check(
    copies: Replicates,
    by: Sequence[str],
    bins: Sequence[float] | None,
    corrected: bool,
    percentiles: Sequence[float],
) -> VisualCheck:
    """Sizes, events and the end of scanning, in each stratum."""
    strata = _strata(copies.data, by, copies.response)
    edges = _default_edges(copies) if bins is None else np.array([-np.inf, 0, *bins], float)
    parts = [
        *_size_rows(copies, strata, edges, corrected, percentiles),
        *_event_rows(copies, strata),
        *_scanning_rows(copies, strata),
    ]
    table = pd.concat(parts, ignore_index=True).reindex(columns=_COLUMNS)
    table["organ"] = table["organ"].fillna("")
    return VisualCheck(
        table=table.dropna(subset=["observed", "median"]).reset_index(drop=True),
        by=tuple(by),
        prediction_corrected=corrected,
        replicates=copies.taken.shape[-1] - 1,
        stop_at_progression=copies.stopping,
        findings=_early_stopping(copies),
        assumptions=copies.assumptions,
        time_unit=copies.data.time_unit,
    )


def check_request(
    data: TrialData, by: Sequence[str], bins: Any, percentiles: Sequence[float]
) -> None:
    """Refuse bad options before anything is simulated."""
    problems = Problems()
    with problems.collect("by"):
        _strata(data, [name for name in by if name != _BY_RESPONSE], np.zeros((1, 1)))
    problems.require(
        bins is None or (0 < len(bins) <= _MOST_POINTS and (np.diff([0, *bins]) > 0).all()),
        f"bins are the ends of up to {_MOST_POINTS} time bins, and must rise from above 0.",
    )
    problems.require(
        0 < len(percentiles) <= _MOST_POINTS and all(0 < p < 100 for p in percentiles),
        "percentiles must be between 0 and 100.",
    )
    problems.raise_if_any()


def _strata(data: TrialData, by: Sequence[str], response: np.ndarray) -> dict[str, np.ndarray]:
    """Who is in each stratum, as [patients, copies]. A copy's patients have their own responses."""
    strata = {"": np.ones((len(data.patients), response.shape[1]), bool)}
    for name in by:
        if name == _BY_RESPONSE:
            groups = {
                label: np.isin(response, [Response[code] for code in codes])
                for label, codes in RESPONSE_GROUPS.items()
            }
        else:
            found = groups_of(data, name, _MOST_STRATA)
            groups = {f"{name} {label}": members[:, None] for label, members in found.items()}
        strata = {
            f"{outer}, {inner}".removeprefix(", "): members & group
            for outer, members in strata.items()
            for inner, group in groups.items()
            if (members[:, 0] & group[:, 0]).any()
        }
        if len(strata) > _MOST_STRATA:
            raise InputError(f"There are {len(strata):,} strata; the limit is {_MOST_STRATA}.")
    return {name or "all": members for name, members in strata.items()}


def _default_edges(copies: Replicates) -> np.ndarray:
    """The baseline, and then bins between the usual visits, joined until each has enough scans."""
    times = copies.schedule.times[copies.taken[..., 0]]
    later = np.sort(times[times > 0])
    if not len(later):
        return np.array([-np.inf, 0])
    planned = Design.of_trial(copies.data).scans.planned(float(later[-1]))
    least = max(_SCANS_IN_A_BIN, len(later) / (4 * _MOST_BINS))
    shortest, edges, used = later[-1] / (3 * _MOST_BINS), [0.0], 0
    for edge in (planned[1:] + planned[:-1]) / 2:
        count = np.searchsorted(later, edge, side="right")
        if min(count - used, len(later) - count) >= least and edge - edges[-1] >= shortest:
            edges, used = [*edges, edge], count
    return np.array([-np.inf, *edges, np.inf])


def masked_percentiles(values: np.ndarray, used: np.ndarray, percents: Any) -> np.ndarray:
    """Percentiles of each column's used rows, by R's default rule, as [percents, columns]."""
    ordered = np.sort(np.ascontiguousarray(np.where(used, values, np.inf).T), axis=1)
    count, column = used.sum(axis=0), np.arange(used.shape[1])
    position = np.multiply.outer(np.asarray(percents) / 100, np.maximum(count - 1, 0))
    low, high = (
        np.where(count > 0, ordered[column, rounded(position).astype(int)], np.nan)
        for rounded in (np.floor, np.ceil)
    )
    return low + (high - low) * (position % 1)


def _band(statistic: np.ndarray, **labels: Any) -> pd.DataFrame:
    """From [points, copies] to the observed value and the simulated 95% band.

    A point that most replicates cannot give has no band.
    """
    simulated = statistic[:, 1:].T
    defined = ~np.isnan(simulated)
    limits = masked_percentiles(simulated, defined, (2.5, 50, 97.5))
    lower, median, upper = np.where(defined.mean(axis=0) >= 0.5, limits, np.nan)
    columns = {"observed": statistic[:, 0], "lower": lower, "upper": upper, "median": median}
    return pd.DataFrame({**labels, **columns})


def _size_rows(
    copies: Replicates,
    strata: dict[str, np.ndarray],
    edges: np.ndarray,
    corrected: bool,
    percentiles: Sequence[float],
) -> Iterator[pd.DataFrame]:
    model, (times, measured, _) = copies.model, copies.schedule
    typical = (
        typical_sizes(model, copies.solver, copies.data, times)
        if corrected
        else np.ones(measured.shape)
    )
    if (typical[measured] <= 0).any():
        raise InputError("Prediction correction needs typical sizes above 0, and some are not.")
    series = {
        organ.name: (copies.sizes[:, index], measured[:, index], typical[:, index])
        for index, organ in enumerate(model.organs)
    }
    if len(series) > 1:
        whole = (measured == measured.any(axis=0)).all(axis=1) & measured.any(axis=1)
        total = np.einsum("vopc,vop->vpc", copies.sizes, measured.astype(np.float32))
        series = {"total": (total, whole, (typical * measured).sum(axis=1)), **series}
    names, bin_of = [f"size_p{p:g}" for p in percentiles], np.searchsorted(edges, times) - 1
    for organ, (sizes, present, expected) in series.items():
        for number in range(len(edges) - 1):
            cells = np.nonzero(present & (bin_of == number))
            values, taken = sizes[cells], copies.taken[cells]
            for stratum, members in strata.items():
                used = taken & members[cells[1]]
                if (n := used[:, 0].sum()) < _FEWEST_SCANS:
                    continue
                scaled = values
                if corrected:
                    factor = np.median(expected[cells][used[:, 0]]) / expected[cells]
                    scaled = values * factor[:, None].astype(values.dtype)
                statistics, quantities = masked_percentiles(scaled, used, percentiles), names
                if copies.loq is not None and (organ != "total" or len(series) == 1):
                    with np.errstate(invalid="ignore"):
                        share = (used & (values == 0)).sum(axis=0) / used.sum(axis=0)
                    statistics, quantities = np.vstack([statistics, share]), [*names, "below_loq"]
                time = round(float(np.median(times[cells][used[:, 0]])), 4)
                yield _band(
                    statistics, quantity=quantities, time=time, stratum=stratum, organ=organ, n=n
                )


def _grid(times: np.ndarray) -> np.ndarray:
    return np.linspace(0, float(times.max()), _CURVE_POINTS + 1)[1:]


def _event_rows(copies: Replicates, strata: dict[str, np.ndarray]) -> Iterator[pd.DataFrame]:
    for name, (time, event) in copies.outcomes.items():
        order, grid = np.lexsort((event, -time), axis=0), _grid(time[:, 0])
        records = [np.take_along_axis(x, order, axis=0) for x in (time, event)]
        for stratum, members in strata.items():
            member = np.take_along_axis(members, order, axis=0)
            curves = run_on_cpu(_survival, None, *records, member, grid[:, None])
            at_risk = (time[members[:, 0], 0] >= grid[:, None]).sum(axis=1)
            quantity = "survival" if name == "death" else name
            rows = _band(curves, quantity=quantity, time=grid, stratum=stratum, n=at_risk)
            yield rows[at_risk > 0]


def _survival(_: None, time: Array, event: Array, member: Array, grid: Array) -> Array:
    return kaplan_meier(time, event, member).at(grid)


def _scanning_rows(copies: Replicates, strata: dict[str, np.ndarray]) -> Iterator[pd.DataFrame]:
    """The share of patients whose last scan falls in a bin or later."""
    times = copies.schedule.times
    edges = _default_edges(copies)[1:-1]
    last = np.where(copies.taken, times[..., None], -np.inf).max(axis=0)
    for stratum, members in strata.items():
        if len(edges):
            counts = np.array([(members & (last > edge)).sum(axis=0) for edge in edges])
            with np.errstate(invalid="ignore"):
                shares = counts / members.sum(axis=0)
            yield _band(shares, quantity="scanned", time=edges, stratum=stratum, n=counts[:, 0])


def _early_stopping(copies: Replicates) -> tuple[str, ...]:
    """A sentence, if the trial has far fewer or far more scans than its copies."""
    counts = copies.taken[copies.schedule.times > 0].sum(axis=0) / len(copies.response)
    observed, usual = counts[0], counts[1:].mean()
    margin = max(_PLAIN_SDS * counts[1:].std(), _PLAIN_SHARE * usual)
    figures = f"{observed:.1f} a patient after the baseline, against {usual:.1f}"
    if observed < usual - margin:
        return (
            f"The observed scans stop earlier than the simulated ones: {figures}. If the reason is "
            "related to the tumour, the later size bands are biased. Check the rule for stopping "
            "at progression, or add a dropout hazard.",
        )
    if observed > usual + margin:
        return (
            f"The observed scans go on longer than the simulated ones: {figures}. Check the rule "
            "for stopping at progression, and the hazards.",
        )
    return ()
