"""Each organ's parameters, and the covariance of their random effects."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, final

import equinox as eqx
import numpy as np

from tgisim.base.errors import InputError, unknown
from tgisim.models._kinetics import AbstractKinetics
from tgisim.models._parameters import Parameter
from tgisim.models._values import ValueLike

Pair = tuple[str, str]


@final
class Organ(eqx.Module):
    """One measured tumour burden. A model without organs has one, with an empty name."""

    name: str = eqx.field(static=True)
    parameters: dict[str, Parameter]

    @property
    def suffix(self) -> str:
        """What the organ adds to its parameters' names."""
        return f"_{self.name}" if self.name else ""


def named_parameters(organs: Sequence[Organ], kinetics: AbstractKinetics) -> dict[str, Parameter]:
    """The organs' parameters under their full names, in the order of the kinetics."""
    pairs = itertools.product(organs, kinetics.parameters)
    return {name + organ.suffix: organ.parameters[name] for organ, name in pairs}


def correlated_pairs(correlations: Any, random_effects: list[str]) -> dict[Pair, ValueLike]:
    """Correlations by pair, from any of the forms that `Model` takes."""
    if isinstance(correlations, Mapping):
        return dict(correlations)
    blocks = [random_effects] if correlations == "full" else correlations
    if any(isinstance(block, str) for block in blocks):
        raise InputError(
            'correlations: give pairs with values, a list of lists of names, or "full".'
        )
    return {pair: "auto" for block in blocks for pair in itertools.combinations(block, 2)}


def with_covariance(
    organs: list[Organ], pairs: dict[Pair, ValueLike], names: Sequence[str], matrix: Any
) -> list[Organ]:
    """Give the named parameters their SDs, and add their correlations to `pairs`."""
    known = [name + organ.suffix for organ in organs for name in organ.parameters]
    if strangers := [name for name in names if name not in known]:
        raise InputError(*(f"covariance: {unknown('parameter', n, known)}" for n in strangers))
    if not 0 < len(names) == len(set(names)):
        raise InputError("covariance: name one or more parameters, each once.")
    if twice := [pair for pair in pairs if set(pair) <= set(names)]:
        raise InputError(
            f"{' and '.join(twice[0])} have both a correlation and a covariance. Keep one."
        )
    if [len(row) for row in matrix] != [len(names)] * len(names):
        raise InputError(f"covariance: the matrix must be {len(names)} by {len(names)}.")
    matrix = np.asarray(matrix, float)
    if not np.allclose(matrix, matrix.T, atol=0) or not (np.diag(matrix) > 0).all():
        raise InputError(
            "covariance: the matrix is not positive definite. It must be symmetric, with "
            "variances above 0 on its diagonal."
        )
    sds = {name: math.sqrt(matrix[i, i]) for i, name in enumerate(names)}
    for (i, first), (j, second) in itertools.combinations(enumerate(names), 2):
        if matrix[i, j]:
            pairs[first, second] = matrix[i, j] / (sds[first] * sds[second])

    def with_sd(name: str, parameter: Parameter) -> Parameter:
        if name in sds and parameter.sd is not None and not math.isnan(parameter.sd.value):
            raise InputError(f"{name} has both an sd and a row in the covariance. Keep one.")
        return Parameter(**{**vars(parameter), "sd": sds.get(name, parameter.sd)})

    return [
        Organ(organ.name, {n: with_sd(n + organ.suffix, p) for n, p in organ.parameters.items()})
        for organ in organs
    ]
