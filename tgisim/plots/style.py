"""The one style of all plots."""

import functools
import io
from collections.abc import Callable
from typing import Any, ParamSpec, final

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
GREY = "#666666"
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#E8E8E8",
    "font.size": 10,
    "legend.frameon": False,
    "figure.dpi": 110,
    # A label such as $x$ is the user's text, not mathematics.
    "text.parse_math": False,
    "axes.formatter.use_mathtext": False,
}
Arguments = ParamSpec("Arguments")


@final
class Plot(Figure):
    """A figure that needs no pyplot, keeps the style when drawn, and shows itself in a notebook."""

    def __init__(self, width: float = 7.0, height: float = 4.2) -> None:
        Figure.__init__(self, figsize=(width, height), layout="constrained")

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        # Ticks are only made at drawing time, so the style must hold then too.
        with matplotlib.rc_context(_STYLE):
            Figure.savefig(self, *args, **kwargs)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def styled(function: Callable[Arguments, Plot]) -> Callable[Arguments, Plot]:
    """Draw in the package's style, without touching the user's own settings."""

    @functools.wraps(function)
    def draw(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Plot:
        with matplotlib.rc_context(_STYLE):
            return function(*args, **kwargs)

    return draw


def colour(index: int) -> str:
    """The colour of the nth group."""
    return COLOURS[index % len(COLOURS)]
