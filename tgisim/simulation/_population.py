"""A pool of patients from stated distributions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, unknown

_NEEDS = {
    "normal": {"mean", "sd"},
    "log-normal": {"median", "sd"},
    "uniform": {"lower", "upper"},
    "binary": {"probability"},
    "categorical": {"shares"},
    "constant": {"value"},
}
_MOST_CELLS = 10**8


@final
@dataclass(frozen=True)
class Covariate:
    """A covariate's distribution.

    "normal" takes `mean` and `sd`, and "log-normal" takes `median` and the `sd` of the log; `lower`
    and `upper` truncate either. "uniform" takes `lower` and `upper`, "binary" a `probability`,
    "categorical" the `shares` of its levels, and "constant" the `value` that every patient has.
    """

    distribution: Literal["normal", "log-normal", "uniform", "binary", "categorical", "constant"]
    mean: Any = None
    median: Any = None
    sd: Any = None
    lower: Any = None
    upper: Any = None
    probability: Any = None
    shares: Any = None
    value: Any = None

    def __post_init__(self) -> None:
        if self.distribution not in _NEEDS:
            raise InputError(unknown("distribution", self.distribution, _NEEDS))
        needs = _NEEDS[self.distribution]
        given = {name for name, value in vars(self).items() if value is not None} - {"distribution"}
        if not needs <= given <= needs | ({"lower", "upper"} if "sd" in needs else set()):
            raise InputError(
                f"A {self.distribution} covariate takes {' and '.join(sorted(needs))}."
            )
        problems, lower, upper = Problems(), *self._limits()
        problems.require(
            all(x is None or 0 < x < math.inf for x in (self.sd, self.median)),
            "An sd or median must be above 0.",
        )
        problems.require(0 <= (self.probability or 0) <= 1, "probability must be from 0 to 1.")
        problems.require(lower < upper, "lower must be below upper.")
        problems.require(self.median is None or upper > 0, "upper must be above 0.")
        shares = [1] if self.shares is None else list(self.shares.values())
        problems.require(
            math.isclose(sum(shares), 1, abs_tol=0.011) and min(shares) >= 0,
            "shares must be 0 or more, and add up to 1.",
        )
        problems.raise_if_any()

    def quantile(self, share: np.ndarray) -> np.ndarray:
        """The value below which this share of patients lie."""
        if self.distribution == "constant":
            return np.full(
                share.shape, self.value, object if isinstance(self.value, str) else float
            )
        if self.distribution == "uniform":
            return self.lower + share * (self.upper - self.lower)
        if self.distribution == "binary":
            return (share > 1 - self.probability).astype(float)
        if self.distribution == "categorical":
            bounds = np.cumsum(list(self.shares.values()))
            return np.array(list(self.shares), object)[np.searchsorted(bounds, share * bounds[-1])]
        limits = np.array(self._limits(), float)
        if self.distribution == "normal":
            return _normal_quantile(share, self.mean, self.sd, limits)
        logs = np.log(limits, out=np.full(2, -np.inf), where=limits > 0)
        return np.exp(_normal_quantile(share, math.log(self.median), self.sd, logs))

    def _limits(self) -> tuple[float, float]:
        lower = -math.inf if self.lower is None else self.lower
        return lower, math.inf if self.upper is None else self.upper


def _normal_quantile(share: np.ndarray, mean: float, sd: float, limits: np.ndarray) -> np.ndarray:
    # scipy.stats.truncnorm would add its slow import to the loading of a study.
    from scipy.special import ndtr, ndtri

    # Probabilities near 1 have no digits to spare, so an upper tail is reflected.
    side = -1 if limits[0] > mean else 1
    low, high = ndtr(side * (limits - mean) / sd)
    return mean + side * sd * ndtri(low + share * (high - low))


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
    names, correlations = list(covariates), correlations or {}
    if not names or not all(isinstance(each, Covariate) for each in covariates.values()):
        raise InputError(
            'Give one or more Covariate objects, such as Covariate("constant", value=1).'
        )
    most = _MOST_CELLS // len(names)
    if not (isinstance(n, int | np.integer) and 1 <= n <= most):
        raise InputError(f"n must be a whole number from 1 to {most:,}, not {n}.")
    varying = [name for name in names if covariates[name].distribution != "constant"]
    matrix = np.eye(len(names))
    for pair, correlation in correlations.items():
        if len(pair) != 2 or not set(pair) <= set(varying) or pair[::-1] in correlations:
            raise InputError(f"A correlation is given once, for two of {varying}; not for {pair}.")
        first, second = map(names.index, pair)
        matrix[first, second] = matrix[second, first] = correlation
    if not (np.abs(matrix) <= 1).all() or np.linalg.eigvalsh(matrix)[0] <= 1e-9:
        raise InputError("The correlations are not positive definite. Make them smaller.")
    latent = np.linalg.cholesky(matrix) @ np.random.default_rng(seed).standard_normal(
        (len(names), n)
    )
    shares = (latent.argsort(axis=1).argsort(axis=1) + 0.5) / n
    with np.errstate(all="ignore"):
        pool = {name: covariates[name].quantile(shares[i]) for i, name in enumerate(names)}
    for name, column in pool.items():
        if column.dtype != object and not np.isfinite(column).all():
            raise InputError(
                f"{name} has values that are not finite. Check its numbers and limits."
            )
    return pd.DataFrame(pool)
