"""Who enters a trial, when, and in which arm. Arrays are [patients, trials]."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from tgisim_kernels import draws
from tgisim_kernels.risk_sets import running, running_sum_by_stratum

from tgisim.base.errors import InputError
from tgisim.base.keys import purpose
from tgisim.simulation._schedules import AccrualCurve

_TABLE_LENGTH = 2**15
_LARGEST_BLOCK = 1024


class Blocks(NamedTuple):
    """Shuffled randomisation blocks, end to end."""

    arms: Array
    size: Array


def permuted_blocks(ratios: Sequence[int], size: int | None) -> Blocks:
    """Blocks with the arms in these ratios; by default the smallest of 4 patients or more."""
    divisor = math.gcd(*ratios)
    unit = np.repeat(np.arange(len(ratios)), [ratio // divisor for ratio in ratios])
    size = len(unit) * math.ceil(4 / len(unit)) if size is None else size
    if size % len(unit) or not 0 < size <= _LARGEST_BLOCK:
        raise InputError(
            f"A randomisation block must be a multiple of {len(unit)} patients, and "
            f"{_LARGEST_BLOCK:,} at most. Change block_size, or round the arms' ratios."
        )
    # The table is a fixed hash of its positions, so that no library's generator can change it.
    positions = np.arange(_TABLE_LENGTH // size * size, dtype=np.uint64) + np.uint64(1)
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        positions = positions * np.uint64(multiplier)
        positions ^= positions >> np.uint64(31)
    table = np.resize(unit, size)[positions.reshape(-1, size).argsort(axis=1)]
    return Blocks(np.resize(table, _TABLE_LENGTH).astype(np.int32), np.array(size, np.int32))  # type: ignore[arg-type]


class Intake(NamedTuple):
    """The numbers that govern enrolment. Arrays by row describe the eligible pool."""

    n_patients: Array
    n_rows: Array
    n_listed: Array
    """The first patients are the pool's first rows, once each. The rest are drawn at random."""
    prevalence: Array
    accrual: AccrualCurve
    blocks: Blocks | None
    own_arms: Array | None
    """By row. Listed patients keep these arms, and everyone does if there are no blocks."""
    own_entries: Array | None
    """By row: the listed patients' entry dates."""
    accrued: Array
    """The accrual rate's integral when the other patients begin to arrive."""
    block_strata: Array | None
    n_block_strata: Array


class Enrolment(NamedTuple):
    """The patients of each trial, in order of entry. Padding enters at infinity."""

    row: Array
    arm: Array
    entry: Array
    screened: Array
    """[trials]."""


def enrol(intake: Intake, key: draws.Key, capacity: int, dtype: Any) -> Enrolment:
    """Screen, enrol and randomise."""
    patient = jnp.arange(capacity, dtype=jnp.int32)[:, None]
    real, listed = patient < intake.n_patients, patient < intake.n_listed
    row_bits, gap_bits = draws.row_bits(key, [purpose("row"), purpose("entry")], 0, capacity)
    row = jnp.where(listed, patient, draws.below(row_bits, intake.n_rows))

    # Eligible patients arrive as a Poisson process. Given their number and period, the same gaps,
    # rescaled, are the order statistics of independent entries.
    arriving = real if intake.own_entries is None else real & ~listed
    gaps = draws.exponential(gap_bits, dtype)
    totals = running(jnp.add, jnp.where(arriving, gaps, 0), 0)
    closing = draws.exponential(draws.fold_in(key, purpose("end of accrual"), 0)[0], dtype)
    fixed = intake.accrual.fixed_total
    scale = jnp.where(
        fixed > 0, (fixed - intake.accrued) / (totals[-1] + closing), 1 / intake.prevalence
    )
    entry = intake.accrual.date_of(intake.accrued + totals * scale)
    if intake.own_entries is not None:
        entry = jnp.where(listed, intake.own_entries[row], entry)
    refused = jnp.floor(gaps * (-1 / jnp.log1p(-intake.prevalence)))
    screened = jnp.where(real, 1 + refused, 0).sum(axis=0)

    if intake.blocks is None:
        arm = jnp.zeros_like(row) if intake.own_arms is None else intake.own_arms[row]
    else:
        arm = _randomise(intake, intake.blocks, key, patient, row)
        if intake.own_arms is not None:
            arm = jnp.where(listed, intake.own_arms[row], arm)
    return Enrolment(row, arm, jnp.where(real, entry, jnp.inf), screened)


def _randomise(intake: Intake, blocks: Blocks, key: draws.Key, patient: Array, row: Array) -> Array:
    stratum, place = jnp.zeros((), jnp.int32), patient
    if intake.block_strata is not None:
        stratum = intake.block_strata[row]
        place = running_sum_by_stratum(jnp.ones_like(row), stratum, intake.n_block_strata) - 1
    bits = draws.fold_in(draws.fold_in(key, purpose("blocks"), 0), stratum, place // blocks.size)[0]
    shuffle = draws.below(bits, _TABLE_LENGTH // blocks.size)
    return blocks.arms[shuffle * blocks.size + place % blocks.size]
