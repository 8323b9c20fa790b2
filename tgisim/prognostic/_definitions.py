"""Definitions of hyperprogression, as rules that are true, false or not evaluable."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.base.expressions import Expression
from tgisim.data import has_progressed
from tgisim.prognostic._growth import growth_rates

_LO_RUSSO = (
    "early_failure",
    "change_percent >= 50",
    "new_lesions >= 2",
    "new_organs >= 1",
    "first_ecog >= 2",
)
DEFINITIONS = {
    "tgr_or_tgk": "tgr_ratio >= 2 or tgk_ratio >= 2",
    "tgr_tgk_or_ttf": "tgr_ratio >= 2 or tgk_ratio >= 2 or failure_by_2_months",
    "champiat": "progression and tgr_ratio >= 2",
    "saada_bouzid": "tgk_ratio >= 2",
    "ferrara": "progression and tgr_difference > 50",
    "kas": "progression and tgr_difference > 100",
    "kato": "early_failure and change_percent > 50 and tgk_ratio > 2",
    "lo_russo": " or ".join(
        f"({' and '.join(three)})" for three in itertools.combinations(_LO_RUSSO, 3)
    ),
    "matos": "first_months <= 2 and (change_percent >= 40 or new_lesions >= 2 or new_organs >= 1)",
}
FAILURE_MONTHS = 2
FAILURE_QUANTITIES = {"ttf_months", "early_failure", "failure_by_2_months"}
STATUSES = ("no", "yes", "not evaluable")
Definitions = Sequence[str] | Mapping[str, str] | None


def kinetics(months: np.ndarray, sizes: np.ndarray) -> pd.DataFrame:
    """Growth before and on treatment, from the [3, patients] earlier, baseline and first scans.

    TGR is the change in volume in percent a month, and TGK that of the diameters in mm a month.
    """
    columns, patient = {}, np.tile(np.arange(sizes.shape[1]), 2)
    with np.errstate(all="ignore"):
        for name, pair in (("before", slice(0, 2)), ("after", slice(1, 3))):
            change = np.diff(sizes[pair], axis=0)[0]
            rate = growth_rates(patient, months[pair].ravel(), sizes[pair].ravel()) * (change != 0)
            columns[f"tgr_{name}"] = np.where(sizes[pair][0] > 0, 100 * np.expm1(3 * rate), np.nan)
            columns[f"tgk_{name}"] = change / np.diff(months[pair], axis=0)[0]
        for name in ("tgr", "tgk"):
            before, after = columns[f"{name}_before"], columns[f"{name}_after"]
            columns[f"{name}_ratio"] = np.where(before > 0, after / before, np.nan)
        columns["tgr_difference"] = columns["tgr_after"] - columns["tgr_before"]
        columns["change_mm"] = sizes[2] - sizes[1]
        columns["change_percent"] = np.where(sizes[1] > 0, 100 * (sizes[2] / sizes[1] - 1), np.nan)
    # Rounding lets a value that is exactly on a rule's threshold meet it.
    table = pd.DataFrame({**columns, "first_months": months[2]}).round(9)
    grown = np.where(np.isnan(columns["change_mm"]), np.nan, has_progressed(sizes[2], sizes[1]))
    return table.assign(progression=grown)


def choose_rules(definitions: Definitions, columns: Sequence[str]) -> dict[str, Expression]:
    """The named or written rules; by default, every published one whose columns are there."""
    if definitions is None:
        rules = {name: Expression(text) for name, text in DEFINITIONS.items()}
        return {name: rule for name, rule in rules.items() if set(rule.names) <= set(columns)}
    problems, rules = Problems(), {}
    names = [definitions] if isinstance(definitions, str) else list(definitions)
    problems.require(names, "Name at least one definition.")
    for name in names:
        with problems.collect(name):
            if not isinstance(definitions, Mapping) and name not in DEFINITIONS:
                raise InputError(unknown("definition", name, DEFINITIONS))
            if name in (*columns, "id", "reason"):
                raise InputError("That is the name of a column. Choose another.")
            rules[name] = Expression(
                (definitions if isinstance(definitions, Mapping) else DEFINITIONS)[name]
            )
            for absent in sorted(set(rules[name].names) - set(columns)):
                needs = (
                    " It needs failure_time and failure_event."
                    if absent in FAILURE_QUANTITIES
                    else ""
                )
                problems.add(f"{name}: {unknown('quantity', absent, columns)}{needs}")
    problems.raise_if_any()
    return rules


def classify(rule: Expression, table: pd.DataFrame) -> pd.Categorical:
    """Each patient's status. What is unknown matters only where it could change the answer."""
    inputs = {name: pd.array(table[name].to_numpy(float), "Float64") for name in rule.names}
    try:
        met = _truth(rule.evaluate(inputs, _ThreeValued()))
        return pd.Categorical.from_codes(met.astype("Int8").fillna(2).to_numpy(int), STATUSES)
    except (TypeError, AttributeError):
        raise InputError(
            f"Cannot apply {rule.text!r}. Compare quantities with numbers, and join with and, or, not."
        ) from None


def measurable_before(rule: Expression, table: pd.DataFrame) -> pd.Series:
    """Who has what a rule needs from before treatment."""
    names, before = set(rule.names), table["tgr_before"]
    if names & {"tgr_ratio", "tgk_ratio"}:
        return before > 0
    return before.notna() | names.isdisjoint({"tgr_before", "tgk_before", "tgr_difference"})


def _truth(value: Any) -> Any:
    return value if value.dtype == "boolean" else value != 0


@final
class _ThreeValued:
    """Stands in for NumPy, with the logic of pandas: true or unknown is true."""

    def logical_and(self, a: Any, b: Any) -> Any:
        return _truth(a) & _truth(b)

    def logical_or(self, a: Any, b: Any) -> Any:
        return _truth(a) | _truth(b)

    def logical_not(self, a: Any) -> Any:
        return ~_truth(a)

    def asarray(self, a: Any) -> Any:
        return a

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)
