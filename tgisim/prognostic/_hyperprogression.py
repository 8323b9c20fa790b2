"""Hyperprogression in a real cohort, from three scans of each patient."""

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems
from tgisim.data import (
    DAYS,
    TrialData,
    as_numbers,
    convert_time,
    event_columns,
    find_column,
    rows_named,
)
from tgisim.prognostic._columns import named_column
from tgisim.prognostic._definitions import (
    FAILURE_MONTHS,
    Definitions,
    choose_rules,
    classify,
    kinetics,
)
from tgisim.prognostic._results.hyperprogression import Hyperprogression

_SCANS = ("earlier", "baseline", "first")
_FINDINGS = ("new_lesions", "new_organs", "first_ecog", "progression")


def hyperprogression(
    data: TrialData,
    *,
    definitions: Definitions = None,
    earlier_days: tuple[float, float] = (14, 183),
    baseline_days: float = 42,
    first_days: tuple[float, float] = (14, 122),
) -> Hyperprogression:
    """Classify each patient by the published definitions, or by rules of your own.

    Parameters
    ----------
    data
        Sums of diameters in mm, with scans before treatment at negative times. The patients may
        have `failure_time` and `failure_event` for treatment failure; and at the first scan
        `new_lesions` (in organs already involved), `new_organs`, `first_ecog`, and the reader's own
        verdict `progression`.
    definitions
        Names from `DEFINITIONS`, or rules by name. By default, all that the columns allow.
    earlier_days
        The earlier scan is the last that falls this many days before the baseline scan.
    baseline_days
        The baseline scan is the last up to the start, and at most this many days before it.
    first_days
        The first scan is the first that falls this many days after the start.
    """
    if not (
        0 < earlier_days[0] <= earlier_days[1]
        and 0 < first_days[0] <= first_days[1]
        and baseline_days >= 0
    ):
        raise InputError("A window runs from a number of days above 0 to a larger one.")
    if not isinstance(data, TrialData):
        raise InputError("Hyperprogression needs scans. Read them with read_trial.")
    data = data.total_size()
    rows = data.scans.assign(day=(data.scans["time"] * DAYS[data.time_unit]).round(6))
    rows = rows.sort_values(["id", "day"])

    def pick(wanted: pd.Series, keep: str) -> pd.DataFrame:
        return (
            rows[wanted]
            .drop_duplicates("id", keep=keep)
            .set_index("id")
            .reindex(data.patients.index)
        )

    baseline = pick(rows["day"].between(-baseline_days, 0), "last")
    earlier = pick((rows["id"].map(baseline["day"]) - rows["day"]).between(*earlier_days), "last")
    three = (earlier, baseline, pick(rows["day"].between(*first_days), "first"))
    times, sizes = (
        np.stack([scan[name].to_numpy(float) for scan in three]) for name in ("time", "size")
    )
    months = times * convert_time(1, data.time_unit, "month")
    table = kinetics(months, np.maximum(sizes, 0)).set_axis(data.patients.index)
    table, notes = _with_findings(table, data, times[2])
    rules = choose_rules(definitions, list(table))
    reasons = {
        "no baseline scan": np.isnan(sizes[1]),
        "no scan on treatment": np.isnan(sizes[2]),
        "no earlier scan": np.isnan(sizes[0]),
        "no growth before treatment": ~(table["tgr_before"] > 0).to_numpy(),
    }
    used = {
        f"{s}_{kind}": x[i]
        for i, s in enumerate(_SCANS)
        for kind, x in (("time", times), ("size", sizes))
    }
    reason = np.select(list(reasons.values()), list(reasons), "")
    notes.append(
        f"The earlier scan is {earlier_days[0]:g} to {earlier_days[1]:g} days before the baseline scan, "
        f"which is up to {baseline_days:g} days before treatment. The first scan is {first_days[0]:g} "
        f"to {first_days[1]:g} days into it."
    )
    return Hyperprogression(
        kinetics=pd.DataFrame(used, table.index).join(table).assign(reason=reason),
        status=pd.DataFrame(
            {name: classify(rule, table) for name, rule in rules.items()}, table.index
        ),
        rules={name: rule.text for name, rule in rules.items()},
        patients=data.patients,
        time_unit=data.time_unit,
        notes=tuple(notes),
    )


def _with_findings(
    table: pd.DataFrame, data: TrialData, first: np.ndarray
) -> tuple[pd.DataFrame, list[str]]:
    problems, people, found = Problems(), data.patients, {}
    for name in _FINDINGS:
        if column := find_column(people, name):
            with problems.collect():
                found[name] = values = as_numbers(people[column])
                odd = (values < 0) | (values % 1 > 0) | ((values > 1) & (name == "progression"))
                kind = "0 or 1" if name == "progression" else "a whole number from 0"
                problems.require(
                    not odd.any(), f"{name} must be {kind}; see {rows_named(values, odd)}."
                )
    if any(find_column(people, name) for name in ("failure_time", "failure_event")):
        with problems.collect():
            names = [named_column(people, name) for name in ("failure_time", "failure_event")]
            time, failed = event_columns(people.dropna(subset=names), *names)
            months = (time * convert_time(1, data.time_unit, "month")).round(9)
            found["ttf_months"] = months.where(failed)
            known = failed | (months >= FAILURE_MONTHS)
            found["early_failure"] = (months < FAILURE_MONTHS).astype(float).where(known)
            found["failure_by_2_months"] = (
                (failed & (months <= FAILURE_MONTHS)).astype(float).where(known)
            )
    problems.raise_if_any()
    new = [found[name] for name in ("new_lesions", "new_organs") if name in found]
    if "new_lesion_time" in people:
        new.append(as_numbers(people["new_lesion_time"]) <= first)
    if "progression" in found:
        return table.assign(**found), [
            "Progression at the first scan is taken from the column progression."
        ]
    grown = table["progression"].astype("Float64") > 0
    for count in new:
        grown |= count.astype("Float64") > 0
    basis = "the target lesions and new lesions" if new else "the target lesions alone"
    table = table.assign(**found, progression=grown.to_numpy(float, na_value=np.nan))
    return table, [f"Progression at the first scan is judged from {basis}."]
