"""The marginal likelihood of a trial, by adaptive importance sampling."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, final

import jax
import numpy as np

from tgisim.fitting._group import Copies, Group, Machine
from tgisim.fitting._kernel import Chunk, Wanted
from tgisim.fitting._problem import Problem
from tgisim.fitting._proposal import Moments, Placement, Sampler

DRAWS_PER_CHUNK = 128
# A patient who gets fewer effective draws than this from a chunk is given more lanes.
_WANTED_SAMPLE_SIZE = 32
_WILD = 5.0
_LARGE_TRIAL = 2000
# A block waits for its wildest draw, which has no weight. So the search starts with few ODE steps
# between scans, and a fit checks at its maximum that more would change nothing.
_SEARCH_STEPS = 24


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
    squared_weights: np.ndarray
    """[classes, patients]: the sum of the squares of the patient's normalised weights."""
    class_probabilities: np.ndarray
    copies: list[Copies]
    on_device: list[list[list[Callable[[], tuple[Chunk, Placement]]]]]
    """What fetches the kernels' results by group, part and call."""

    @property
    def sample_size(self) -> np.ndarray:
        """The effective number of draws."""
        return 1 / self.squared_weights.sum(axis=0)

    @property
    def unsettled(self) -> np.ndarray:
        """Whether a patient's chunks disagree wildly, as they do until the proposal is on the posterior."""
        return np.subtract(*np.quantile(self.by_chunk, [0.75, 0.25], axis=0)) > _WILD

    @functools.cached_property
    def raw(self) -> list[tuple[Chunk, Placement]]:
        """Each group's chunks and placement, by lane."""
        return _fetched(self.on_device)

    @property
    def lost(self) -> float:
        """The share of draws whose solve failed or overflowed."""
        return float(np.mean([chunk.lost.mean() for chunk, _ in self.raw]))


