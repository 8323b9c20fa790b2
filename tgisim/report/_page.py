"""A report: the answer first, then plots and tables, then assumptions and provenance."""

import base64
import functools
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.base.version import __version__
from tgisim.io import write_text

_MOST_ROWS = 500


class Section(NamedTuple):
    """A heading, with a sentence, a figure and a table as needed."""

    heading: str
    text: str = ""
    figure: Any = None
    table: pd.DataFrame | None = None


class Page(NamedTuple):
    """A report's content. All text is escaped when it is written."""

    title: str
    answer: Sequence[str]
    sections: Sequence[Section]
    assumptions: Sequence[str]
    provenance: Mapping[str, Any]


@functools.singledispatch
def page_of(result: Any) -> Page:
    """The report of a result. Each kind of result registers its own."""
    raise InputError(f"There is no report for a {type(result).__name__}.")


def write_report(
    result: Any,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write a result's report as one self-contained HTML file. `notes` join its assumptions."""
    page = page_of(result)
    page = page._replace(title=title or page.title, assumptions=[*notes, *page.assumptions])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tgisim.report", ""), autoescape=True
    )
    environment.filters |= {"png": _png, "cell": _cell, "numeric": pd.api.types.is_numeric_dtype}
    template = environment.get_template("page.html")
    write_text(Path(path), template.render(page=page, version=__version__, most_rows=_MOST_ROWS))


def _png(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return base64.b64encode(buffer.getvalue()).decode()


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)
