"""A fitted model, and tests between fits."""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, final

import numpy as np
import pandas as pd

from tgisim.base.display import notebook_html
from tgisim.base.errors import InputError, ResultWarning, listing, unknown
from tgisim.base.plain import plain
from tgisim.base.version import __version__
from tgisim.data import TrialData
from tgisim.fitting._curves import size_curves
from tgisim.fitting._timeline import dosing_of
from tgisim.fitting._uncertainty import DEFAULT_DRAWS, draw_parameters, space_around
from tgisim.io import claim_folder, write_csv, write_json
from tgisim.models import Model, Solver

FIT_FORMAT = 1
_Z_95 = 1.959963984540054


class ChiSquareTest(NamedTuple):
    """A likelihood-ratio or Wald test."""

    statistic: float
    degrees_of_freedom: int
    p_value: float
    mc_se: float = 0.0
    """The statistic's Monte Carlo error."""


def _chi_square(statistic: float, degrees: int, error: float = 0.0) -> ChiSquareTest:
    from scipy.special import chdtrc

    return ChiSquareTest(statistic, degrees, float(chdtrc(degrees, max(statistic, 0))), error)


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """The result of `fit`.

    Attributes
    ----------
    model
        The model with its estimates, ready to simulate or to start another fit.
    covariance
        Of the estimated parameters, on their natural scale. It is NaN for those in `boundary` or
        `unidentified`, and throughout if the fit did not converge.
    log_likelihood, log_likelihood_se
        With all constants, from fresh draws, and its Monte Carlo error. In a fit by stages it is
        the sum of the stages'.
    problem
        Why the fit did not converge and what to try; None if it did.
    boundary
        Parameters whose maximum is at the end of their range, such as an SD of 0.
    unidentified
        Parameters that the data do not pin down.
    individuals
        By patient: parameters with 95% limits, random effects with their posterior SDs, class
        probabilities and metrics.
    solver
        Checks, refits and simulations of the fit use it too.
    """

    model: Model
    data: TrialData
    covariance: pd.DataFrame
    log_likelihood: float
    log_likelihood_se: float
    problem: str | None
    boundary: tuple[str, ...]
    unidentified: tuple[str, ...]
    individuals: pd.DataFrame
    route: str
    standard_errors: str
    notes: tuple[str, ...]
    solver: Solver
    seed: int
    device: str
    seconds: Mapping[str, float]

    def _repr_html_(self) -> str:
        return notebook_html(self.verdict, self.to_frame(), *self.notes)

    def __repr__(self) -> str:
        table = self.to_frame().set_index("parameter").rename_axis(None)
        table = table.drop(columns=[] if table["status"].any() else ["status"])
        text = table.to_string(float_format="{:.4g}".format, na_rep="")
        return "\n".join([self.verdict, text, *self.notes])

    @property
    def converged(self) -> bool:
        """Whether a maximum was reached and confirmed on fresh draws."""
        return self.problem is None

    @property
    def verdict(self) -> str:
        """The outcome in one line."""
        outcome = "Converged." if self.converged else f"NOT CONVERGED. {self.problem}"
        return (
            f"{outcome} {self.route.capitalize()} fit of {len(self.data.patients):,} patients, in "
            f"{self.data.time_unit}s: -2 log-likelihood {-2 * self.log_likelihood:.1f} (Monte Carlo SE "
            f"{2 * self.log_likelihood_se:.1f}), AIC {self.aic:.1f}, BIC {self.bic:.1f}."
        )

    @property
    def n_parameters(self) -> int:
        """How many parameters were estimated."""
        return len(self.covariance)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, with the number of patients as the sample size."""
        return math.log(len(self.data.patients)) * self.n_parameters - 2 * self.log_likelihood

    @property
    def estimates(self) -> pd.Series:
        """Every parameter's value."""
        return pd.Series(self.model.values, name="estimate")

    @property
    def se(self) -> pd.Series:
        """Every parameter's standard error; NaN where it is fixed or withheld."""
        errors = pd.Series(np.sqrt(np.diag(self.covariance)), self.covariance.index, name="se")
        return errors.reindex(self.estimates.index)

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlations between the estimates."""
        errors = self.se[self.covariance.index]
        return self.covariance / np.outer(errors, errors)

    @property
    def shrinkage(self) -> pd.Series:
        """1 - SD(individual eta) / sd, for each random effect."""
        sds = {
            name + organ.suffix: parameter.sd.value
            for organ in self.model.organs
            for name, parameter in organ.parameters.items()
            if parameter.sd is not None and parameter.sd.value > 0
        }
        shares = {
            n: 1 - self.individuals[f"eta_{n}"].std() / sds[n]
            for n in self.model.random_effects
            if n in sds
        }
        return pd.Series(shares, name="shrinkage", dtype=float)

    def to_frame(self) -> pd.DataFrame:
        """Estimates with standard errors and 95% intervals, which keep to each parameter's range."""
        table = pd.concat([self.estimates, self.se], axis=1)
        names = list(table.index[table["se"].notna()])
        space = space_around(self.model, names)
        theta = space.theta(table["estimate"][names].to_numpy())
        half = _Z_95 * table["se"][names].to_numpy() / space.slopes(theta)
        for column, sign in (("lower", -1), ("upper", 1)):
            table[column] = pd.Series(space.natural(theta + sign * half), names, dtype=float)
        status = dict.fromkeys(table.index.difference(self.covariance.index), "fixed")
        status |= dict.fromkeys(self.boundary, "boundary") | dict.fromkeys(
            self.unidentified, "not identified"
        )
        return (
            table.assign(status=[status.get(name, "") for name in table.index])
            .rename_axis("parameter")
            .reset_index()
        )

    def wald_test(self, *names: str) -> ChiSquareTest:
        """The test that these parameters are all 0."""
        for name in names:
            if name not in self.covariance.index:
                raise InputError(unknown("estimated parameter", name, self.covariance.index))
        covariance, estimates = (
            self.covariance.loc[list(names), list(names)],
            self.estimates[list(names)],
        )
        if not names or covariance.isna().any(axis=None):
            raise InputError(
                f"A Wald test needs parameters with standard errors, not {listing(names)}."
            )
        return _chi_square(float(estimates @ np.linalg.solve(covariance, estimates)), len(names))

    def draws(self, n: int = DEFAULT_DRAWS, *, seed: int = 0) -> pd.DataFrame:
        """Parameter values drawn from the estimates' uncertainty; see `draw_parameters`."""
        if not self.converged:
            raise InputError("A fit that did not converge has no covariance to draw from.")
        if self.unidentified:
            warnings.warn(
                f"The draws hold {listing(self.unidentified)} at the estimate, which the data do not "
                "identify. Try other values as scenarios.",
                ResultWarning,
                stacklevel=2,
            )
        return draw_parameters(self.model, self.covariance, n=n, seed=seed)

    def predict(self, times: Sequence[float] | None = None) -> pd.DataFrame:
        """Each patient's individual curve as `predicted`: at their scans, or at these times."""
        patients, organs = self.individuals.index, self.model.organ_names
        rows = self.data.scans
        if times is not None:
            rows = rows.drop(columns=["time", "size"]).drop_duplicates()
            rows = rows.merge(pd.DataFrame({"time": np.asarray(times, float)}), how="cross")
        patient, place = patients.get_indexer(rows["id"]), rows.groupby("id").cumcount().to_numpy()
        grid = np.zeros((place.max() + 1, len(patients)))
        grid[place, patient] = rows["time"]
        sizes = size_curves(
            self.model,
            self.solver,
            parameter_arrays(self.model, self.individuals),
            grid,
            dosing_of(self.data),
        )
        organ = pd.Index(organs).get_indexer(rows["organ"]) if organs else 0
        return rows.assign(predicted=sizes[place, organ, patient])

    def plot(self) -> Any:
        """Observed against predicted sizes, and some patients' curves, as a matplotlib figure."""
        from tgisim.plots import fits

        times = self.data.scans["time"]
        curves = self.predict(np.linspace(min(times.min(), 0), times.max(), 60).tolist())
        return fits.individual_fits(self.predict(), curves, self.data.time_unit)

    @staticmethod
    def claim(folder: str | os.PathLike[str]) -> None:
        """Refuse a folder in which saving a fit would overwrite other work."""
        claim_folder(Path(folder), "fit.json", ["estimates.csv", "individuals.csv"])

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `fit.json`, which holds the trial's data too, `estimates.csv` and `individuals.csv`."""
        folder = Path(folder)
        self.claim(folder)
        content = {
            "format": FIT_FORMAT,
            "tgisim": __version__,
            "converged": self.converged,
            "aic": self.aic,
            "bic": self.bic,
            **{name: value for name, value in vars(self).items() if name not in ("model", "data")},
            "model": self.model,
            "data": self.data,
        }
        write_json(folder / "fit.json", plain(content))
        write_csv(folder / "estimates.csv", self.to_frame())
        write_csv(folder / "individuals.csv", self.individuals.rename_axis("id").reset_index())


