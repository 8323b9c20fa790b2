"""A first look at a trial, before any model."""

import dataclasses

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.data import Patients, TrialData, convert_time
from tgisim.diagnostics._groups import RESPONSE_GROUPS, groups_of
from tgisim.diagnostics._results.patients import FirstLook
from tgisim.diagnostics._screening import baseline_covariates
from tgisim.prognostic import baseline_table
from tgisim.survival import SurvivalAnalysis, analyse_survival
from tgisim.trial import recist

_LANDMARK_WEEKS = 12
_MOST_GROUPS = 8


def first_look(
    data: TrialData, *, by: str | None = None, landmark: float | None = None
) -> FirstLook:
    """Spider, waterfall and Kaplan-Meier plots, and a baseline table.

    Parameters
    ----------
    by
        A column or expression that groups the patients. By default, the arm.
    landmark
        Survival by best response is of those still followed at this time, grouped by their scans
        until then, because responders must live long enough to respond. By default 12 weeks, or
        the time by which 80% of those with a scan on treatment had had one, if that is later.
    """
    patients, scans = data.patients, data.total_size().scans
    groups = pd.Series("all", patients.index, dtype=object)
    labels = ["all"]
    if by is not None or data.arms:
        members = groups_of(data, by or "arm", _MOST_GROUPS)
        labels = list(members)
        groups[:] = np.select(list(members.values()), labels, "")
    baseline = scans[scans["time"] <= 0].groupby("id")["size"].last()
    baseline = baseline[baseline > 0]
    later = scans[(scans["time"] > 0) & scans["id"].isin(baseline.index)]
    later = later.assign(change=100 * later["size"] / later["id"].map(baseline) - 100)
    start = pd.DataFrame({"id": later["id"].unique(), "time": 0.0, "change": 0.0})
    changes = pd.concat([start.assign(size=start["id"].map(baseline)), later])
    changes = changes.assign(group=changes["id"].map(groups)).sort_values(["id", "time"])

    assessed = recist(data)
    progression = assessed.visits[assessed.visits["response"] == "PD"].groupby("id")["time"].min()
    until_progression = later[~(later["time"] > later["id"].map(progression))]
    table = pd.DataFrame({"group": groups, "baseline_size": baseline}, patients.index).assign(
        best_change=until_progression.groupby("id")["change"].min(),
        best_response=assessed.patients["best_response"],
    )
    survival = by_response = None
    if "event" in patients:
        survival = _survival(patients, groups, labels, data.time_unit)
        if landmark is None:
            usual = convert_time(_LANDMARK_WEEKS, "week", data.time_unit)
            landmark = float(np.fmax(usual, later.groupby("id")["time"].min().quantile(0.8)))
        elif not 0 < landmark < patients["time"].max():
            raise InputError(
                f"The landmark must be above 0 and within follow-up, not {landmark:g}."
            )
        by_response = _by_response(data, landmark)
    shown = baseline_covariates(patients).columns.drop(by or "arm", errors="ignore")
    covariates = patients[shown].assign(baseline_size=baseline)
    if len(labels) > 1:
        covariates["group"] = pd.Categorical(groups, labels)
    return FirstLook(
        changes=changes[["id", "group", "time", "size", "change"]].reset_index(drop=True),
        patients=table.rename_axis("id").reset_index(),
        baseline=baseline_table(covariates, by="group" if len(labels) > 1 else None),
        survival=survival,
        by_response=by_response,
        groups=tuple(labels),
        landmark=landmark,
        time_unit=data.time_unit,
    )


def _survival(
    patients: pd.DataFrame, groups: pd.Series, order: list[str], unit: str
) -> SurvivalAnalysis:
    table = patients[["time", "event"]].assign(arm=groups)
    return analyse_survival(
        Patients(table, tuple(x for x in order if x in set(table["arm"])), unit)
    )


def _by_response(data: TrialData, landmark: float) -> SurvivalAnalysis | None:
    followed = data.patients[data.patients["time"] > landmark]
    if not len(followed):
        return None
    known = data.patients.copy()
    for name in known.columns.intersection(["new_lesion_time", "new_therapy_time"]):
        known[name] = pd.to_numeric(known[name]).where(lambda time: time <= landmark)
    early = dataclasses.replace(
        data, scans=data.scans[data.scans["time"] <= landmark], patients=known
    )
    names = {code: name for name, codes in RESPONSE_GROUPS.items() for code in codes}
    best, order = recist(early).patients["best_response"].map(names), list(RESPONSE_GROUPS)
    return _survival(followed.assign(time=followed["time"] - landmark), best, order, data.time_unit)
