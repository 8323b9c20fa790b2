"""Stepwise selection of covariates, links and correlations."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, final

import pandas as pd

from tgisim.base.errors import Problems, unknown
from tgisim.base.progress import progress_bar
from tgisim.base.runtime import DeviceKind, Precision
from tgisim.data import evaluate_column
from tgisim.diagnostics._candidates import (
    Candidate,
    Term,
    completed,
    covariates_of,
    terms_of,
    with_terms,
)
from tgisim.diagnostics._effects import covariate_effects
from tgisim.diagnostics._results.estimates import Selection
from tgisim.diagnostics._screening import association, typed
from tgisim.fitting import LEVELS, Fit, Statistic, Submodels, covariate_table, machine_for, pose
from tgisim.fitting import fit as fit_model
from tgisim.models import Model

_ALPHAS = {"forward": (0.05, 0.05), "backward": (0.001, 0.05)}
_FORMS = ("log-linear", "power")
_COLUMNS = [
    "step",
    "phase",
    "term",
    "test",
    "statistic",
    "df",
    "p_value",
    "threshold",
    "mc_se",
    "decision",
]
# A step is settled once its margin is this many times its Monte Carlo error.
_SURE = 3.0
# A term is not refitted if its scores foresee less than this share of what it would need.
_PROMISING = 1 / 3
# Nor is it if they foresee less than this share of what another term has been shown to gain.
_RIVAL = 0.75


def select_covariates(
    fit: Fit,
    candidates: Sequence[Candidate],
    *,
    method: Literal["forward", "backward"] = "forward",
    screen: float | None = 0.1,
    bic_gain: float = 2.0,
    alpha: float | tuple[float, float] | None = None,
    form: Literal["log-linear", "power"] = "log-linear",
    impute: bool = False,
    exhaustive: bool = False,
    seed: int = 0,
    device: DeviceKind = "auto",
    precision: Precision = "float32",
    threads: int | None = None,
    progress: bool = True,
) -> Selection:
    """Choose among candidate terms, starting from a fit. Terms that are not candidates stay.

    Parameters
    ----------
    candidates
        "albumin" tries a covariate on every hazard and every tumour parameter with a random effect;
        "growth:albumin" on one; ``("growth", Effect(...))`` in a form of your own. "death:slope" is
        a link and "corr_growth_kill" a correlation. "correlations" means each parameter's between
        organs or, without organs, all pairs.
    method
        "forward" screens the individual estimates, adds on BIC and then drops on Wald tests
        (Kerioui et al. 2022). "backward" fits them all and drops on likelihood ratios (Zheng et al.
        2018).
    screen
        The level of the forward method's screening, or None for no screening.
    bic_gain
        A term is added if it lowers BIC by this much.
    alpha
        A term stays if its p-value is under this; or one level for the tumour and one for hazards.
        By default 0.05 going forward, and (0.001, 0.05) going backward.
    form
        Of the effects of positive numbers. Others are log-linear.
    impute
        Fill in missing covariates with the median, or the commonest level.
    exhaustive
        Refit every term at every step, and not only those that score or Wald tests put in reach.
    """
    started, problems = time.perf_counter(), Problems()
    alpha = _ALPHAS.get(method, (1, 1)) if alpha is None else alpha
    alphas = (alpha, alpha) if isinstance(alpha, float | int) else alpha
    problems.require(method in _ALPHAS, unknown("method", method, _ALPHAS))
    problems.require(form in _FORMS, unknown("form", form, _FORMS))
    problems.require(
        all(0 < level <= 1 for level in (*alphas, 1 if screen is None else screen))
        and len(alphas) == 2,
        "alpha and screen are levels above 0 and at most 1; alpha may be a pair of them.",
    )
    problems.require(math.isfinite(bic_gain), "bic_gain must be a number.")
    problems.require(
        fit.converged and fit.route == "joint", "A search starts from a joint fit that converged."
    )
    with problems.collect():
        terms = terms_of(fit.model, candidates)
        for name in (name for term in terms for name in term.parameters(fit.model)):
            problems.require(
                name in fit.covariance.index, f"{name} is fixed, so it is no candidate."
            )
        data, notes = completed(fit.model, fit.data, covariates_of(fit.model, terms), impute)
    problems.raise_if_any()

    table, rows = covariate_table(fit.model, data), []
    if method == "forward" and screen is not None:
        rows = [row for term in terms if (row := _screened(fit, table, term, screen))]
        failed = {row["term"] for row in rows if row["decision"] == "screened out"}
        terms = [term for term in terms if term.name not in failed]
    whole = pose(with_terms(fit.model, table, terms, (), form), data).model
    settings: Any = {"seed": seed, "device": device, "precision": precision, "threads": threads}
    settings["solver"] = fit.solver
    with (
        machine_for(**settings) as machine,
        progress_bar("Selecting, test", None, progress) as tick,
    ):
        absent = dict.fromkeys(whole.values.keys() - fit.model.values.keys(), 0.0)
        submodels = Submodels(whole, data, absent, machine)
        search = _Search(submodels, whole, terms, exhaustive, tick, rows)
        if method == "forward":
            search.forward(bic_gain, len(data.patients))
        elif absent:
            submodels.move({})
        search.backward(alphas, wald=method == "forward")
        values = submodels.estimates()
    seconds = {"compile": machine.compiler.seconds}
    seconds["search"] = time.perf_counter() - started - seconds["compile"]
    model = with_terms(whole, table, (), search.terms(held=True), form)
    model = model.with_values({name: values[name] for name in model.values})
    model = model.replace(levels={n: x for n, x in model.levels.items() if _uses(model, fit, n)})
    final = fit
    if model.values.keys() != fit.model.values.keys():
        final = fit_model(model, data, progress=progress, **settings)
    return Selection(
        fit=final,
        start=fit,
        steps=pd.DataFrame(rows, columns=_COLUMNS),
        selected=tuple(term.name for term in search.terms(held=False)),
        forest=covariate_effects(final),
        method=method,
        notes=(*notes, *search.notes),
        seconds=seconds,
    )


def _uses(model: Model, start: Fit, covariate: str) -> bool:
    return covariate in start.model.levels or any(e.covariate == covariate for e in model.effects)


def _screened(fit: Fit, table: pd.DataFrame, term: Term, level: float) -> dict[str, Any] | None:
    """The test of a term on the individual estimates; None if it has none, or is in the model."""
    if term.target not in fit.model.random_effects or term.parameters(fit.model):
        return None
    if term.kind == "correlation":
        other = fit.individuals[f"eta_{term.source}"]
    elif covariates_of(fit.model, [term]):
        many_arms = term.source == "arm" and len(fit.data.arms) > 2
        other = table["arm_name"] if many_arms else typed(evaluate_column(table, term.source))
    else:
        return None
    test, correlation, p_value = association(fit.individuals[f"eta_{term.target}"], other)
    return {
        "step": 0,
        "phase": "screen",
        "term": term.name,
        "test": test,
        "statistic": correlation,
        "p_value": p_value,
        "decision": "passed" if p_value < level else "screened out",
    }


@final
@dataclasses.dataclass
class _Search:
    """Steps between submodels, and their log."""

    submodels: Submodels
    model: Model
    candidates: list[Term]
    exhaustive: bool
    tick: Callable[[int], None]
    rows: list[dict[str, Any]]
    notes: list[str] = dataclasses.field(default_factory=list)
    step: int = 0

    def __post_init__(self) -> None:
        self.names = {term.name: term.parameters(self.model) for term in self.candidates}

    def terms(self, *, held: bool) -> list[Term]:
        """The candidates that are out of the present model, or those that are in it."""
        return [
            t for t in self.candidates if (self.names[t.name][0] in self.submodels.held) == held
        ]

    def forward(self, bic_gain: float, n_patients: int) -> None:
        """Add the term that lowers BIC most, for as long as that is enough."""

        def measure(name: str, level: int) -> Statistic:
            return self.submodels.likelihood_ratio(self._toggled(name), level)

        while thresholds := {
            term.name: len(self.names[term.name]) * math.log(n_patients) + bic_gain
            for term in self.terms(held=True)
        }:
            if not self._step(1, "likelihood ratio", thresholds, measure):
                return

    def backward(self, alphas: Sequence[float], *, wald: bool) -> None:
        """Drop the term that is furthest from significant, until all are."""
        from scipy.special import chdtri

        def measure(name: str, level: int) -> Statistic:
            if wald:
                return self.submodels.wald(self.names[name], level)
            ratio, error = self.submodels.likelihood_ratio(self._toggled(name), level)
            return Statistic(-ratio, error)

        tumour = self.model.tumour_parameters
        while thresholds := {
            term.name: float(chdtri(len(self.names[term.name]), alphas[term.target not in tumour]))
            for term in self.terms(held=False)
        }:
            if not self._step(-1, "Wald" if wald else "likelihood ratio", thresholds, measure):
                return

    def _toggled(self, name: str) -> dict[str, float]:
        return dict.fromkeys(self.submodels.held.keys() ^ set(self.names[name]), 0.0)

    def _step(
        self,
        sign: int,
        test: str,
        thresholds: dict[str, float],
        measure: Callable[[str, int], Statistic],
    ) -> bool:
        """Add (sign 1) or drop (sign -1) the term with the best margin, if any has one."""
        self.step += 1
        foreseen = {name: self.submodels.foresee(self.names[name]) for name in thresholds}
        found: dict[str, Statistic] = {}

        def margin(name: str, errors: float = 0) -> float:
            return sign * (found[name].value - thresholds[name]) + errors * found[name].error

        def in_reach(name: str) -> bool:
            best = max([0, *map(margin, found)])
            if sign > 0:
                return foreseen[name] > max(
                    _PROMISING * thresholds[name], _RIVAL * (thresholds[name] + best) * (best > 0)
                )
            # Once a term is sure to go, the rest wait for a later step, so each is refitted once.
            sure = any(margin(other, -_SURE) > 0 for other in found)
            return not sure and _PROMISING * foreseen[name] < thresholds[name]

        for name in sorted(thresholds, key=lambda n: sign * (thresholds[n] - foreseen[n])):
            # One Wald test brings the covariance, and with it all the others.
            if self.exhaustive or (test == "Wald" and found) or in_reach(name):
                found[name] = measure(name, 0)
                self.tick(1)
        for level in range(1, len(LEVELS) + 1):
            floor = max([0, *(margin(name, -_SURE) for name in found)])
            rivals = [name for name in found if margin(name, _SURE) >= floor]
            if not rivals or (floor > 0 and self._in_any_order(sign, rivals, thresholds, foreseen)):
                break
            if level < len(LEVELS):
                found |= {name: measure(name, level) for name in rivals}
            else:
                error = max(found[name].error for name in rivals)
                self.notes.append(
                    f"Step {self.step} was too close to call for {', '.join(rivals)}: within "
                    f"{_SURE * error:.2g} in -2 log-likelihood of a rival or of the threshold."
                )
        chosen = max((name for name in found if margin(name) > 0), key=margin, default=None)
        self._log(sign, test, thresholds, foreseen, found, chosen)
        if chosen is not None:
            self.submodels.move(self._toggled(chosen))
        return chosen is not None

    def _in_any_order(
        self, sign: int, rivals: list[str], thresholds: dict[str, float], foreseen: dict[str, float]
    ) -> bool:
        """Whether each rival would plainly still go in, or out, after all the others had."""

        def together(names: list[str]) -> float:
            return self.submodels.foresee([value for name in names for value in self.names[name]])

        def plain(name: str) -> bool:
            last = together(rivals) - together([other for other in rivals if other != name])
            share = min(last, foreseen[name]) if sign > 0 else max(last, foreseen[name])
            return sign * (share / thresholds[name] - 1) > 1 - _RIVAL

        return len(rivals) == 1 or all(map(plain, rivals))

    def _log(
        self,
        sign: int,
        test: str,
        thresholds: dict[str, float],
        foreseen: dict[str, float],
        found: dict[str, Statistic],
        chosen: str | None,
    ) -> None:
        from scipy.special import chdtrc

        words = (
            ("forward", "score", "added")
            if sign > 0
            else ("backward", "Wald from scores", "dropped")
        )
        for name in sorted(
            thresholds, key=lambda n: (n != chosen, n not in found, -sign * foreseen[n])
        ):
            value, error = found.get(name, (foreseen[name], math.nan))
            degrees = len(self.names[name])
            row = (self.step, words[0], name, test if name in found else words[1], value, degrees)
            rest = (
                chdtrc(degrees, max(value, 0)),
                thresholds[name],
                error,
                words[2] * (name == chosen),
            )
            self.rows.append(dict(zip(_COLUMNS, (*row, *rest), strict=True)))
