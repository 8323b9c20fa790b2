"""A score as one HTML file that works offline."""

import json
from importlib import resources
from typing import Any, final

from tgisim.base.expressions import Expression
from tgisim.prognostic._axes import Layout
from tgisim.prognostic._score import ON_THE_CUT, Score


@final
class _Traced:
    """A value that records what is done to it, as ``[operation, *arguments]`` for the page."""

    def __init__(self, operation: str, *arguments: Any) -> None:
        self.tree = [operation, *(_tree(argument) for argument in arguments)]

    def __mul__(self, other: Any) -> "_Traced":
        return _Traced("multiply", self, other)

    def __pow__(self, other: Any) -> "_Traced":
        return _Traced("power", self, other)

    def __lt__(self, other: Any) -> "_Traced":
        return _Traced("less", self, other)

    def __le__(self, other: Any) -> "_Traced":
        return _Traced("less_equal", self, other)

    def __gt__(self, other: Any) -> "_Traced":
        return _Traced("less", other, self)

    def __ge__(self, other: Any) -> "_Traced":
        return _Traced("less_equal", other, self)

    def __eq__(self, other: Any) -> Any:
        return _Traced("equal", self, other)

    def __ne__(self, other: Any) -> Any:
        return _Traced("logical_not", self == other)


@final
class _Tracer:
    """Stands in for NumPy while an expression is evaluated."""

    def __getattr__(self, name: str) -> Any:
        return lambda *arguments: _Traced(name, *arguments)


def _tree(value: Any) -> Any:
    return value.tree if isinstance(value, _Traced) else value


def calculator_page(score: Score, layout: Layout) -> str:
    """The page. It holds the score as data, so no user's text is ever markup or script."""
    formulas = []
    for term in score.terms:
        inputs = {name: _Traced("input", each.name) for name, each in score.reads(term).items()}
        own = inputs.get(term.expression)
        formulas.append(_tree(own or Expression(term.expression).evaluate(inputs, _Tracer())))
    content = {
        **score.to_dict(),
        "formulas": formulas,
        "groups": score.groups,
        "on_the_cut": ON_THE_CUT,
        "points": {"per_unit": layout.points_per_unit, "lowest": layout.lowest},
    }
    page = resources.files("tgisim.prognostic").joinpath("calculator.html").read_text("utf-8")
    return page.replace("{{ score }}", json.dumps(content).replace("<", "\\u003c"))
