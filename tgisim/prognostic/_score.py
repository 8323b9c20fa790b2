"""A frozen score: all that is needed to score new patients, and its JSON form."""

import math
import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, final

import numpy as np
import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError, Problems, ResultWarning, listing, unknown
from tgisim.base.plain import plain
from tgisim.data import as_labels, as_numbers, find_column, rows_named
from tgisim.io import read_json, write_json
from tgisim.models import Effect
from tgisim.prognostic._columns import evaluate_term, named_column, sources
from tgisim.prognostic._logistic import expit
from tgisim.prognostic._sample import Data, finite_numbers, patient_table

SCORE_FORMAT = 1
ON_THE_CUT = 1e-9
# A value this far out would alone make the hazard or odds 20 times anything that was seen.
_MOST_EXCESS = 3.0
FOR_RESEARCH = "For research only. This score is not validated for decisions about patients."
Missing = Literal["refuse", "impute"]


@final
@dataclass(frozen=True)
class Predictor:
    """A column that a score reads.

    Attributes
    ----------
    levels
        The only values allowed, as labels. Without them it is any number within the limits.
    span
        The range that the score was developed on.
    limits
        Beyond these, a value is taken to be in another unit.
    """

    name: str
    label: str = ""
    unit: str = ""
    levels: tuple[str, ...] = ()
    span: tuple[float, ...] = ()
    limits: tuple[float, ...] = ()

    @property
    def title(self) -> str:
        """The label with the unit."""
        return (self.label or self.name) + (f" ({self.unit})" if self.unit else "")

    def read(self, table: pd.DataFrame, strict: bool) -> pd.Series:
        """The checked column. Limits hold for every patient if `strict`, and else for the median."""
        column = table[named_column(table, self.name)]
        if self.levels:
            labels = as_labels(column)
            if set(self.levels) == {"0", "1"}:
                labels = labels.map(lambda x: {"true": "1", "false": "0"}.get(str(x).lower(), x))
            _require_levels(labels.rename(self.name), self.levels)
            numbers = pd.to_numeric(pd.Series(self.levels), errors="coerce")
            if as_labels(numbers).tolist() == list(self.levels):
                return as_numbers(labels)
            return labels.astype(pd.CategoricalDtype(self.levels))
        values = as_numbers(column)
        low, high = self.limits or (-math.inf, math.inf)
        beyond = (values < low) | (values > high)
        if beyond.any() and (strict or not low <= values.median() <= high):
            expected = f"must be in {self.unit}, " if self.unit else "must be "
            raise InputError(
                f"{self.name} {expected}from {low:g} to {high:g}, but is "
                f"{listing(f'{x:g}' for x in values[beyond].unique())} for "
                f"{rows_named(values, beyond)}. Check its unit."
            )
        return values


@final
@dataclass(frozen=True)
class Term:
    """A column or expression, with one coefficient, or with one for each of its `levels`.

    `fill` stands in for a missing value: the training set's median or commonest level.
    """

    expression: str
    coefficients: tuple[float, ...]
    levels: tuple[str, ...] = ()
    fill: float | str | None = None
    span: tuple[float, ...] = ()

    def contribution(self, values: pd.Series) -> np.ndarray:
        """What these values add to the score."""
        if not self.levels:
            numbers = as_numbers(values).to_numpy()
            excess = (
                numbers - np.clip(numbers, self.span[0], self.span[1]) if self.span else 0 * numbers
            )
            if (wild := np.abs(self.coefficients[0] * excess) > _MOST_EXCESS).any():
                raise InputError(
                    f"{self.expression} is {listing(f'{x:g}' for x in numbers[wild])} for "
                    f"{rows_named(values, wild)}, far outside the {self.span[0]:g} to "
                    f"{self.span[1]:g} that the score was developed on. Check its unit."
                )
            return self.coefficients[0] * numbers
        labels = as_labels(values)
        _require_levels(labels, self.levels)
        return labels.map(dict(zip(self.levels, self.coefficients, strict=True))).to_numpy(float)


@final
@dataclass(frozen=True)
class Baseline:
    """The cumulative hazard at a score of `centre`, known up to `end`: steps, or a Weibull curve."""

    end: float
    centre: float = 0.0
    times: tuple[float, ...] = ()
    hazards: tuple[float, ...] = ()
    weibull: tuple[float, ...] = ()
    """Scale and shape."""

    def at(self, time: Any) -> Any:
        """The cumulative hazard at some times."""
        if self.weibull:
            return (np.asarray(time) / self.weibull[0]) ** self.weibull[1]
        return np.append(0, self.hazards)[np.searchsorted(self.times, time, side="right")]

    def median(self, score: np.ndarray) -> np.ndarray:
        """Median survival; infinite if it is not reached by the end."""
        level = math.log(2) * np.exp(self.centre - score)
        if self.weibull:
            time = self.weibull[0] * level ** (1 / self.weibull[1])
        else:
            time = np.append(self.times, np.inf)[np.searchsorted(self.hazards, level)]
        return np.where(time <= self.end, time, np.inf)


