"""Dynamic prediction: a patient's future, given their scans and survival so far."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.base.keys import seed_words
from tgisim.data import TrialData
from tgisim.diagnostics._paths import Paths, paths_of, values_of
from tgisim.diagnostics._results.patients import Prediction
from tgisim.diagnostics._screening import outcome_columns
from tgisim.fitting import Fit, posterior_draws
from tgisim.models import SCAN_LINKS, has_links
from tgisim.prognostic import measure, read_sample
from tgisim.trial import Design, as_known_at

_MOST_CELLS = 2e8
_LEVELS = (0.5, 0.025, 0.975)
_POINTS = 40
_FEWEST_DRAWS, _MOST_DRAWS = 20, 20_000
# With fewer, the lowest and highest draws would stand for the 95% limits, which are wider.
_FEWEST_ALIVE = 40


def predict_patients(
    fit: Fit,
    data: TrialData | None = None,
    *,
    landmark: float | None = None,
    patients: Sequence[object] | None = None,
    times: Sequence[float] | None = None,
    draws: int = 400,
    uncertainty: bool | pd.DataFrame = True,
    seed: int = 0,
) -> Prediction:
    """Future tumour size and survival of patients who are alive, with 95% intervals.

    Parameters
    ----------
    data
        The patients to predict, who need not be those of the fit.
    landmark
        Use only what was known at this time, for those who were followed beyond it. By default,
        all that is known of every patient who is alive.
    patients
        The IDs to predict, if not all.
    times
        From the start of treatment. By default, up to the end of the fitted trial's follow-up.
    uncertainty
        Whether population parameters are drawn too; or a table of draws, as from a bootstrap.
    """
    known = _known_so_far(fit, data or fit.data, landmark, patients)
    if times is None:
        end = max(fit.data.scans["time"].max(), np.max(fit.data.patients.get("time", 0)))
        times = np.linspace(0, end, _POINTS + 1).tolist()
    grid = np.unique(np.asarray(times, float))
    if not len(grid) or not (np.isfinite(grid) & (grid >= 0)).all():
        raise InputError("times must be one or more numbers, from 0 on.")
    ids, since = known.patients.index, known.patients["time"].to_numpy()
    _check_size(fit, len(ids), len(grid) + 1, draws)
    # Each patient's own landmark comes first.
    moments = np.vstack([since, np.repeat(grid[:, None], len(ids), axis=1)])
    paths, alive = _futures(fit, known, moments, draws, uncertainty, seed)
    rows = pd.DataFrame({"id": np.tile(ids, len(moments)), "time": moments.ravel()})
    rows["landmark"] = np.tile(since, len(moments))
    lower, upper = (x.ravel() for x in np.quantile(alive, _LEVELS[1:], axis=-1))
    survival = rows.assign(survival=alive.mean(axis=-1).ravel(), lower=lower, upper=upper)
    survival = survival[(rows["time"] >= rows["landmark"]) & ("death" in fit.model.hazards)]
    parts = []
    for index, organ in enumerate(fit.model.organs):
        true, measured = (np.hstack(list(map(_quantiles, x[:, index], alive))) for x in paths[:2])
        names = "size", "lower", "upper", "scan_lower", "scan_upper"
        part = rows.assign(**dict(zip(names, [*true, *measured[1:]], strict=True)))
        if organ.name:
            owners = known.scans["id"][known.scans["organ"] == organ.name]
            part = part[part["id"].isin(owners)].assign(organ=organ.name)
        parts.append(part)

    def tidy(table: pd.DataFrame) -> pd.DataFrame:
        table = table.drop_duplicates(table.columns.intersection(["id", "time", "organ"]))
        order = np.lexsort((table["time"], ids.get_indexer(table["id"])))
        return table.iloc[order].reset_index(drop=True)

    return Prediction(
        survival=tidy(survival),
        sizes=tidy(pd.concat(parts)),
        scans=known.scans,
        draws=draws,
        time_unit=known.time_unit,
    )


def score_predictions(
    fit: Fit,
    data: TrialData | None = None,
    *,
    landmarks: Sequence[float],
    horizon: float,
    draws: int = 100,
    seed: int = 0,
) -> pd.DataFrame:
    """How well the scans up to each landmark predict death within `horizon` after it.

    Gives the `auc` and the `brier` score, weighted for censoring, and `brier_null` for the
    Kaplan-Meier curve of those at risk; and the `observed` and mean `predicted` risk. Without new
    `data` they flatter the model a little.
    """
    data, problems = data or fit.data, Problems()
    problems.require("death" in fit.model.hazards, "Scoring needs a model with a hazard of death.")
    problems.require("event" in data.patients, "Scoring needs patients with time and event.")
    problems.raise_if_any()
    longest = data.patients["time"].max()
    if not (len(landmarks) and horizon > 0 and all(0 <= t < longest - horizon for t in landmarks)):
        raise InputError(
            "Give landmarks of 0 or more and a horizon above 0, whose sums are within the longest "
            f"follow-up of {longest:g}."
        )
    _check_size(fit, len(data.patients), 2, draws)
    rows = []
    for landmark in landmarks:
        known = _known_so_far(fit, data, landmark, None)
        moments = np.repeat([[landmark], [landmark + horizon]], len(known.patients), axis=1)
        risk = 1 - _futures(fit, known, moments, draws, False, seed)[1][1].mean(axis=-1)
        outcome = data.patients.loc[known.patients.index]
        time, event = outcome["time"].to_numpy() - landmark, outcome["event"].to_numpy()
        counts = {"at_risk": len(time), "deaths": int((event & (time <= horizon)).sum())}
        rows.append(
            {
                "landmark": landmark,
                "horizon": horizon,
                **counts,
                **_scores(time, event, risk, horizon),
            }
        )
    return pd.DataFrame(rows)


def _scores(
    time: np.ndarray, event: np.ndarray, risk: np.ndarray, horizon: float
) -> dict[str, float]:
    if not (event & (time <= horizon)).any():
        # Without a case there is no AUC, and the survivors all have the same weight.
        scores = {"auc": math.nan, "brier": np.mean(risk[time >= horizon] ** 2), "brier_null": 0.0}
        return {**scores, "observed": 0.0, "predicted": risk.mean()}
    sample = read_sample(
        pd.DataFrame({"time": time, "event": event, "risk": risk}), None, "time", "event"
    )
    rows, risks = np.arange(len(time))[None], sample.table["risk"].to_numpy(float)[None]
    found = measure(sample, rows, risks, risks[None], (horizon,))
    auc, brier, ratio = (float(found[n, horizon][0]) for n in ("auc", "brier", "observed_expected"))
    observed = ratio * risk.mean()
    scores = {"auc": auc, "brier": brier, "brier_null": observed * (1 - observed)}
    return {**scores, "observed": observed, "predicted": risk.mean()}


def _known_so_far(
    fit: Fit, data: TrialData, landmark: float | None, chosen: Sequence[object] | None
) -> TrialData:
    """The living patients, with nothing from after the landmark."""
    patients, problems = data.patients, Problems()
    if "event" not in patients:
        last = (
            data.scans.groupby("id")["time"].max().reindex(patients.index).fillna(0).clip(lower=0)
        )
        patients = patients.assign(time=last if landmark is None else math.inf, event=False)
    problems.require(landmark is None or 0 <= landmark < math.inf, "landmark must be 0 or more.")
    problems.require(
        data.time_unit == fit.data.time_unit,
        f"The fit is in {fit.data.time_unit}s. Convert the data with data.in_unit.",
    )
    for arm in set(data.arms) - set(fit.data.arms or data.arms):
        problems.add(unknown("arm", arm, fit.data.arms))
    problems.require(
        (data.doses is None) == (fit.data.doses is None),
        "These patients need doses if, and only if, the fitted ones had them.",
    )
    alive = ~patients["event"]
    if landmark is not None:
        alive = (patients["time"] > landmark) | (alive & (patients["time"] == landmark))
    ids = (
        patients.index[alive]
        if chosen is None
        else pd.Index(map(str, chosen), dtype=object).unique()
    )
    for patient in ids.difference(patients.index[alive]):
        problems.add(
            f"Patient {patient} is unknown, has died, or was not followed to the landmark."
        )
    problems.require(len(ids), "Nobody is alive and followed, so there is nothing to predict.")
    problems.raise_if_any()
    known = _only(dataclasses.replace(data, patients=patients), ids.rename(patients.index.name))
    if landmark is None:
        return known
    # The cut is a moment after the landmark, which may then be 0.
    at_once = dataclasses.replace(known, patients=known.patients.assign(entry=0.0))
    cut = as_known_at(at_once, math.nextafter(landmark, math.inf))
    outcomes = [name for name in outcome_columns(patients) if name != "entry"]
    censored = known.patients.assign(**cut.patients[outcomes]).assign(time=float(landmark))
    return dataclasses.replace(cut, patients=censored)


def _only(data: TrialData, ids: pd.Index) -> TrialData:
    def own(rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["id"].isin(ids)].reset_index(drop=True)

    doses = None if data.doses is None else own(data.doses)
    return dataclasses.replace(
        data, scans=own(data.scans), patients=data.patients.loc[ids], doses=doses
    )


def _check_size(fit: Fit, n_patients: int, n_times: int, draws: int) -> None:
    if not (isinstance(draws, int | np.integer) and _FEWEST_DRAWS <= draws <= _MOST_DRAWS):
        raise InputError(
            f"draws must be a whole number from {_FEWEST_DRAWS} to {_MOST_DRAWS:,}, not {draws}."
        )
    if n_patients * n_times * len(fit.model.organs) * int(draws) > _MOST_CELLS:
        raise InputError(
            f"{n_patients:,} patients at {n_times:,} times with {draws:,} draws are too many for "
            "memory. Ask for fewer, or predict some patients at a time."
        )


def _futures(
    fit: Fit,
    known: TrialData,
    moments: np.ndarray,
    draws: int,
    uncertainty: bool | pd.DataFrame,
    seed: int,
) -> tuple[Paths, np.ndarray]:
    """Paths at [times, patients] moments, and each draw's survival since the first of them."""
    from scipy.special import ndtri

    model = fit.model
    generator, values = np.random.default_rng(seed_words(seed)), values_of(model, draws)
    if uncertainty is not False:
        table = fit.draws(draws, seed=seed) if uncertainty is True else uncertainty
        model.check_names(table.columns)
        if not len(table) or not np.isfinite(table.to_numpy(float)).all():
            raise InputError("uncertainty needs one or more draws, with no missing values.")
        places = [list(model.values).index(name) for name in table]
        values[:, places] = table.iloc[np.resize(generator.permutation(len(table)), draws)]
    effects = posterior_draws(model, known, values, seed=seed, solver=fit.solver)
    times = moments
    if has_links(model.hazards.values(), SCAN_LINKS):
        times = np.concatenate([moments, _scan_times(fit, known, float(moments.max()))])
    scanned = np.arange(len(times))[:, None] >= len(moments)
    noise = ndtri((generator.permutation(draws) + 0.5) / draws)
    paths = paths_of(model, fit.solver, known, values, effects, times, scanned, noise)
    paths = jax.tree.map(lambda x: x[: len(moments)], paths)
    hazard = paths.cumulative_hazards.get("death", 0 * paths.sizes[:, 0])
    if np.isnan(hazard).any() or np.isnan(paths.sizes).any():
        raise InputError("The solve failed for some draws. Predict less far ahead.")
    return paths, np.exp(np.minimum(hazard[0] - hazard, 0))


