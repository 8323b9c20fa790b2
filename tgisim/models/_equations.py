"""Kinetics written as equations, in Python or in a study file."""

from collections.abc import Mapping
from typing import Any, final

import equinox as eqx
import jax.numpy as jnp
from jax import Array

from tgisim.base.errors import InputError, Problems, unknown
from tgisim.base.expressions import Expression
from tgisim.models._kinetics import AbstractKinetics, Params, State

Formulas = tuple[tuple[str, Expression], ...]
_INPUTS = ("t", "exposure")


@final
class Equations(AbstractKinetics):
    """A user's ODE system, as text.

    Parameters
    ----------
    parameters
        Each parameter's kind, such as ``{"baseline": "size", "growth": "rate"}``.
    initial
        Each state's value at time 0, from the parameters.
    derivatives
        Each state's rate of change, from the states, the parameters, the definitions, `t` (the
        time since the first dose) and `exposure`.
    definitions
        Named helper formulas, each of which may use those before it.
    size
        What a scan measures, from the states and parameters. By default, the state named "size".
    stiff
        Whether to use an implicit solver.
    """

    kinds: tuple[tuple[str, str], ...] = eqx.field(static=True)
    initial: Formulas = eqx.field(static=True)
    derivatives: Formulas = eqx.field(static=True)
    definitions: Formulas = eqx.field(static=True)
    output: Expression = eqx.field(static=True)
    stiff: bool = eqx.field(static=True)  # type: ignore[misc]

    def __init__(
        self,
        *,
        parameters: Mapping[str, str],
        initial: Mapping[str, str | float],
        derivatives: Mapping[str, str | float],
        definitions: Mapping[str, str | float] | None = None,
        size: str = "size",
        stiff: bool = False,
    ) -> None:
        problems, definitions = Problems(), definitions or {}
        names = [*_INPUTS, *parameters, *derivatives, *definitions]
        for name in dict.fromkeys(names):
            problems.require(
                names.count(name) == 1,
                f"The name {name!r} has two meanings. Parameters, states and definitions need "
                "names of their own, other than t and exposure.",
            )
        problems.require(parameters, "parameters: give at least one.")
        problems.require(derivatives, "derivatives: give at least one state.")
        for name in {**initial, **derivatives}:
            for table, given in (("initial", initial), ("derivatives", derivatives)):
                problems.require(name in given, f"{table}: the state {name!r} is missing.")

        def parse(place: str, text: object, known: list[str]) -> Any:
            with problems.collect(place):
                formula = Expression(str(text))
                if formula.has_text:
                    raise InputError(f"In {formula.text!r}: an equation cannot hold quoted text.")
                if strangers := [name for name in formula.names if name not in known]:
                    raise InputError(*(unknown("name", name, known) for name in strangers))
                return formula
            return None

        self.kinds, self.stiff = tuple(parameters.items()), stiff
        self.initial = tuple(
            (name, parse(f"initial.{name}", initial.get(name, 0), [*parameters]))
            for name in derivatives
        )
        first = len(names) - len(definitions)
        self.definitions = tuple(
            (name, parse(f"definitions.{name}", text, names[: first + index]))
            for index, (name, text) in enumerate(definitions.items())
        )
        self.derivatives = tuple(
            (name, parse(f"derivatives.{name}", text, names)) for name, text in derivatives.items()
        )
        self.output = parse("size", size, [*parameters, *derivatives])
        problems.raise_if_any()

    @property
    def parameters(self) -> dict[str, str]:  # type: ignore[override]
        return dict(self.kinds)

    def initial_state(self, params: Params) -> State:
        return tuple(_number(formula, params) for _, formula in self.initial)

    def vector_field(self, time: Array, state: State, params: Params, exposure: Array) -> State:
        variables = {**self._variables(state, params), "t": time, "exposure": exposure}
        for name, formula in self.definitions:
            variables[name] = _number(formula, variables)
        return tuple(_number(formula, variables) for _, formula in self.derivatives)

    def size(self, state: State, params: Params) -> Array:
        return _number(self.output, self._variables(state, params))

    def _variables(self, state: State, params: Params) -> dict[str, Array]:
        return {**params, **dict(zip((name for name, _ in self.initial), state, strict=True))}


def _number(formula: Expression, variables: Mapping[str, Array]) -> Array:
    dtype = next(iter(variables.values())).dtype
    return jnp.asarray(formula.evaluate(variables, jnp), dtype)
