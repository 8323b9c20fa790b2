"""A fitted trial run again many times: its own patients, doses, scan times and follow-up.

Arrays end in an axis of copies. Copy 0 is the observed trial, so every rule and statistic that
follows is applied to observed and simulated data by the same line of code.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast, final

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax
from tgisim_kernels import draws

from tgisim.base.errors import InputError, Problems, ResultWarning
from tgisim.base.keys import seed_words
from tgisim.base.runtime import run_on_cpu
from tgisim.data import TrialData, find_column
from tgisim.fitting import dosing_of, outcomes_of
from tgisim.models import Dosing, Model, Solver
from tgisim.simulation import Care, Entrants, PossibleFollowUp, live
from tgisim.trial import Design, Response, Visits, entry_dates, prepare, visit_responses

StopRule = bool | float | Literal["auto"]
_FEWEST_REPLICATES = 40
_MOST_SCANS = 4e8
_MOST_VISITS = 5000
_NEIGHBOURS = 60
_LARGEST_SIZE = 1e12


class Schedule(NamedTuple):
    """When each patient was, or would have been, scanned."""

    times: np.ndarray
    """[visits, patients], padded with infinity."""
    measured: np.ndarray
    """[visits, organs, patients]."""
    cells: tuple[np.ndarray, np.ndarray, np.ndarray]
    """The visit, organ and patient of each observed scan."""


@final
@dataclass(frozen=True, eq=False)
class Replicates:
    """The observed trial and its simulated copies."""

    model: Model
    solver: Solver
    data: TrialData
    schedule: Schedule
    sizes: np.ndarray
    """[visits, organs, patients, copies]. A size under the limit of quantification is 0."""
    taken: np.ndarray
    """[visits, patients, copies]."""
    outcomes: dict[str, tuple[np.ndarray, np.ndarray]]
    """Each hazard's follow-up times and event flags, as [patients, copies]."""
    response: np.ndarray
    """[patients, copies]: the best `Response` up to progression, without confirmation."""
    loq: float | None
    stopping: float
    """The probability that scans stop at progression."""
    assumptions: tuple[str, ...]


def replicate_trial(
    model: Model,
    data: TrialData,
    *,
    replicates: int,
    seed: int,
    stop_at_progression: StopRule = "auto",
    cut: float | None = None,
    loq: float | None = None,
    solver: Solver | None = None,
) -> Replicates:
    """Simulate a trial's own patients under a model."""
    schedule, problems, solver = schedule_of(model, data), Problems(), solver or Solver()
    most = int(_MOST_SCANS / schedule.measured.size)
    problems.require(
        isinstance(replicates, int | np.integer) and _FEWEST_REPLICATES <= replicates <= most,
        f"replicates must be a whole number from {_FEWEST_REPLICATES} to {most:,} for this trial, "
        f"not {replicates}.",
    )
    problems.require(
        stop_at_progression == "auto"
        or (not isinstance(stop_at_progression, str) and 0 <= stop_at_progression <= 1),
        'stop_at_progression must be true, false, "auto" or a probability, not '
        f"{stop_at_progression!r}.",
    )
    problems.require(loq is None or 0 < loq < math.inf, f"loq must be above 0, not {loq}.")
    problems.raise_if_any()
    loq = loq or next(iter(model.errors.values())).loq
    seen = _observed(model, data, schedule)
    progression = _assess(schedule, seen)[0][:, 0]
    possible, known, assumption = _possible_follow_up(model, data, progression, cut)
    simulated, failed = _simulate(model, solver, data, schedule, possible, known, replicates, seed)
    if failed.any():
        if (~failed).sum() < _FEWEST_REPLICATES:
            raise InputError(
                "The solve failed in nearly every replicate. Check for extreme values."
            )
        message = f"{failed.sum():,} replicates are left out, because a solve failed in them."
        warnings.warn(message, ResultWarning, stacklevel=3)
        assumption += f" {message}"
    copies = jax.tree.map(
        lambda a, b: np.concatenate([a, b[..., ~failed] if failed.any() else b], axis=-1),
        seen,
        simulated,
    )
    _floor(copies.sizes, data.scans["size"].to_numpy(), loq)
    progression, response = _assess(schedule, copies)
    if stop_at_progression == "auto":
        stopping = _share_stopped(schedule, seen, progression[:, 0], possible)
    else:
        stopping = float(stop_at_progression)
    stops = np.random.default_rng(seed).random(progression.shape) < stopping
    stops[:, 0] = False
    taken = copies.taken & (schedule.times[..., None] <= np.where(stops, progression, np.inf))
    rules = {0.0: "go on after", 1.0: "stop at"}
    rule = rules.get(stopping, f"stop in {stopping:.0%} of patients at")
    origin = ", as the observed ones do" * (stop_at_progression == "auto")
    assumptions = f"Simulated scans {rule} RECIST progression{origin}.", assumption
    return Replicates(
        model,
        solver,
        data,
        schedule,
        copies.sizes,
        taken,
        copies.outcomes,
        response,
        loq,
        stopping,
        assumptions,
    )


