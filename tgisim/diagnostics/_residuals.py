"""Residuals of scans and events, and random effects against covariates."""

import numpy as np
import pandas as pd

from tgisim.data import Patients
from tgisim.diagnostics._paths import paths_of, typical_sizes, values_of
from tgisim.diagnostics._replicates import Replicates
from tgisim.diagnostics._results.checks import Diagnostics
from tgisim.diagnostics._screening import associations, baseline_covariates
from tgisim.fitting import Fit, PosteriorDraws, posterior_draws
from tgisim.models import varying_parameters
from tgisim.survival import analyse_survival

_EARLIER_SCANS = 6
_ROWS_AT_ONCE = 512
_POSTERIOR_DRAWS = 16


def diagnostics_of(fit: Fit, copies: Replicates, seed: int) -> Diagnostics:
    """Every residual of a fit."""
    model, data, (times, _, cells) = fit.model, fit.data, copies.schedule
    errors = distribution_errors(copies, seed)
    tumour = model.replace(hazards={}, metrics={})
    paths = paths_of(tumour, fit.solver, data, values_of(tumour, 1), _estimates(fit), times)
    size, reading = (x[..., 0][cells].astype(float) for x in paths[:2])
    observed = data.scans["size"].to_numpy()
    with np.errstate(all="ignore"):
        if next(iter(model.errors.values())).log is None:
            iwres = (observed - size) / (reading - size)
        else:
            iwres = np.log(observed / size) / np.log(reading / size)
    censored = observed < (copies.loq or -np.inf)
    scans = data.scans.assign(
        population=typical_sizes(model, fit.solver, data, times)[cells],
        predicted=size,
        iwres=np.where(censored, np.nan, iwres),
        **errors,
        below_loq=censored,
    )
    if model.baseline_is_measured:
        scans.loc[scans["time"] == 0, ["iwres", *errors]] = np.nan
    etas = fit.individuals[[f"eta_{name}" for name in model.random_effects]]
    covariates = baseline_covariates(fit.data.patients)
    events = _event_residuals(fit, copies, seed)
    martingales = events.pivot(index="id", columns="hazard", values="martingale")
    effects = etas.join(martingales.add_prefix("martingale_"))
    return Diagnostics(
        scans=scans,
        events=events,
        effects=effects,
        covariates=covariates,
        associations=associations(effects, covariates),
        curves=fit.predict(np.linspace(min(times.min(), 0), data.scans["time"].max(), 80).tolist()),
        cumulative_hazards=_cumulative_hazards(events, data.time_unit),
        time_unit=data.time_unit,
    )


def _estimates(fit: Fit) -> PosteriorDraws:
    """The individual estimates, as one draw."""
    model, table = fit.model, fit.individuals
    classes = np.zeros(len(table), int)
    if model.classes:
        classes = pd.Index(model.class_names).get_indexer(table["class"])
    etas = {
        name: table.reindex(columns=[f"eta_{name}{organ.suffix}" for organ in model.organs])
        for name in varying_parameters(model)
    }
    return PosteriorDraws(
        classes[None], {name: x.fillna(0).to_numpy().T[:, None] for name, x in etas.items()}
    )


def distribution_errors(copies: Replicates, seed: int) -> dict[str, np.ndarray]:
    """Each scan's `pwres`, `npd` and `npde`, among the copies in which that scan was taken.

    Given that it was taken, the observed scan and its copies are exchangeable under the model, so
    its rank is uniform whatever ends the scans. Decorrelating by a Cholesky factor is regressing
    each scan on the patient's earlier ones, and here that is done among the same copies.
    """
    from scipy.special import ndtri

    visit, organ, patient = copies.schedule.cells
    order = np.lexsort((organ, visit, patient))
    visit, organ, patient = visit[order], organ[order], patient[order]
    sizes = copies.sizes[visit, organ, patient]
    # Sizes are skewed, and this is their log but for those near or below 0.
    sizes = np.arcsinh(sizes / np.float32(np.abs(sizes[:, 0]).mean() / 10 or 1))
    lags = np.arange(1, _EARLIER_SCANS + 2 * copies.sizes.shape[1] - 1)
    generator, parts = np.random.default_rng([seed, 1]), []
    for first in range(0, len(order), _ROWS_AT_ONCE):
        rows = np.arange(first, min(first + _ROWS_AT_ONCE, len(order)))
        used, earlier = copies.taken[visit[rows], patient[rows]], rows[:, None] - lags
        own = (earlier >= 0) & (patient[np.maximum(earlier, 0)] == patient[rows, None])
        y = _standardised(sizes[rows, None], used)
        x = _standardised(sizes[np.maximum(earlier, 0)], used) * own[..., None]
        # The ridge only matters for a late scan that few copies have.
        normal = x @ x.swapaxes(1, 2) + 0.5 * np.eye(len(lags), dtype=x.dtype)
        residuals = y - np.linalg.solve(normal, x @ y.swapaxes(1, 2)).swapaxes(1, 2) @ x
        residuals, chance = _standardised(residuals, used)[:, 0], generator.random(len(rows))
        ranks = [_rank(values, used, chance) for values in (y[:, 0], residuals)]
        parts.append([residuals[:, 0], *ndtri(ranks), used.sum(axis=1) - 1])
    columns = np.concatenate(parts, axis=1)[:, np.argsort(order)]
    return dict(zip(("pwres", "npd", "npde", "copies"), columns, strict=True))


