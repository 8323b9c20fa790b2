"""A score's nomogram, points table and calculator."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.base.errors import InputError, unknown
from tgisim.io import write_csv, write_text
from tgisim.prognostic._axes import Layout, lay_out
from tgisim.prognostic._calculator import calculator_page
from tgisim.prognostic._saving import Folder, save_figure, save_tables
from tgisim.prognostic._score import Score
from tgisim.prognostic._tables import (
    with_ids,
)

_FILES = (
    "score.json",
    "points.csv",
    "scales.csv",
    "calculator.html",
    "nomogram.svg",
    "nomogram.pdf",
)


@final
@dataclass(frozen=True, eq=False, repr=False)
class Nomogram(AbstractShown):
    """The nomogram of any score, with its points table and calculator."""

    score: Score

    def _parts(self) -> Parts:
        return [self.score.title, *([self.to_frame(), self.scales()] if self.score.terms else [])]

    @cached_property
    def layout(self) -> Layout:
        """The axes, as the figure draws them."""
        return lay_out(self.score)

    def total_points(self, score: Any) -> Any:
        """The total points that go with a score."""
        return self.layout.points_per_unit * (score - self.layout.lowest)

    def to_frame(self) -> pd.DataFrame:
        """The `points` of each `variable` at round values."""
        return self.layout.marks[["variable", "value", "points"]].drop_duplicates(
            ["variable", "value"]
        )

    def scales(self) -> pd.DataFrame:
        """The `total_points` at which each prediction has a round value."""
        return self.layout.scales.copy()

    def plot(self, kind: str = "nomogram") -> Any:
        """The "nomogram", or each variable's "effects" on the score, as a matplotlib figure."""
        from tgisim.plots import nomograms

        layout, score = self.layout, self.score
        if kind == "effects":
            return nomograms.effects(layout.effects, "Log hazard" if score.baseline else "Log odds")
        if kind != "nomogram":
            raise InputError(unknown("plot", kind, ["nomogram", "effects"]))
        edges = np.clip([0, *self.total_points(np.array(score.cuts)), layout.most], 0, layout.most)
        groups = (
            dict(zip(score.groups, itertools.pairwise(edges), strict=True)) if score.cuts else {}
        )
        return nomograms.nomogram(layout.marks, layout.scales, layout.most, groups, score.notes)

    def write_calculator(self, path: Folder) -> None:
        """Write the score as one HTML file that works offline."""
        write_text(Path(path), calculator_page(self.score, self.layout))

    def save(self, folder: Folder, predictions: pd.DataFrame | None = None) -> None:
        """Write `score.json`, the points tables, the calculator, and the figure as SVG and PDF.

        Any `predictions` go in `predictions.csv`, with their total points.
        """
        tables = {}
        if predictions is not None:
            tables["predictions"] = with_ids(
                predictions.assign(points=self.total_points(predictions["score"]))
            )
        save_with_nomogram(self, Path(folder), "nomogram", {}, tables)


def save_with_nomogram(
    nomogram: Nomogram,
    folder: Path,
    kind: str,
    record: Mapping[str, Any],
    tables: Mapping[str, pd.DataFrame],
) -> None:
    """Write a result's tables, and its score with the nomogram's files."""
    save_tables(folder, kind, record, tables, _FILES)
    nomogram.score.save(folder / "score.json")
    if nomogram.score.terms:
        write_csv(folder / "points.csv", nomogram.to_frame())
        write_csv(folder / "scales.csv", nomogram.scales())
        nomogram.write_calculator(folder / "calculator.html")
        save_figure(nomogram.plot(), folder / "nomogram.svg", folder / "nomogram.pdf")
