"""From a design's analysis rules to a `Plan`, for simulated and real trials alike."""

import dataclasses
import math
from collections import OrderedDict
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from tgisim_kernels.risk_sets import MAX_LABELS

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.data import DAYS, column_numbers, convert_time, label_text, stratum_codes
from tgisim.trial._boundaries import planned_fractions, spent_alpha
from tgisim.trial._design import Design
from tgisim.trial._endpoints import RecistTimes
from tgisim.trial._rules import SHARE_KINDS, Quantity, Recist, Test
from tgisim.trial._trials import Plan

_CURVE_POINTS = 49
_MAX_STRATA = 1000
_MAX_SUBGROUPS = 200


def make_plan(
    design: Design,
    pool: pd.DataFrame,
    *,
    endpoints: Collection[str],
    time_unit: str,
    horizon: float,
    usual_gap: float,
) -> Plan:
    """The plan for patients from a pool, given the endpoints that exist.

    `usual_gap` is the longest time between two scans when one between them is missed.
    """
    problems, arms = Problems(), tuple(design.arms)
    tests = _tests(design, endpoints, problems)
    quantities = _quantities(design, endpoints, time_unit, horizon)
    needs = {
        f"tests.{name}": "pfs" if t.method == "response" else t.endpoint
        for name, t in tests.items()
    }
    needs |= {
        f"look {k}": x.endpoint for k, x in enumerate(design.looks, 1) if x.events is not None
    }
    for name, quantity in quantities.items():
        needs[f"quantities.{name}"] = "pfs" if quantity.kind in SHARE_KINDS else quantity.endpoint
    for place, endpoint in needs.items():
        if endpoint not in endpoints:
            reason = {
                "os": "It needs a hazard named death.",
                "pfs": "It needs scans.",
                "dor": "It needs scans.",
            }
            problems.add(
                f"{place}: {reason.get(endpoint) or unknown('endpoint', endpoint, endpoints)}"
            )
    problems.require(
        all(look.futility_hazard_ratio is None for look in design.looks)
        or next((test.method != "response" for test in tests.values()), False),
        "futility_hazard_ratio needs a first test of a time to an event.",
    )
    hierarchical = (
        design.procedure or ("hierarchical" if design.tests else "bonferroni")
    ) == "hierarchical"
    with problems.collect():
        spent = _spent(design, tests, hierarchical)
    with problems.collect():
        strata = stratum_codes(pool, design.strata)
        problems.require(
            strata.max() < _MAX_STRATA,
            f"strata: {strata.max() + 1:,} strata are more than the limit of {_MAX_STRATA:,}. Group "
            "a continuous covariate with a rule such as age >= 65.",
        )
    rules = dict(design.subgroups)
    rules |= {
        x.within: rules.get(x.within, x.within)
        for x in (*tests.values(), *design.looks)
        if x.within
    }
    with problems.collect("subgroups"):
        patterns, membership = _subgroups(pool, rules, len(arms))
    problems.raise_if_any()

    parts: dict[str, Any] = {
        "recist": recist_times(design.recist, time_unit, usual_gap),
        "spent": spent,
        "strata": strata,
        "n_strata": np.array(strata.max() + 1),
        "patterns": patterns,
        "membership": membership,
        "curve_times": np.linspace(0, horizon, _CURVE_POINTS),
    }
    return Plan(arms, tuple(rules), hierarchical, design.looks, tests, quantities, **parts)


def recist_times(recist: Recist, time_unit: str, usual_gap: float) -> RecistTimes:
    """RECIST's settings in a unit of time."""
    day = DAYS[time_unit]
    gap = usual_gap if recist.gap_days is None else recist.gap_days / day
    times: Any = recist.confirm_days / day, recist.stable_days / day, gap * (1 + 1e-6)
    return RecistTimes(*times)


def rule_holds(pool: pd.DataFrame, rule: str) -> np.ndarray:
    """Which rows meet a rule."""
    values = column_numbers(pool, rule)
    if not np.isin(values, (0, 1)).all():
        raise InputError(f"{rule!r} must be true or false for each patient, as age >= 65 is.")
    return values == 1


def _tests(
    design: Design, endpoints: Collection[str], problems: Problems
) -> OrderedDict[str, Test]:
    active = list(design.arms)[1:]
    if design.tests is None:
        return OrderedDict((arm, Test(arm=arm)) for arm in active if "os" in endpoints)
    tests = OrderedDict()
    for name, test in design.tests.items():
        arm = active[0] if test.arm is None and len(active) == 1 else label_text(test.arm)
        if arm not in active:
            reason = (
                "Name its active arm." if test.arm is None else unknown("active arm", arm, active)
            )
            problems.add(f"tests.{name}: {reason if active else 'A test needs two arms.'}")
        tests[name] = dataclasses.replace(test, arm=arm)
    return tests


def _quantities(
    design: Design, endpoints: Collection[str], time_unit: str, horizon: float
) -> OrderedDict[str, Quantity]:
    if design.quantities is not None:
        return OrderedDict(design.quantities)
    year = 52.0 if time_unit == "week" else convert_time(1, "year", time_unit)
    quantities = OrderedDict()
    if "os" in endpoints:
        quantities["median_survival"] = Quantity("median")
        if horizon >= year:
            quantities["survival_1y"] = Quantity("survival", time=year)
    if "pfs" in endpoints:
        quantities["shrinkage_30"] = Quantity("shrinkage", percent=30)
    return quantities


def _spent(design: Design, tests: dict[str, Test], hierarchical: bool) -> np.ndarray:
    own = [test.alpha for test in tests.values() if test.alpha is not None]
    if hierarchical and own:
        raise InputError('A test has its own alpha only under the procedure "bonferroni".')
    left, n_left = design.alpha - math.fsum(own), len(tests) - len(own)
    if left < -1e-12 or (n_left and left <= 0):
        raise InputError(f"The tests' own alphas use more than the design's {design.alpha:g}.")
    levels = [
        design.alpha if hierarchical else test.alpha or left / n_left for test in tests.values()
    ]
    fractions = planned_fractions(design.looks)
    return np.array([spent_alpha(design.spending, level, fractions) for level in levels])


def _subgroups(
    pool: pd.DataFrame, rules: dict[str, str], n_arms: int
) -> tuple[np.ndarray, np.ndarray]:
    if len(rules) > _MAX_SUBGROUPS:
        raise InputError(f"The limit is {_MAX_SUBGROUPS} subgroups.")
    problems, flags = Problems(), [np.ones(len(pool), bool)]
    for name, rule in rules.items():
        with problems.collect(name):
            flags.append(rule_holds(pool, rule))
    problems.raise_if_any()
    if not rules:
        return np.zeros(len(pool), int), np.ones((1, 1), bool)
    combinations, patterns = np.unique(flags, axis=1, return_inverse=True)
    room = MAX_LABELS >> n_arms.bit_length()
    if combinations.shape[1] > room:
        raise InputError(
            f"They split the pool in more than {room:,} ways. Ask for fewer at a time."
        )
    membership = np.zeros((len(flags), min(room, 2 ** len(rules))), bool)
    membership[:, : combinations.shape[1]] = combinations
    return patterns.ravel(), membership
