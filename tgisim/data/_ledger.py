"""The record of what was read, and of each row that was left out or reinterpreted."""

from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.data._columns import as_labels, find_column

OPENING = "entry counts from the first patient's, on "
BELOW_LOQ = "below the limit of quantification, and held as 0"
_COLUMNS = ["table", "row", "id", "reason"]


def no_entries() -> pd.DataFrame:
    """An empty `left_out` or `remarks`."""
    return _frame([])


def joined_entries(*parts: pd.DataFrame) -> pd.DataFrame:
    """Tables of entries, one after another."""
    filled = [part[_COLUMNS].to_numpy(object) for part in parts if len(part)]
    return _frame(filled)


def _frame(parts: list[np.ndarray]) -> pd.DataFrame:
    rows = np.concatenate(parts) if parts else None
    return pd.DataFrame(rows, columns=_COLUMNS, dtype=object)


@final
class Ledger:
    """Collects the entries of an audit while tables are read. `about` names the table."""

    def __init__(self) -> None:
        self._name = ""
        self._left_out: list[np.ndarray] = []
        self._remarks: list[np.ndarray] = []

    def about(self, table: str) -> "Ledger":
        """The same ledger, for entries about this table."""
        ledger = Ledger()
        ledger._name, ledger._left_out, ledger._remarks = table, self._left_out, self._remarks
        return ledger

    @property
    def left_out(self) -> pd.DataFrame:
        """The rows that are not used."""
        return _frame(self._left_out)

    @property
    def remarks(self) -> pd.DataFrame:
        """The rows that were reinterpreted, and notes on whole tables, which have no `row`."""
        return _frame(self._remarks)

    def note(self, text: str) -> None:
        """Say something about the whole table."""
        self._remarks.append(np.array([[self._name, None, None, text]], object))

    def note_opening(self, day: float) -> None:
        """Record the date, in days from 1970-01-01, from which `entry` counts."""
        self.note(f"{OPENING}{np.datetime64(int(day), 'D')}.")

    def reinterpret(self, rows: pd.DataFrame, chosen: Any, reason: Any) -> None:
        """Record that some rows were not taken as written."""
        self._remarks += self._entries(rows, np.asarray(chosen, bool), reason)

    def leave_out(self, rows: pd.DataFrame, chosen: Any, reason: Any) -> pd.DataFrame:
        """The rows without the chosen ones. `reason` is one text, or one for each of `rows`."""
        chosen = np.asarray(chosen, bool)
        self._left_out += self._entries(rows, chosen, reason)
        return rows[~chosen] if chosen.any() else rows

    def _entries(self, rows: pd.DataFrame, chosen: np.ndarray, reason: Any) -> list[np.ndarray]:
        if not chosen.any():
            return []
        name = find_column(rows, "id") or find_column(rows, "USUBJID")
        columns = {
            "table": self._name,
            "row": rows.index[chosen].to_numpy(),
            "id": None if name is None else as_labels(rows[name][chosen]).to_numpy(),
            "reason": reason if isinstance(reason, str) else np.asarray(reason)[chosen],
        }
        return [pd.DataFrame(columns, dtype=object).to_numpy()]
