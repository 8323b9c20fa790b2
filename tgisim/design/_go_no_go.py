"""Early decisions from the growth rate, beside those from response and progression."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

import jax
import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems
from tgisim.base.progress import progress_bar
from tgisim.campaign import simulate, solver_for
from tgisim.data import TrialData
from tgisim.design._results.go import GoNoGo, GoRates, GoRule
from tgisim.fitting import Fit, Stopping, estimate, fit, machine_for
from tgisim.models import Effect, Model, Parameter, Value
from tgisim.trial import Design, Test, analyse_trial, as_known_at

_RATIO = "log_growth_ratio"
_RESAMPLE_STOPPING = Stopping(tolerance=0.5, min_draws=256)


def go_no_go(
    history: Model | Fit,
    data: TrialData,
    phase_3: Design,
    *,
    rule: GoRule | None = None,
    replicates: int = 1000,
    seed: int = 0,
    **settings: Any,
) -> GoNoGo:
    """Estimate the ratio of growth rates between two arms, and carry it to a hazard ratio.

    Typical values and the arm's effect on growth are fitted to the early scans. Spreads, covariate
    effects, scan error and the link to survival stay frozen at their historical values. The
    hazard ratio is what `phase_3` would show if treatment acted through growth alone.

    Parameters
    ----------
    history
        A tumour and survival model from an earlier trial. Its own arm effects are set aside.
    **settings
        `device`, `threads`, `solver` and `progress`.
    """
    rule, model = rule or GoRule(), history.model if isinstance(history, Fit) else history
    _check(model, data)
    if "death" not in model.hazards or len(phase_3.arms) != 2:
        raise InputError(
            "A predicted hazard ratio needs a model with a hazard of death, and a design with two arms."
        )
    settings["solver"] = solver_for(history, settings.get("solver"))
    early = fit(_early_model(model), data, seed=seed, **settings)
    log_ratio, error = early.estimates[_RATIO], early.se[_RATIO]
    if math.isnan(error):
        raise InputError(
            f"These scans do not show the growth ratio. {early.problem or 'Follow patients for longer.'}"
        )
    limits = _with_limits(rule, log_ratio, error)
    points = dict(zip(("estimate", "lower", "upper"), limits, strict=True))
    scenarios = {name: {_RATIO: value} for name, value in points.items()}
    phase_3 = phase_3.replace(tests=None, quantities={}, procedure=None)
    trials = simulate(
        _with_ratio(model),
        phase_3,
        scenarios=scenarios,
        replicates=replicates,
        seed=seed,
        **settings,
    )
    predicted = trials.summary().set_index(["quantity", "scenario"])
    observed = _endpoints(data)
    table = pd.DataFrame(
        {
            "growth_ratio": np.exp(pd.Series(points)),
            "predicted_hazard_ratio": predicted.loc["hazard_ratio", "median"],
            "phase_3_power": predicted.loc["success", "mean"],
            **{name: {"estimate": value} for name, value in observed.items()},
        }
    ).T[list(points)]
    # A slower growth gives a higher power, so that row's limits come out swapped.
    table[["lower", "upper"]] = np.sort(table[["lower", "upper"]], axis=1)
    return GoNoGo(table=table.rename_axis("quantity"), rule=rule, fit=early)


def calibrate_go_rule(
    history: Model | Fit,
    data: TrialData,
    *,
    patients_per_arm: int | Sequence[int],
    follow_up: float | Sequence[float],
    rule: GoRule | None = None,
    replicates: int = 200,
    seed: int = 0,
    device: str = "auto",
    progress: bool = True,
) -> GoRates:
    """How often each early measure says go, on small trials resampled from a large one.

    Active against control gives the rate of correct go, and control against itself that of false
    go. Each small trial is refitted and judged as in `go_no_go`.

    Parameters
    ----------
    data
        A finished two-arm trial whose treatment worked: a real one, or `SimulatedTrials.trial`.
    patients_per_arm, follow_up
        The size of a small trial, and how long each of its patients is followed. Lists are crossed.
    """
    rule, model = rule or GoRule(), history.model if isinstance(history, Fit) else history
    _check(model, data)
    sizes, times = np.atleast_1d(patients_per_arm), np.atleast_1d(follow_up)
    plans = list(itertools.product(sizes.tolist(), times.tolist()))
    if not (
        plans and sizes.dtype.kind == "i" and sizes.min() >= 2 and times.min() > 0 < replicates
    ):
        raise InputError(
            "Give 2 or more patients an arm, a follow-up above 0, and 1 or more replicates."
        )
    early, rows = _early_model(model), []
    at_once = dataclasses.replace(data, patients=data.patients.assign(entry=0.0))
    with (
        machine_for(seed=seed, device=device, solver=solver_for(history, None)) as machine,
        progress_bar("Small trials", 2 * replicates * len(plans), progress) as advance,
    ):
        for size, time in plans:
            for keys, small in _small_trials(as_known_at(at_once, time), size, replicates, seed):
                found = estimate(early, small, machine, _RESAMPLE_STOPPING).loc[_RATIO]
                ratio, _, upper = np.exp(_with_limits(rule, *found))
                measures = {"growth_ratio": ratio, "growth_ratio_upper": upper, **_endpoints(small)}
                rows.append({"patients_per_arm": size, "follow_up": time, **keys, **measures})
                advance(1)
    return GoRates(trials=pd.DataFrame(rows), rule=rule, seed=seed)


def _small_trials(
    data: TrialData, size: int, replicates: int, seed: int
) -> Iterator[tuple[dict[str, Any], TrialData]]:
    """Pairs of trials that share a control arm: one with the active arm, and one without."""
    arms = [np.flatnonzero(data.patients["arm"] == arm) for arm in data.arms]
    for replicate in range(replicates):
        generator = np.random.default_rng([seed, replicate])
        control, *others = (generator.choice(arms[arm], size) for arm in (0, 1, 0))
        for truth, other in zip(("effective", "null"), others, strict=True):
            keys = {"truth": truth, "replicate": replicate}
            yield keys, _resampled(data, np.concatenate([control, other]))


def _with_limits(rule: GoRule, estimate: float, error: float) -> list[float]:
    half = NormalDist().inv_cdf((1 + rule.level) / 2) * error
    return [estimate, estimate - half, estimate + half]


def _check(model: Model, data: TrialData) -> None:
    problems = Problems()
    problems.require(
        len(data.arms) == 2 and "event" in data.patients,
        "The trial needs two arms, and patients' time and event.",
    )
    problems.require(
        "growth" in model.kinetics.parameters, "The kinetics need a parameter named growth."
    )
    problems.require(
        not np.isnan(list(model.values.values())).any(),
        "The historical model needs all its values. Fit it first.",
    )
    problems.raise_if_any()


def _with_ratio(model: Model) -> Model:
    """The control arm's model, with one effect of the arm, on growth in every organ."""

    def is_effects(node: Any) -> bool:
        return isinstance(node, tuple) and any(isinstance(item, Effect) for item in node)

    def without_arm(node: Any) -> Any:
        return tuple(e for e in node if not e.involves_arm) if is_effects(node) else node

    model = jax.tree.map(without_arm, model, is_leaf=is_effects)
    ratio = Effect("arm", Value(0, shared=_RATIO))
    organs = {}
    for organ in model.organs:
        growth = organ.parameters["growth"]
        organs[organ.name] = {
            **organ.parameters,
            "growth": Parameter(**{**vars(growth), "effects": (*growth.effects, ratio)}),
        }
    levels = {name: labels for name, labels in model.levels.items() if name != "arm"}
    return model.replace(
        levels=levels, **({"organs": organs} if model.organ_names else {"parameters": organs[""]})
    )


