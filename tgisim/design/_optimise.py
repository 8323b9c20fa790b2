"""The best of many designs, under a user's cost and constraints."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, unknown
from tgisim.base.expressions import Expression
from tgisim.campaign import Changes, SimulatedTrials, apply_changes, grid
from tgisim.design._results.choice import DesignChoice
from tgisim.design._search import Searcher
from tgisim.fitting import Fit
from tgisim.models import Model
from tgisim.trial import Design

_FIRST_REPLICATES = 256
_RESAMPLES = 200
# Resampled means are spread this much wider, so that a near miss survives to the next round.
_BENEFIT_OF_DOUBT = 1.5


def optimise_design(
    source: Model | Fit,
    design: Design | None = None,
    *,
    vary: Mapping[str, Iterable[Any]],
    cost: str,
    constraints: Sequence[str] = (),
    replicates: int = 4000,
    **options: Any,
) -> DesignChoice:
    """The cheapest combination of values that meets every constraint.

    All candidates run briefly on common random numbers. Those that could still win run longer,
    and the winner is confirmed on fresh numbers.

    Parameters
    ----------
    vary
        The values to try for each key, as in `grid`.
    cost, constraints
        Expressions of the quantities' means and of the keys of `vary`, such as
        ``patients + 0.1 * screened + duration`` and ``success >= 0.8``. To maximise, negate.
    **options
        `changes`, as in a scenario, and the options of `simulate`.
    """
    constraints = [constraints] if isinstance(constraints, str) else constraints
    formulas = [Expression(text) for text in (cost, *constraints)]
    search, candidates = Searcher(source, design, **options), grid(vary)
    sizes = (
        apply_changes(search.model, search.design, {**search.changes, **c})[1].patients
        for c in candidates.values()
    )
    alive, count, room, rows = candidates, min(_FIRST_REPLICATES, replicates), max(sizes), {}
    while True:
        trials = search.run(alive, count, padded_to=room)
        means, costs, feasible = _judge(trials, alive, formulas)
        for index, name in enumerate(alive):
            figures = {"cost": costs[index, 0], "feasible": feasible[index, 0], "replicates": count}
            rows[name] = {**means[name], **alive[name], **figures}
        eligible = np.where(feasible, costs, np.inf)
        winners = (eligible == eligible.min(axis=0)) & feasible
        if not winners[:, 0 if count == replicates else slice(None)].any():
            raise InputError(
                f"No candidate meets {' and '.join(constraints) or 'a finite cost'}. Widen the values to try."
            )
        if count == replicates:
            break
        # The cheapest candidate that is surely feasible stays as the one to fall back on.
        safe = np.where(feasible.all(axis=1), costs[:, 0], np.inf)
        keep = feasible.any(axis=1) & (costs.min(axis=1) <= safe.min()) | winners.any(axis=1)
        alive, count = (
            {n: c for (n, c), kept in zip(alive.items(), keep, strict=True) if kept},
            min(4 * count, replicates),
        )
    best = list(alive)[int(winners[:, 0].argmax())]
    trials = search.run({best: alive[best]}, replicates, fresh=True, padded_to=room)
    means, costs, feasible = _judge(trials, {best: alive[best]}, formulas)
    summary = trials.summary().drop(columns="scenario")
    success = summary[summary["quantity"] == "success"][["mean", "mc_se"]].to_numpy().ravel()
    return DesignChoice(
        chosen=dict(alive[best]),
        design=trials.campaign.scenarios[best].design,
        figures={
            "cost": float(costs[0, 0]),
            **dict(zip((search.goal, "mc_se"), success.tolist(), strict=False)),
        },
        confirmed=bool(feasible.mean() > 0.05),
        aim=f"the least {cost}" + (f", given {' and '.join(constraints)}" if constraints else ""),
        summary=summary,
        search=pd.DataFrame(rows.values()),
        seed=search.seed,
    )


def _judge(
    trials: SimulatedTrials, candidates: Mapping[str, Changes], formulas: Sequence[Expression]
) -> tuple[dict[str, dict[str, float]], np.ndarray, np.ndarray]:
    """The means that the formulas use; and cost and feasibility, as observed and then resampled."""
    n = trials.replicates
    resamples = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), _RESAMPLES)
    weights = np.vstack([np.ones(n), 1 + _BENEFIT_OF_DOUBT * (resamples - 1)])
    means: dict[str, dict[str, float]] = {}
    costs, feasible = [], []
    for name, table in trials.to_frame().groupby("scenario", sort=False):
        variables = dict(candidates[name])
        means[name] = {}
        for variable in {
            v: None for formula in formulas for v in formula.names if v not in variables
        }:
            if variable not in table:
                raise InputError(
                    unknown("quantity or varied key", variable, [*table.columns[2:], *variables])
                )
            known = table[variable].notna().to_numpy()
            with np.errstate(invalid="ignore"):
                variables[variable] = (
                    weights[:, known]
                    @ table[variable][known].to_numpy(float)
                    / weights[:, known].sum(axis=1)
                )
            means[name][variable] = variables[variable][0]
        try:
            cost, *met = (
                np.broadcast_to(formula.evaluate(variables, np), len(weights))
                for formula in formulas
            )
        except TypeError:
            raise InputError(
                "The cost and the constraints can only use keys whose values are numbers."
            ) from None
        costs.append(cost.astype(float))
        feasible.append(np.all([np.isfinite(costs[-1]), *met], axis=0))
    return means, np.array(costs), np.array(feasible)
