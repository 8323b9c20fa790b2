"""Tables as plain dictionaries, and back without loss."""

from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.plain import plain
from tgisim.data._columns import as_labels


@plain.register
def _table(table: pd.DataFrame) -> Any:
    def column(values: pd.Series) -> dict[str, Any]:
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "bi":
            return {
                "type": "bool" if values.dtype.kind == "b" else "int",
                "values": values.tolist(),
            }
        if pd.api.types.is_numeric_dtype(values):
            return {"type": "float", "values": values.astype(float).tolist()}
        return {"type": "text", "values": as_labels(values).tolist()}

    index = {"name": table.index.name, **column(table.index.to_series())}
    return {"index": index, "columns": {str(name): column(table[name]) for name in table}}


def table_from_plain(content: Any) -> pd.DataFrame:
    """Undo `plain` for a DataFrame."""

    def column(entry: Any) -> np.ndarray:
        return np.array(
            entry["values"],
            {"bool": bool, "int": np.int64, "float": float, "text": object}[entry["type"]],
        )

    labels = column(content["index"])
    index = pd.Index(labels, dtype=labels.dtype, name=content["index"]["name"])
    columns = {name: column(entry) for name, entry in content["columns"].items()}
    return pd.DataFrame({name: pd.Series(x, index, x.dtype) for name, x in columns.items()}, index)