def _early_model(model: Model) -> Model:
    tumour = _with_ratio(model).replace(hazards={}, metrics={})
    free = [
        _RATIO,
        *(name + organ.suffix for organ in model.organs for name in ("baseline", "growth", "kill")),
    ]
    return tumour.fix(*(name for name in tumour.values if name not in free))


def _endpoints(data: TrialData) -> dict[str, float]:
    """The difference in unconfirmed response rates, and the hazard ratio of progression or death."""
    tests = {"pfs": Test(endpoint="pfs"), "response": Test("response", confirmed=False)}
    result = analyse_trial(
        data, Design(patients=len(data.patients), arms=data.arms, tests=tests, quantities={})
    )
    return {
        "response_difference": result["response_difference_response"],
        "pfs_hazard_ratio": result["hazard_ratio"],
    }


def _resampled(data: TrialData, chosen: np.ndarray) -> TrialData:
    """The chosen patients as a new trial: the first half as its control arm."""
    ids = pd.DataFrame(
        {"id": data.patients.index[chosen], "new": [str(n) for n in range(len(chosen))]}
    )

    def rows(table: pd.DataFrame) -> pd.DataFrame:
        return ids.merge(table).drop(columns="id").rename(columns={"new": "id"})

    patients = data.patients.iloc[chosen].set_axis(
        pd.Index(ids["new"], dtype=object, name="patient")
    )
    patients = patients.assign(arm=np.repeat(data.arms, len(chosen) // 2))
    doses, visits = (None if table is None else rows(table) for table in (data.doses, data.visits))
    return dataclasses.replace(
        data, scans=rows(data.scans), patients=patients, doses=doses, visits=visits
    )