def _standardised(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """[rows, variables, copies] with mean 0 and SD 1 over the used copies, and 0 elsewhere."""
    count = used.sum(axis=-1).astype(values.dtype)[:, None, None]
    values = (values - values[..., :1]) * used[:, None]
    centred = (values - values.sum(axis=-1, keepdims=True) / count) * used[:, None]
    return centred / (np.sqrt((centred**2).sum(axis=-1, keepdims=True) / count) + 1e-12)


def _rank(values: np.ndarray, used: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """Where copy 0 falls among the used ones, from 0 to 1, with ties broken at random."""
    below, tied = (
        (x & used).sum(axis=1) for x in (values < values[:, :1], values == values[:, :1])
    )
    return (below + chance * tied) / used.sum(axis=1)


def _event_residuals(fit: Fit, copies: Replicates, seed: int) -> pd.DataFrame:
    """Cumulative hazards at the end of follow-up, with random effects drawn given all the data.

    One draw makes them exactly a censored unit exponential sample under the model, which the
    individual estimates would not. Their mean gives the martingale residual.
    """
    model, data = fit.model, fit.data
    columns = ["id", "hazard", "time", "event", "cox_snell", "martingale", "deviance"]
    if not model.hazards:
        return pd.DataFrame(columns=columns)
    values = values_of(model, _POSTERIOR_DRAWS)
    ends = np.array([time[:, 0] for time, _ in copies.outcomes.values()])
    scans = np.where(copies.taken[..., 0], copies.schedule.times, np.inf)
    times = np.concatenate([ends, scans])
    scanned = np.arange(len(times))[:, None] >= len(ends)
    effects = posterior_draws(model, data, values, seed=seed, solver=fit.solver, device="cpu")
    hazards = paths_of(model, fit.solver, data, values, effects, times, scanned).cumulative_hazards
    parts = []
    for index, (name, (time, event)) in enumerate(copies.outcomes.items()):
        drawn, event = hazards[name][index].astype(float), event[:, 0]
        mean = drawn.mean(axis=1)
        martingale = event - mean
        with np.errstate(all="ignore"):
            deviance = np.sqrt(np.maximum(-2 * (martingale + np.where(event, np.log(mean), 0)), 0))
        found = (data.patients.index, name, time[:, 0], event, drawn[:, 0], martingale)
        table = pd.DataFrame(dict(zip(columns, found, strict=False)))
        parts.append(table.assign(deviance=np.sign(martingale) * deviance))
    return pd.concat(parts, ignore_index=True)


def _cumulative_hazards(events: pd.DataFrame, unit: str) -> pd.DataFrame:
    """Minus the log of the Cox-Snell residuals' Kaplan-Meier curve, with Greenwood's error."""
    parts = [pd.DataFrame(columns=["hazard", "residual", "cumulative_hazard", "se"])]
    for name, own in events.dropna(subset="cox_snell").groupby("hazard", sort=False):
        table = pd.DataFrame({"time": own["cox_snell"], "event": own["event"]})
        curve = analyse_survival(Patients(table, (), unit)).curves.query("survival > 0")
        variance = curve["events"] / (curve["at_risk"] * (curve["at_risk"] - curve["events"]))
        found = name, curve["time"], -np.log(curve["survival"]), np.sqrt(variance.cumsum())
        parts.append(pd.DataFrame(dict(zip(parts[0].columns, found, strict=True))))
    return pd.concat(parts[1:] or parts, ignore_index=True)