class _Copies(NamedTuple):
    sizes: Any
    taken: Any
    outcomes: dict[str, tuple[Any, Any]]


def schedule_of(model: Model, data: TrialData) -> Schedule:
    """Each patient's own visits, continued at the gaps that were usual at that stage of the trial."""
    scans, patients = data.scans, data.patients.index
    visits = scans[["id", "time"]].drop_duplicates().sort_values(["id", "time"])
    visits["visit"] = visits.groupby("id").cumcount()
    visits["patient"] = patients.get_indexer(visits["id"])
    counts = np.bincount(visits["patient"], minlength=len(patients))
    last = visits.groupby("id")["time"].max().reindex(patients).to_numpy()
    starts = visits.groupby("id")["time"].shift().clip(lower=0)
    gaps = (visits["time"] - starts).set_axis(starts).dropna().sort_index()
    gaps = gaps[gaps > 0].rolling(_NEIGHBOURS, center=True, min_periods=1).median()
    gaps, horizon = gaps.groupby(level=0).median(), visits["time"].max()

    # A few scans close together must not make thousands of visits.
    gaps = gaps.clip(lower=gaps.median() / 2)
    n_visits = counts.max() + (_visits_until(horizon, gaps) if len(gaps) else 0)
    n_scans = n_visits * len(patients) * len(model.organs)
    if n_visits > _MOST_VISITS or n_scans * _FEWEST_REPLICATES > _MOST_SCANS:
        raise InputError(
            f"Scanning {len(patients):,} patients until the last scan's time, {horizon:g}, takes "
            f"about {n_visits:,.0f} visits each, which is too many for memory. Check that time."
        )
    times = np.full((counts.max(), len(patients)), np.inf)
    times[visits["visit"], visits["patient"]] = visits["time"]
    now, place = np.where(counts > 0, np.fmax(last, 0), 0), counts.copy()
    while len(gaps):
        now = now + np.interp(now, gaps.index, gaps)
        if not (due := now <= horizon).any():
            break
        if place[due].max() == len(times):
            times = np.vstack([times, np.full(len(patients), np.inf)])
        times[place[due], due] = now[due]
        place += due
    rows = scans[["id", "time"]].merge(visits, how="left")
    organ = np.zeros(len(rows), int)
    if model.organ_names:
        organ = pd.Index(model.organ_names).get_indexer(scans["organ"])
    cells = rows["visit"].to_numpy(), organ, rows["patient"].to_numpy()
    measured = np.zeros((len(times), len(model.organs), len(patients)), bool)
    measured[cells] = True
    added = (np.arange(len(times))[:, None] >= counts) & np.isfinite(times)
    measured |= added[:, None] & measured.any(axis=0)
    # Padding lets trials of one size share a compilation.
    spare = [(0, -len(times) % 4), (0, 0)]
    times = np.pad(times, spare, constant_values=np.inf).astype(np.float32)
    return Schedule(times, np.pad(measured, [*spare, (0, 0)]), cells)


def _visits_until(horizon: float, gaps: pd.Series) -> float:
    """About how many visits a patient has who is scanned throughout, at the gaps of each time."""
    return float(np.diff([0, *gaps.index[1:], horizon]) @ (1 / gaps))


