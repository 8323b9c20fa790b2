"""The terms that a search may add to a model: effects of covariates, links and correlations."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, listing, unknown
from tgisim.base.expressions import Expression
from tgisim.data import TrialData, column_labels, column_numbers, evaluate_column, find_column
from tgisim.diagnostics._screening import typed
from tgisim.fitting import covariate_table
from tgisim.models import Effect, Hazard, Model, Parameter

Candidate = str | tuple[str, Effect]
_MOST_TERMS = 400


class Term(NamedTuple):
    """One thing to keep or drop. An effect of a categorical covariate has a value for each level."""

    target: str
    source: str
    """A covariate, a link, or the other random effect of a correlation."""
    kind: str
    """"effect", "link" or "correlation"."""
    effect: Effect | None = None
    """The effect as the user gave it, if they did."""

    @property
    def name(self) -> str:
        """The name of its parameter."""
        pair = self.kind == "correlation"
        return f"corr_{self.target}_{self.source}" if pair else f"{self.target}:{self.source}"

    def parameters(self, model: Model) -> list[str]:
        """The names of its values in a model; none if the model lacks it."""
        return [n for n in model.values if n == self.name or n.startswith(f"{self.name}=")]


def terms_of(model: Model, candidates: Sequence[Candidate]) -> list[Term]:
    """The terms that the user's words stand for."""
    problems = Problems()
    terms: dict[str, Term] = {}
    for candidate in [candidates] if isinstance(candidates, str) else candidates:
        with problems.collect():
            terms |= {term.name: term for term in _expand(model, candidate)}
    problems.raise_if_any()
    if not 0 < len(terms) <= _MOST_TERMS:
        raise InputError(f"Give 1 to {_MOST_TERMS} candidate terms, not {len(terms):,}.")
    return list(terms.values())


def _expand(model: Model, candidate: Candidate) -> Iterator[Term]:
    effect: Effect | None = None
    if not isinstance(candidate, str):
        owner, effect = candidate
        candidate = f"{owner}:{effect.covariate}"
    pairs = [
        Term(b, a, "correlation") if (b, a) in model.correlations else Term(a, b, "correlation")
        for a, b in itertools.combinations(model.random_effects, 2)
    ]
    if candidate == "correlations":
        kinds = {n + o.suffix: n for o in model.organs for n in o.parameters}
        yield from (t for t in pairs if not model.organ_names or kinds[t.target] == kinds[t.source])
        return
    if named := [t for t in pairs if candidate in (t.name, f"corr_{t.source}_{t.target}")]:
        yield from named
        return
    target, colon, source = (part.strip() for part in candidate.partition(":"))
    known = [*model.parameters, *model.hazards]
    if not colon:
        targets, source = [*model.random_effects, *model.hazards], target
        # Nothing that is given after time 0 can change the baseline.
        targets = [t for t in targets if source != "arm" or not t.startswith("baseline")]
    elif target in model.kinetics.parameters:
        targets = [target + organ.suffix for organ in model.organs]
    elif target in known:
        targets = [target]
    else:
        raise InputError(unknown("target of an effect", target, known))
    if not source:
        raise InputError(f"Write the candidate {candidate!r} as covariate or target:covariate.")
    for each in targets:
        linked = colon and each in model.hazards and source in model.possible_links
        yield Term(each, source, "link" if linked else "effect", effect)


def covariates_of(model: Model, terms: Sequence[Term]) -> list[str]:
    """The columns and expressions that the terms read from the table of patients."""
    sources = (term.source for term in terms if term.kind == "effect")
    return [s for s in dict.fromkeys(sources) if s != "class" and s not in dict(model.metrics)]


