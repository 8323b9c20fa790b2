"""The errors and warnings that users see."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import final

_EXAMPLES = 5


@final
class InputError(ValueError):
    """Bad input. The message lists every problem found, where it is, and what to do."""

    def __init__(self, *problems: str) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        ValueError.__init__(self, *self.problems)

    def __str__(self) -> str:
        if len(self.problems) == 1:
            return self.problems[0]
        return "\n  - ".join([f"{len(self.problems)} problems:", *self.problems])


@final
class ResultWarning(UserWarning):
    """A result came back, but part of it is missing or cannot be relied on."""


@final
class Problems:
    """Collects problems, so that users can mend them all in one go."""

    def __init__(self) -> None:
        self._found: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, problem: str) -> None:
        """Note a problem."""
        self._found.append(problem)

    def require(self, condition: object, problem: str) -> None:
        """Note a problem unless the condition holds."""
        if not condition:
            self.add(problem)

    @contextmanager
    def collect(self, place: str = "") -> Iterator[None]:
        """Note the problems of an `InputError` raised inside, and carry on after the block."""
        try:
            yield
        except InputError as error:
            self._found += [f"{place}: {p}" if place else p for p in error.problems]

    def raise_if_any(self) -> None:
        """Raise one `InputError` with everything noted."""
        if self._found:
            raise InputError(*self._found)


def listing(items: Iterable[object], limit: int = _EXAMPLES) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def unknown(kind: str, name: object, known: Iterable[object]) -> str:
    """A message for a name that is not one of the known ones."""
    names = [str(item) for item in known]
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    choices = f"Choose from: {listing(names, 30)}." if names else "There are none to choose from."
    return f"Unknown {kind} {name!r}. {hint}{choices}"
