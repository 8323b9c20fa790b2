"""The layout of a study file. Each table builds the library object of the same name."""

# pydantic copies a mutable default.
# ruff: noqa: RUF012

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator

from tgisim.base.errors import InputError
from tgisim.data import label_text
from tgisim.models import (
    DelayedKill,
    Effect,
    Equations,
    Hazard,
    Model,
    Parameter,
    ResidualError,
    Value,
)
from tgisim.simulation import Accrual, Covariate, Regimen, Scans
from tgisim.study._data import File
from tgisim.study._table import Label, Listed, Table, short_for
from tgisim.trial import Cut, Design, Quantity, Recist, Test


def _auto(content: Any) -> Any:
    return None if content == "auto" else content


class ValueTable(Table):
    constructor: ClassVar = lambda value=None, **rest: Value(
        "auto" if value is None else value, **rest
    )
    value: Annotated[float | None, BeforeValidator(_auto)] = None
    fixed: bool = False
    lower: float | None = None
    upper: float | None = None
    shared: str | None = None
    note: str | None = None


Number = Annotated[ValueTable, short_for("value")]


class EffectTable(Table):
    constructor: ClassVar = Effect
    covariate: str
    value: Number | None = None
    form: str = "log-linear"
    centre: float | None = None
    cap: float | None = None
    level: Label | None = None


class ParameterTable(Table):
    constructor: ClassVar = Parameter
    typical: Number | None = None
    sd: Number | None = None
    effects: list[EffectTable] = []
    distribution: str | None = None
    box_cox: Number | None = None
    classes: dict[str, Number] = {}
    column: str | None = None


Parameters = dict[
    str, Annotated[ParameterTable, short_for("typical", lambda table: "value" in table)]
]


class ErrorTable(Table):
    constructor: ClassVar = ResidualError
    additive: Number | None = None
    proportional: Number | None = None
    log: Number | None = None
    quadrature: bool = False
    loq: float | None = None


class HazardTable(Table):
    constructor: ClassVar = Hazard
    family: str
    parameters: Parameters = {}
    effects: list[EffectTable] = []
    links: dict[str, Number] = {}
    breaks: list[float] = []


def _kinetics(
    name: str | None = None, python: str | None = None, digest: str = "", **rest: Any
) -> Any:
    if python is not None:
        raise InputError(
            f"They are the Python class {python}. Load this in Python, passing kinetics={python}()."
        )
    if name is None:
        if "transits" in rest:
            raise InputError('transits goes with name = "delayed-kill".')
        return Equations(**{"parameters": {}, "initial": {}, "derivatives": {}, **rest})
    if name == "delayed-kill" and set(rest) == {"transits"}:
        return DelayedKill(**rest)
    if rest:
        raise InputError(f"The built-in kinetics {name!r} take no {', '.join(rest)}.")
    return name


class KineticsTable(Table):
    constructor: ClassVar = _kinetics
    name: str | None = None
    transits: int = 3
    parameters: dict[str, str] = {}
    initial: dict[str, Label] = {}
    derivatives: dict[str, Label] = {}
    definitions: dict[str, Label] = {}
    size: str = "size"
    stiff: bool = False
    python: str | None = None
    digest: str | None = None


class CovarianceTable(Table):
    constructor: ClassVar = lambda parameters, matrix: (parameters, matrix)
    parameters: list[str]
    matrix: list[list[float]]


def by_pair(correlations: Mapping[str, Any]) -> dict[Any, Any]:
    """A table whose keys are written "first,second", by pair of names."""
    pairs = {tuple(map(str.strip, key.split(","))): value for key, value in correlations.items()}
    if len(pairs) < len(correlations) or any(len(pair) != 2 for pair in pairs):
        raise InputError(
            'correlations: write each pair once, as two names and a comma, such as "growth,kill".'
        )
    return pairs


def _model(
    correlations: Any = None,
    correlated: Any = (),
    errors: Any = None,
    kinetics: Any = None,
    **rest: Any,
) -> Model:
    if (errors and "error" in rest) or (correlations and correlated):
        raise InputError(
            "Give error or errors, and correlations or correlated; not both of a pair."
        )
    pairs = by_pair(correlations or {})
    if kinetics is None:
        raise InputError("kinetics is missing.")
    return Model(kinetics, correlations=pairs or correlated, **{"error": errors, **rest})


class ModelTable(Table):
    constructor: ClassVar = _model
    kinetics: Annotated[KineticsTable, short_for("name")] | None = None
    parameters: Parameters = {}
    organs: dict[str, Parameters] = {}
    correlations: dict[str, Number] = {}
    correlated: list[list[str]] = []
    covariance: CovarianceTable | None = None
    classes: dict[str, Number] = {}
    error: ErrorTable | None = None
    errors: dict[str, ErrorTable] = {}
    hazards: dict[str, HazardTable] = {}
    metrics: dict[str, str] = {}
    levels: dict[str, list[Label]] = {}
    time_unit: str | None = None


