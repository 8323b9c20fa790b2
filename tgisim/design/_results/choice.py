"""The result of a design search."""

import os
from dataclasses import dataclass
from typing import Any, final

import pandas as pd

from tgisim.base.display import AbstractShown, Parts
from tgisim.design._results.base import save_result
from tgisim.trial import Design


@final
@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DesignChoice(AbstractShown):
    """The design that a search chose.

    Attributes
    ----------
    figures, summary
        Its main figures and all its results, on random numbers that the search never saw.
    confirmed
        Whether those meet the aim, within Monte Carlo error.
    search
        Every design that was tried.
    """

    chosen: dict[str, Any]
    design: Design
    figures: dict[str, float]
    confirmed: bool
    aim: str
    summary: pd.DataFrame
    search: pd.DataFrame
    seed: int

    def _parts(self) -> Parts:
        return [self.answer, self.summary[["quantity", "mean", "mc_se", "median"]]]

    @property
    def answer(self) -> str:
        """The choice in a sentence."""
        chosen = ", ".join(
            f"{value:,} {name}" if name in ("patients", "events") else f"{name} = {value}"
            for name, value in self.chosen.items()
        )
        figures = " and ".join(
            f"the cost is {value:,.6g}"
            if name == "cost"
            else f"the {name} is {value:.1%} (Monte Carlo SE {self.figures['mc_se']:.1%})"
            for name, value in self.figures.items()
            if name != "mc_se"
        )
        doubt = "" if self.confirmed else " That misses the aim: search again with more replicates."
        return f"For {self.aim}, take {chosen}. On fresh random numbers, {figures}.{doubt}"

    def to_frame(self) -> pd.DataFrame:
        """Every design that was tried."""
        return self.search.copy()

    def plot(self) -> Any:
        """The designs that were tried, as a matplotlib figure."""
        from tgisim.plots import designs

        return designs.search(self.search, self.chosen, self.figures)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `design.json`, `search.csv` and `summary.csv`."""
        power = self.figures.get("power", self.figures.get("assurance"))
        content = {"patients": self.design.patients, **self.chosen, "power": power, **self.figures}
        content |= {"confirmed": self.confirmed, "aim": self.aim, "seed": self.seed}
        save_result(
            folder, "design.json", content, {"search.csv": self.search, "summary.csv": self.summary}
        )
