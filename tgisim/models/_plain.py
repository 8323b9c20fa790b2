"""Models as plain dictionaries, in the layout of a study file's [model] table."""

import hashlib
import math
from typing import Any

import jax
import numpy as np

from tgisim.base.plain import plain
from tgisim.models._equations import Equations
from tgisim.models._families import FAMILIES
from tgisim.models._hazards import Hazard
from tgisim.models._kinetics import AbstractKinetics
from tgisim.models._library import KINETICS
from tgisim.models._model import Model
from tgisim.models._values import Value


@plain.register
def _value(value: Value) -> Any:
    number = "auto" if math.isnan(value.value) else value.value
    extras = {
        name: x
        for name, x in vars(value).items()
        if name != "value" and x is not None and x is not False
    }
    return {"value": number, **extras} if extras else number


@plain.register
def _hazard(hazard: Hazard) -> Any:
    names = {family: name for name, family in FAMILIES.items()}
    family = names.get(type(hazard.family), type(hazard.family).__qualname__)
    return plain({**vars(hazard), "family": family, "breaks": hazard.family.breaks})


@plain.register
def _equations(equations: Equations) -> Any:
    tables = {
        table: {name: formula.text for name, formula in getattr(equations, table)}
        for table in ("initial", "derivatives", "definitions")
    }
    return {
        "parameters": equations.parameters,
        **tables,
        "size": equations.output.text,
        "stiff": equations.stiff,
    }


@plain.register
def _kinetics(kinetics: AbstractKinetics) -> Any:
    for name, known in KINETICS.items():
        if type(kinetics) is known:
            return {"name": name, **vars(kinetics)} if vars(kinetics) else name
    return {"python": type(kinetics).__qualname__, "digest": _digest(kinetics)}


def _digest(kinetics: AbstractKinetics) -> str:
    """A fingerprint of what a user's class computes, so that an edited class is told apart."""

    def probe(params: Any, time: Any) -> Any:
        state = kinetics.initial_state(params)
        return kinetics.vector_field(time, state, params, time), kinetics.size(state, params)

    one = np.float32(1)
    program = jax.make_jaxpr(probe)(dict.fromkeys(kinetics.parameters, one), one)
    return hashlib.sha256(str(program).encode()).hexdigest()[:16]


@plain.register
def _model(model: Model) -> Any:
    content = model.arguments()
    content["correlations"] = {",".join(pair): value for pair, value in model.correlations.items()}
    content["errors" if "" not in model.errors else "error"] = content.pop("error")
    return plain(content)