@final
class Marginal:
    """Evaluates the likelihood, and keeps each patient's proposal adapted."""

    def __init__(
        self, problem: Problem, machine: Machine, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """`meanwhile` is other work, to do while the kernels compile."""
        n_draws = DRAWS_PER_CHUNK if problem.model.random_effects else 1
        self.machine, self.n_classes = machine, len(problem.model.class_names)
        self.problem, self.splits = problem, 1
        subjects = problem.subjects(1)
        self.n_subjects = len(subjects.number)
        # Most patients have few of the organs, so they get a kernel with fewer slots. One for a
        # single slot repays its compilation only in a large trial.
        fewest = 1 if self.n_subjects > _LARGE_TRIAL else 2
        kinds = np.clip((subjects.organs >= 0).sum(axis=0), fewest, 3)
        self.groups = [
            Group(np.flatnonzero(kinds == kind), subjects, problem, machine, n_draws)
            for kind in np.unique(kinds)
        ]
        self.fewest_chunks = self.groups[0].layout.n_chunks
        self.exact = n_draws == 1
        self._next_chunk, self.step_limit = 0, _SEARCH_STEPS
        self._compile(meanwhile)

    def split_panels(self, splits: int) -> None:
        """Change the resolution of the hazards' quadrature. Proposals and draws stay as they are."""
        subjects, self.splits = self.problem.subjects(splits), splits
        for group in self.groups:
            group.load(subjects)
        self._compile()

    def snapshot(self) -> list[tuple[Sampler, Copies]]:
        """The proposals and their lanes as they are now."""
        return [(group.sampler, group.copies) for group in self.groups]

    def restore(self, snapshot: Sequence[tuple[Sampler, Copies]], next_chunk: int) -> None:
        """Go back to a snapshot, and draw from a given chunk on, whatever has been done since."""
        self._next_chunk = next_chunk
        for group, state in zip(self.groups, snapshot, strict=True):
            group.use(*state)

    def _compile(self, *more: Callable[[], None]) -> None:
        values = np.zeros(len(self.problem.model.values), self.machine.dtype)
        jobs = [*(functools.partial(group.compile, values) for group in self.groups), *more]
        list(self.machine.map(operator.call, jobs))

    def fresh_chunks(self, count: int) -> range:
        """The numbers of chunks that have not been used yet."""
        count = -(-count // self.fewest_chunks) * self.fewest_chunks
        self._next_chunk += count
        return range(self._next_chunk - count, self._next_chunk)

    def evaluate(self, values: np.ndarray, chunks: range) -> Evaluation:
        """The likelihood at `values`. The same chunks and proposals give the same draws."""
        return self._pool(*self._run(values, chunks, Wanted.SCORES))

    def log_likelihoods(self, values: np.ndarray, chunks: range) -> np.ndarray:
        """Each chunk's own estimate for each patient, without the cost of scores."""
        return softmax(self._run(values, chunks, Wanted.NOTHING)[0][0])[1]

    def picks(self, values: np.ndarray, chunks: range) -> list[tuple[Chunk, Placement]]:
        """Each group's chunks by lane, of which only `log_likelihood` and `picked` are worked out."""
        return _fetched(self._run(values, chunks, Wanted.PICK)[1])

    def _run(
        self, values: np.ndarray, chunks: range, wanted: Wanted
    ) -> tuple[list[np.ndarray], Any]:
        """The first fields of `Chunk` as [classes, chunks, ..., patients], and the whole results."""
        values, firsts = values.astype(self.machine.dtype), chunks[:: self.fewest_chunks]
        tasks = [
            (g, part, first)
            for g in self.groups
            for part in range(len(g.subjects))
            for first in firsts
        ]
        done = iter(
            self.machine.map(lambda t: t[0].run(values, t[1], t[2], wanted, self.step_limit), tasks)
        )
        results = [[[next(done) for _ in firsts] for _ in g.subjects] for g in self.groups]
        fetched = [
            _merged(g.copies, *_joined([_joined([x for x, _ in part], 0) for part in parts], -1))
            for g, parts in zip(self.groups, results, strict=True)
        ]
        fields = [
            np.moveaxis(self.by_patient(field), -1, 0) for field in zip(*fetched, strict=True)
        ]
        return fields, [[[whole for _, whole in part] for part in parts] for parts in results]

    def adapt(self, evaluation: Evaluation, hasty: bool) -> None:
        """Fit the proposals to an evaluation's draws. `hasty` forgets the old ones sooner.

        Otherwise the lanes are shared out again too.
        """
        if self.exact:
            return
        with np.errstate(all="ignore"):
            # The draws that one effective draw costs, in a class that matters.
            cost = evaluation.squared_weights / evaluation.class_probabilities
        wanted = (cost * len(evaluation.by_chunk) * _WANTED_SAMPLE_SIZE).T.ravel()
        for group, copies, (moments, placement) in zip(
            self.groups, evaluation.copies, self.posteriors(evaluation), strict=True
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
            lanes = None if hasty else group.copies_for(wanted[group.members] * copies.counts)
            group.use(new, lanes)

    def posteriors(self, evaluation: Evaluation) -> list[tuple[Moments, Placement]]:
        """Each group's moments, pooled over the chunks and each member's lanes."""
        pooled = []
        for (chunk, placement), copies in zip(evaluation.raw, evaluation.copies, strict=True):
            shares, own = (
                in_chunk * copies.shares(total)[0]
                for in_chunk, total in map(
                    softmax, (chunk.log_likelihood, chunk.slot_log_likelihood)
                )
            )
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
            placement = Placement(*(x[..., : len(copies.counts)] for x in placement))
            moments = Moments(*map(copies.total, moments))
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
                ((in_chunk * shares) ** 2 * squares).sum(axis=1),
                (in_chunk * shares).sum(axis=1),
                [group.copies for group in self.groups],
                results,
            )


def _fetched(on_device: Any) -> list[tuple[Chunk, Placement]]:
    return [
        _joined([(_joined([chunk for chunk, _ in part], 0), part[0][1]) for part in parts], -1)
        for parts in jax.tree.map(operator.call, on_device)
    ]


def _merged(copies: Copies, logs: np.ndarray, *rest: np.ndarray) -> list[np.ndarray]:
    """The first fields of `Chunk`, from lanes to members."""
    if len(copies.source) == len(copies.counts):
        return [logs, *rest]
    with np.errstate(all="ignore"):
        shares, log_mean = copies.shares(logs)
        if not rest:
            return [log_mean]
        score = np.where(shares[:, None] > 0, shares[:, None] * rest[0], 0)
        return [log_mean, copies.total(score), copies.total(shares**2 * rest[1])]


def _joined(trees: Sequence[Any], axis: int) -> Any:
    return trees[0] if len(trees) == 1 else jax.tree.map(lambda *x: np.concatenate(x, axis), *trees)


def softmax(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shares along the first axis, and the log of the total."""
    top = logs.max(axis=0).astype(float)
    weights = np.exp(logs - top)
    total = weights.sum(axis=0)
    return weights / total, top + np.log(total)
