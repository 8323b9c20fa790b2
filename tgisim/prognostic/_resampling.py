"""Bootstraps and perturbations, in blocks of lanes that fit a core's cache."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, ResultWarning
from tgisim.base.progress import progress_bar
from tgisim.base.runtime import count_threads
from tgisim.prognostic._measures import Measures, measure
from tgisim.prognostic._pipeline import Pipeline, Prepared
from tgisim.prognostic._sample import Sample
from tgisim.prognostic._split import generator

MAX_REPLICATES = 100_000
_BLOCK = 2**16
_LARGEST_BLOCK = 2**21


class Runner(NamedTuple):
    """Runs replicates. Each depends on the seed and its own number alone."""

    seed: int
    threads: int | None
    progress: bool

    def run(self, label: str, count: int, shape: tuple[int, ...], work: Callable[..., Any]) -> Any:
        """Join what `work` returns for each block's generators: a dictionary of arrays by lane."""
        from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

        lanes = max(1, min(_BLOCK // shape[-2], _LARGEST_BLOCK // (shape[-2] * shape[-1])))
        blocks = [range(start, min(start + lanes, count)) for start in range(0, count, lanes)]

        def block(numbers: range) -> Any:
            with np.errstate(all="ignore"):
                return work([generator(self.seed, label, number) for number in numbers])

        parts, pool = [], ThreadPoolExecutor(count_threads(self.threads))
        # The blocks already fill the cores, so threads inside BLAS would only wait for each other.
        with threadpool_limits(1, "blas"), progress_bar(label, count, self.progress) as advance:
            try:
                for numbers, part in zip(blocks, pool.map(block, blocks), strict=True):
                    parts.append(part)
                    advance(len(numbers))
            finally:
                pool.shutdown(cancel_futures=True)
        return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


class Bootstrap(NamedTuple):
    """The scores developed on resamples. Those whose fit failed are left out, and counted."""

    coefficients: np.ndarray
    unshrunk: np.ndarray
    hazards: np.ndarray
    optimism: Measures
    """Each measure on the resample, less the same on the training set."""
    failed: int
    separated: int


def check_replicates(name: str, count: Any) -> None:
    """Refuse a count of replicates that cannot be used."""
    if not isinstance(count, int | np.integer) or not (count == 0 or 20 <= count <= MAX_REPLICATES):
        raise InputError(f"{name} must be 0, or from 20 to {MAX_REPLICATES:,}, not {count}.")


def resample(generators: list[np.random.Generator], n: int) -> np.ndarray:
    """[lanes, patients] rows drawn with replacement. Sorted, so that they stay in time order."""
    return np.sort([each.integers(n, size=n) for each in generators], axis=1)


def perturb(
    pipeline: Pipeline, prepared: Prepared, start: np.ndarray, count: int, runner: Runner
) -> tuple[np.ndarray, np.ndarray]:
    """The lasso, tuned afresh under unit exponential weights (Minnier's perturbation method).

    Returns [replicates, terms] coefficients, and the same with their shrinkage undone.
    """

    def work(generators: list[np.random.Generator]) -> Any:
        weights = np.stack([each.standard_exponential(prepared.x.shape[1]) for each in generators])
        return pipeline.refit(prepared, start, weights)[2]._asdict()

    found = runner.run("perturbations", count, prepared.x.shape, work)
    kept = _usable(found["converged"], "perturbations")
    return found["coefficients"][kept], found["unshrunk"][kept]


def bootstrap_pipeline(
    pipeline: Pipeline, start: np.ndarray, horizons: tuple[float, ...], count: int, runner: Runner
) -> Bootstrap:
    """Repeat all of development on resamples, and test each score on the training set."""
    sample, n = pipeline.sample, len(pipeline.sample.event)

    def work(generators: list[np.random.Generator]) -> Any:
        rows = resample(generators, n)
        prepared = pipeline.prepare(rows)
        likelihood, full, chosen = pipeline.refit(prepared, start)
        coefficients = np.where(chosen.converged[:, None], chosen.coefficients, 0)
        hazards = pipeline.hazards(likelihood, coefficients, rows, horizons)
        scores = pipeline.scores(coefficients, prepared.typical)
        drawn = np.take_along_axis(scores, rows, axis=1)
        own, original = (
            measure(sample, which, x, pipeline.risks(x, hazards), horizons, rough=True)
            for which, x in ((rows, drawn), (np.arange(n)[None], scores))
        )
        return {
            "coefficients": coefficients,
            "unshrunk": chosen.unshrunk,
            "hazards": hazards,
            "converged": chosen.converged,
            "separated": full.infinite.any(axis=1),
            **{key: own[key] - original[key] for key in own},
        }

    found = runner.run("bootstrap", count, (n, len(start)), work)
    kept = _usable(found["converged"], "bootstrap resamples")
    return Bootstrap(
        found["coefficients"][kept],
        found["unshrunk"][kept],
        found["hazards"][kept],
        {key: values[kept] for key, values in found.items() if isinstance(key, tuple)},
        int((~kept).sum()),
        int(found["separated"][kept].sum()),
    )


def measures_with_intervals(
    sample: Sample,
    score: np.ndarray,
    risks: np.ndarray,
    horizons: tuple[float, ...],
    count: int,
    runner: Runner,
) -> pd.DataFrame:
    """A frozen score's `measure`, `horizon` and `estimate`, with 95% bootstrap percentile limits."""
    n = len(score)

    def work(generators: list[np.random.Generator]) -> Any:
        rows = resample(generators, n)
        return measure(sample, rows, score[rows], risks[:, rows], horizons, rough=True)

    found = measure(sample, np.arange(n)[None], score[None], risks[:, None], horizons)
    table = pd.DataFrame(list(found), columns=["measure", "horizon"])
    table = table.assign(estimate=np.concatenate(list(found.values())), lower=np.nan, upper=np.nan)
    if count:
        draws = pd.DataFrame(list(runner.run("intervals", count, (n, 1), work).values()))
        table[["lower", "upper"]] = draws.quantile([0.025, 0.975], axis=1).to_numpy().T
    return table


def _usable(converged: np.ndarray, what: str) -> np.ndarray:
    if not converged.any():
        raise InputError(f"None of the {what} could be fitted. Use fewer terms.")
    if converged.mean() < 0.95:
        warnings.warn(
            f"{(~converged).sum():,} of {len(converged):,} {what} could not be fitted and are left "
            "out. Use fewer terms.",
            ResultWarning,
            stacklevel=2,
        )
    return converged
