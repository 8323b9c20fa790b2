"""The layout of a study file. Each table builds the library object of the same name."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from tgisim.base.errors import InputError, Problems, unknown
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
from tgisim.trial import Cut, Design, Quantity, Recist, Test


class Table(BaseModel):
    """A table whose keys are the arguments of `constructor`."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)
    constructor: ClassVar[Any] = dict

    def build(self, place: str, **extra: Any) -> Any:
        """The library object. Problems are reported together, each with its place in the file."""
        problems, arguments = Problems(), {}
        for name in self.model_fields_set:
            with problems.collect():
                arguments[name] = _built(getattr(self, name), f"{place}.{name}")
        problems.raise_if_any()
        with problems.collect(place):
            return type(self).constructor(**{**arguments, **extra})
        return problems.raise_if_any()


def _built(content: Any, place: str) -> Any:
    if isinstance(content, Table):
        return content.build(place)
    if not isinstance(content, dict | list):
        return content
    problems, items = Problems(), {}
    for key, item in content.items() if isinstance(content, dict) else enumerate(content, start=1):
        with problems.collect():
            items[key] = _built(item, f"{place}.{key}")
    problems.raise_if_any()
    return items if isinstance(content, dict) else list(items.values())


def validate(schema: type[Table], content: Any, place: str) -> Any:
    """Check content against a schema, and word each fault for the file's author."""
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        raise InputError(*(_worded(fault, schema, place) for fault in error.errors())) from None


def _worded(fault: Any, schema: type[Table], place: str) -> str:
    steps = [str(step + 1) if isinstance(step, int) else step for step in fault["loc"]]
    where = ".".join(
        [place, *steps[:-1]] if fault["type"] == "extra_forbidden" else [place, *steps]
    ).strip(".")
    if fault["type"] == "extra_forbidden":
        return f"{where or 'The top level'}: {unknown('key', steps[-1], _keys_at(schema, fault['loc'][:-1]))}"
    if fault["type"] == "missing":
        return f"{where} is missing."
    expected = (
        "Input should be a table" if fault["type"] in ("model_type", "dict_type") else fault["msg"]
    )
    expected = expected.removeprefix("Value error, ").replace("Input should be", "Expected")
    return f"{where}: {expected}, not {fault['input']!r:.80}."


def _keys_at(schema: Any, steps: Any) -> list[str]:
    def table_in(annotation: Any) -> Any:
        if isinstance(annotation, type) and issubclass(annotation, Table):
            return annotation
        return next(filter(None, map(table_in, getattr(annotation, "__args__", ()))), None)

    skip = False
    for step in steps:
        if not skip and step in schema.model_fields:
            annotation = schema.model_fields[step].annotation
            schema, skip = table_in(annotation), "dict[" in str(annotation)
        else:
            skip = False
    return list(schema.model_fields)


def _short_for(key: str, unless: Any = lambda content: False) -> BeforeValidator:
    """Let a bare value stand for a table with this one key."""
    return BeforeValidator(lambda c: c if isinstance(c, Mapping) and not unless(c) else {key: c})


def _auto(content: Any) -> Any:
    return None if content == "auto" else content


Listed = BeforeValidator(lambda content: content if isinstance(content, list) else [content])
Label = Annotated[
    str, BeforeValidator(lambda c: label_text(c) if isinstance(c, int | float) else c)
]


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


Number = Annotated[ValueTable, _short_for("value")]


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
    str, Annotated[ParameterTable, _short_for("typical", lambda table: "value" in table)]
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
    pairs = {
        tuple(map(str.strip, key.split(","))): value for key, value in (correlations or {}).items()
    }
    if any(len(pair) != 2 for pair in pairs):
        raise InputError(
            'correlations: write each key as two names and a comma, such as "growth,kill".'
        )
    if kinetics is None:
        raise InputError("kinetics is missing.")
    return Model(kinetics, correlations=pairs or correlated, **{"error": errors, **rest})  # type: ignore[arg-type]


class ModelTable(Table):
    constructor: ClassVar = _model
    kinetics: Annotated[KineticsTable, _short_for("name")] | None = None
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
    return dict.fromkeys(map(label_text, content), 1) if isinstance(content, list) else content


class DesignTable(Table):
    constructor: ClassVar = Design
    patients: int
    eligible: str | None = None
    resample: bool = True
    arms: Annotated[dict[str, int], BeforeValidator(_arms)] = {}
    randomise: bool = True
    block_strata: Annotated[list[str], Listed] = []
    block_size: int | None = None
    accrual: Annotated[AccrualTable, _short_for("duration")] | None = None
    scans: Annotated[ScansTable, _short_for("times")] | None = None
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


class PopulationTable(Table):
    pool: str | None = None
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