@final
@dataclass(frozen=True, kw_only=True, repr=False)
class Score(AbstractShown):
    """A prognostic score: `intercept` plus its terms, with higher meaning more risk.

    With a `baseline` it is a log relative hazard, and otherwise the log odds of `outcome`.

    Attributes
    ----------
    cuts
        The scores at which each next risk group begins.
    thresholds
        The training set's Youden cutoff at each of the `horizons`, or the one of a binary outcome.
    outcome, time, event
        The columns in which `validate` looks for outcomes.
    """

    title: str
    inputs: tuple[Predictor, ...]
    terms: tuple[Term, ...]
    intercept: float = 0.0
    baseline: Baseline | None = None
    time_unit: str | None = None
    horizons: tuple[float, ...] = ()
    cuts: tuple[float, ...] = ()
    thresholds: tuple[float, ...] = ()
    outcome: str | None = None
    time: str = "time"
    event: str = "event"
    strict_limits: bool = False
    points_per_unit: float | None = None
    notes: tuple[str, ...] = ()

    def _parts(self) -> Parts:
        cuts = ", ".join(f"{cut:.4g}" for cut in self.cuts) or "none"
        return [self.title, self.to_frame(), f"Cut points: {cuts}", *self.notes]

    @property
    def groups(self) -> tuple[str, ...]:
        """The risk groups' names, from the lowest."""
        names = {0: ("all",), 1: ("low", "high"), 2: ("low", "intermediate", "high")}
        count = len(self.cuts)
        return names.get(count) or tuple(f"group {n + 1}" for n in range(count + 1))

    @property
    def expression(self) -> str:
        """The score as a formula of columns, for a study file. Unlike `assign`, it checks nothing."""
        parts, columns = [repr(self.intercept)], {each.name for each in self.inputs}
        for term in self.terms:
            source = (
                f"`{term.expression}`" if term.expression in columns else f"({term.expression})"
            )
            for level, value in zip(term.levels or [""], term.coefficients, strict=True):
                number = pd.to_numeric(pd.Series(term.levels), errors="coerce").notna().all()
                test = f"({source} == {level if number else repr(level)})" if level else source
                parts += [f"{value!r} * {test}"] * (value != 0)
        return " + ".join(parts)

    def to_frame(self) -> pd.DataFrame:
        """`term` and `coefficient`. A reference level has 0."""
        rows = [("(intercept)", self.intercept)] * (self.baseline is None)
        for term in self.terms:
            names = [f"{term.expression}={level}" for level in term.levels] or [term.expression]
            rows += zip(names, term.coefficients, strict=True)
        return pd.DataFrame(rows, columns=["term", "coefficient"])

    def reads(self, term: Term) -> dict[str, Predictor]:
        """A term's inputs, by the names that its expression uses."""
        by_name = {each.name: each for each in self.inputs}
        columns = pd.DataFrame(columns=list(by_name))
        return {name: by_name[found] for name, found in sources(columns, term.expression).items()}

    def term_values(
        self, table: pd.DataFrame, missing: Missing
    ) -> tuple[list[pd.Series], pd.DataFrame]:
        """Each term's checked values, and for each patient `imputed` and `extrapolated`."""
        if missing not in ("refuse", "impute"):
            raise InputError(unknown("choice for missing values", missing, ["refuse", "impute"]))
        problems, columns = Problems(), {}
        imputed, extrapolated = np.zeros((2, len(table)), bool)
        for each in self.inputs:
            with problems.collect():
                columns[each.name] = column = each.read(table, self.strict_limits)
                if each.span:
                    extrapolated |= ((column < each.span[0]) | (column > each.span[1])).to_numpy()
        problems.raise_if_any()
        checked, values = pd.DataFrame(columns, table.index), []
        for term in self.terms:
            with problems.collect():
                column = evaluate_term(checked, term.expression).astype(object)
                absent, can_fill = column.isna().to_numpy(), term.fill is not None
                if absent.any() and not (missing == "impute" and can_fill):
                    raise InputError(
                        f"{term.expression} is missing for {rows_named(column, absent)}. Fill it in"
                        f"{', ask for imputation,' if can_fill else ''} or leave those patients out."
                    )
                imputed |= absent
                values.append(column.mask(absent, term.fill).infer_objects())
        problems.raise_if_any()
        return values, pd.DataFrame({"imputed": imputed, "extrapolated": extrapolated}, table.index)

    def predict(
        self, data: Data, *, horizons: Any = None, missing: Missing = "refuse"
    ) -> pd.DataFrame:
        """Each patient's `score` and `group`, with `risk`, or `survival_TIME` and `median`.

        `imputed` and `extrapolated` mark patients with a missing value, or with one outside the
        range that the score was developed on.
        """
        table = patient_table(data)[0]
        values, flags = self.term_values(table, missing)
        score = np.full(len(table), self.intercept)
        for term, column in zip(self.terms, values, strict=True):
            score = score + term.contribution(column)
        group = np.searchsorted(self.cuts, score + ON_THE_CUT, side="right")
        columns = {"score": score, "group": pd.Categorical.from_codes(group, self.groups, True)}
        if self.baseline is None:
            columns["risk"] = self.risk(score)
        else:
            for time in self.horizons if horizons is None else finite_numbers(horizons, "horizons"):
                columns[f"survival_{time:g}"] = 1 - self.risk(score, time)
            columns["median"] = self.baseline.median(score)
        return pd.DataFrame({**columns, **{n: flags[n].to_numpy() for n in flags}}, table.index)

    def risk(self, score: np.ndarray, horizon: float = math.nan) -> np.ndarray:
        """The chance of the outcome, or of an event by the horizon."""
        if self.baseline is None:
            return expit(score)
        if not 0 <= horizon <= self.baseline.end:
            raise InputError(
                f"The horizon of {horizon:g} {self.time_unit}s is beyond follow-up: this score's "
                f"baseline is known from 0 to {self.baseline.end:g}."
            )
        return -np.expm1(-self.baseline.at(horizon) * np.exp(score - self.baseline.centre))

    def assign(
        self, table: pd.DataFrame, name: str = "score", *, missing: Missing = "refuse"
    ) -> pd.DataFrame:
        """A copy of a pool with the columns NAME and NAME_group, for a `Design` to use."""
        names = [name, f"{name}_group"]
        if taken := [each for each in names if find_column(table, each) is not None]:
            raise InputError(f"The table already has {listing(taken)}. Choose another name.")
        read = [named_column(table, each.name) for each in self.inputs]
        found = self.predict(table[read], horizons=(), missing=missing)
        if count := found["extrapolated"].sum():
            text = f"Patients outside the range that the score was developed on: {count:,}."
            warnings.warn(text, ResultWarning, stacklevel=2)
        return table.assign(**{name: found["score"].to_numpy(), names[1]: found["group"].array})

    def effect(self, name: str = "score") -> Effect:
        """The column from `assign` as a hazard's effect, which is 1 at the baseline's centre."""
        if self.baseline is None:
            raise InputError(
                "A score of a binary outcome is a log odds, and no effect on a hazard."
            )
        return Effect(name, 1.0, centre=self.baseline.centre)

    def to_dict(self) -> dict[str, Any]:
        """The content of `score.json`."""
        return {"format": SCORE_FORMAT, "kind": "score", **plain(self)}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the score as a JSON file, which `load_score` reads."""
        write_json(Path(path), self.to_dict())


def read_score(path: Path) -> Score:
    """Undo `Score.save`."""
    content = read_json(path, kind="score", newest=SCORE_FORMAT)

    def build(kind: Any, fields: Mapping[str, Any]) -> Any:
        return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})

    try:
        fields = {name: value for name, value in content.items() if name not in ("format", "kind")}
        fields["inputs"] = [build(Predictor, each) for each in fields["inputs"]]
        fields["terms"] = [build(Term, each) for each in fields["terms"]]
        if "baseline" in fields:
            fields["baseline"] = build(Baseline, fields["baseline"])
        score = build(Score, fields)
        numbers = [*score.to_frame()["coefficient"], score.intercept, *score.cuts, *score.horizons]
        if score.baseline is not None:
            numbers += [*score.baseline.at([*score.baseline.times, score.baseline.end])]
            numbers += [score.baseline.centre]
        if all(map(math.isfinite, numbers)) and list(score.cuts) == sorted(score.cuts):
            return score
    except (KeyError, TypeError, ValueError, AttributeError, IndexError):
        pass
    raise InputError(f"{path} is damaged, or is not a score that tgisim saved.")


def _require_levels(labels: pd.Series, levels: tuple[str, ...]) -> None:
    unseen = labels.notna() & ~labels.isin(levels)
    if unseen.any():
        raise InputError(
            f"{labels.name} has the unseen level {listing(map(repr, labels[unseen].unique()))} for "
            f"{rows_named(labels, unseen)}. The score knows {listing(levels, 20)}. Recode it."
        )