def _observed(model: Model, data: TrialData, schedule: Schedule) -> _Copies:
    sizes = np.zeros((*schedule.measured.shape, 1), np.float32)
    taken = np.zeros((*schedule.times.shape, 1), bool)
    sizes[*schedule.cells, 0] = data.scans["size"]
    taken[schedule.cells[0], schedule.cells[2]] = True
    outcomes = {
        name: (time[:, None].astype(np.float32), event[:, None])
        for name, (time, event) in outcomes_of(model, data.patients).items()
    }
    return _Copies(sizes, taken, outcomes)


def _possible_follow_up(
    model: Model, data: TrialData, progression: np.ndarray, cut: float | None
) -> tuple[pd.DataFrame, np.ndarray | None, str]:
    """A table whose `event` says that follow-up could have been longer than `time`; the possible
    follow-up itself, where dates give it; and the rule in words."""
    patients = data.patients
    dated = find_column(patients, "entry") is not None
    if cut is not None and not (dated and "death" in model.hazards):
        raise InputError("A cut date needs the patients' column entry, and a hazard of death.")
    if "event" not in patients:
        last = (
            data.scans.groupby("id")["time"].max().reindex(patients.index).fillna(0).clip(lower=0)
        )
        table = pd.DataFrame({"time": last, "event": progression >= last.astype(np.float32)})
        table["event"] &= np.isfinite(progression)
        return (
            table,
            None,
            "Follow-up is unknown, so it ends at the last scan, unless that showed progression.",
        )
    table = patients[["time", "event"]]
    if "death" not in model.hazards:
        rule = (
            "The model has no hazard of death, so each patient's follow-up ends when it really did."
        )
        return table.assign(event=False), None, rule
    if not dated:
        rule = (
            "Possible follow-up is the censoring time or, for a patient who died, a draw from the "
            "reverse Kaplan-Meier curve beyond their death."
        )
        return table, None, rule
    entry = entry_dates(data)
    latest = float((entry + table["time"]).max())
    if cut is not None and not latest <= cut < math.inf:
        raise InputError(f"The cut date {cut:g} is before the last observation, at {latest:g}.")
    cut = latest if cut is None else cut
    known = np.maximum(cut - entry, table["time"].to_numpy())
    return table, known, f"Possible follow-up is the cut date, {cut:g}, less each patient's entry."


