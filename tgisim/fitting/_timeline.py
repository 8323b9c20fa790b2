"""A trial's data as rows of intervals, which is how the likelihood walks through a patient."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.data import TrialData, event_columns, find_column, rows_named
from tgisim.models import Dosing, Model

MAX_INTERVALS = 2000
_MOST_CELLS = 50_000_000
# A linked hazard gets this many panels or more over a long follow-up.
_PANELS = 2
# Deaths often follow a steep rise in the hazard, which takes about this last share of the lifetime.
_RUN_UP = 0.25


class Timeline(NamedTuple):
    """Arrays of [intervals, patients], padded with empty intervals."""

    start: Any
    end: Any
    readings: Any
    """[intervals, organs, patients]: the scan at the interval's end."""
    observed: Any
    at_risk: dict[str, Any]
    events: dict[str, Any]
    """Whether the hazard's event falls at the interval's end."""


class Observed(NamedTuple):
    """What the likelihood reads, with the patient as the last axis."""

    timeline: Timeline
    n_intervals: np.ndarray
    dosing: Dosing | None


def outcomes_of(model: Model, patients: pd.DataFrame) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each hazard's follow-up times and event flags."""
    problems, outcomes = Problems(), {}
    for name in model.hazards:
        wanted = ("time", "event") if name == "death" else (f"{name}_time", f"{name}_event")
        columns = [find_column(patients, column) for column in wanted]
        with problems.collect(f"The hazard {name}"):
            if columns[0] is None or columns[1] is None:
                raise InputError(
                    f"It needs a table of patients with the columns {listing(wanted)}."
                )
            time, event = event_columns(patients, columns[0], columns[1])
            free = any(e.hazard == name and not e.value.fixed for e in model.entries().values())
            problems.require(
                event.any() or not free, f"The hazard {name} has no events, so it cannot be fitted."
            )
            problems.require(
                not (event & (time == 0)).any(),
                f"The hazard {name}: an event at time 0 has no likelihood, and "
                f"{rows_named(time, event & (time == 0))} has one. Give it half a day, say.",
            )
            outcomes[name] = time.to_numpy(), event.to_numpy()
    problems.raise_if_any()
    return outcomes


def scans_used(model: Model, data: TrialData) -> pd.DataFrame:
    """The scans that enter the likelihood, with `patient` and `organ` as positions."""
    scans, problems = data.scans, Problems()
    problems.require(
        model.organ_names or not data.organs,
        "The scans are by organ, but the model has no organs. Give it some, or sum them with "
        "--total-size (data.total_size()).",
    )
    problems.require(
        data.organs or not model.organ_names, "The model has organs, but the scans do not."
    )
    for organ in data.organs if model.organ_names else ():
        problems.require(organ in model.organ_names, unknown("organ", organ, model.organ_names))
    error = next(iter(model.errors.values()))
    problems.require(
        error.loq is not None or not data.n_below_loq,
        f"{data.n_below_loq:,} sizes are marked as under the limit of quantification. Set loq (--loq).",
    )
    empty = scans["size"] <= 0
    problems.require(
        error.loq is not None or error.additive is not None or not empty.any(),
        f"Patient {listing(scans['id'][empty].unique())} has a size of 0, which this error model "
        "cannot give. Set a limit of quantification (loq), or use an error with an additive part.",
    )
    problems.raise_if_any()
    if model.baseline_is_measured and (scans["time"] != 0).any():
        scans = scans[scans["time"] != 0]
    place = pd.Index(model.organ_names).get_indexer(scans["organ"]) if data.organs else 0
    return scans.assign(patient=data.patients.index.get_indexer(scans["id"]), organ=place)


