"""Patients' random effects, drawn given their scans and their survival."""

from typing import Any, NamedTuple

import numpy as np

from tgisim.data import TrialData
from tgisim.fitting._fit import machine_for
from tgisim.fitting._group import Copies
from tgisim.fitting._kernel import Chunk, effect_names
from tgisim.fitting._problem import pose
from tgisim.fitting._proposal import Placement
from tgisim.fitting._refits import adapted_objective
from tgisim.models import Model

# Choosing among the draws of a few chunks leaves a bias of about 1 / their effective number.
_LEAST_SAMPLE_SIZE = 40
_MOST_CHUNKS = 8


class PosteriorDraws(NamedTuple):
    """One draw for each row of population values and each patient, in the data's order."""

    classes: np.ndarray
    """[draws, patients]: positions in `Model.class_names`."""
    etas: dict[str, np.ndarray]
    """[organs, draws, patients] for each varying parameter; 0 for an absent organ."""


def posterior_draws(
    model: Model, data: TrialData, values: np.ndarray, *, seed: int = 0, **settings: Any
) -> PosteriorDraws:
    """Draw by importance resampling, at each row of [draws, parameters] `values`.

    The model's own values should be among or near them. `settings` are `device`, `precision`,
    `solver` and `threads`.
    """
    problem, generator = pose(model.fix(*model.values), data), np.random.default_rng(seed)
    patient, classes, etas = np.arange(len(data.patients)), [], []
    with machine_for(seed=seed, **settings) as machine:
        objective = adapted_objective(problem, machine)
        marginal = objective.marginal
        evaluation = marginal.evaluate(objective.space.start, marginal.fresh_chunks(2))
        size = np.quantile(evaluation.sample_size, 0.25) / len(evaluation.by_chunk)
        n_chunks = int(np.clip(np.nan_to_num(np.ceil(_LEAST_SAMPLE_SIZE / size)), 1, _MOST_CHUNKS))
        for row in values:
            picks = zip(
                marginal.groups, marginal.picks(row, marginal.fresh_chunks(n_chunks)), strict=True
            )
            keys, picked = zip(*(_choose(g.copies, *x, generator) for g, x in picks), strict=True)
            classes.append(marginal.by_patient(keys).argmax(axis=1))
            chosen = marginal.by_organ(picked)[:, :, patient, classes[-1]]
            etas.append(np.nan_to_num(np.moveaxis(chosen, -1, 0)))
    order = problem.data.patients.index.get_indexer(data.patients.index)
    by_name = np.moveaxis(np.array(etas)[:, order], (2, 3), (0, 1))
    return PosteriorDraws(
        np.array(classes)[:, order], dict(zip(effect_names(model), by_name, strict=True))
    )


def _choose(
    copies: Copies, chunk: Chunk, at: Placement, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each member, the key and the eta of one pick among its chunks and lanes.

    The largest of log weights plus Gumbel noise is a draw by weight, here and among latent classes.
    """
    logs = chunk.log_likelihood - np.log(copies.counts[copies.source])
    keys = np.nan_to_num(logs, nan=-np.inf) + generator.gumbel(size=logs.shape)
    v = np.take_along_axis(chunk.picked, keys.argmax(axis=0)[None, None, None], axis=0)[0]
    best = copies.total(keys.max(axis=0), np.maximum)
    return best, copies.total(np.where(keys.max(axis=0) == best[copies.source], at.eta(v), 0))
