"""Tests at each look, and the decisions that follow from them."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from tgisim_kernels.risk_sets import (
    Records,
)

from tgisim.survival import (
    Statistic,
    difference,
    fleming_harrington,
    mantel_haenszel,
)
from tgisim.trial._boundaries import boundaries
from tgisim.trial._endpoints import reached
from tgisim.trial._trials import Plan, Trials, curve_figure, share


class TestResult(NamedTuple):
    """A test's statistic, and the estimates that go with it."""

    statistic: Statistic
    effects: OrderedDict[str, Array]


def run_test(
    trials: Trials, name: str, by_endpoint: Mapping[str, Records], date: Array
) -> TestResult:
    """One of the plan's tests, at one look."""
    plan, test = trials.plan, trials.plan.tests[name]
    subgroup, arm = plan.subgroup(test.within), plan.arms.index(test.arm)
    effects: OrderedDict[str, Array] = OrderedDict()
    if test.method == "response":
        groups = trials.enrolled(date, subgroup, 0), trials.enrolled(date, subgroup, arm)
        outcome = reached(trials.entry, trials.outcomes.achieved[f"test {name}"], date[None])
        control, active = (share(outcome, group, date.dtype) for group in groups)
        effects["response_difference"] = active - control
        strata = plan.strata[trials.row]
        return TestResult(
            mantel_haenszel(outcome, groups, strata, plan.n_strata, date.dtype), effects
        )
    records = by_endpoint[test.endpoint]
    comparison = trials.comparison(records, subgroup, arm)
    estimate, error = comparison.cox()
    effects["hazard_ratio"] = jnp.exp(estimate)
    effects["events"] = comparison.sets.event.astype(date.dtype).sum(axis=0)
    if test.method == "logrank":
        statistic = comparison.log_rank()
    elif test.method == "cox":
        statistic = Statistic(-estimate / error, error**-2)
    elif test.method in ("rmst", "milestone"):
        curves = [trials.curve(records, subgroup, each) for each in (0, arm)]
        pairs = [curve_figure(curve, test.method, test.time) for curve in curves]
        effects[f"{test.method}_difference"] = pairs[1][0] - pairs[0][0]
        statistic = difference(*pairs)
    else:
        survival = comparison.pooled_survival(records, plan.n_strata)
        if test.method == "maxcombo":
            statistic = comparison.max_combo(survival)
        else:
            statistic = comparison.log_rank(fleming_harrington(survival, test.rho, test.gamma))
    return TestResult(statistic, effects)


def decide(
    plan: Plan, results: Mapping[str, TestResult], dates: Array
) -> tuple[OrderedDict[str, Array], Array]:
    """Which hypotheses are rejected, and the look at which each trial ends."""
    n_looks, out = len(dates), OrderedDict()  # type: ignore[var-annotated]
    last = jnp.full(dates.shape[1:], n_looks - 1)
    if not plan.tests:
        return out, last
    rejected, gate = {}, jnp.ones(dates.shape, bool)
    for index, (name, test) in enumerate(plan.tests.items()):
        z, information = results[name].statistic
        # These two statistics do not have independent increments.
        canonical = test.method not in ("maxcombo", "response")
        crossed = gate & (z >= boundaries(plan.spent[index], information if canonical else None))
        rejected[name] = lax.cummax(crossed.astype(jnp.int32)) > 0
        gate = rejected[name] if plan.hierarchical else gate
    everything = jnp.stack(list(rejected.values()))
    success = everything[0] if plan.hierarchical else everything.any(axis=0)
    first = results[next(iter(plan.tests))]
    futile = [jnp.zeros(last.shape, bool)] * n_looks
    for k, look in enumerate(plan.looks[:-1]):
        if look.futility_z is not None:
            futile[k] |= ~success[k] & (first.statistic.z[k] < look.futility_z)
        if look.futility_hazard_ratio is not None:
            futile[k] |= ~success[k] & (
                first.effects["hazard_ratio"][k] > look.futility_hazard_ratio
            )
    for k in reversed(range(n_looks - 1)):
        last = jnp.where(futile[k] | everything[:, k].all(axis=0), k, last)
    held = jnp.arange(n_looks)[:, None] <= last[None]
    out["success"] = (success & held).any(axis=0)
    if len(rejected) > 1:
        out |= {f"success_{name}": (flags & held).any(axis=0) for name, flags in rejected.items()}
    for k in range(n_looks if n_looks > 1 else 0):
        out[f"efficacy_look{k + 1}"] = held[k] & success[k] & (~success[k - 1] if k else True)
        if k < n_looks - 1:
            out[f"futility_look{k + 1}"] = held[k] & futile[k]
    return out, last