def _scan_times(fit: Fit, known: TrialData, end: float) -> np.ndarray:
    """Each patient's scans so far, and then the fitted trial's usual ones."""
    visits = known.scans[["id", "time"]].drop_duplicates()
    past = visits.assign(visit=visits.groupby("id").cumcount()).pivot(index="visit", columns="id")[
        "time"
    ]
    planned = Design.of_trial(fit.data).scans.planned(end)[:, None]
    future = np.where(planned > known.patients["time"].to_numpy(), planned, np.inf)
    return np.concatenate([past.reindex(columns=known.patients.index).fillna(np.inf), future])


def _quantiles(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The median and 95% limits of [patients, draws]; NaN where few of the draws are alive."""
    # NumPy's weighted quantile takes one row at a time.
    least = min(_FEWEST_ALIVE, values.shape[-1] / 2)
    weights = weights.astype(float) + 1e-150
    enough = weights.sum(axis=-1) ** 2 >= least * (weights**2).sum(axis=-1)
    order = np.argsort(values, axis=-1)
    shares = np.cumsum(np.take_along_axis(weights, order, axis=-1), axis=-1)
    ordered = np.take_along_axis(values, order, axis=-1)
    places = ((shares < level * shares[..., -1:]).sum(axis=-1, keepdims=True) for level in _LEVELS)
    found = (np.take_along_axis(ordered, at, axis=-1)[..., 0].astype(float) for at in places)
    return np.where(enough, list(found), np.nan)
