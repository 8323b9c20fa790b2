"""A pool of patients from stated distributions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, unknown

_NEEDS = {
    "normal": {"mean", "sd"},
    "log-normal": {"median", "sd"},
    "uniform": {"lower", "upper"},
    "binary": {"probability"},
    "categorical": {"shares"},
}


@final
@dataclass(frozen=True)
class Covariate:
    """A covariate's distribution.

    "normal" takes `mean` and `sd`, and "log-normal" takes `median` and the `sd` of the log; `lower`
    and `upper` truncate either. "uniform" takes `lower` and `upper`, "binary" a `probability`, and
    "categorical" the `shares` of its levels.
    """

    distribution: Literal["normal", "log-normal", "uniform", "binary", "categorical"]
    mean: Any = None
    median: Any = None
    sd: Any = None
    lower: Any = None
    upper: Any = None
    probability: Any = None
    shares: Any = None

    def __post_init__(self) -> None:
        if self.distribution not in _NEEDS:
            raise InputError(unknown("distribution", self.distribution, _NEEDS))
        needs = _NEEDS[self.distribution]
        given = {name for name, value in vars(self).items() if value is not None} - {"distribution"}
        if not needs <= given <= needs | ({"lower", "upper"} if "sd" in needs else set()):
            raise InputError(
                f"A {self.distribution} covariate takes {' and '.join(sorted(needs))}."
            )
        shares = list((self.shares or {"": 1}).values())
        if not (
            all(x is None or x > 0 for x in (self.sd, self.median))
            and 0 <= (self.probability or 0) <= 1
            and (self.lower is None or self.upper is None or self.lower < self.upper)
            and min(shares) >= 0
            and math.isclose(sum(shares), 1, abs_tol=0.011)
        ):
            raise InputError(
                "An sd or median must be above 0, lower below upper, and shares must add up to 1."
            )

    def quantile(self, share: np.ndarray) -> np.ndarray:
        """The value below which this share of patients lie."""
        from scipy.special import ndtr, ndtri

        if self.distribution == "uniform":
            return self.lower + share * (self.upper - self.lower)
        if self.distribution == "binary":
            return (share > 1 - self.probability).astype(float)
        if self.distribution == "categorical":
            bounds = np.cumsum(list(self.shares.values()))
            return np.array(list(self.shares), object)[np.searchsorted(bounds, share * bounds[-1])]
        limits = np.array(
            [
                -np.inf if self.lower is None else self.lower,
                np.inf if self.upper is None else self.upper,
            ]
        )
        logged = self.distribution == "log-normal"
        centre = math.log(self.median) if logged else self.mean
        low, high = ndtr(
            ((np.log(np.maximum(limits, 1e-300)) if logged else limits) - centre) / self.sd
        )
        values = centre + self.sd * ndtri(low + share * (high - low))
        return np.exp(values) if logged else values


def draw_population(
    covariates: Mapping[str, Covariate],
    *,
    correlations: Mapping[tuple[str, str], float] | None = None,
    n: int = 20_000,
    seed: int = 0,
) -> pd.DataFrame:
    """A synthetic pool. Each column holds its distribution's exact quantiles, in random order.

    `correlations` are those of a Gaussian copula.
    """
    names, matrix = list(covariates), np.eye(len(covariates))
    for pair, correlation in (correlations or {}).items():
        if len(pair) != 2 or pair[0] == pair[1] or not set(pair) <= set(names):
            raise InputError(f"A correlation needs two of the covariates {names}, not {pair}.")
        first, second = map(names.index, pair)
        matrix[first, second] = matrix[second, first] = correlation
    if not names or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise InputError(
            "Give at least one covariate, and correlations that are positive definite."
        )
    latent = np.linalg.cholesky(matrix) @ np.random.default_rng(seed).standard_normal(
        (len(names), n)
    )
    shares = (latent.argsort(axis=1).argsort(axis=1) + 0.5) / n
    return pd.DataFrame(
        {name: covariates[name].quantile(row) for name, row in zip(names, shares, strict=True)}
    )
