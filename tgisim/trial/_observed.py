"""RECIST and a design's analysis, applied to a real trial by the code that simulated ones use."""

from dataclasses import dataclass
from typing import Any, NamedTuple, final

import jax.numpy as jnp
import numpy as np
import pandas as pd

from tgisim.base.display import notebook_html
from tgisim.base.errors import InputError, listing
from tgisim.base.runtime import run_on_cpu
from tgisim.data import (
    DAYS,
    TrialData,
    as_labels,
    as_numbers,
    check_time_unit,
    column_numbers,
    event_columns,
    find_column,
)
from tgisim.trial._analysis import analyse
from tgisim.trial._design import Design
from tgisim.trial._endpoints import History, RecistTimes, achieved, assess
from tgisim.trial._planning import make_plan, recist_times
from tgisim.trial._recist import Response, Visits
from tgisim.trial._rules import Recist
from tgisim.trial._trials import Outcomes, Plan, Trials, shares_of

_WINDOW_DAYS = 7
_FLAGS = {"whole": True, "cleared": False, "other_progression": False}


@final
@dataclass(frozen=True, eq=False, repr=False)
class RecistResult:
    """RECIST 1.1 applied to a trial.

    Attributes
    ----------
    visits
        `id`, `time`, `size` and `response` at each visit after the baseline.
    patients
        By ID: `best_response`, `confirmed_response` (the best response, with confirmation),
        `pfs_time` and `pfs_event`, and for confirmed responders `dor_time` and `dor_event`.
    gap
        The longest gap before an event that is not censored, in the trial's unit.
    """

    visits: pd.DataFrame
    patients: pd.DataFrame
    gap: float

    def __repr__(self) -> str:
        return self.counts().to_string(index=False)

    def _repr_html_(self) -> str:
        return notebook_html(self.counts())

    def counts(self) -> pd.DataFrame:
        """The number of patients with each best response, without and with confirmation."""
        columns = self.patients[["best_response", "confirmed_response"]]
        counts = {
            name: [(x == level.name).sum() for level in reversed(Response)]
            for name, x in columns.items()
        }
        return pd.DataFrame({"response": [level.name for level in reversed(Response)], **counts})

    def to_frame(self) -> pd.DataFrame:
        """One row for each patient."""
        return self.patients.rename_axis("id").reset_index()


class _Seen(NamedTuple):
    """A real trial as arrays with one lane, padded with patients who never enter."""

    visits: Visits
    baseline: Any
    death: Any
    new_therapy: Any


def recist(
    source: TrialData | pd.DataFrame, *, time_unit: str | None = None, rules: Recist | None = None
) -> RecistResult:
    """Responses, progression-free survival and duration of response, by RECIST 1.1.

    The baseline is the last whole scan at or before time 0. A trial's patients may have the columns
    `new_lesion_time` and `new_therapy_time`.

    Parameters
    ----------
    source
        A trial; or a table of visits with `id`, `time`, `size` (the sum of the target lesions that
        were measured) and any of the flags `whole` (all were measured), `cleared` (all disease
        has gone) and `other_progression` (a new lesion, or non-target progression).
    time_unit
        The unit of a table of visits.
    """
    if isinstance(source, TrialData):
        visits, patients, unit = _visits_of(source), source.patients, source.time_unit
    else:
        if missing := [name for name in ("id", "time", "size") if name not in source]:
            raise InputError(f"A table of visits needs the column {listing(missing)}.")
        numbers = {
            name: as_numbers(source[name]) for name in ("time", "size", *_FLAGS) if name in source
        }
        visits, unit = (
            source.assign(id=as_labels(source["id"]), **numbers),
            check_time_unit(str(time_unit)),
        )
        patients = pd.DataFrame(index=pd.Index(visits["id"].unique(), dtype=object, name="patient"))
    seen, later, cells = _arrange(visits, patients)
    times = recist_times(rules or Recist(), unit, _usual_gap(later, unit))
    responses, best, pfs, dor = run_on_cpu(_assess, None, seen, times)
    labels, n = np.array([response.name for response in Response], object), len(patients)
    table = pd.DataFrame(index=patients.index)
    table["best_response"], table["confirmed_response"] = labels[best[:, :n, 0]]
    for name, (time, event, included) in (("pfs", pfs), ("dor", dor)):
        table[f"{name}_time"] = np.where(included, time, np.nan)[:n, 0]
        table[f"{name}_event"] = np.where(included, event, np.nan)[:n, 0]
    by_visit = later[["id", "time", "size"]].assign(response=labels[responses[*cells, 0]])
    return RecistResult(by_visit.reset_index(drop=True), table, float(times.longest_gap))


