"""The numbers of a model."""

import math
from typing import Any, Literal, NamedTuple, final

import equinox as eqx

from tgisim.base.errors import InputError

Domain = Literal["real", "positive", "share", "correlation"]


@final
class Value(eqx.Module):
    """One population parameter. Wherever a `Value` goes, a number or "auto" will do.

    Parameters
    ----------
    value
        The number to simulate with, or to start a fit from. With "auto" the fit finds its own.
    fixed
        Whether a fit leaves it alone.
    lower, upper
        Bounds for a fit.
    shared
        A name. All values with that name are one parameter.
    note
        Where the number comes from, such as "assumed" or "calibrated".
    """

    value: Any
    fixed: bool = eqx.field(static=True)
    lower: float | None = eqx.field(static=True)
    upper: float | None = eqx.field(static=True)
    shared: str | None = eqx.field(static=True)
    note: str | None = eqx.field(static=True)

    def __init__(
        self,
        value: float | Literal["auto"] = "auto",
        *,
        fixed: bool = False,
        lower: float | None = None,
        upper: float | None = None,
        shared: str | None = None,
        note: str | None = None,
    ) -> None:
        try:
            self.value = math.nan if value == "auto" else float(value)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f'Expected a number or "auto", not {value!r}.') from None
        self.fixed, self.lower, self.upper = fixed, lower, upper
        self.shared, self.note = shared, note

    def __check_init__(self) -> None:
        if self.fixed and math.isnan(self.value):
            raise InputError("A fixed value needs a number.")
        lower = -math.inf if self.lower is None else self.lower
        upper = math.inf if self.upper is None else self.upper
        if lower >= upper or self.value < lower or self.value > upper:
            raise InputError(f"The value {self.value:g} must lie in [{lower:g}, {upper:g}].")


ValueLike = Value | float | Literal["auto"]


def as_value(value: ValueLike) -> Value:
    """Wrap a bare number."""
    return value if isinstance(value, Value) else Value(value)


def optional_value(value: ValueLike | None) -> Value | None:
    """Wrap a bare number, if there is one."""
    return None if value is None else as_value(value)


class Dimension(NamedTuple):
    """A number's unit as powers of size and time, and its usual magnitude in those units.

    A fit takes its starting value and step length from this and from the data's own scales.
    """

    size: float = 0
    time: float = 0
    magnitude: float = 1
    exposure: float = 0


class Entry(NamedTuple):
    """A named value, with what a fit needs to know about it."""

    name: str
    value: Value
    domain: Domain
    dimension: Dimension = Dimension()
    role: str = "typical"
    """One of typical, sd, box_cox, correlation, effect, link, error and share."""
    source: Any = None
    """The `Effect` that holds the value, if one does."""
    hazard: str | None = None

    def limits(self) -> tuple[float, float]:
        """The range that the domain and the user's bounds allow."""
        low, high, _ = _RANGES[self.domain]
        lower, upper = self.value.lower, self.value.upper
        low = low if lower is None else max(low, lower)
        return low, high if upper is None else min(high, upper)


_RANGES = {
    "real": (-math.inf, math.inf, "a finite number"),
    "positive": (0, math.inf, "0 or more"),
    "share": (0, 1, "from 0 to 1"),
    "correlation": (-1, 1, "from -1 to 1"),
}


def range_problem(entry: Entry) -> str | None:
    """What is wrong with the entry's number, if anything."""
    low, high, wording = _RANGES[entry.domain]
    number = entry.value.value
    if number < low or number > high or math.isinf(number):
        return f"{entry.name} is {number:g}, but must be {wording}."
    return None
