"""A campaign, and its unit of work: a range of one scenario's replicates."""

import math
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, final

import jax
import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing
from tgisim.base.keys import seed_words
from tgisim.base.runtime import Compiler, float_type, on_device
from tgisim.campaign._scenarios import MAX_SCENARIOS, Changes, apply_changes
from tgisim.fitting import possible_values
from tgisim.models import Model, Solver
from tgisim.trial import Design, Layout, Prepared, patient_tables, prepare, run_batch

CURVES_KEPT = 1000
_CPU_BATCH_PATIENTS = 2**16
_CPU_BLOCK_LANES = 1024
# Trials lie side by side, and fewer than this do not fill a processor's vectors.
_FEWEST_LANES = 16
_GPU_BATCH_PATIENTS = 2**22


class Unit(NamedTuple):
    """Replicates from `start` up to, but not including, `stop`."""

    scenario: str
    start: int
    stop: int


class Chunk(NamedTuple):
    """A unit's results."""

    unit: Unit
    quantities: Mapping[str, np.ndarray]
    curves: np.ndarray | None
    """[replicates, arms, times], for those among the scenario's first `CURVES_KEPT`."""
    patients: pd.DataFrame | None
    scans: pd.DataFrame | None
    device: str

    def within(self, part: Unit) -> "Chunk":
        """The results of some of the replicates."""
        if part == self.unit:
            return self
        rows = slice(part.start - self.unit.start, part.stop - self.unit.start)
        patients, scans = (
            None if table is None else table[table["replicate"].between(part.start, part.stop - 1)]
            for table in (self.patients, self.scans)
        )
        quantities = {name: values[rows] for name, values in self.quantities.items()}
        curves = None if self.curves is None else self.curves[rows]
        return Chunk(part, quantities, curves, patients, scans, self.device)


