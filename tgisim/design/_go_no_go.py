"""Early decisions from the growth rate, beside those from response and progression."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.base.progress import progress_bar
from tgisim.campaign import simulate, solver_for
from tgisim.data import TrialData
from tgisim.design._results.go import GoNoGo, GoRates, GoRule
from tgisim.design._small_trials import plain_measures, resampled_trials, with_historical_control
from tgisim.fitting import Fit, Stopping, covariate_table, estimate, fit, machine_for
from tgisim.models import Effect, Model, Parameter, Value
from tgisim.trial import Design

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
    data
        The early trial. If it has one arm, the control is that of the `history`'s own trial, with
        follow-up cut to match.
    phase_3
        Without a population, it enrols patients like the `history`'s, or else like the early ones.
    **settings
        `device`, `threads`, `solver` and `progress`.
    """
    rule, model = rule or GoRule(), history.model if isinstance(history, Fit) else history
    compared = data
    if len(data.arms) < 2 and isinstance(history, Fit):
        if not ("event" in data.patients and "event" in history.data.patients):
            raise InputError("Both trials need their patients' time and event.")
        compared = with_historical_control(data, history.data.in_unit(data.time_unit))
    _check(model, compared, rule)
    if "death" not in model.hazards or len(phase_3.arms) != 2:
        raise InputError(
            "A predicted hazard ratio needs a model with a hazard of death, and a design with two arms."
        )
    settings["solver"] = solver_for(history, settings.get("solver"))
    early = fit(_early_model(model, rule), compared, seed=seed, **settings)
    log_ratio, error = early.estimates[_RATIO], early.se[_RATIO]
    if math.isnan(error):
        raise InputError(
            f"These scans do not show the growth ratio. {early.problem or 'Follow patients for longer.'}"
        )
    limits = _with_limits(rule, log_ratio, error)
    points = dict(zip(("estimate", "lower", "upper"), limits, strict=True))
    scenarios = {name: {_RATIO: value} for name, value in points.items()}
    if phase_3.population is None:
        pool = covariate_table(model, history.data if isinstance(history, Fit) else data)
        phase_3 = phase_3.replace(population=pool)
    phase_3 = phase_3.replace(tests=None, quantities={}, procedure=None)
    trials = simulate(
        _with_ratios(model, ["growth"]),
        phase_3,
        scenarios=scenarios,
        replicates=replicates,
        seed=seed,
        **settings,
    )
    predicted = trials.summary().set_index(["quantity", "scenario"])
    observed = plain_measures(compared, rule.z)
    table = pd.DataFrame(
        {
            "growth_ratio": np.exp(pd.Series(points)),
            "predicted_hazard_ratio": predicted.loc["hazard_ratio", "median"],
            "phase_3_power": predicted.loc["success", "mean"],
            **{name: pd.Series(values, points) for name, values in observed.items()},
        }
    ).T[list(points)]
    # A slower growth gives a higher power, so that row's limits come out swapped.
    table[["lower", "upper"]] = np.sort(table[["lower", "upper"]], axis=1)
    return GoNoGo(table=table.rename_axis("quantity"), rule=rule, fit=early, data=data)


def calibrate_go_rule(
    history: Model | Fit,
    data: TrialData,
    *,
    patients_per_arm: int | Sequence[int],
    follow_up: float | Sequence[float],
    controls: int | None = None,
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
    controls
        The size of a historical control, for a single-arm trial. By default the arms are of one size.
    """
    rule, model = rule or GoRule(), history.model if isinstance(history, Fit) else history
    _check(model, data, rule)
    sizes, times = np.atleast_1d(patients_per_arm), np.atleast_1d(follow_up)
    plans = list(itertools.product(sizes.tolist(), times.tolist()))
    counts = np.append(sizes, 2 if controls is None else controls)
    if not (
        plans and counts.dtype.kind == "i" and counts.min() >= 2 and times.min() > 0 < replicates
    ):
        raise InputError(
            "Give 2 or more patients an arm, a follow-up above 0, and 1 or more replicates."
        )
    early, rows = _early_model(model, rule), []
    with (
        machine_for(seed=seed, device=device, solver=solver_for(history, None)) as machine,
        progress_bar("Small trials", 2 * replicates * len(plans), progress) as advance,
    ):
        for size, time in plans:
            for keys, small in resampled_trials(
                data, time, controls or size, size, replicates, seed
            ):
                found = estimate(early, small, machine, _RESAMPLE_STOPPING).loc[_RATIO]
                ratio, _, upper = np.exp(_with_limits(rule, *found))
                measures = {"growth_ratio": ratio, "growth_ratio_upper": upper}
                measures |= {name: x[0] for name, x in plain_measures(small, rule.z).items()}
                rows.append({"patients_per_arm": size, "follow_up": time, **keys, **measures})
                advance(1)
    return GoRates(
        trials=pd.DataFrame(rows), rule=rule, controls=controls, time_unit=data.time_unit, seed=seed
    )


def _with_limits(rule: GoRule, estimate: float, error: float) -> list[float]:
    return [estimate, estimate - rule.z * error, estimate + rule.z * error]


def _check(model: Model, data: TrialData, rule: GoRule) -> None:
    problems = Problems()
    problems.require(
        len(data.arms) == 2 and "event" in data.patients,
        "The trial needs two arms, and patients' time and event. For a single arm, give go_no_go "
        "the historical fit, whose control arm it then uses.",
    )
    problems.require(
        "growth" in model.kinetics.parameters, "The kinetics need a parameter named growth."
    )
    others = [name for name in model.kinetics.parameters if name != "growth"]
    for name in rule.arms_differ_in:
        problems.require(name in others, f"arms_differ_in: {unknown('parameter', name, others)}")
    problems.require(
        not np.isnan(list(model.values.values())).any(),
        "The historical model needs all its values. Fit it first.",
    )
    problems.raise_if_any()


def _with_ratios(model: Model, names: Sequence[str]) -> Model:
    """The control arm's model, with one effect of the arm on each of these in every organ."""

    def is_effects(node: Any) -> bool:
        return isinstance(node, tuple) and any(isinstance(item, Effect) for item in node)

    def without_arm(node: Any) -> Any:
        return tuple(e for e in node if not e.involves_arm) if is_effects(node) else node

    model = jax.tree.map(without_arm, model, is_leaf=is_effects)
    organs = {organ.name: dict(organ.parameters) for organ in model.organs}
    for parameters, name in itertools.product(organs.values(), names):
        own, ratio = parameters[name], Effect("arm", Value(0, shared=f"log_{name}_ratio"))
        parameters[name] = Parameter(**{**vars(own), "effects": (*own.effects, ratio)})
    levels = {name: labels for name, labels in model.levels.items() if name != "arm"}
    return model.replace(
        levels=levels, **({"organs": organs} if model.organ_names else {"parameters": organs[""]})
    )


def _early_model(model: Model, rule: GoRule) -> Model:
    differing = ["growth", *rule.arms_differ_in]
    tumour = _with_ratios(model, differing).replace(hazards={}, metrics={})
    free = [
        *(f"log_{name}_ratio" for name in differing),
        *(name + organ.suffix for organ in model.organs for name in ("baseline", "growth", "kill")),
    ]
    return tumour.fix(*(name for name in tumour.values if name not in free))
