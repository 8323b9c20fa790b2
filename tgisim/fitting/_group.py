"""Patients laid out as the lanes of one kernel, with extra lanes for those that are hard to sample."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, final

import jax
import numpy as np

from tgisim.base.runtime import Compiler, as_arrays, on_device
from tgisim.fitting._kernel import Layout, Subjects, Wanted, count_anchors, effect_names, run_chunks
from tgisim.fitting._problem import Problem
from tgisim.fitting._proposal import Sampler
from tgisim.models import Solver

_CPU_BLOCK = 16
_CPU_PART = 512
_GPU_CHUNKS = 8
_MOST_COPIES = 32


class Machine(NamedTuple):
    """Where and how the kernels run."""

    device: Any
    dtype: np.dtype
    solver: Solver
    seed: np.ndarray
    compiler: Compiler
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
    """Like the built-in `map`, but over threads."""


class Copies(NamedTuple):
    """Which member each lane draws for. Every member has one lane, and then come the extra ones."""

    source: np.ndarray
    counts: np.ndarray

    @staticmethod
    def one_each(n_members: int) -> "Copies":
        """No extra lanes."""
        return Copies(np.arange(n_members), np.ones(n_members, int))

    def total(self, x: np.ndarray, combine: np.ufunc = np.add) -> np.ndarray:
        """From [..., lanes] to [..., members]."""
        if len(self.source) == len(self.counts):
            return x
        order = np.argsort(self.source, kind="stable")
        return combine.reduceat(x[..., order], np.cumsum(self.counts) - self.counts, axis=-1)

    def shares(self, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each lane's share of its member's likelihood, and the log of each member's mean."""
        top = self.total(logs, np.maximum).astype(float)
        weights = np.exp(logs - top[..., self.source])
        total = self.total(weights)
        return weights / total[..., self.source], top + np.log(total / self.counts)


@final
class Group:
    """Subjects with one number of slots, split in equal parts that threads can share."""

    def __init__(
        self,
        members: np.ndarray,
        subjects: Subjects,
        problem: Problem,
        machine: Machine,
        n_draws: int,
    ) -> None:
        on_cpu = machine.device.platform == "cpu"
        n_parts = 1
        if on_cpu and len(members) > 8 * _CPU_BLOCK and n_draws > 1:
            n_parts = 2 * -(-len(members) // (2 * _CPU_PART))
        self.size = -(-len(members) // (n_parts * _CPU_BLOCK)) * _CPU_BLOCK
        # A block runs as long as its longest patient, so alike patients go together, and blocks
        # are dealt out in turn.
        members = members[np.argsort(subjects.n_intervals[members], kind="stable")]
        padding = n_parts * self.size - len(members)
        order = (
            np.arange(n_parts * self.size).reshape(-1, n_parts, _CPU_BLOCK).swapaxes(0, 1).ravel()
        )
        self.members = np.pad(members, (padding, 0), mode="edge")[order]
        self.real = order >= padding
        self.n_slots = int((subjects.organs[:, members] >= 0).sum(axis=0).max())
        self.machine, self.n_subjects = machine, len(subjects.number)
        self.copies = Copies.one_each(len(order))
        self.organs = subjects.organs[: self.n_slots, self.members]
        block = _CPU_BLOCK if on_cpu and n_draws > 1 else self.size
        # Padding costs little, and lets trials of other sizes use the same compilation.
        rounded = max(2 ** (self.size - 1).bit_length(), 8 * _CPU_BLOCK)
        self.capacity = rounded if on_cpu and n_draws > 1 else self.size
        n_chunks = 1 if on_cpu or n_draws == 1 else _GPU_CHUNKS
        self.layout = Layout(problem.model.skeleton(), machine.solver, block, n_draws, n_chunks)
        self.load(subjects)
        self.kernel: Any = None
        rows = len(effect_names(problem.model)), count_anchors(problem.model)
        self.use(Sampler.from_prior(*rows, self.n_slots, len(self.members)))

    def parts(self, tree: Any) -> list[Any]:
        """A tree of [..., lanes] arrays on the device, in parts of the size that was compiled."""
        tree = as_arrays(tree, self.machine.dtype)
        starts = np.arange(0, len(self.copies.source), self.size)[:, None]
        lanes = starts + np.minimum(np.arange(self.capacity), self.size - 1)
        parts = [jax.tree.map(lambda x, own=own: x.take(own, axis=-1), tree) for own in lanes]
        with on_device(self.machine.device):
            return jax.device_put(parts, self.machine.device)

    def load(self, subjects: Subjects) -> None:
        """Take the members' data from those of all subjects."""
        own, slots = jax.tree.map(lambda x: x[..., self.members], subjects), slice(self.n_slots)
        timeline = own.timeline._replace(
            readings=own.timeline.readings[:, slots], observed=own.timeline.observed[:, slots]
        )
        self.own = own._replace(
            organs=own.organs[slots], sampled=own.sampled[slots], timeline=timeline
        )
        self._lay_out()

    def use(self, sampler: Sampler, copies: Copies | None = None) -> None:
        """Draw from these proposals from now on, and in these lanes if any are given."""
        if copies is not None and not np.array_equal(copies.source, self.copies.source):
            self.copies = copies
            self._lay_out()
        self.sampler, self.samplers = sampler, self.parts(self._in_lanes(sampler))

    def copies_for(self, wanted: np.ndarray) -> Copies:
        """About the wanted number of lanes for each member, scaled to fill whole parts."""
        extra = np.clip(np.nan_to_num(wanted), 1, _MOST_COPIES) * self.real - self.real
        n_extra = int(extra.sum() / self.size + 0.7) * self.size
        order = np.argsort(self.own.n_intervals, kind="stable")
        points = (np.arange(n_extra) + 0.5) * extra.sum() / max(n_extra, 1)
        added = order[np.searchsorted(np.cumsum(extra[order]), points)]
        source = np.concatenate([np.arange(len(order)), added])
        return Copies(source, np.bincount(source))

    def _in_lanes(self, tree: Any) -> Any:
        source = self.copies.source
        return (
            tree
            if len(source) == len(self.members)
            else jax.tree.map(lambda x: x[..., source], tree)
        )

    def _lay_out(self) -> None:
        lanes, n_members = self._in_lanes(self.own), len(self.members)
        # A lane's number seeds its draws, so each copy needs its own.
        extra = np.arange(len(lanes.number) - n_members) % (4 * _MOST_COPIES) + 1
        copy = np.pad(extra, (n_members, 0))
        self.subjects = self.parts(lanes._replace(number=lanes.number + copy * self.n_subjects))

    def compile(self, values: np.ndarray) -> None:
        """Find the kernel for the loaded data."""
        arguments = values, self.subjects[0], self.samplers[0], np.zeros(6, np.uint32)
        self.kernel = self.machine.compiler.kernel(
            run_chunks, self.layout, self.machine.device, *arguments
        )

    def run(self, values: np.ndarray, part: int, number: int, wanted: Wanted, steps: int) -> Any:
        """One call of the kernel: its first fields, and a function that fetches the whole."""
        key = np.array([*self.machine.seed, number, wanted, steps, self.size], np.uint32)
        with on_device(self.machine.device):
            chunk, placement = self.kernel(values, self.subjects[part], self.samplers[part], key)
        first = self._fetch(chunk[: 3 if wanted == Wanted.SCORES else 1])
        return first, lambda: self._fetch((chunk, placement))

    def _fetch(self, tree: Any) -> Any:
        return jax.tree.map(lambda x: x[..., : self.size], jax.device_get(tree))
