"""Hyperprogression in simulated trials, and how much of it scan noise alone would produce."""

import math
from collections import defaultdict
from typing import Any

import jax
import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.base.runtime import as_arrays, find_devices, on_device
from tgisim.data import convert_time
from tgisim.fitting import size_curves
from tgisim.models import Model, cohort_of
from tgisim.prognostic._definitions import Definitions, choose_rules, classify, kinetics
from tgisim.prognostic._split import generator


def simulate_hyperprogression(
    trials: Any, *, earlier_days: float = 42, definitions: Definitions = None
) -> pd.DataFrame:
    """The share of patients with hyperprogression, in `SimulatedTrials` that kept their patients.

    Each patient gets an earlier scan, with the model's scan error. The result has a row for each
    `scenario`, `arm`, `definition` and `basis`, with the `share` among patients who had a scan on
    treatment, its `mc_se`, and the share that is `not_evaluable`. The bases are:

    - "measured": the trial's own scans;
    - "true": the same tumours without scan error;
    - "steady, measured": tumours that go on growing at their earlier rate, with scan error;
    - "steady, true": those without it. The gap between the last two is due to noise alone.

    Parameters
    ----------
    earlier_days
        How long before the start of treatment the earlier scan is.
    """
    if not 0 < earlier_days < math.inf:
        raise InputError(
            f"The earlier scan must be more than 0 days before treatment, not {earlier_days}."
        )
    everybody, scans, keys, parts = trials.patients(), trials.scans(), ["replicate", "id"], []
    for name, prepared in trials.campaign.scenarios.items():
        model = prepared.model
        sums = (
            scans[scans["scenario"] == name].groupby([*keys, "time"], as_index=False)["size"].sum()
        )
        first = sums[sums["time"] > 0].drop_duplicates(keys).set_index(keys)
        if not len(first):
            raise InputError(
                f"In the scenario {name}, nobody has a scan on treatment. Give the design scans."
            )
        baseline = sums[sums["time"] == 0].set_index(keys)["size"].reindex(first.index)
        patients = everybody[everybody["scenario"] == name].set_index(keys).reindex(first.index)
        times = np.zeros((3, len(first)))
        times[0], times[2] = -convert_time(earlier_days, "day", model.time_unit), first["time"]
        parameters = {
            parameter: np.stack([patients[parameter + organ.suffix] for organ in model.organs])
            for parameter in model.kinetics.parameters
        }
        arm = pd.Index(list(prepared.design.arms)).get_indexer(patients["arm"])
        dosing = jax.tree.map(
            lambda x, arm=arm: np.asarray(x)[:, arm], prepared.protocol.care.dosing
        )
        true = size_curves(model, trials.campaign.solver, parameters, times, dosing)
        present = ~np.isnan(next(iter(parameters.values())))
        steady = true.copy()
        with np.errstate(all="ignore"):
            steady[2] = true[1] * (true[0] / true[1]) ** (times[2] / times[0])
        noise = np.concatenate(
            [
                generator(trials.campaign.seed, "earlier scan", replicate).standard_normal(
                    (prepared.design.patients, 3, len(model.organs))
                )[own["id"].to_numpy(int) - 1]
                for replicate, own in first.reset_index().groupby("replicate")
            ]
        ).transpose(1, 2, 0)
        read, true, steady = (
            np.where(present, x, 0).sum(axis=1)
            for x in (_measured(model, steady, noise), true, steady)
        )
        bases = {
            "measured": np.stack([read[0], baseline, first["size"]]),
            "true": true,
            "steady, measured": read,
            "steady, true": steady,
        }
        months = times * convert_time(1, model.time_unit, "month")
        for basis, sizes in bases.items():
            table = kinetics(months, np.maximum(sizes, 0))
            for definition, rule in choose_rules(definitions, list(table)).items():
                status = pd.Series(classify(rule, table), first.index)
                for label in prepared.design.arms:
                    own = status[(patients["arm"] == label).to_numpy()]
                    parts.append((name, label, definition, basis, *_summary(own)))
    columns = [
        "scenario",
        "arm",
        "definition",
        "basis",
        "patients",
        "share",
        "mc_se",
        "not_evaluable",
    ]
    table = pd.DataFrame(parts, columns=columns)
    return table.iloc[
        table.groupby(columns[:3], sort=False).ngroup().argsort(kind="stable")
    ].reset_index(drop=True)


def _summary(status: pd.Series) -> tuple[int, float, float, float]:
    """Patients of one trial may share a draw of the parameters, so trials may differ by more."""
    met = status == "yes"
    trials = (met - met.mean()).groupby("replicate").sum()
    error = trials.std() * math.sqrt(len(trials)) / len(met)
    return len(met), met.mean(), np.fmax(error, met.sem()), (status == "not evaluable").mean()


def _measured(model: Model, sizes: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Readings of [scans, organs, patients] sizes. The scan error reads no covariate."""
    covariates: Any = defaultdict(lambda: np.ones((1, 1)))
    with on_device(find_devices("cpu")[0]):
        error = cohort_of(as_arrays(model, float), covariates, float).error
        return np.stack(
            [error.measure(x[..., None], z[..., None]) for x, z in zip(sizes, noise, strict=True)]
        )[..., 0]
