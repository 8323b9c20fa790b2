"""How results print."""

import abc

import pandas as pd

from tgisim.base.display import notebook_html

Parts = list[str | pd.DataFrame]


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