def observe(
    model: Model,
    data: TrialData,
    scans: pd.DataFrame,
    outcomes: dict[str, tuple[np.ndarray, np.ndarray]],
    splits: int,
) -> Observed:
    """Cut each patient's time at every scan, event, dose change and break of a hazard.

    Where hazards have links, each of the usual panels is then split in `splits`.
    """
    n_patients, everyone = len(data.patients), np.arange(len(data.patients))
    marks = [(scans["patient"].to_numpy(), scans["time"].to_numpy())]
    marks += [(everyone, time) for time, _ in outcomes.values()]
    last = np.full(n_patients, -np.inf)
    for patient, time in marks:
        np.maximum.at(last, patient, time)
    # A walk that goes back to an earlier scan stops at 0 on its way forward.
    early = np.unique(scans["patient"][scans["time"] < 0])
    changes = [(early, np.zeros(len(early)))]
    for name, hazard in model.hazards.items():
        changes += [(everyone, np.full(n_patients, time)) for time in hazard.family.breaks]
        time, event = outcomes[name]
        run_up = (1 - _RUN_UP) * time
        offsets = np.abs(marks[0][1] - run_up[marks[0][0]]) / np.maximum(time[marks[0][0]], 1e-30)
        needed = event & bool(hazard.links) & ~np.isin(everyone, marks[0][0][offsets < _RUN_UP / 4])
        changes.append((everyone[needed], run_up[needed]))
    dosing = dosing_of(data)
    changes += [] if dosing is None else [(everyone, times) for times in dosing.times]
    marks += [
        (patient[time < last[patient]], time[time < last[patient]]) for patient, time in changes
    ]

    patient, time = (np.concatenate(column) for column in zip(*marks, strict=True))
    order = np.lexsort((time, patient))
    new = (np.diff(patient[order], prepend=-1) != 0) | (np.diff(time[order], prepend=np.nan) != 0)
    mark_row = np.empty(len(order), int)
    mark_row[order] = np.cumsum(new) - 1
    patient, end = patient[order][new], time[order][new]
    linked = any(hazard.links for hazard in model.hazards.values())
    if linked:
        patient, end, moved = _subdivide(
            patient, end, np.sqrt(np.quantile(last, 0.9)) / _PANELS, splits
        )
        mark_row = moved[mark_row]
    counts = np.bincount(patient, minlength=n_patients)
    if counts.max() > MAX_INTERVALS:
        raise InputError(f"A patient may have {MAX_INTERVALS:,} scans and dose changes at most.")
    place = np.arange(len(patient)) - (np.cumsum(counts) - counts)[patient]
    # With room to split once more, checking the quadrature needs no new compilation.
    shape = (-(-counts.max() * (2 if linked and splits == 1 else 1) // 16) * 16, n_patients)
    if shape[0] * n_patients * len(model.organs) > _MOST_CELLS:
        raise InputError(
            f"{n_patients:,} patients with up to {counts.max():,} scans and dose changes are too many "
            "for memory. Fit a sample of the patients, or thin the longest records."
        )

    def padded(values: np.ndarray) -> np.ndarray:
        table = np.zeros(shape, values.dtype)
        table[place, patient] = values
        return table

    ends = np.where(np.arange(shape[0])[:, None] < counts, padded(end), np.where(counts, last, 0))
    readings = np.ones((shape[0], len(model.organs), n_patients))
    observed = np.zeros(readings.shape, bool)
    cells = place[mark_row[: len(scans)]], scans["organ"].to_numpy(), scans["patient"].to_numpy()
    readings[cells], observed[cells] = scans["size"], True
    timeline = Timeline(
        np.concatenate([np.zeros_like(ends[:1]), ends[:-1]]),
        ends,
        readings,
        observed,
        {name: padded(end <= time[patient]) for name, (time, _) in outcomes.items()},
        {name: padded((end == t[patient]) & e[patient]) for name, (t, e) in outcomes.items()},
    )
    return Observed(timeline, counts, dosing)


def _subdivide(
    patient: np.ndarray, end: np.ndarray, width: float, splits: int
) -> tuple[np.ndarray, ...]:
    """Split intervals that are wide in the square root of time. Also says where old rows went."""
    high = np.sqrt(np.maximum(end, 0))
    low = np.where(np.diff(patient, prepend=-1) != 0, 0, np.roll(high, 1))
    pieces = np.maximum(np.ceil((high - low) / max(width, 1e-9)), 1).astype(int)
    pieces = np.where(high > low, splits * pieces, 1)
    moved, source = np.cumsum(pieces) - 1, np.repeat(np.arange(len(end)), pieces)
    share_left = (moved[source] - np.arange(len(source))) / pieces[source]
    ends = (high[source] - share_left * (high - low)[source]) ** 2
    ends[moved] = end
    return patient[source], ends, moved


def dosing_of(data: TrialData) -> Dosing | None:
    """The trial's doses as [changes, patients]."""
    if data.doses is None:
        return None
    doses = data.doses
    problems = Problems()
    problems.require(
        (doses["time"] >= 0).all(), "Doses: time 0 is the baseline, so none can be earlier."
    )
    undosed = ~data.patients.index.isin(doses["id"])
    problems.require(
        not undosed.any(),
        f"Doses: {rows_named(data.patients, undosed)} has no row. Give an untreated patient an "
        "exposure of 0 at time 0.",
    )
    problems.raise_if_any()
    cells = doses.groupby("id").cumcount().to_numpy(), data.patients.index.get_indexer(doses["id"])
    times = np.full((cells[0].max() + 1, len(data.patients)), np.inf)
    levels = np.zeros_like(times)
    times[cells], levels[cells] = doses["time"], doses["exposure"]
    return Dosing(times, levels)  # type: ignore[arg-type]
