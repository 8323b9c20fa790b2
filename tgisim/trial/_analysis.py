"""A plan carried out: from patients' endpoints to each trial's row of results."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtr
from tgisim_kernels.risk_sets import (
    Records,
)

from tgisim.base.errors import InputError
from tgisim.survival import (
    Curve,
)
from tgisim.trial._decisions import TestResult, decide, run_test
from tgisim.trial._endpoints import reached
from tgisim.trial._rules import SURVIVAL_KINDS, Quantity
from tgisim.trial._trials import Trials, curve_figure, share


class Analysed(NamedTuple):
    """Each trial's results."""

    quantities: OrderedDict[str, Array]
    curves: Array | None
    """[arms, times, trials]: overall survival."""
    date: Array
    """The cut at which the trial ended."""


def analyse(trials: Trials) -> Analysed:
    """Run the plan."""
    plan, cache = trials.plan, {}  # type: ignore[var-annotated]
    cuts = [trials.cut(look, cache) for look in plan.looks]
    dates = lax.cummax(jnp.stack([date for date, _ in cuts]))
    tested = {test.endpoint for test in plan.tests.values() if test.method != "response"}

    def at_look(date: Array) -> tuple[dict[str, Records], dict[str, TestResult]]:
        records = {endpoint: trials.records(endpoint, date) for endpoint in sorted(tested)}
        return records, {name: run_test(trials, name, records, date) for name in plan.tests}

    records, results = lax.map(at_look, dates)
    out, last = decide(plan, results, dates)

    def at_end(by_look: Array) -> Array:
        chosen = by_look[0]
        for look in range(1, len(by_look)):
            chosen = jnp.where(
                jnp.expand_dims(last, range(chosen.ndim - 1)) == look, by_look[look], chosen
            )
        return chosen

    date = at_end(dates)
    for position, name in enumerate(plan.tests):
        result = results[name]
        for label, by_look in (*result.effects.items(), ("p_value", ndtr(-result.statistic.z))):
            _put(out, label if position == 0 else f"{label}_{name}", at_end(by_look))
            if position == 0 and len(dates) > 1 and label != "p_value":
                out |= {f"{label}_look{k + 1}": value for k, value in enumerate(by_look)}
    if any(look.events is not None or look.follow_up is not None for look in plan.looks):
        out["target_reached"] = at_end(jnp.stack([met for _, met in cuts]))
    if len(dates) > 1:
        out |= {f"date_look{k + 1}": _closed(trials, value) for k, value in enumerate(dates)}
    final = jax.tree.map(at_end, records)
    wanted = {q.endpoint for q in plan.quantities.values() if q.kind in SURVIVAL_KINDS}
    for endpoint in sorted((wanted | {"os"}) & set(trials.outcomes.histories) - tested):
        final[endpoint] = trials.records(endpoint, date)
    if "events" not in out and "os" in final:
        out["events"] = final["os"].event.astype(date.dtype).sum(axis=0)
    described, curves = _describe(trials, final, date)
    for name, value in described:
        _put(out, name, value)
    _put(out, "duration", _closed(trials, date))
    return Analysed(out, curves, date)


def _put(out: dict[str, Array], name: str, value: Array) -> None:
    if name in out:
        raise InputError(f"Two results would be called {name}. Rename a quantity, test or arm.")
    out[name] = value


def _closed(trials: Trials, date: Array) -> Array:
    """A date, or the end of all follow-up in place of infinity."""
    history = trials.outcomes.histories["follow-up"]
    ends = trials.entry + jnp.minimum(history.time, history.censoring)
    return jnp.where(jnp.isfinite(date), date, jnp.where(jnp.isfinite(ends), ends, 0).max(axis=0))


def _describe(
    trials: Trials, records: Mapping[str, Records], date: Array
) -> tuple[list[tuple[str, Array]], Array | None]:
    """Every quantity in every subgroup and arm, and the arms' survival curves."""
    plan = trials.plan
    arms = [-1, *range(len(plan.arms))] if len(plan.arms) > 1 else [-1]
    groups = [(subgroup, arm) for subgroup in range(1 + len(plan.subgroups)) for arm in arms]
    tags = ["", *(f"[{name}]" for name in plan.subgroups)]

    def one_group(group: Array) -> tuple[dict[str, Array], Array, Array | None]:
        curves = {endpoint: trials.curve(each, *group) for endpoint, each in records.items()}
        enrolled = trials.enrolled(date, *group)
        values = {}
        for name, quantity in plan.quantities.items():
            if quantity.kind in SURVIVAL_KINDS:
                values[name] = _from_curve(curves[quantity.endpoint], quantity)
            else:
                outcome = reached(trials.entry, trials.outcomes.achieved[name], date[None])
                values[name] = share(outcome, enrolled, date.dtype)
        heights = curves["os"].at(plan.curve_times[:, None]) if "os" in curves else None
        return values, enrolled.astype(date.dtype).sum(axis=0), heights

    values, counts, heights = lax.map(one_group, jnp.array(groups, jnp.int32))
    out = [
        (name + ("" if arm < 0 else f"_{plan.arms[arm]}") + tags[subgroup], values[name][index])
        for name in plan.quantities
        for index, (subgroup, arm) in enumerate(groups)
    ]
    out += [(f"patients{tags[s]}", counts[i]) for i, (s, arm) in enumerate(groups) if arm < 0]
    first = next(iter(plan.tests.values()), None)
    if plan.subgroups and first is not None and first.method != "response":
        active, own = plan.arms.index(first.arm), records[first.endpoint]
        ratios = lax.map(
            lambda s: trials.comparison(own, s, active).cox()[0], jnp.arange(1, len(tags))
        )
        out += [(f"hazard_ratio{tag}", jnp.exp(r)) for tag, r in zip(tags[1:], ratios, strict=True)]
    return out, None if heights is None else heights[len(arms) - len(plan.arms) : len(arms)]


def _from_curve(curve: Curve, quantity: Quantity) -> Array:
    if quantity.kind == "median":
        return curve.median()
    if quantity.kind == "events":
        return curve.event.astype(curve.time.dtype).sum(axis=0)
    return curve_figure(curve, quantity.kind, quantity.time)[0]