def analyse_trial(data: TrialData, design: Design) -> pd.Series:
    """Carry out a design's looks, tests and quantities on a real trial.

    The result has the columns of a simulated trial's row. Dates need the patients' column `entry`.
    Progression-free survival is the patients' own `pfs_time` and `pfs_event` where they have them,
    as from ADTTE, and otherwise comes from the scans.
    """
    patients, arms = data.patients, list(design.arms)
    if data.arms and (set(data.arms) != set(arms) or data.arms[0] != arms[0]):
        raise InputError(
            f"The trial has the arms {list(data.arms)}, control first, but the design has {arms}."
        )
    if "event" not in patients or (not data.arms and len(arms) > 1):
        raise InputError(
            "The analysis needs a table of patients with time, event and, for two arms, arm."
        )
    dated = any(
        x is not None
        for look in design.looks
        for x in (look.date, look.events, look.follow_up, look.latest)
    )
    entry = (
        entry_dates(data) if dated or find_column(patients, "entry") else np.zeros(len(patients))
    )
    seen, later, _ = _arrange(_visits_of(data), patients)
    capacity = len(seen.baseline)

    def padded(column: Any, fill: float = 0) -> np.ndarray:
        return np.pad(column, (0, capacity - len(column)), constant_values=fill)[:, None]

    histories = {}
    for name in (str(c).removesuffix("_event") for c in patients if f"_{c}".endswith("_event")):
        columns = ("time", "event") if name == "event" else (f"{name}_time", f"{name}_event")
        if (
            name not in ("pfs", "dor")
            and columns[0] in patients
            and patients[columns[0]].notna().all()
        ):
            time, event = event_columns(patients, *columns)
            own: Any = padded(np.where(event, time, np.inf), np.inf), padded(time)
            histories["os" if name == "event" else name] = History(*own)
    plan = make_plan(
        design,
        patients,
        endpoints=[*histories, "pfs", "dor"],
        time_unit=data.time_unit,
        horizon=float(patients["time"].max()),
        usual_gap=_usual_gap(later, data.time_unit),
    )
    plan = Plan(
        **{
            **vars(plan),
            "strata": padded(plan.strata)[:, 0],
            "patterns": padded(plan.patterns)[:, 0],
        }
    )
    arm = pd.Index(arms).get_indexer(patients["arm"]) if data.arms else np.zeros(len(patients), int)
    pfs = [padded(column, np.nan) for column in _recorded_pfs(patients)]
    results = run_on_cpu(
        _analyse, None, seen, plan, histories, pfs, padded(entry, np.inf), padded(arm)
    )
    return pd.Series({name: float(value[0]) for name, value in results.items()})


def entry_dates(data: TrialData) -> np.ndarray:
    """Each patient's entry date."""
    if find_column(data.patients, "entry") is None:
        raise InputError(
            "Dates need the patients' column entry: the time from the opening of accrual to each "
            f"patient's entry, in {data.time_unit}s."
        )
    return column_numbers(data.patients, "entry")


def _assess(_: None, seen: _Seen, times: RecistTimes) -> Any:
    assessed = assess(*seen, times)

    def best(confirmed: bool) -> Any:
        response = jnp.where(
            jnp.isfinite(assessed.milestones.progression), Response.PD, Response.NE
        )
        levels = {
            "disease_control": Response.SD,
            "response": Response.PR,
            "complete_response": Response.CR,
        }
        for kind, level in levels.items():
            response = jnp.where(
                jnp.isfinite(achieved(assessed.milestones, kind, confirmed)), level, response
            )
        return response

    entry, date = jnp.zeros((1, 1)), jnp.full((1, 1), jnp.inf)
    return (
        assessed.responses,
        jnp.stack([best(False), best(True)]),
        assessed.pfs.at(entry, date),
        assessed.dor.at(entry, date),
    )


def _analyse(
    _: None, seen: _Seen, plan: Plan, histories: dict[str, History], pfs: Any, entry: Any, arm: Any
) -> Any:
    assessed = assess(*seen, plan.recist)
    histories = {
        **histories,
        "follow-up": histories["os"],
        "pfs": _as_recorded(assessed.pfs, seen.visits, *pfs),
        "dor": assessed.dor,
    }
    outcomes = Outcomes(histories, shares_of(plan, seen.visits, seen.baseline, assessed.milestones))
    return analyse(Trials(plan, entry, jnp.arange(len(entry))[:, None], arm, outcomes)).quantities


