"""Whether a model's parts fit together."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from tgisim.base.errors import listing, unknown
from tgisim.models._metrics import metric_problems
from tgisim.models._values import range_problem

if TYPE_CHECKING:
    from tgisim.models._model import Model


def structure_problems(model: "Model") -> Iterator[str]:
    """The faults that no change of numbers could mend."""
    for pair in model.correlations:
        for name in pair:
            if name not in model.random_effects:
                yield f"correlations: {unknown('random effect', name, model.random_effects)}"
        if pair[::-1] in model.correlations:
            yield f"correlations: give {' and '.join(sorted(pair))} once, as two different names."
    for name in model.kinetics.parameters:
        if len({organ.parameters[name].distribution for organ in model.organs}) > 1:
            yield f"{name} must have the same distribution in every organ."
    for name, parameter in model.parameters.items():
        if parameter.box_cox is not None and parameter.sd is None:
            yield f"{name}: box_cox needs a random effect (sd)."
        for label in parameter.classes.keys() - model.classes.keys():
            yield f"{name}: {unknown('latent class', label, model.classes)}"
    yield from metric_problems(
        model.metrics, [] if model.organ_names else [*model.kinetics.parameters]
    )
    for name, parameter in model.tumour_parameters.items():
        if any(effect.covariate in dict(model.metrics) for effect in parameter.effects):
            yield f"{name}: only a hazard's effects can use a metric."
    if "reference" in model.classes:
        yield "classes: 'reference' is the class of all other patients, so it takes no share."
    if "" not in model.errors and set(model.errors) != set(model.organ_names):
        yield f"error: give one error for all organs, or one each for {model.organ_names}."
    if len({(e.log is None, e.quadrature, e.loq) for e in model.errors.values()}) > 1:
        yield "error: all organs need the same scale, quadrature and loq."
    links = model.possible_links
    for name, hazard in model.hazards.items():
        for link in hazard.links.keys() - set(links):
            yield f"hazards.{name}: {unknown('link', link, links)}"


def value_problems(model: "Model") -> Iterator[str]:
    """The numbers that are impossible, alone or together."""
    entries = model.entries()
    for entry in model.walk():
        first = entries[entry.name]
        if problem := range_problem(entry):
            yield problem
        if entry.value is first.value:
            continue
        if entry.value.shared is None or first.value.shared is None:
            yield f"Two parameters are called {entry.name}. Remove or rename one."
        elif repr(entry.value) != repr(first.value) or entry.domain != first.domain:
            yield f"The values shared as {entry.name} must be alike, and of the same kind."
    if sum(share.value for share in model.classes.values()) > 1:
        yield "classes: the shares add up to more than 1."
    if not model.correlations_possible():
        names = sorted({name for pair in model.correlations for name in pair})
        yield (
            f"The covariance of {listing(names, 20)} is not positive definite: no population "
            "has these correlations together. Check for a typing error, or make them smaller."
        )
