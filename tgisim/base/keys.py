"""Seeds and purposes: the coordinates of every random draw."""

import zlib

import numpy as np

from tgisim.base.errors import InputError


def seed_words(seed: int) -> np.ndarray:
    """A seed as the two words of a key."""
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        raise InputError(f"The seed must be a whole number from 0 to 2^64 - 1, not {seed!r}.")
    return np.array(divmod(int(seed), 2**32), np.uint32)


def purpose(name: str) -> int:
    """The counter of a named use of randomness.

    Names, not positions, keep the other draws the same when a model gains an effect or a hazard.
    """
    return zlib.crc32(name.encode())
