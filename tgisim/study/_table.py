"""Tables of a file: checked against a schema, and then built into library objects."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.data import label_text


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
    steps = [place, *(str(step + 1) if isinstance(step, int) else step for step in fault["loc"])]
    where = ".".join(steps).strip(".") or "The top level"
    if fault["type"] == "extra_forbidden":
        where = ".".join(steps[:-1]).strip(".") or "The top level"
        return f"{where}: {unknown('key', steps[-1], _keys_at(schema, fault['loc'][:-1]))}"
    if fault["type"] == "missing":
        return f"{where} is missing."
    expected = (
        "Input should be a table" if fault["type"] in ("model_type", "dict_type") else fault["msg"]
    )
    expected = expected.removeprefix("Value error, ").replace("Input should be", "Expected")
    return f"{where}: {expected}, not {fault['input']!r:.80}."


def _keys_at(kind: Any, steps: Sequence[Any]) -> list[str]:
    """The keys of the table that these steps lead to, from one of this type."""
    if get_origin(kind) in (dict, list):
        return _keys_at(get_args(kind)[-1], steps[1:])
    if get_origin(kind) is not None:  # Annotated, or optional.
        return _keys_at(get_args(kind)[0], steps)
    fields = kind.model_fields
    return _keys_at(fields[steps[0]].annotation, steps[1:]) if steps else list(fields)


def short_for(key: str, unless: Any = lambda content: False) -> BeforeValidator:
    """Let a bare value stand for a table with this one key."""
    return BeforeValidator(lambda c: c if isinstance(c, Mapping) and not unless(c) else {key: c})


Listed = BeforeValidator(lambda content: content if isinstance(content, list) else [content])
Label = Annotated[
    str, BeforeValidator(lambda c: label_text(c) if isinstance(c, int | float) else c)
]
