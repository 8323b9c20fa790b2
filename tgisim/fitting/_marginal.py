"""The marginal likelihood of a trial, by adaptive importance sampling."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, final

import jax
import numpy as np

from tgisim.base.runtime import Compiler, as_arrays, on_device
from tgisim.fitting._kernel import Chunk, Layout, Subjects, count_anchors, effect_names, run_chunks
from tgisim.fitting._problem import Problem
from tgisim.fitting._proposal import Moments, Placement, Sampler
from tgisim.models import Solver

DRAWS_PER_CHUNK = 128
_CPU_BLOCK = 16
_CPU_PART = 512
_GPU_CHUNKS = 8
# A block waits for its wildest draw, which has no weight. So the search starts with few ODE steps
# between scans, and a fit checks at its maximum that more would change nothing.
_SEARCH_STEPS = 24


class Machine(NamedTuple):
    """Where and how the kernels run."""

    device: Any
    dtype: np.dtype
    solver: Solver
    seed: np.ndarray
    compiler: Compiler
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
    """Like the built-in `map`, but over threads."""


@final
@dataclass(frozen=True)
class Evaluation:
    """The likelihood at some parameters. The last axis is the patient."""

    log_likelihood: np.ndarray
    score: np.ndarray
    """[parameters, patients], on the natural scale."""
    score_errors: np.ndarray
    """[chunks, parameters, patients]. Their squares sum to the scores' Monte Carlo variance."""
    by_chunk: np.ndarray
    """[chunks, patients]: each chunk's own log likelihood."""
    sample_size: np.ndarray
    """The effective number of draws."""
    class_probabilities: np.ndarray
    on_device: list[list[list[tuple[Chunk, Placement]]]]
    """The kernels' results by group, part and call."""

    @cached_property
    def raw(self) -> list[tuple[Chunk, Placement]]:
        """Each group's chunks and placement."""
        return [
            _joined([(_joined([chunk for chunk, _ in part], 0), part[0][1]) for part in parts], -1)
            for parts in jax.device_get(self.on_device)
        ]

    @property
    def lost(self) -> float:
        """The share of draws whose solve failed or overflowed."""
        return float(np.mean([chunk.lost.mean() for chunk, _ in self.raw]))


