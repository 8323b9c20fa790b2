"""Units of time."""

from tgisim.base.errors import InputError, unknown

DAYS = {"day": 1.0, "week": 7.0, "month": 365.25 / 12, "year": 365.25}


def check_time_unit(unit: str) -> str:
    """The unit's standard spelling."""
    name = str(unit).strip().lower().removesuffix("s")
    if name not in DAYS:
        raise InputError(unknown("time unit", unit, DAYS))
    return name


def convert_time(amount: float, source: str, target: str) -> float:
    """An amount of time in another unit."""
    return amount * DAYS[source] / DAYS[target]
