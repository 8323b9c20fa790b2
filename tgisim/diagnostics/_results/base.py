"""What all results of this package have in common."""

import abc
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError, unknown
from tgisim.base.version import __version__
from tgisim.fitting import Fit
from tgisim.io import claim_folder, write_csv, write_json

RESULT_FORMAT = 1
Tables = list[Any]


def chosen_plot(kind: str, figures: Mapping[str, Callable[[], Any]]) -> Any:
    """Draw the figure of this kind."""
    if kind not in figures:
        raise InputError(unknown("plot", kind, figures))
    return figures[kind]()


class AbstractResult(AbstractShown):
    """A few tables, and the sentences that sum them up."""

    MARKER: ClassVar[str]
    """The JSON file by which a folder is known to hold this kind of result."""
    FILES: ClassVar[tuple[str, ...]]

    @property
    @abc.abstractmethod
    def answer(self) -> list[str]:
        """The result in a few sentences."""

    @abc.abstractmethod
    def tables(self) -> Tables:
        """A table, None or a fit for each of `FILES`, the main table first."""

    @abc.abstractmethod
    def record(self) -> Mapping[str, Any]:
        """The settings, and any single figures."""

    @abc.abstractmethod
    def details(self) -> list[pd.DataFrame]:
        """The tables that are short enough to print."""

    def _parts(self) -> Parts:
        return [*self.answer, *self.details()]

    def to_frame(self) -> pd.DataFrame:
        """The main table."""
        return pd.DataFrame(self.tables()[0]).copy()

    @classmethod
    def claim(cls, folder: str | os.PathLike[str]) -> None:
        """Refuse a folder in which saving would overwrite other work."""
        claim_folder(Path(folder), cls.MARKER, cls.FILES)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the tables as CSV, and the settings as JSON."""
        self.claim(folder)
        content = {"format": RESULT_FORMAT, "tgisim": __version__, "answer": self.answer}
        write_json(Path(folder, self.MARKER), {**content, **self.record()})
        for name, table in zip(self.FILES, self.tables(), strict=True):
            if table is None:
                Path(folder, name).unlink(missing_ok=True)
            elif isinstance(table, Fit):
                table.save(folder)
            else:
                write_csv(Path(folder, name), table)
