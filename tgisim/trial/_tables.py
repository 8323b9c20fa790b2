"""A batch's patients and scans as tables, in the layout that `read_trial` takes."""

from typing import Any

import jax
import numpy as np
import pandas as pd

from tgisim.trial._batch import Details
from tgisim.trial._protocol import Prepared


def patient_tables(
    prepared: Prepared, details: Details, lanes: slice, first_replicate: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The patients and scans of some of a batch's trials, as known at each trial's last cut."""
    details = jax.tree.map(lambda x: np.asarray(x)[..., lanes], details)
    model, date, seen = prepared.model, details.date, details.seen
    trial, patient = np.nonzero(seen["follow-up"].included.T)

    def column(x: Any) -> np.ndarray:
        return x[..., patient, trial]

    keys = {"replicate": first_replicate + trial, "id": patient + 1}
    failed = column(details.failed)
    columns = {**keys, "arm": np.array(list(prepared.design.arms), object)[column(details.arm)]}
    for name, observation in sorted(seen.items(), key=lambda item: item[0] != "follow-up"):
        if name in prepared.reported_endpoints:
            prefix, unknown = (
                "" if name == "follow-up" else f"{name}_",
                failed | ~column(observation.included),
            )
            columns[f"{prefix}time"] = np.where(unknown, np.nan, column(observation.time))
            columns[f"{prefix}event"] = np.where(unknown, np.nan, column(observation.event)).astype(
                np.float32
            )
    columns["entry"] = column(details.entry)
    cut = (date[trial] - columns["entry"]) * (1 - 1e-5)
    longest = np.minimum(cut, prepared.protocol.care.follow_up * (1 - 1e-5))
    columns["lost"] = ((columns["event"] == 0) & (column(details.end) < longest)).astype(np.int8)
    rows = prepared.pool.iloc[column(details.row)]
    individual = {
        name + organ.suffix: column(details.parameters[name][index])
        for index, organ in enumerate(model.organs)
        for name in model.kinetics.parameters
    }
    present = np.array(
        [rows[o.name].to_numpy(float) > 0 if o.name else failed | True for o in model.organs]
    )
    for organ, has_it in zip(model.organs, present, strict=True):
        for name in model.kinetics.parameters:
            individual[name + organ.suffix] = np.where(
                has_it, individual[name + organ.suffix], np.nan
            )
    if model.classes:
        individual["class"] = np.array(model.class_names, object)[column(details.latent_class)]
    # A pool made of a real trial has that trial's outcomes, which are not this one's.
    outcomes = {name for name in rows if f"_{name}".lower().endswith(("_time", "_event"))}
    left_out = outcomes - set(prepared.columns_read) | {"time", "event", "arm", "id"}
    for name in rows.columns:
        if name not in left_out and name not in columns:
            columns[f"{name}_covariate" if name in individual else name] = rows[name].to_numpy()
    patients = pd.DataFrame({**columns, **individual, "failed": failed.astype(np.int8)})

    scans = pd.DataFrame(columns=["replicate", "id", "time", "size"])
    if details.imaging is not None:
        times, taken, sizes, baseline = map(column, details.imaging)
        taken = (
            np.concatenate([[failed | True], taken & (columns["entry"] + times <= date[trial])])
            & ~failed
        )
        times = np.concatenate([np.zeros_like(times[:1]), times])
        sizes = np.concatenate([baseline[None], sizes])
        who, visit, where = np.nonzero(taken.T[:, :, None] & present.T[:, None, :])
        scans = pd.DataFrame({name: key[who] for name, key in keys.items()})
        scans = scans.assign(time=times[visit, who], size=sizes[visit, where, who])
        if model.organ_names:
            scans["organ"] = np.array(model.organ_names, object)[where]
    return patients, scans