def _recorded_pfs(patients: pd.DataFrame) -> np.ndarray:
    """Each patient's time and event flag; NaN for those who lack either."""
    names = [find_column(patients, f"pfs_{part}") for part in ("time", "event")]
    if None in names:
        return np.full((2, len(patients)), np.nan)
    columns = np.array([as_numbers(patients[name]) for name in names])
    return np.where(np.isnan(columns).any(axis=0), np.nan, columns)


def _as_recorded(derived: History, visits: Visits, time: Any, event: Any) -> History:
    """A record knows of new lesions that sizes do not show. Earlier cuts still censor at a scan."""
    scans = jnp.where(visits.taken & visits.whole & (visits.times <= time), visits.times, 0)
    scans = jnp.where(jnp.isnan(time), derived.censoring, scans)
    return History(
        jnp.where(jnp.isnan(time), derived.time, jnp.where(event == 1, time, jnp.inf)),
        jnp.concatenate([scans, jnp.where(event == 0, time, 0)[None]]),
    )


def _visits_of(data: TrialData) -> pd.DataFrame:
    """A trial's own visits, or its scans summed over organs, with a visit for each new lesion."""
    if data.visits is not None:
        return data.visits
    visits = (
        data.scans.groupby(["id", "time"])["size"].agg(size="sum", organs="count").reset_index()
    )
    visits["whole"] = visits["organs"] == visits.groupby("id")["organs"].transform("max")
    visits["cleared"] = visits["whole"] & (visits["size"] <= 0)
    onset = _optional_time(data.patients, "new_lesion")
    found = pd.DataFrame({"id": data.patients.index, "time": onset})[np.isfinite(onset)]
    visits = visits.merge(found.assign(new=True), how="outer", on=["id", "time"])
    return visits.assign(other_progression=visits["new"].notna())


def _optional_time(patients: pd.DataFrame, name: str) -> np.ndarray:
    """When something happened; infinite where it did not, or where there is no such column."""
    time, event = (find_column(patients, f"{name}_{part}") for part in ("time", "event"))
    if time is None:
        return np.full(len(patients), np.inf)
    times = as_numbers(patients[time]).fillna(np.inf)
    return np.where(True if event is None else as_numbers(patients[event]) == 1, times, np.inf)


def _arrange(
    visits: pd.DataFrame, patients: pd.DataFrame
) -> tuple[_Seen, pd.DataFrame, tuple[Any, Any]]:
    """The arrays, the visits after baseline, and where each of those went."""
    defaults = {**_FLAGS, "cleared": visits["size"] <= 0}
    flags = {
        name: visits[name].fillna(0).astype(bool) if name in visits else x
        for name, x in defaults.items()
    }
    visits = visits.assign(**flags).sort_values(["id", "time"])
    visits["whole"] &= visits["size"].notna()
    early = visits[(visits["time"] <= 0) & visits["whole"]]
    baseline = early.groupby("id")["size"].last().reindex(patients.index).to_numpy()
    later = visits[visits["time"] > 0]
    cells = later.groupby("id").cumcount().to_numpy(), patients.index.get_indexer(later["id"])
    shape = (
        -(-(cells[0].max(initial=0) + 1) // 16) * 16,
        max(128, 1 << (len(patients) - 1).bit_length()),
    )

    def table(values: Any, dtype: Any) -> Any:
        array = np.zeros((*shape, 1), dtype)
        array[*cells, 0] = values
        return array

    def column(values: Any, fill: float) -> np.ndarray:
        return np.pad(values, (0, shape[1] - len(values)), constant_values=fill)[:, None]

    # Without a baseline there is nothing to compare a size with.
    whole = later["whole"] & ~np.isnan(baseline[cells[1]])
    arrays = Visits(
        table(later["time"], float),
        table(True, bool),
        table(later["size"].fillna(0), float),
        *(
            table(flag, bool)
            for flag in (whole, later["cleared"] & whole, later["other_progression"])
        ),
    )
    death = (
        np.where(patients["event"], patients["time"], np.inf)
        if "event" in patients
        else np.full(len(patients), np.inf)
    )
    rest = (
        column(baseline, np.nan),
        column(death, np.inf),
        column(_optional_time(patients, "new_therapy"), np.inf),
    )
    return _Seen(arrays, *rest), later, cells


def _usual_gap(later: pd.DataFrame, unit: str) -> float:
    """Two of the schedule's longest intervals, as far as the data show it, and a week either side."""
    gaps = later["time"] - later.groupby("id")["time"].shift(fill_value=0)
    by_visit = gaps.groupby(later.groupby("id").cumcount().to_numpy()).agg(["median", "count"])
    common = by_visit["median"][by_visit["count"] >= 0.1 * by_visit["count"].max()]
    return 2 * (max(common, default=0) + _WINDOW_DAYS / DAYS[unit])