@final
class _Group:
    """Subjects with one number of slots, split in equal parts that threads can share."""

    def __init__(
        self,
        members: np.ndarray,
        subjects: Subjects,
        problem: Problem,
        machine: Machine,
        n_draws: int,
        picking: bool,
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
        self.machine, self.n_parts = machine, n_parts
        self.organs = subjects.organs[: self.n_slots, self.members]
        block = _CPU_BLOCK if on_cpu and n_draws > 1 else self.size
        n_chunks = 1 if on_cpu or n_draws == 1 else _GPU_CHUNKS
        self.layout = Layout(
            problem.model.skeleton(), machine.solver, block, n_draws, n_chunks, picking
        )
        self.load(subjects)
        self.kernel: Any = None
        rows = len(effect_names(problem.model)), count_anchors(problem.model)
        self.use(Sampler.from_prior(*rows, self.n_slots, len(self.members)))

    def parts(self, tree: Any) -> list[Any]:
        tree = as_arrays(tree, self.machine.dtype)
        starts = range(0, len(self.members), self.size)
        parts = [jax.tree.map(lambda x, at=at: x[..., at : at + self.size], tree) for at in starts]
        with on_device(self.machine.device):
            return jax.device_put(parts, self.machine.device)

    def load(self, subjects: Subjects) -> None:
        own, slots = jax.tree.map(lambda x: x[..., self.members], subjects), slice(self.n_slots)
        timeline = own.timeline._replace(
            readings=own.timeline.readings[:, slots], observed=own.timeline.observed[:, slots]
        )
        own = own._replace(organs=own.organs[slots], sampled=own.sampled[slots], timeline=timeline)
        self.subjects = self.parts(own)

    def use(self, sampler: Sampler) -> None:
        self.sampler, self.samplers = sampler, self.parts(sampler)

    def compile(self, values: np.ndarray) -> None:
        arguments = values, self.subjects[0], self.samplers[0], np.zeros(5, np.uint32)
        self.kernel = self.machine.compiler.kernel(
            run_chunks, self.layout, self.machine.device, *arguments
        )

    def run(self, values: np.ndarray, part: int, number: int, value_only: bool, steps: int) -> Any:
        key = np.array([*self.machine.seed, number, value_only, steps], np.uint32)
        with on_device(self.machine.device):
            chunk, placement = self.kernel(values, self.subjects[part], self.samplers[part], key)
        # Only what every caller reads is fetched now; `Evaluation.raw` fetches the rest.
        return jax.device_get(chunk[: 1 if value_only else 3]), None if value_only else (
            chunk,
            placement,
        )


@final
class Marginal:
    """Evaluates the likelihood, and keeps each patient's proposal adapted."""

    def __init__(self, problem: Problem, machine: Machine, *, picking: bool = False) -> None:
        n_draws = DRAWS_PER_CHUNK if problem.model.random_effects else 1
        self.machine, self.n_classes = machine, len(problem.model.class_names)
        self.problem, self.splits = problem, 1
        subjects = problem.subjects(1)
        self.n_subjects = len(subjects.number)
        # Most patients have few of the organs, so each number of slots gets its own kernel.
        kinds = np.minimum((subjects.organs >= 0).sum(axis=0), 3)
        self.groups = [
            _Group(np.flatnonzero(kinds == kind), subjects, problem, machine, n_draws, picking)
            for kind in np.unique(kinds)
        ]
        self.fewest_chunks = self.groups[0].layout.n_chunks
        self.exact = n_draws == 1
        self._next_chunk, self.step_limit = 0, _SEARCH_STEPS
        self._compile()

    def split_panels(self, splits: int) -> None:
        """Change the resolution of the hazards' quadrature. Proposals and draws stay as they are."""
        subjects, self.splits = self.problem.subjects(splits), splits
        for group in self.groups:
            group.load(subjects)
        self._compile()

    def snapshot(self) -> list[Sampler]:
        """The proposals as they are now."""
        return [group.sampler for group in self.groups]

    def restore(self, samplers: Sequence[Sampler], next_chunk: int) -> None:
        """Go back to a snapshot, and draw from a given chunk on, whatever has been done since."""
        self._next_chunk = next_chunk
        for group, sampler in zip(self.groups, samplers, strict=True):
            group.use(sampler)

    def _compile(self) -> None:
        values = np.zeros(len(self.problem.model.values), self.machine.dtype)
        list(self.machine.map(lambda group: group.compile(values), self.groups))

    def fresh_chunks(self, count: int) -> range:
        """The numbers of chunks that have not been used yet."""
        count = -(-count // self.fewest_chunks) * self.fewest_chunks
        self._next_chunk += count
        return range(self._next_chunk - count, self._next_chunk)

    def evaluate(self, values: np.ndarray, chunks: range) -> Evaluation:
        """The likelihood at `values`. The same chunks and proposals give the same draws."""
        return self._pool(*self._run(values, chunks, value_only=False))

    def log_likelihoods(self, values: np.ndarray, chunks: range) -> np.ndarray:
        """Each chunk's own estimate for each patient, without the cost of scores."""
        return softmax(self._run(values, chunks, value_only=True)[0][0])[1]

    def _run(
        self, values: np.ndarray, chunks: range, value_only: bool
    ) -> tuple[list[np.ndarray], Any]:
        """The first fields of `Chunk` as [classes, chunks, ..., patients], and the whole results."""
        values, firsts = values.astype(self.machine.dtype), chunks[:: self.fewest_chunks]
        tasks = [
            (g, part, first) for g in self.groups for part in range(g.n_parts) for first in firsts
        ]
        done = iter(
            self.machine.map(
                lambda t: t[0].run(values, t[1], t[2], value_only, self.step_limit), tasks
            )
        )
        results = [[[next(done) for _ in firsts] for _ in range(g.n_parts)] for g in self.groups]
        fetched = [
            _joined([_joined([x for x, _ in part], 0) for part in parts], -1) for parts in results
        ]
        fields = [
            np.moveaxis(self.by_patient(field), -1, 0) for field in zip(*fetched, strict=True)
        ]
        return fields, [[[whole for _, whole in part] for part in parts] for parts in results]

    def adapt(self, evaluation: Evaluation, hasty: bool) -> None:
        """Fit the proposals to an evaluation's draws. `hasty` forgets the old ones sooner."""
        if self.exact:
            return
        for group, (moments, placement) in zip(
            self.groups, self.posteriors(evaluation), strict=True
        ):
            with np.errstate(all="ignore"):
                new = group.sampler.adapted(placement, moments, hasty)
            sound = np.isfinite(new.mixture.log_scale).all(axis=0) & np.isfinite(
                new.mixture.mean
            ).all((0, 1))
            if not sound.all():
                new = jax.tree.map(
                    lambda a, b, sound=sound: np.where(sound, a, b), new, group.sampler
                )
            group.use(new)

    def posteriors(self, evaluation: Evaluation) -> list[tuple[Moments, Placement]]:
        """Each group's moments, pooled over the chunks."""
        pooled = []
        for chunk, placement in evaluation.raw:
            shares, own = softmax(chunk.log_likelihood)[0], softmax(chunk.slot_log_likelihood)[0]
            yy, gy, gg = (
                np.einsum("c...u,cu->...u", x, shares.astype(x.dtype)) for x in chunk.moments[:3]
            )
            moments = Moments(
                yy,
                gy,
                gg,
                np.einsum(
                    "c...su,csu->...su", chunk.moments.component_yy, own.astype(self.machine.dtype)
                ),
                (own**2 * chunk.moments.squared_weights).sum(axis=0),
            )
            pooled.append(jax.tree.map(lambda x: x.astype(float), (moments, placement)))
        return pooled

    def by_patient(self, by_group: Sequence[Any]) -> np.ndarray:
        """From each group's [..., subjects] to [..., patients, classes]."""
        whole = np.empty((*by_group[0].shape[:-1], self.n_subjects))
        for group, array in zip(self.groups, by_group, strict=True):
            whole[..., group.members[group.real]] = array[..., group.real]
        return whole.reshape(*whole.shape[:-1], -1, self.n_classes)

    def by_organ(self, by_group: Sequence[np.ndarray]) -> np.ndarray:
        """From each group's [..., slots, subjects] to [..., organs, patients, classes]; NaN if absent."""
        unslotted = []
        for group, array in zip(self.groups, by_group, strict=True):
            own = group.organs == np.arange(len(self.problem.model.organs))[:, None, None]
            unslotted.append(
                np.where(own.any(axis=1), (array[..., None, :, :] * own).sum(axis=-2), np.nan)
            )
        return self.by_patient(unslotted)

    def _pool(self, fields: list[np.ndarray], results: Any) -> Evaluation:
        """Latent classes and chunks combine alike: by their shares of the patient's likelihood."""
        log_likelihood, score, squares = fields
        n_chunks = log_likelihood.shape[1]
        with np.errstate(all="ignore"):
            in_chunk, by_chunk = softmax(log_likelihood)
            shares, total = softmax(by_chunk)
            score = np.where(in_chunk[:, :, None] > 0, in_chunk[:, :, None] * score, 0).sum(axis=0)
            pooled = (shares[:, None] * score).sum(axis=0)
            return Evaluation(
                total - np.log(n_chunks),
                pooled,
                np.sqrt(n_chunks / max(n_chunks - 1, 1)) * shares[:, None] * (score - pooled),
                by_chunk,
                1 / ((in_chunk * shares) ** 2 * squares).sum(axis=(0, 1)),
                (in_chunk * shares).sum(axis=1),
                results,
            )


def _joined(trees: Sequence[Any], axis: int) -> Any:
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *x: np.concatenate(x, axis), *trees)


def softmax(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shares along the first axis, and the log of the total."""
    top = logs.max(axis=0).astype(float)
    weights = np.exp(logs - top)
    total = weights.sum(axis=0)
    return weights / total, top + np.log(total)