def parameter_arrays(model: Model, individuals: pd.DataFrame) -> dict[str, np.ndarray]:
    """A table's individual parameters as [organs, patients]."""
    return {
        name: individuals[[name + organ.suffix for organ in model.organs]].to_numpy(float).T
        for name in model.kinetics.parameters
    }


def likelihood_ratio_test(smaller: Fit, larger: Fit) -> ChiSquareTest:
    """Test a fit against one that contains it. For an SD of 0 the p-value is conservative."""
    _check_comparable([smaller, larger])
    degrees = larger.n_parameters - smaller.n_parameters
    if degrees < 1 or not (smaller.converged and larger.converged):
        raise InputError("Give two converged fits, the second with more parameters than the first.")
    error = 2 * math.hypot(smaller.log_likelihood_se, larger.log_likelihood_se)
    return _chi_square(2 * (larger.log_likelihood - smaller.log_likelihood), degrees, error)


def compare_fits(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """Named fits of one trial, best first by BIC. Those that did not converge come last."""
    _check_comparable(list(fits.values()))
    rows = [
        (
            name,
            fit.converged,
            fit.n_parameters,
            -2 * fit.log_likelihood,
            2 * fit.log_likelihood_se,
            fit.aic,
            fit.bic,
        )
        for name, fit in fits.items()
    ]
    columns = ["model", "converged", "parameters", "minus_2_log_likelihood", "mc_se", "aic", "bic"]
    table = pd.DataFrame(rows, columns=columns).sort_values(
        ["converged", "bic"], ascending=[False, True]
    )
    return table.assign(delta_bic=table["bic"] - table["bic"].iloc[0]).reset_index(drop=True)


def _check_comparable(fits: list[Fit]) -> None:
    def observed(fit: Fit) -> tuple[Any, ...]:
        model, scans = fit.model, fit.data.scans
        loq = next(iter(model.errors.values())).loq
        sums = round(scans["size"].sum(), 6), round(scans["time"].sum(), 6)
        return (
            len(fit.data.patients),
            sums,
            sorted(model.hazards),
            loq,
            model.baseline_is_measured,
            fit.route == "joint",
        )

    if not fits or any(observed(fit) != observed(fits[0]) for fit in fits):
        raise InputError(
            "Likelihoods compare only for the same patients, scans, time unit, limit of "
            "quantification, hazards and route."
        )
