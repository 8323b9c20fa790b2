"""A report: the answer first, then plots and tables, then assumptions and provenance."""

import base64
import functools
import importlib
import io
import os
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd

from tgisim.base.display import cell_text
from tgisim.base.errors import InputError
from tgisim.base.version import __version__
from tgisim.data import Patients, TrialData
from tgisim.io import DataAudit, audit_data, write_text

_MOST_ROWS = 500
_WIDE_INCHES = 8.5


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
    # Pages load only as they are needed, since most of their modules import the whole engine.
    package = type(result).__module__.removeprefix("tgisim.").partition(".")[0]
    likely = {"io": "_audit", "fitting": "_engine", "campaign": "_engine"}.get(
        package, f"_{package[:6]}"
    )
    modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)])]
    for name in sorted(modules, key=lambda name: not name.startswith(likely)):
        importlib.import_module(f"tgisim.report.{name}")
        if (page := page_of.dispatch(type(result))) is not page_of.dispatch(object):
            return page(result)
    raise InputError(f"There is no report for a {type(result).__name__}.")


def audit_sections(audit: DataAudit) -> list[Section]:
    """The rows that were left out or reinterpreted: by reason, and then one by one."""
    summary, rows = audit.summary(), audit.to_frame()
    if rows.empty:
        return []
    # Rare reasons come first, so that thousands of rows of another reader cannot hide them.
    rows = rows.iloc[rows.groupby("reason")["row"].transform("size").argsort(kind="stable")]
    return [
        Section("Rows left out or reinterpreted", table=summary.drop(columns="first_rows")),
        Section("Each of those rows", "Rows are numbered as in their file.", table=rows),
    ]


def with_audit(page: Page, data: TrialData | Patients) -> Page:
    """A page that also says what was read, and what became of each row."""
    audit = audit_data(data)
    sections = [*page.sections, Section("Data audit", audit.headline), *audit_sections(audit)]
    return page._replace(sections=sections, assumptions=[*page.assumptions, *audit.notes])


def write_report(
    result: Any,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    notes: Sequence[str] = (),
    data: TrialData | Patients | None = None,
) -> None:
    """Write a result's report as one self-contained HTML file.

    `notes` join its assumptions. The audit of `data` is added; a fit's report has its own already.
    """
    page = page_of(result) if data is None else with_audit(page_of(result), data)
    page = page._replace(title=title or page.title, assumptions=[*notes, *page.assumptions])
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tgisim.report", ""), autoescape=True
    )
    environment.filters |= {
        "png": _png,
        "cell": cell_text,
        "numeric": pd.api.types.is_numeric_dtype,
    }
    environment.filters["wide"] = lambda figure: figure.get_figwidth() > _WIDE_INCHES
    template = environment.get_template("page.html")
    write_text(Path(path), template.render(page=page, version=__version__, most_rows=_MOST_ROWS))


def _png(figure: Any) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return base64.b64encode(buffer.getvalue()).decode()
