"""Objects as the plain dictionaries that study files and saved results hold."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np


@functools.singledispatch
def plain(thing: Any) -> Any:
    """Lists, dictionaries, text and numbers. A dataclass becomes its fields; None is left out."""
    if dataclasses.is_dataclass(thing):
        thing = {field.name: getattr(thing, field.name) for field in dataclasses.fields(thing)}
    if isinstance(thing, Mapping):
        return {str(key): plain(value) for key, value in thing.items() if value is not None}
    if isinstance(thing, list | tuple | np.ndarray):
        return [plain(item) for item in thing]
    return thing.item() if isinstance(thing, np.generic) else thing
