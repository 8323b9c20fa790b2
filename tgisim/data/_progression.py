"""RECIST 1.1's rule for progression of the target lesions."""

from typing import Any

PROGRESSION_RATIO = 1.2
PROGRESSION_MM = 5.0
# A change of exactly 20% must count although 26 x 1.2 is not 31.2 in floating point.
_ROUNDING = 1e-6


def has_progressed(size: Any, nadir: Any) -> Any:
    """Whether a sum is at least 20% and 5 mm above the nadir, for NumPy or JAX arrays."""
    slack = 1 - _ROUNDING
    return (size >= PROGRESSION_RATIO * nadir * slack) & (size >= (nadir + PROGRESSION_MM) * slack)
