"""Scenarios: named sets of changes to a model and a design."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.models import Model
from tgisim.trial import Design

Changes = Mapping[str, Any]
MAX_SCENARIOS = 10_000


def grid(
    axes: Mapping[str, Iterable[Any]] | None = None, **more: Iterable[Any]
) -> dict[str, Changes]:
    """A scenario for every combination of values.

    ``grid({"death:arm": [0, -0.5]}, patients=[600, 900])`` gives four. Keys are as in a scenario.
    """
    values = {key: list(each) for key, each in {**(axes or {}), **more}.items()}
    if not 0 < math.prod(map(len, values.values())) <= MAX_SCENARIOS:
        raise InputError(f"A grid must have from 1 to {MAX_SCENARIOS:,} points.")
    points = [
        dict(zip(values, point, strict=True)) for point in itertools.product(*values.values())
    ]
    return {" ".join(itertools.starmap(_label, point.items())): point for point in points}


def cutoffs(column: str, values: Iterable[float]) -> dict[str, Changes]:
    """A scenario for each biomarker cutoff, enrolling only patients at or above it."""
    name = column if column.isidentifier() else f"`{column}`"
    return {f"{column}>={_text(x)}": {"eligible": f"{name} >= {float(x)!r}"} for x in values}


def _label(key: str, value: Any) -> str:
    return str(value) if key == "eligible" else f"{key}={_text(value)}"


def _text(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def apply_changes(
    model: Model, design: Design, changes: Changes
) -> tuple[Model, Design, dict[str, Any]]:
    """The changed model and design, and the population parameters that were set.

    A key is a parameter's name, a path into the design such as "looks.1.events", or "model" or
    "design" to replace the whole. `"uncertainty": False` changes neither.
    """
    model, design = changes.get("model", model), changes.get("design", design)
    parameters, fields = model.entries(), [field.name for field in dataclasses.fields(design)]
    problems, values, paths = Problems(), {}, {}
    for key, value in changes.items():
        if key in ("model", "design") or (key == "uncertainty" and value is False):
            continue
        in_model, in_design = key in parameters, key.split(".")[0] in fields
        if in_model and in_design:
            problems.add(
                f"{key!r} is in both the model and the design. Write model.{key} or design.{key}."
            )
        elif in_model or key.startswith("model."):
            values[key.removeprefix("model.")] = value
        elif in_design or key.startswith("design."):
            paths[tuple(key.removeprefix("design.").split("."))] = value
        else:
            problems.add(unknown("parameter or part of the design", key, [*parameters, *fields]))
    with problems.collect():
        model = model.with_values(values) if values else model
    with problems.collect():
        design = _changed(design, paths)
    problems.raise_if_any()
    return model, design, values


def _changed(thing: Any, paths: Mapping[tuple[str, ...], Any]) -> Any:
    """A copy with values set along paths, all at once so that they are checked together."""
    if () in paths or not paths:
        return paths.get((), thing)
    parts: dict[str, Any] = {}
    if dataclasses.is_dataclass(thing):
        parts = {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
    elif isinstance(thing, Mapping):
        parts = dict(thing)
    elif isinstance(thing, Sequence) and not isinstance(thing, str):
        parts = {str(number): item for number, item in enumerate(thing, start=1)}
    for step in dict.fromkeys(path[0] for path in paths):
        if step not in parts:
            raise InputError(unknown("part", step, parts))
        parts[step] = _changed(parts[step], {p[1:]: v for p, v in paths.items() if p[0] == step})
    try:
        if dataclasses.is_dataclass(thing):
            return type(thing)(**parts)  # type: ignore[misc]
    except InputError:
        raise
    except (TypeError, ValueError, AttributeError):
        given = {".".join(path): value for path, value in paths.items()}
        raise InputError(f"A value is of the wrong kind for its place: {given}.") from None
    return parts if isinstance(thing, Mapping) else tuple(parts.values())
