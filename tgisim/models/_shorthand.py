"""Models from a few words, as the command line takes them."""

import re
from collections.abc import Sequence

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.models._effects import Effect
from tgisim.models._error import ResidualError
from tgisim.models._hazards import Hazard
from tgisim.models._kinetics import AbstractKinetics
from tgisim.models._library import TIME_TO_GROWTH
from tgisim.models._model import Model
from tgisim.models._parameters import Parameter

_ERRORS = {
    "combined": ("additive", "proportional"),
    "additive": ("additive",),
    "proportional": ("proportional",),
    "log": ("log",),
}


def build_model(
    kinetics: str | AbstractKinetics,
    *,
    random: Sequence[str] | None = None,
    hazard: str | None = None,
    effects: Sequence[str] = (),
    links: Sequence[str] | None = None,
    metrics: Sequence[str] = (),
    error: str = "combined",
    loq: float | None = None,
    organs: Sequence[str] = (),
    breaks: Sequence[float] = (),
    correlations: Sequence[Sequence[str]] | str = (),
) -> Model:
    """A model to fit, with no starting values.

    Parameters
    ----------
    random
        The tumour parameters that get a random effect, such as "growth", or with organs
        "growth_liver" for one alone. By default, all.
    hazard
        The family of the hazard of death. Without it the model is of the tumour alone.
    effects
        Covariate effects as ``target:covariate``, such as "kill:arm", "death:ecog" or
        "death_shape:arm". With organs, "kill:arm" means each organ's own effect, and
        "kill_liver:arm" that organ's alone.
    links
        What the hazard depends on; see `Hazard`. By default the size, unless there are metrics.
    metrics
        Summaries of the curve that enter the survival model: "log_growth", "time_to_growth" and
        "size_ratio_TIME". They act on the baseline's scale if it has one, as in an accelerated
        failure time model.
    error
        "combined", "additive", "proportional" or "log".
    """
    if error not in _ERRORS:
        raise InputError(unknown("error model", error, _ERRORS))
    problems, kinetics = Problems(), Model(kinetics).kinetics
    problems.require(
        hazard is not None or not (metrics or links or len(breaks)),
        "Metrics, links and breaks need a hazard.",
    )
    metrics, organs, names = _several(metrics), _several(organs), list(kinetics.parameters)
    links = (() if metrics else ("size",)) if links is None else _several(links)
    targets = [*names, *(f"{name}_{organ}" for organ in organs for name in names)]
    random = names if random is None else _several(random)
    for name in random:
        problems.require(name in targets, f"random: {unknown('tumour parameter', name, targets)}")
    baseline = {} if hazard is None else Hazard(hazard, breaks=breaks).parameters
    targets += [] if hazard is None else ["death", *(f"death_{name}" for name in baseline)]
    chosen: dict[str, list[Effect]] = {}
    for text in _several(effects):
        target, _, covariate = (part.strip() for part in text.partition(":"))
        problems.require(covariate, f"Write the effect {text!r} as target:covariate.")
        hint = " Give a hazard too." if hazard is None and target.startswith("death") else ""
        problems.require(target in targets, unknown("target of an effect", target, targets) + hint)
        # "death:size" is the link's own name, so asking for it adds nothing.
        if target != "death" or covariate not in links:
            chosen.setdefault(target, []).append(Effect(covariate))
    formulas = {}
    for name in metrics:
        with problems.collect():
            formulas[name] = _metric(name, kinetics)
            chosen.setdefault("death_scale" if "scale" in baseline else "death", []).append(
                Effect(name)
            )
    problems.raise_if_any()

    def tumour(organ: str) -> dict[str, Parameter]:
        return {
            name: Parameter(
                sd="auto" if name in random or f"{name}_{organ}" in random else None,
                effects=chosen.get(name, []) + chosen.get(f"{name}_{organ}", []),
            )
            for name in names
        }

    hazards = {}
    if hazard is not None:
        hazards["death"] = Hazard(
            hazard,
            {name: Parameter(effects=chosen.get(f"death_{name}", ())) for name in baseline},
            effects=chosen.get("death", ()),
            links=dict.fromkeys(links, "auto"),
            breaks=breaks,
        )
    return Model(
        kinetics,
        None if organs else tumour(""),
        organs={organ: tumour(organ) for organ in organs},
        correlations=correlations,
        error=ResidualError(**dict.fromkeys(_ERRORS[error], "auto"), loq=loq),  # type: ignore[arg-type]
        hazards=hazards,
        metrics=formulas,
    )


def _several(words: Sequence[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(dict.fromkeys(words))


def _metric(name: str, kinetics: AbstractKinetics) -> str:
    known = {"log_growth": "log(growth)"}
    if type(kinetics) in TIME_TO_GROWTH:
        known["time_to_growth"] = TIME_TO_GROWTH[type(kinetics)]
    if match := re.fullmatch(r"size_ratio_(\d+\.?\d*)", name):
        return f"size_at({match[1]}) / size_at(0)"
    if name not in known:
        raise InputError(unknown("metric for these kinetics", name, [*known, "size_ratio_TIME"]))
    return known[name]