class AccrualTable(Table):
    constructor: ClassVar = Accrual
    duration: float | None = None
    rates: Annotated[list[float], Listed] = []
    changes: list[float] = []
    ramp: float = 0


class ScansTable(Table):
    constructor: ClassVar = Scans
    times: list[float] = []
    every: float | None = None
    until: float | None = None
    window: float = 0
    missed: float = 0
    stop_at_progression: bool = False


class RegimenTable(Table):
    constructor: ClassVar = Regimen
    times: list[float]
    exposures: list[float]


class CutTable(Table):
    constructor: ClassVar = Cut
    date: float | None = None
    events: int | None = None
    follow_up: float | None = None
    latest: float | None = None
    endpoint: str = "os"
    within: str | None = None
    fraction: float | None = None
    futility_hazard_ratio: float | None = None
    futility_z: float | None = None


class TestTable(Table):
    constructor: ClassVar = Test
    method: str = "logrank"
    endpoint: str = "os"
    arm: Label | None = None
    within: str | None = None
    time: float | None = None
    rho: float = 0
    gamma: float = 0
    confirmed: bool = True
    alpha: float | None = None


class QuantityTable(Table):
    constructor: ClassVar = Quantity
    kind: str
    time: float | None = None
    percent: float | None = None
    endpoint: str = "os"
    confirmed: bool = True


class RecistTable(Table):
    constructor: ClassVar = Recist
    confirm_days: float = 28
    stable_days: float = 42
    gap_days: float | None = None


def _arms(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    arms = dict.fromkeys((label_text(x) for x in content if isinstance(x, str | int | float)), 1)
    if len(arms) < len(content):
        raise ValueError("Expected a different label for each arm")
    return arms


class DesignTable(Table):
    constructor: ClassVar = Design
    patients: int
    eligible: str | None = None
    resample: bool = True
    arms: Annotated[dict[str, int], BeforeValidator(_arms)] = {}
    randomise: bool = True
    block_strata: Annotated[list[str], Listed] = []
    block_size: int | None = None
    accrual: Annotated[AccrualTable, short_for("duration")] | None = None
    scans: Annotated[ScansTable, short_for("times")] | None = None
    dosing: dict[str, RegimenTable] | None = None
    follow_up: float | Literal["observed"] | None = None
    loss_per_year: float = 0
    looks: Annotated[list[CutTable], Listed] = []
    strata: Annotated[list[str], Listed] = []
    tests: dict[str, TestTable] | None = None
    procedure: str | None = None
    alpha: float = 0.025
    spending: str | float | list[float] = "obrien-fleming"
    quantities: dict[str, QuantityTable] | None = None
    subgroups: dict[str, str] = {}
    recist: RecistTable | None = None


def _one_value(content: Any) -> Any:
    if not isinstance(content, int | float | str):
        raise ValueError("Expected a number or a label")
    return float(content) if isinstance(content, bool) else content


class CovariateTable(Table):
    constructor: ClassVar = Covariate
    distribution: str
    mean: float | None = None
    median: float | None = None
    sd: float | None = None
    lower: float | None = None
    upper: float | None = None
    probability: float | None = None
    shares: dict[str, float] | None = None
    value: Annotated[float | str | None, BeforeValidator(_one_value)] = None


class PopulationTable(Table):
    pool: File | None = None
    covariates: dict[str, CovariateTable] = {}
    correlations: dict[str, float] = {}


class UncertaintyTable(Table):
    draws: str | None = None
    parameters: dict[str, str] | None = None
    keep: str | None = None
    standard_errors: dict[str, float] = {}
    from_fit: bool = False


class SolverTable(Table):
    method: str = "auto"
    rtol: float = 3e-4
    max_steps: int = 512


class StudyTable(Table):
    """The top level. Its tables are checked one by one, so that a fault in one hides no others."""

    format: int = 1
    title: str | None = None
    notes: list[str] = []
    time_unit: str | None = None
    replicates: int = 1000
    seed: int = 0
    route: str = "joint"
    fit: str | None = None
    model: dict[str, Any] | None = None
    data: dict[str, Any] | None = None
    population: dict[str, Any] | None = None
    design: dict[str, Any] | None = None
    uncertainty: dict[str, Any] | None = None
    solver: dict[str, Any] | None = None
    scenarios: dict[str, dict[str, Any]] = {}
    grid: dict[str, Any] = {}
