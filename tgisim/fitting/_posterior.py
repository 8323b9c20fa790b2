"""Patients' random effects, drawn given their scans and their survival."""

from typing import Any, NamedTuple

import numpy as np

from tgisim.data import TrialData
from tgisim.fitting._fit import machine_for
from tgisim.fitting._kernel import effect_names
from tgisim.fitting._marginal import Marginal, softmax
from tgisim.fitting._optimiser import Objective, settle
from tgisim.fitting._problem import pose
from tgisim.fitting._uncertainty import space_around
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
        marginal = Marginal(problem, machine, picking=True)
        space = space_around(problem.model, [])
        settle(Objective(marginal, space, np.ones(len(patient))), np.zeros(0))
        for count in (2, 4):
            evaluation = marginal.evaluate(space.start, marginal.fresh_chunks(count))
            marginal.adapt(evaluation, hasty=False)
        size = np.quantile(evaluation.sample_size, 0.25) / len(evaluation.by_chunk)
        n_chunks = int(np.clip(np.nan_to_num(np.ceil(_LEAST_SAMPLE_SIZE / size)), 1, _MOST_CHUNKS))
        for row in values:
            raw = marginal.evaluate(row, marginal.fresh_chunks(n_chunks)).raw
            picked = marginal.by_organ(
                [np.array([at.eta(v) for v in chunk.picked]) for chunk, at in raw]
            )
            logs = marginal.by_patient([chunk.log_likelihood for chunk, _ in raw])
            shares = softmax(logs.swapaxes(1, 2).reshape(-1, len(patient)))[0]
            choice = (shares.cumsum(axis=0)[:-1] < generator.random(len(patient))).sum(axis=0)
            chunk, latent_class = np.divmod(choice, marginal.n_classes)
            classes.append(latent_class)
            etas.append(np.nan_to_num(picked[chunk, :, :, patient, latent_class]))
    order = problem.data.patients.index.get_indexer(data.patients.index)
    by_name = np.moveaxis(np.array(etas)[:, order], (2, 3), (0, 1))
    return PosteriorDraws(
        np.array(classes)[:, order], dict(zip(effect_names(model), by_name, strict=True))
    )
