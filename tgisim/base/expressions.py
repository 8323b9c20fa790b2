"""The one expression language: eligibility rules, strata, derived covariates and equations.

Text is parsed by `ast` and only listed node types are interpreted. Nothing is ever executed.
"""

import ast
import functools
import keyword
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, final

from tgisim.base.errors import InputError, unknown

MAX_LENGTH = 4000
MAX_DEPTH = 100

_FUNCTIONS = {
    "exp": ("exp", 1),
    "expm1": ("expm1", 1),
    "log": ("log", 1),
    "log1p": ("log1p", 1),
    "log10": ("log10", 1),
    "sqrt": ("sqrt", 1),
    "abs": ("abs", 1),
    "tanh": ("tanh", 1),
    "sin": ("sin", 1),
    "cos": ("cos", 1),
    "floor": ("floor", 1),
    "min": ("minimum", 2),
    "max": ("maximum", 2),
    "where": ("where", 3),
}
_ARITHMETIC = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_SYNTAX_WORDS = {"and", "or", "not", "in", "if", "else", "True", "False"}
_TOKEN = re.compile(r"""("[^"]*"|'[^']*')|`([^`]+)`|(\^)|(\b[^\W\d]\w*)|(\s+)""")


@final
@dataclass(frozen=True)
class Expression:
    """A parsed formula, such as ``pdl1_ic >= 25 and site in ("liver", "lung")``.

    It has arithmetic (``^`` is a power), comparisons, ``and``, ``or``, ``not``, ``in``,
    ``a if test else b`` and a few functions. Backticks quote a name with odd characters.
    """

    text: str
    names: tuple[str, ...] = field(init=False, compare=False, repr=False)
    _tree: ast.expr = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        tree = _parse(self.text)
        object.__setattr__(self, "names", tuple(dict.fromkeys(self._check(tree, 0))))
        object.__setattr__(self, "_tree", tree)

    def evaluate(self, variables: Mapping[str, Any], xp: Any) -> Any:
        """The value for arrays of `variables`, computed by `xp`: `numpy` or `jax.numpy`."""
        return _evaluate(self._tree, variables, xp)

    def _check(self, node: ast.expr, depth: int) -> Iterator[str]:
        if depth > MAX_DEPTH:
            raise InputError(f"An expression may nest {MAX_DEPTH} deep at most. Split it up.")
        children: list[ast.expr] = []
        match node:
            case ast.Name(id=name):
                yield name
            case ast.Constant(value=str()):
                pass
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e300:
                pass
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                children = [node.left, node.right]
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Not()):
                children = [node.operand]
            case ast.BoolOp():
                children = node.values
            case ast.IfExp():
                children = [node.test, node.body, node.orelse]
            case ast.Compare(
                ops=[ast.In() | ast.NotIn()], comparators=[ast.Tuple(elts=e) | ast.List(elts=e)]
            ) if e:
                children = [node.left, *e]
            case ast.Compare() if all(type(op) in _COMPARISONS for op in node.ops):
                children = [node.left, *node.comparators]
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                if name not in _FUNCTIONS:
                    raise InputError(f"In {self.text!r}: {unknown('function', name, _FUNCTIONS)}")
                if len(node.args) != _FUNCTIONS[name][1]:
                    count = _FUNCTIONS[name][1]
                    raise InputError(f"In {self.text!r}: {name}() takes {count} argument(s).")
                children = node.args
            case _:
                raise InputError(
                    f"In {self.text!r}: {ast.unparse(node)!r} is not allowed. Use numbers, names, "
                    "+ - * / ^, comparisons, and, or, not, in (...), and the listed functions."
                )
        for child in children:
            yield from self._check(child, depth + 1)


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise InputError(f"An expression may have {MAX_LENGTH:,} characters at most. Split it up.")
    aliases: dict[str, str] = {}

    def rewrite(match: re.Match[str]) -> str:
        literal, quoted, caret, word, _ = match.groups()
        if quoted or (word and keyword.iskeyword(word) and word not in _SYNTAX_WORDS):
            alias = f"_name_{len(aliases)}_"
            aliases[alias] = quoted or word
            return alias
        return literal or word or ("**" if caret else " ")

    source = _TOKEN.sub(rewrite, text).strip()
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        offset = getattr(error, "offset", None)
        place = f"near {source[offset - 1 :][:20]!r}" if offset else "at its end"
        hint = " Write == to compare." if re.search(r"(?<![=<>!])=(?!=)", source) else ""
        raise InputError(f"Cannot read the expression {text[:200]!r}, {place}.{hint}") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = aliases.get(node.id, node.id)
    return tree


def _evaluate(node: ast.expr, variables: Mapping[str, Any], xp: Any) -> Any:
    def value(child: ast.expr) -> Any:
        return _evaluate(child, variables, xp)

    def number(child: ast.expr) -> Any:
        return value(child) * 1.0

    match node:
        case ast.Name(id=name):
            return variables[name]
        case ast.Constant(value=int() | float() as constant):
            return float(constant)
        case ast.Constant(value=text):
            return text
        case ast.BinOp(op=ast.Pow(), right=ast.Constant(value=int(power))) if power <= 64:
            return xp.asarray(number(node.left)) ** power  # Whole powers become multiplications.
        case ast.BinOp():
            return getattr(xp, _ARITHMETIC[type(node.op)])(number(node.left), number(node.right))
        case ast.UnaryOp(op=ast.Not()):
            return xp.logical_not(value(node.operand))
        case ast.UnaryOp():
            return number(node.operand) * (-1.0 if isinstance(node.op, ast.USub) else 1.0)
        case ast.BoolOp():
            join = xp.logical_and if isinstance(node.op, ast.And) else xp.logical_or
            return functools.reduce(join, map(value, node.values))
        case ast.IfExp():
            return xp.where(value(node.test), value(node.body), value(node.orelse))
        case ast.Compare(comparators=[ast.Tuple(elts=items) | ast.List(elts=items)]):
            left = value(node.left)
            found = functools.reduce(xp.logical_or, (left == value(item) for item in items))
            return found if isinstance(node.ops[0], ast.In) else xp.logical_not(found)
        case ast.Compare():
            sides = [value(side) for side in (node.left, *node.comparators)]
            tests = (_COMPARISONS[type(op)](*sides[i : i + 2]) for i, op in enumerate(node.ops))
            return functools.reduce(xp.logical_and, tests)
        case ast.Call(func=ast.Name(id=name)):
            return getattr(xp, _FUNCTIONS[name][0])(*map(value, node.args))
    raise AssertionError("_check lets no other node through")