def completed(
    model: Model, data: TrialData, covariates: list[str], impute: bool
) -> tuple[TrialData, list[str]]:
    """The trial with every covariate known, and a note on each imputation."""
    table, problems, notes, filled = covariate_table(model, data), Problems(), [], {}
    for text in covariates:
        with problems.collect():
            missing = evaluate_column(table, text).isna()
            if missing.any() and not impute:
                raise InputError(
                    f"{text} is missing for patient {listing(table.index[missing])}. Fill it in, or "
                    "ask for the median or commonest level with --impute (impute=True)."
                )
            for name in [text] if find_column(table, text) else Expression(text).names:
                column = typed(table[find_column(table, name)])
                problems.require(
                    not _is_outcome(table, str(column.name)),
                    f"{name} is an outcome. A candidate must be known at the baseline.",
                )
                if 0 < (count := column.isna().sum()) < len(column):
                    many = column.dtype == float and column.nunique() > 2
                    fill = column.median() if many else column.mode().iloc[0]
                    filled[str(column.name)] = column.fillna(fill)
                    table = table.assign(**filled)
                    notes.append(f"{name} was missing for {count:,} patients, and set to {fill}.")
            problems.require(
                len(set(column_labels(table, text))) > 1, f"{text} is the same for every patient."
            )
    problems.raise_if_any()
    return dataclasses.replace(data, patients=data.patients.assign(**filled)), notes


def _is_outcome(table: pd.DataFrame, name: str) -> bool:
    """Whether a column is the time or the flag of an event, or of loss to follow-up."""
    stem = re.sub("(time|event)$", "", name)
    paired = name != stem and all(find_column(table, stem + part) for part in ("time", "event"))
    return paired or name in ("lost", "new_lesion_time", "new_therapy_time")


def with_terms(
    model: Model, table: pd.DataFrame, add: Sequence[Term], drop: Sequence[Term], form: str
) -> Model:
    """The model with some terms added, without values, and others dropped."""
    add, dropped = [t for t in add if not t.parameters(model)], {term.name for term in drop}

    def effects(target: str, present: Sequence[Effect], scale: object = None) -> list[Effect]:
        own = (t for t in add if t.target == target and t.kind == "effect")
        shape = "log-linear" if scale == "normal" else form
        new = [t.effect or _effect(model, table, t, shape) for t in own]
        return [*(e for e in present if f"{target}:{e.covariate}" not in dropped), *new]

    def parameter(target: str, old: Parameter) -> Parameter:
        return Parameter(**{**vars(old), "effects": effects(target, old.effects, old.distribution)})

    def hazard(name: str, old: Hazard) -> Hazard:
        links = {link: v for link, v in old.links.items() if f"{name}:{link}" not in dropped}
        new = [t.source for t in add if t.target == name and t.kind == "link"]
        return Hazard(
            old.family,
            {part: parameter(f"{name}_{part}", p) for part, p in old.parameters.items()},
            effects=effects(name, old.effects),
            links={**links, **dict.fromkeys(new, "auto")},
        )

    organs = {
        organ.name: {n: parameter(n + organ.suffix, p) for n, p in organ.parameters.items()}
        for organ in model.organs
    }
    kept = {p: v for p, v in model.correlations.items() if f"corr_{p[0]}_{p[1]}" not in dropped}
    return model.replace(
        **({"organs": organs} if model.organ_names else {"parameters": organs[""]}),
        hazards={name: hazard(name, old) for name, old in model.hazards.items()},
        correlations=kept | {t[:2]: "auto" for t in add if t.kind == "correlation"},
    )


def _effect(model: Model, table: pd.DataFrame, term: Term, form: str) -> Effect:
    """A number with more than two values is centred, on its mean or for a power on its median."""
    name = term.source
    if name == "arm" or name in model.levels or not covariates_of(model, [term]):
        return Effect(name)
    column = typed(evaluate_column(table, name))
    if column.dtype != float:
        return Effect(name)
    x = column_numbers(table, name)
    if np.isin(x, (0, 1)).all():
        return Effect(name)
    if form == "power" and (x > 0).all() and column.nunique() > 2:
        return Effect(name, form="power", centre=float(np.median(x)))
    return Effect(name, centre=float(f"{x.mean():.4g}"))
