"""Patients from a published Kaplan-Meier curve."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, ResultWarning, listing
from tgisim.data import check_patients, check_time_unit, label_text
from tgisim.extrapolation._cohort import MOST_PATIENTS
from tgisim.extrapolation._guyot import invert
from tgisim.extrapolation._observed import survival_at
from tgisim.extrapolation._points import read_at_risk, read_points
from tgisim.extrapolation._results.reconstruction import Reconstruction
from tgisim.io import Source
from tgisim.survival import analyse_survival

_POOR_FIT = 0.02


def reconstruct(
    curves: Source | Mapping[str, Source],
    at_risk: Source | Mapping[str, Source] | None = None,
    *,
    time_unit: str,
    patients: int | Mapping[str, int] | None = None,
    events: int | Mapping[str, int] | None = None,
    encoding: str | None = None,
) -> Reconstruction:
    """Rebuild patients from digitised points, by the method of Guyot et al. (2012).

    Parameters
    ----------
    curves
        Points (`time`, and `survival` as a share or in percent); or points by arm, the control first.
    at_risk
        `time` and `at_risk`; or such tables by arm; or one table with a column for each arm, named
        after the arms or their files, or in their order.
    patients
        The number at time 0, where no table gives it.
    events
        The published number of events, which the censoring is adjusted to meet.
    """
    unit = check_time_unit(time_unit)
    by_arm = (
        {label_text(arm): x for arm, x in curves.items()}
        if isinstance(curves, Mapping)
        else {"all": curves}
    )
    arms, problems = list(by_arm), Problems()
    problems.require(arms, "Give at least one curve.")
    tables, sizes, totals = (
        _at_risk(at_risk, by_arm, encoding),
        _per_arm(patients, arms, "patients"),
        _per_arm(events, arms, "events"),
    )
    found, notes = {}, []
    for arm in arms:
        with problems.collect(f"Arm {arm}" * (len(arms) > 1)):
            points, counts = (
                read_points(by_arm[arm], encoding),
                _from_zero(tables.get(arm), sizes.get(arm), totals.get(arm)),
            )
            found[arm] = points, counts, invert(points, counts, totals.get(arm))
            notes += [
                f"{arm}: " * (len(arms) > 1) + note
                for note in (*points.notes, *_caveats(counts, totals.get(arm), found[arm][2]))
            ]
    problems.raise_if_any()

    table = pd.concat(
        [rows.assign(arm=arm) for arm, (_, _, rows) in found.items()], ignore_index=True
    )
    rebuilt = check_patients(
        table.assign(id=table.index + 1), time_unit=unit, control=arms[0], required=[]
    )
    survival, clicks, numbers = analyse_survival(rebuilt), [], []
    summary = survival.arms[["patients", "events", "median"]].copy()
    for arm, (points, counts, rows) in found.items():
        steps = survival.curves[survival.curves["arm"] == arm]
        gap = np.abs(survival_at(steps, points.time) - points.survival)
        summary.loc[arm, ["mean_gap", "largest_gap"]] = gap.mean(), gap.max()
        clicks.append(
            points.clicked.assign(
                arm=arm, reconstructed=survival_at(steps, points.clicked["time"].to_numpy())
            )
        )
        left = len(rows) - np.searchsorted(rows["time"], counts.index)
        numbers.append(
            pd.DataFrame(
                {
                    "arm": arm,
                    "time": counts.index,
                    "published": counts.to_numpy(int),
                    "reconstructed": left,
                }
            )
        )
        if (unmet := counts.index[left < counts.to_numpy()]).size:
            notes.append(
                f"In arm {arm}, the curve allows fewer at risk than the table has at time "
                f"{listing(f'{time:g}' for time in unmet)}. The curve is followed. Check the table's times."
            )
            warnings.warn(notes[-1], ResultWarning, stacklevel=2)
        if gap.mean() > max(_POOR_FIT, 0.5 / len(rows)):
            notes.append(
                f"The patients of arm {arm} miss the curve by {gap.mean():.3f} on average. "
                "Check the overlay and the inputs."
            )
            warnings.warn(notes[-1], ResultWarning, stacklevel=2)
    overlay = pd.concat(clicks, ignore_index=True)[["arm", "time", "survival", "reconstructed"]]
    return Reconstruction(
        rebuilt, survival, overlay, pd.concat(numbers, ignore_index=True), summary, tuple(notes)
    )


def _per_arm(given: Any, arms: list[str], name: str) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) and len(arms) == 1:
        return {arms[0]: given}
    if not (isinstance(given, Mapping) and set(map(label_text, given)) <= set(arms)):
        raise InputError(f"Give {name} by arm. The arms are {listing(arms, 20)}.")
    return {label_text(arm): value for arm, value in given.items()}


def _at_risk(
    given: Any, curves: Mapping[str, Source], encoding: str | None
) -> dict[str, pd.Series]:
    arms = list(curves)
    if given is None or isinstance(given, Mapping):
        sources = _per_arm(given, arms, "numbers at risk").items()
        return {arm: _at_risk(x, {arm: curves[arm]}, encoding)[arm] for arm, x in sources}
    columns = read_at_risk(given, encoding)
    by_name = {name.casefold(): counts for name, counts in columns.items()}
    names = {arm: arm.casefold() for arm in arms}
    for arm, curve in curves.items():
        if isinstance(curve, str | os.PathLike) and names[arm] not in by_name:
            stem = Path(curve).stem.casefold()
            names[arm] = names[arm] if stem in names.values() else stem
    unnamed = [arm for arm in arms if names[arm] not in by_name]
    spare = [x for name, x in by_name.items() if name not in names.values()]
    if unnamed and len(unnamed) != len(spare):
        raise InputError(
            f"The numbers at risk need a column of times, then one for each of {len(arms)} curves, "
            f"but the others are: {listing(columns) or 'none'}."
        )
    return {arm: spare.pop(0) if arm in unnamed else by_name[names[arm]] for arm in arms}


def _from_zero(counts: pd.Series | None, patients: int | None, events: int | None) -> pd.Series:
    known = {} if counts is None else counts.to_dict()
    first = known.get(0, patients)
    if first is None:
        raise InputError("Give numbers at risk that start at time 0, or the number of patients.")
    problems = Problems()
    problems.require(
        patients in (None, first),
        f"There are {patients} patients, but {first:g} at risk at time 0.",
    )
    problems.require(
        max([1, *known.values()]) <= first <= MOST_PATIENTS and first == round(first),
        f"The patients must number from 1 to {MOST_PATIENTS:,}, and be no fewer than those at risk later.",
    )
    problems.require(
        events is None or (0 <= events <= first and events == round(events)),
        f"The events must be a whole number from 0 to the {first:g} patients.",
    )
    problems.raise_if_any()
    return pd.Series({0.0: first, **known}).sort_index()


def _caveats(counts: pd.Series, events: int | None, rows: pd.DataFrame) -> list[str]:
    if events is not None and (found := rows["event"].sum()) != events:
        return [
            f"The curve and the numbers at risk allow {found} events, not the published {events}."
        ]
    if len(counts) > 1:
        return []
    if events is None:
        return [
            "With neither numbers at risk nor events, nobody is censored before the end. "
            "Intervals will be too narrow."
        ]
    return ["Without numbers at risk, censoring is spread evenly over follow-up."]