def _simulate(
    model: Model,
    solver: Solver,
    data: TrialData,
    schedule: Schedule,
    possible: pd.DataFrame,
    known: np.ndarray | None,
    replicates: int,
    seed: int,
) -> tuple[_Copies, np.ndarray]:
    design = Design.of_trial(data)
    design = design.replace(population=design.population.assign(**possible), follow_up="observed")  # type: ignore[union-attr]
    protocol, dosing = prepare(model, design).protocol, dosing_of(data)
    n_patients, care = len(data.patients), cast(Any, protocol.care)._replace(scan_times=None)
    curve = (np.pad(x, (0, n_patients - len(x)), "edge") for x in care.possible[2:])
    care = care._replace(possible=PossibleFollowUp(*care.possible[:2], *curve))
    if known is not None:
        care = care._replace(follow_up=known.max(), possible=care.possible._replace(known=known))
    arms = protocol.intake.own_arms
    own = (
        np.arange(n_patients),
        np.zeros(n_patients, int) if arms is None else arms,
        schedule.times.T,
        jax.tree.map(np.transpose, dosing),
    )
    static = model.skeleton(), solver, len(design.arms), -(-replicates // 2)
    key = seed_words(seed).view(np.int32)
    results = run_on_cpu(_live, static, protocol.values[0], care, own, key, dtype=np.float32)
    copies, failed = jax.tree.map(lambda x: x[..., :replicates], results)
    sizes, taken = np.moveaxis(copies.sizes, 0, 2), np.moveaxis(copies.taken, 0, 1)
    return copies._replace(sizes=sizes, taken=taken), failed.any(axis=0)


def _live(static: Any, values: Array, care: Care, own: Any, seed: Array) -> tuple[_Copies, Array]:
    """One patient at a time, with the replicates as lanes, because each has their own visits."""
    skeleton, solver, n_arms, half = static
    model = skeleton.fill(values[:, None, None])

    def one(patient: Any) -> Any:
        row, arm, times, dosing = patient
        key = draws.fold_in((seed[0], seed[1]), jnp.arange(half)[None], row)
        zero = jnp.zeros((2, half), jnp.int32)
        entrants = Entrants(
            jnp.int32(0), zero + row, zero + arm, zero.astype(values.dtype), zero > 0
        )
        if dosing is not None:
            dosing = Dosing(*(jnp.broadcast_to(x[:, None], (len(x), n_arms)) for x in dosing))
        lives = live(
            model,
            care._replace(scan_times=times, dosing=dosing),
            entrants,
            key,
            zero,
            solver=solver,
            n_arms=n_arms,
            with_scans=True,
        )
        imaging, end = lives.imaging, jnp.minimum(lives.end, lives.events.get("death", jnp.inf))
        assert imaging is not None
        sizes = jnp.where(imaging.taken[:, None], jnp.minimum(imaging.sizes, _LARGEST_SIZE), 0)
        if model.baseline_is_measured:
            sizes = jnp.where(imaging.times[:, None] == 0, imaging.baseline[None], sizes)
        outcomes = {
            name: (jnp.minimum(time, end), jnp.isfinite(time))
            for name, time in lives.events.items()
        }
        results = _Copies(sizes, imaging.taken, outcomes), lives.failed
        return jax.tree.map(lambda x: x.reshape(*x.shape[:-2], -1), results)

    return lax.map(one, own)


def _floor(sizes: np.ndarray, observed: np.ndarray, loq: float | None) -> None:
    """Record small sizes in every copy as the trial recorded them."""
    if loq is not None:
        sizes[sizes < np.float32(loq)] = 0
    elif (lowest := observed.min()) >= 0:
        np.maximum(sizes, np.float32(lowest if (observed == lowest).sum() > 2 else 0), out=sizes)


def _assess(schedule: Schedule, copies: _Copies) -> tuple[np.ndarray, np.ndarray]:
    """The time of RECIST progression and the best response until then, as [patients, copies]."""
    times, measured = schedule.times, schedule.measured
    total = np.einsum("vopc,vop->vpc", copies.sizes, measured.astype(np.float32))
    whole = (measured == measured.any(axis=0)).all(axis=1)
    # Without a scan by time 0, the first one stands in for the baseline.
    first = np.maximum((times <= 0).sum(axis=0) - 1, 0)
    baseline = total[first, np.arange(len(first))]
    later = np.arange(len(times))[:, None] > first
    time, event = copies.outcomes.get("new_lesion", (baseline, False))
    arguments = times[..., None], copies.taken & later[..., None], total, whole[..., None]
    return run_on_cpu(
        _responses, None, *arguments, baseline, np.where(event, time, np.inf), dtype=np.float32
    )


def _responses(
    _: None, times: Array, taken: Array, total: Array, whole: Array, baseline: Array, lesion: Array
) -> tuple[Array, Array]:
    visits = Visits(times, taken, total, whole, whole & (total <= 0), times >= lesion[None])
    responses = visit_responses(visits, baseline)
    progression = jnp.where(responses == Response.PD, times, jnp.inf).min(axis=0)
    return progression, jnp.where(times <= progression[None], responses, 0).max(axis=0)


def _share_stopped(
    schedule: Schedule, seen: _Copies, progression: np.ndarray, possible: pd.DataFrame
) -> float:
    """How much less often a scan that shows progression is followed by another than earlier scans
    are, among patients who were still there for the next visit."""
    times, taken = schedule.times, seen.taken[..., 0]
    end = possible["time"].to_numpy(np.float32)
    if not seen.outcomes:
        end = np.where(possible["event"], np.inf, end)
    if "dropout" in seen.outcomes:
        end = np.minimum(end, seen.outcomes["dropout"][0][:, 0])
    could = taken[:-1] & (taken[1:] | (times[1:] < end))
    before, at = (
        taken[1:][could & x] for x in (times[:-1] < progression, times[:-1] == progression)
    )
    if not len(at) or not before.any():
        return 0.0
    return round(float(np.clip(1 - at.mean() / before.mean(), 0, 1)), 2)
