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
_ALIAS = "_name_"
_ALIASES = re.compile(rf"{_ALIAS}\d+_")
_SYNTAX_WORDS = {"and", "or", "not", "in", "if", "else", "True", "False"}
_TOKEN = re.compile(r"""("[^"]*"|'[^']*')|`([^`]+)`|(\^)|(\b[^\W\d]\w*)|(\s+)|#""")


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

    @property
    def has_text(self) -> bool:
        """Whether it holds quoted text, which only a column of labels can be compared with."""
        constants = (node for node in ast.walk(self._tree) if isinstance(node, ast.Constant))
        return any(isinstance(node.value, str) for node in constants)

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
                    f"In {self.text!r}: {_quoted(node)} is not allowed. Use numbers, names, "
                    "+ - * / ^, comparisons, and, or, not, in (...), and the listed functions."
                )
        for child in children:
            yield from self._check(child, depth + 1)


def _quoted(node: ast.expr) -> str:
    try:
        return repr(ast.unparse(node)[:200])
    except (RecursionError, ValueError):  # It is too deep, or too long a number, to be written.
        return "a part"


def _needs_alias(word: str) -> bool:
    """Whether Python would misread a name. It rewrites some letters, such as the µ of µg."""
    reserved = keyword.iskeyword(word) and word not in _SYNTAX_WORDS
    return reserved or not word.isascii() or word.startswith(_ALIAS)


def _parse(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise InputError(f"An expression may have {MAX_LENGTH:,} characters at most. Split it up.")
    aliases: dict[str, str] = {}

    def rewrite(match: re.Match[str]) -> str:
        literal, quoted, caret, word, _ = match.groups()
        if match[0] == "#":  # Python would drop the rest as a comment.
            raise InputError(f"In {text[:200]!r}: put a name that has a # in backticks.")
        if literal:
            return repr(literal[1:-1])  # A backslash is an ordinary character.
        if quoted or (word and _needs_alias(word)):
            alias = f"{_ALIAS}{len(aliases)}_"
            aliases[alias] = quoted or word
            return alias
        return word or ("**" if caret else " ")

    source = _TOKEN.sub(rewrite, text).strip()
    try:
        tree = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        offset = getattr(error, "offset", None)
        rest = _ALIASES.sub(lambda match: aliases.get(match[0], ""), source[(offset or 1) - 1 :])
        place = f"near {rest[:20]!r}" if offset else "at its end"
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
            # NumPy would give a function of true or false in 16-bit floats.
            arguments = map(value if name == "where" else number, node.args)
            return getattr(xp, _FUNCTIONS[name][0])(*arguments)
    raise AssertionError("_check lets no other node through")
