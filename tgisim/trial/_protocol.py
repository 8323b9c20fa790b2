"""A model and a design, checked against each other and laid out as arrays."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, final

import jax
import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing
from tgisim.base.expressions import Expression
from tgisim.base.runtime import as_arrays
from tgisim.data import (
    DAYS,
    Patients,
    as_labels,
    as_numbers,
    column_labels,
    convert_time,
    evaluate_column,
    event_columns,
    find_column,
    stratum_codes,
)
from tgisim.models import (
    SCAN_LINKS,
    Dosing,
    Model,
    check_effect_sizes,
    covariate_columns,
    has_links,
    with_arm,
    with_classes,
)
from tgisim.simulation import Care, Intake, PossibleFollowUp, permuted_blocks
from tgisim.survival import analyse_survival
from tgisim.trial._design import Design
from tgisim.trial._planning import make_plan, rule_holds
from tgisim.trial._trials import Plan

_DEFAULT_YEARS = 10
# Kernels hold individual parameters at e^30, so that their products do not overflow.
_LARGEST_VALUE = 1e12


class Protocol(NamedTuple):
    """All the numbers of one scenario."""

    values: Any
    """[draws, parameters]: each trial takes one draw of the population parameters."""
    intake: Intake
    care: Care
    plan: Plan


@final
@dataclass(frozen=True, eq=False)
class Prepared:
    """A scenario that is ready to run."""

    model: Model
    design: Design
    protocol: Protocol
    pool: pd.DataFrame
    """The eligible rows."""
    support: dict[str, float]
    """How much of the pool is eligible."""
    uncertain: bool

    @property
    def reported_endpoints(self) -> list[str]:
        """The endpoints in a table of patients. Survival is its plain `time` and `event`."""
        endpoints = _endpoints(self.model, len(self.protocol.care.scan_times) > 0)
        return ["follow-up", *(name for name in endpoints if name != "os")]

    @property
    def columns_read(self) -> list[str]:
        """The columns of the pool on which any result depends."""
        model, design = self.model, self.design
        owners: Any = (*model.organs, *model.hazards.values())
        restricted = (*design.looks, *(design.tests or {}).values())
        texts = [
            *(e.covariate for e in model.effects if e.covariate not in ("arm", "class")),
            *(parameter.column for owner in owners for parameter in owner.parameters.values()),
            *model.organ_names,
            *(design.eligible, *design.strata, *design.block_strata),
            *design.subgroups.values(),
            *(design.subgroups.get(each.within, each.within) for each in restricted),
        ]
        texts += ["arm"] * (not design.randomise) + ["time", "event"] * (
            design.follow_up == "observed"
        )
        read = {
            find_column(self.pool, name)
            for text in texts
            if text
            for name in ([text] if find_column(self.pool, text) else Expression(text).names)
        }
        return [name for name in self.pool if name in read]

    def doses_of(self, patients: pd.DataFrame) -> pd.DataFrame | None:
        """The table of doses that these simulated patients' arms prescribe."""
        if self.design.dosing is None:
            return None
        regimens = pd.concat(
            pd.DataFrame({"arm": arm, "time": regimen.times, "exposure": regimen.exposures})
            for arm, regimen in self.design.dosing.items()
        )
        return patients[["id", "arm"]].merge(regimens).drop(columns="arm")

    def arrays(self, dtype: Any, n_visits: int) -> Protocol:
        """The protocol in one precision, padded so that other scenarios have the same shapes."""
        intake, care, plan = self.protocol[1:]
        n_rows = self.support["pool_size"]

        def by_row(column: Any) -> Any:
            return np.resize(column, int(n_rows) * len(column) // len(self.pool))

        own = {n: jax.tree.map(by_row, getattr(intake, n)) for n in ("own_arms", "block_strata")}
        times = np.pad(
            care.scan_times, (0, max(n_visits, 1) - len(care.scan_times)), constant_values=np.inf
        )
        care = care._replace(columns=jax.tree.map(by_row, care.columns), scan_times=times)  # type: ignore[arg-type]
        plan = Plan(
            **{**vars(plan), "strata": by_row(plan.strata), "patterns": by_row(plan.patterns)}
        )
        return as_arrays(Protocol(self.protocol.values, intake._replace(**own), care, plan), dtype)


def prepare(model: Model, design: Design, draws: np.ndarray | None = None) -> Prepared:
    """Check a scenario, reporting all its problems at once."""
    problems = Problems()
    missing = [name for name, value in model.values.items() if math.isnan(value)]
    problems.require(
        not missing, f"The model has no value for {listing(missing)}. Give one, or fit it."
    )
    huge = [name for name, value in model.values.items() if abs(value) > _LARGEST_VALUE]
    problems.require(not huge, f"{listing(huge)} is beyond the limit of {_LARGEST_VALUE:g}.")
    problems.require(model.time_unit, "The model needs a time_unit: day, week, month or year.")
    unit, whole = model.time_unit or "day", _whole_pool(design)
    pool, support = whole, {}  # type: ignore[var-annotated]
    with problems.collect("eligible"):
        pool, support = screen(whole, design.eligible)
    horizon, possible, planned = math.inf, None, np.zeros(0)
    with problems.collect("follow_up"):
        horizon, possible = _horizon(design, pool, unit)
        planned = design.scans.planned(horizon)
    problems.require(
        len(planned) or not has_links(model.hazards.values(), SCAN_LINKS) or math.isinf(horizon),
        "A hazard depends on progression at scans, so the design needs scans.",
    )
    with problems.collect("The population"):
        table = with_classes(_by_arm(model, design, pool), model)
        columns = covariate_columns(model, table)
        check_effect_sizes(model, table, columns)
    with problems.collect():
        intake = _intake(design, pool, support.get("prevalence", 1.0))
    with problems.collect():
        gaps = np.diff(planned, prepend=0)
        plan = make_plan(
            design,
            pool,
            endpoints=_endpoints(model, len(planned) > 0),
            time_unit=unit,
            horizon=horizon if math.isfinite(horizon) else 1,
            usual_gap=2 * (max(gaps, default=0) + design.scans.window),
        )
    problems.raise_if_any()
    parts: dict[str, Any] = {
        "columns": columns,
        "follow_up": horizon,
        "last_date": design.looks[-1].last_date,
        "loss_rate": abs(math.log1p(-design.loss_per_year)) * DAYS[unit] / DAYS["year"],
        "scan_times": planned,
        "scan_window": design.scans.window or None,
        "scan_missed": design.scans.missed or None,
        "dosing": _dosing(design),
    }
    values = np.array([list(model.values.values())]) if draws is None else draws
    protocol = Protocol(values, intake, Care(**parts, possible=possible, past=None), plan)
    return Prepared(model, design, protocol, pool, support, draws is not None)


def _whole_pool(design: Design) -> pd.DataFrame:
    if design.population is None:
        return pd.DataFrame(index=pd.RangeIndex(1))
    if not len(design.population):
        raise InputError("The population has no rows.")
    # As categories, text columns remember the levels that an eligibility rule removes.
    texts = design.population.select_dtypes(exclude=["number", "bool", "category"]).columns
    return design.population.astype(dict.fromkeys(texts, "category"))


def screen(pool: pd.DataFrame, rule: str | None) -> tuple[pd.DataFrame, dict[str, float]]:
    """The eligible rows. A row for which the rule cannot be decided is screened out, and counted."""
    eligible, n_unknown = pool, 0
    if rule is not None:
        known = pool[as_numbers(evaluate_column(pool, rule)).notna().to_numpy()]
        eligible, n_unknown = known[rule_holds(known, rule)], len(pool) - len(known)
        if not len(eligible):
            raise InputError(
                f"None of the pool's {len(pool):,} patients meets {rule!r}. Check the rule against "
                "the column's unit and range."
            )
    return eligible, {
        "pool_size": len(pool),
        "pool_eligible": len(eligible),
        "pool_missing": n_unknown,
        "prevalence": len(eligible) / len(pool),
    }


def _horizon(
    design: Design, pool: pd.DataFrame, unit: str
) -> tuple[float, PossibleFollowUp | None]:
    """The longest that anyone is followed."""
    last_date = design.looks[-1].last_date
    if design.follow_up != "observed":
        horizon = min(design.follow_up or math.inf, last_date)
        return (
            convert_time(_DEFAULT_YEARS, "year", unit) if horizon == math.inf else horizon
        ), None
    if not {"time", "event"} <= set(pool.columns):
        raise InputError('"observed" needs the columns time and event in the population.')
    time, event = (column.to_numpy() for column in event_columns(pool, "time", "event"))
    reverse = Patients(pd.DataFrame({"time": time, "event": ~event}), (), unit)
    curve = analyse_survival(reverse).curves
    times, heights = curve["time"].to_numpy(), curve["survival"].to_numpy()
    # A death on the day of a censoring came first, so that censoring time is still possible.
    reach = np.append(1, heights)[np.searchsorted(times, time * (1 - 1e-9))]
    parts = np.where(event, np.nan, time), reach, times, np.append(heights[:-1], 0)
    return min(float(time.max()), last_date), PossibleFollowUp(*parts)  # type: ignore[arg-type]


def _by_arm(model: Model, design: Design, pool: pd.DataFrame) -> pd.DataFrame:
    """Each row of the pool once in each arm."""
    arms, fitted = list(design.arms), model.levels.get("arm", ())
    control = arms[0]
    if set(arms) & set(fitted):
        control = fitted[0]
        if not set(arms) <= set(fitted):
            raise InputError(f"The model knows the arms {list(fitted)}, but the design has {arms}.")
    elif len(arms) == 1 and any(effect.involves_arm for effect in model.effects):
        raise InputError(
            "The model has effects of the arm, so one unnamed arm is ambiguous. Give the design two "
            'arms, or name one of the model\'s own (levels={"arm": [control, active]}).'
        )
    return with_arm(
        pool.iloc[np.repeat(np.arange(len(pool)), len(arms))], arms * len(pool), control
    )


def _intake(design: Design, pool: pd.DataFrame, prevalence: float) -> Intake:
    if not design.resample and design.patients != len(pool):
        raise InputError(
            f"Without resampling, patients must be the {len(pool):,} eligible rows of the "
            f"population, not {design.patients:,}. Set resample to true."
        )
    own_arms = blocks = strata = None
    if not design.randomise:
        labels = column_labels(pool, "arm")
        own_arms = pd.Index(list(design.arms)).get_indexer(labels)
        if (own_arms < 0).any():
            strangers = listing(as_labels(pd.Series(labels[own_arms < 0])).unique())
            raise InputError(f"The population has the arm {strangers}, which the design lacks.")
    elif len(design.arms) > 1:
        blocks = permuted_blocks(list(design.arms.values()), design.block_size)
        strata = stratum_codes(pool, design.block_strata) if design.block_strata else None
    parts: dict[str, Any] = {
        "n_patients": np.array(design.patients),
        "n_rows": np.array(len(pool)),
        "n_listed": np.array(0 if design.resample else len(pool)),
        "prevalence": prevalence,
        "own_arms": own_arms,
        "accrued": 0.0,
        "block_strata": strata,
        "n_block_strata": np.array(1 if strata is None else strata.max() + 1),
    }
    return Intake(**parts, accrual=design.accrual.curve(), blocks=blocks, own_entries=None)


def _endpoints(model: Model, scanned: bool) -> list[str]:
    hazards = [
        "os" if name == "death" else name
        for name in model.hazards
        if scanned or name != "new_lesion"
    ]
    by_size = ["size_pfs", *(f"size_pfs_{organ}" for organ in model.organ_names)]
    return [*hazards, *(["pfs", "dor"] if scanned else []), *by_size]


def _dosing(design: Design) -> Dosing | None:
    if design.dosing is None:
        return None
    regimens = [design.dosing[arm] for arm in design.arms]
    times = np.full((max(len(regimen.times) for regimen in regimens), len(regimens)), np.inf)
    levels = np.zeros_like(times)
    for arm, regimen in enumerate(regimens):
        times[: len(regimen.times), arm] = regimen.times
        levels[: len(regimen.times), arm] = regimen.exposures
    return Dosing(times, levels)  # type: ignore[arg-type]
