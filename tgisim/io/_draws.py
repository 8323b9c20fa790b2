"""Draws of population parameters from the output of NONMEM, PsN and our own bootstrap."""

import io
import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, ResultWarning, listing
from tgisim.base.keys import seed_words
from tgisim.data import Ledger, as_numbers, evaluate_column, find_column
from tgisim.io._input import Source, as_input, load
from tgisim.io._text import read_text

MAX_DRAWS = 10**6
_ESTIMATES, _ERRORS = -1_000_000_000, -1_000_000_001
_NOT_ESTIMATED = 1e10  # The standard error that NONMEM prints for a fixed parameter.
_ELEMENT = re.compile(r"(?<!`)\b((?:OMEGA|SIGMA)\(\d+,\d+\))", re.I)


def read_draws(
    source: Source,
    parameters: Mapping[str, str] | None = None,
    *,
    keep: str | None = None,
    n: int = 20_000,
    seed: int = 0,
) -> pd.DataFrame:
    """A table of parameter values, for `simulate` to use as `uncertainty`.

    Parameters
    ----------
    source
        A table of bootstrap fits (PsN's raw results, or `bootstrap.csv`), less those that failed and
        PsN's first row, which is the original fit. Or NONMEM's `.ext`: its last step's MCMC samples,
        or else `n` normal draws around its estimates, with the `.cov` file beside it.
    parameters
        Each of the model's parameters that varies, as a column or an expression of columns:
        ``{"growth": "THETA2 / 7", "sd_growth": "sqrt(OMEGA(2,2))"}``.
    keep
        A condition on the model's parameters, such as ``"growth > 0"``. Draws that fail it or are not
        finite are dropped, with a warning.
    """
    given = as_input(source)
    seed_words(seed)
    if not 1 <= n <= MAX_DRAWS:
        raise InputError(f"n must be from 1 to {MAX_DRAWS:,}, not {n}.")
    if not isinstance(given.source, pd.DataFrame) and Path(given.source).suffix.lower() == ".ext":
        table, named = _ext_draws(Path(given.source), n, seed), False
    else:
        table = load(given, (), None, Ledger())
        named = find_column(table, "minimization_successful") is None
        table = _successful(table)
    if not (parameters or named):
        raise InputError(
            "Say which column is which of the model's parameters, such as parameters = "
            f'{{growth = "THETA1"}}. The columns are: {listing(table.columns, 60)}.'
        )
    problems, columns = Problems(), {}
    for name, text in (parameters or {name: name for name in table}).items():
        with problems.collect(name):
            text = text if find_column(table, text) else _ELEMENT.sub(r"`\1`", text)
            columns[name] = as_numbers(
                evaluate_column(table, text).replace([np.inf, -np.inf], np.nan)
            )
    problems.raise_if_any()
    draws = pd.DataFrame(columns)
    good = draws.notna().all(axis=1)
    if keep is not None:
        good &= evaluate_column(draws, keep) == 1
    return _kept(draws, good, "have a value that is missing or out of range").reset_index(drop=True)


def _kept(table: pd.DataFrame, good: pd.Series, fault: str) -> pd.DataFrame:
    if not good.any():
        raise InputError(f"All {len(table):,} draws {fault}.")
    if not good.all():
        message = f"{(~good).sum():,} of {len(table):,} draws {fault}, and are left out."
        warnings.warn(message, ResultWarning, stacklevel=4)
    return table[good]


def _successful(table: pd.DataFrame) -> pd.DataFrame:
    if flag := find_column(table, "minimization_successful"):
        table = table.iloc[1:]
    elif not (flag := find_column(table, "converged")):
        return table
    good = table[flag].astype(str).str.lower().isin(["1", "1.0", "true"])
    table = _kept(table, good, "come from a fit that failed")
    return table.drop(columns=[flag, "replicate"], errors="ignore")


def _last_step(path: Path, first: str) -> tuple[str, pd.DataFrame]:
    """The title and table of a NONMEM output file's last estimation step."""
    title, _, body = read_text(path).rpartition("TABLE NO.")[2].partition("\n")
    try:
        return title, pd.read_csv(io.StringIO(body), sep=r"\s+").set_index(first).astype(float)
    except (ValueError, KeyError):
        raise InputError(f"{path} is not a whole NONMEM {path.suffix} file.") from None


def _ext_draws(path: Path, n: int, seed: int) -> pd.DataFrame:
    title, table = _last_step(path, "ITERATION")
    table = table.iloc[:, :-1]  # The last column is the objective function.
    if re.search(r"BAYES|NUTS", title, re.I):
        return table[table.index > 0]
    if _ESTIMATES not in table.index or _ERRORS not in table.index:
        raise InputError(
            f"{path} has no final estimates with standard errors. Run the covariance step, or use a "
            "bootstrap's table."
        )
    errors = table.loc[_ERRORS]
    free = errors.index[(errors > 0) & (errors < _NOT_ESTIMATED)]
    if not (beside := path.with_suffix(".cov")).is_file():
        raise InputError(
            f"{beside} is missing, and draws need its correlations. Put it beside {path.name}, or use "
            "a bootstrap's table. For independent draws from standard errors, use draw_parameters."
        )
    covariance = _last_step(beside, "NAME")[1].reindex(index=free, columns=free)
    if not np.allclose(np.sqrt(np.diag(covariance)), errors[free], rtol=1e-3, atol=0):
        raise InputError(f"{beside} is not from the same run as {path}.")
    correlation = covariance.to_numpy() / np.outer(errors[free], errors[free])
    normal = np.random.default_rng(seed).multivariate_normal(
        np.zeros(len(free)), correlation, n, tol=1e-4
    )
    draws = pd.DataFrame(np.tile(table.loc[_ESTIMATES], (n, 1)), columns=table.columns)
    draws[free] += normal * errors[free].to_numpy()
    return draws