@final
@dataclass(frozen=True, eq=False)
class Campaign:
    """Checked scenarios, with all else that their results depend on."""

    scenarios: dict[str, Prepared]
    seed: int
    solver: Solver
    precision: str
    keep_patients: bool
    padded_to: int = 0
    """A search pads its campaigns to one number of patients, so that they all compile once."""
    _loaded: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    _lock: Any = field(default_factory=threading.Lock, init=False, repr=False)

    def __reduce__(self) -> Any:
        return Campaign, (
            self.scenarios,
            self.seed,
            self.solver,
            self.precision,
            self.keep_patients,
            self.padded_to,
        )

    @property
    def capacity(self) -> int:
        """The most patients in any scenario's trial. All are padded to it, to compile once."""
        return max(self.padded_to, *(each.design.patients for each in self.scenarios.values()))

    def batch_size(self, device: Any) -> int:
        """The trials in one call of the kernel. It never depends on how the work is divided."""
        # Kept patients all go to the host, which then sets the pace.
        small = device.platform == "cpu" or self.keep_patients
        patients = _CPU_BATCH_PATIENTS if small else _GPU_BATCH_PATIENTS
        if not self.keep_patients:
            patients = max(patients, _FEWEST_LANES * self.capacity)
        budget = _memory(device) / (2 if device.platform != "cpu" else 4 * (os.cpu_count() or 1))
        patients = min(patients, int(budget / self._bytes_per_patient()))
        most = 256 if device.platform == "cpu" else 2**15
        return min(2 ** int(math.log2(max(patients / self.capacity, 1))), most)

    def check_memory(self, device: Any) -> None:
        """Refuse a trial that cannot fit, before any work starts."""
        needed, memory = self.capacity * self._bytes_per_patient(), _memory(device)
        if needed > memory:
            raise InputError(
                f"One trial needs about {needed / 2**30:.0f} GiB, and the device has "
                f"{memory / 2**30:.0f}. Use fewer patients or scans."
            )

    def run(self, unit: Unit, device: Any, compiler: Compiler) -> Chunk:
        """Simulate a unit. Its results depend on the seed and the replicates' numbers alone."""
        size, seed = self.batch_size(device), seed_words(self.seed)
        layout, protocol = self._load(unit.scenario, device)
        kernel = compiler.kernel(
            run_batch, layout, device, protocol, seed, np.uint32(0), hot=not self.keep_patients
        )
        firsts = range(unit.start // size * size, unit.stop, size)
        quantities, curves, tables = [], [], []
        with on_device(device):
            queued = kernel(protocol, seed, np.uint32(firsts[0]))
            for first in firsts:
                # The next batch is queued before this one is fetched, so the device never waits.
                batch = queued
                if first + size < unit.stop:
                    queued = kernel(protocol, seed, np.uint32(first + size))
                lanes = slice(max(unit.start - first, 0), min(unit.stop - first, size))
                quantities.append(
                    {n: x[lanes] for n, x in zip(batch.names, np.asarray(batch.table), strict=True)}
                )
                if batch.curves is not None and first + lanes.start < CURVES_KEPT:
                    curves.append(np.moveaxis(np.asarray(batch.curves), -1, 0)[lanes])
                if batch.details is not None:
                    prepared = self.scenarios[unit.scenario]
                    tables.append(
                        patient_tables(prepared, batch.details, lanes, first + lanes.start)
                    )
        columns = {
            name: np.concatenate([each[name] for each in quantities]) for name in quantities[0]
        }
        # A failed patient is neither dead nor censored, so their trial has no result.
        spoilt = columns["failed"] > 0
        columns = {
            n: x if n == "failed" else np.where(spoilt, np.nan, x) for n, x in columns.items()
        }
        heights = None
        if curves:
            heights = np.concatenate(curves)[: CURVES_KEPT - unit.start]
            heights[spoilt[: len(heights)]] = np.nan
        patients, scans = (
            (pd.concat(t, ignore_index=True) for t in zip(*tables, strict=True))
            if tables
            else (None, None)
        )
        return Chunk(unit, columns, heights, patients, scans, device.device_kind)

    def _n_visits(self) -> int:
        return max(len(prepared.protocol.care.scan_times) for prepared in self.scenarios.values())

    def _bytes_per_patient(self) -> int:
        organs = max(len(prepared.model.organs) for prepared in self.scenarios.values())
        numbers = 100 + 30 * organs + 4 * self._n_visits() * (organs + 1)
        return numbers * float_type(self.precision).itemsize

    def _load(self, scenario: str, device: Any) -> tuple[Layout, Any]:
        with self._lock:
            if (scenario, device) not in self._loaded:
                prepared, size = self.scenarios[scenario], self.batch_size(device)
                rows = self.capacity + self.capacity % 2
                if device.platform == "cpu":
                    rows = min(rows, max(_CPU_BLOCK_LANES // size, 2))
                layout = Layout(
                    prepared.model.skeleton(),
                    self.solver,
                    size,
                    -(-self.capacity // rows),
                    rows,
                    prepared.design.scans.stop_at_progression,
                    self.keep_patients,
                )
                arrays = prepared.arrays(float_type(self.precision), self._n_visits())
                if len(self._loaded) > 256:
                    self._loaded.clear()
                with on_device(device):
                    self._loaded[scenario, device] = layout, jax.device_put(arrays, device)
            return self._loaded[scenario, device]


def _memory(device: Any) -> float:
    if device.platform != "cpu":
        return float((device.memory_stats() or {}).get("bytes_limit", 2**33))
    return (
        float(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        if os.name == "posix"
        else 2.0**34
    )


def prepare_scenarios(
    model: Model,
    design: Design,
    scenarios: Mapping[str, Changes] | None,
    draws: pd.DataFrame | None,
) -> dict[str, Prepared]:
    """Apply and check every scenario, reporting all their problems at once."""
    scenarios = scenarios or {"base": {}}
    if len(scenarios) > MAX_SCENARIOS:
        raise InputError(f"The limit is {MAX_SCENARIOS:,} scenarios.")
    prepared, found = {}, {}  # type: ignore[var-annotated]
    for name, changes in scenarios.items():
        try:
            changed, plan, values = apply_changes(model, design, changes)
            pinned = values if changes.get("uncertainty", True) else changed.values
            prepared[str(name)] = prepare(changed, plan, _draw_table(changed, draws, pinned))
        except InputError as error:
            for problem in error.problems:
                found.setdefault(problem, []).append(name)
    problems = Problems()
    for problem, names in found.items():
        everywhere = len(names) == len(scenarios) and (len(names) > 1 or not scenarios[names[0]])
        problems.add(problem if everywhere else f"Scenario {listing(names)}: {problem}")
    problems.raise_if_any()
    return prepared


def _draw_table(
    model: Model, draws: pd.DataFrame | None, pinned: Mapping[str, Any]
) -> np.ndarray | None:
    """All parameters' values in each draw. Those that a scenario sets, and fixed ones, stay put."""
    if draws is None:
        return None
    model.check_names(draws.columns)
    if not len(draws):
        raise InputError("The table of parameter draws has no rows.")
    values = np.tile(list(model.values.values()), (len(draws), 1))
    for position, (name, entry) in enumerate(model.entries().items()):
        if name in draws and name not in pinned and not entry.value.fixed:
            values[:, position] = pd.to_numeric(draws[name], errors="coerce")
    impossible = ~possible_values(model, values)
    if impossible.any():
        raise InputError(
            f"The parameter draws in {draws.index.name or 'row'} {listing(draws.index[impossible])} "
            "are missing, out of range, or have impossible correlations. Remove them."
        )
    return values
