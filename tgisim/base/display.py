"""Results as people read them: table cells, text for terminals and HTML for notebooks."""

import abc
import html
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

_MOST_ROWS = 60
Parts: TypeAlias = list[str | pd.DataFrame]


def cell_text(value: Any) -> str:
    """A table's cell, with numbers to four figures and nothing where it is missing."""
    if value is None or (np.ndim(value) == 0 and pd.isna(value)):
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e9 else f"{value:.4g}"
    return str(value)


def notebook_html(*parts: str | pd.DataFrame) -> str:
    """Sentences and tables for a result's `_repr_html_`. All of it stays plain text."""

    def block(part: str | pd.DataFrame) -> str:
        if isinstance(part, str):
            return f"<p>{html.escape(part)}</p>"
        more = f"<p>The first {_MOST_ROWS} of {len(part):,} rows.</p>" * (len(part) > _MOST_ROWS)
        cells = part.head(_MOST_ROWS).astype(object).map(cell_text)
        return cells.to_html(index=False, border=0) + more

    # These classes stop Jupyter from setting a label such as $x$ as mathematics.
    blocks = "".join(block(part) for part in parts if len(part))
    return f'<div class="tex2jax_ignore mathjax_ignore">{blocks}</div>'


class AbstractShown(abc.ABC):
    """A result that shows the same sentences and tables in a terminal and in a notebook."""

    @abc.abstractmethod
    def _parts(self) -> Parts:
        """What to show, in order."""

    def __repr__(self) -> str:
        text, after_line = "", False
        for part in self._filled():
            if isinstance(part, str):
                text += ("\n" if after_line else "\n\n") + part
            else:
                text += "\n\n" + part.to_string(
                    index=False, float_format="{:.4g}".format, na_rep=""
                )
            after_line = isinstance(part, str)
        return text.lstrip("\n")

    def _repr_html_(self) -> str:
        return notebook_html(*self._filled())

    def _filled(self) -> Parts:
        parts = (part for part in self._parts() if len(part))
        return [x if isinstance(x, str) else x.dropna(axis=1, how="all") for x in parts]
