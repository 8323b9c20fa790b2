"""How these results are saved."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from tgisim.base.plain import plain
from tgisim.io import claim_folder, write_csv, write_json

_FORMAT = 1


def save_result(
    folder: Any, name: str, content: Mapping[str, Any], tables: Mapping[str, pd.DataFrame]
) -> None:
    """Write a JSON file of this name, and the tables beside it."""
    claim_folder(Path(folder), name, list(tables))
    write_json(Path(folder) / name, plain({"format": _FORMAT, **content}))
    for file, table in tables.items():
        write_csv(Path(folder) / file, table)
