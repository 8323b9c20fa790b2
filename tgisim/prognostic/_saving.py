"""Writing a result's files."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tgisim.base.errors import InputError, listing
from tgisim.base.version import __version__
from tgisim.io import atomic_path, claim_folder, read_json, write_csv, write_json

RESULT_FORMAT = 1
Folder = str | os.PathLike[str]


def save_tables(
    folder: Path,
    kind: str,
    record: Mapping[str, Any],
    tables: Mapping[str, pd.DataFrame],
    others: Sequence[str] = (),
) -> None:
    """Write tables, and KIND.json with the list of this result's files, `others` included.

    A later result replaces those files, and refuses to touch any that are not on the list.
    """
    marker, files = folder / f"{kind}.json", [*(f"{name}.csv" for name in tables), *others]
    claim_folder(folder, marker.name, files)
    earlier = (
        read_json(marker, kind=kind, newest=RESULT_FORMAT).get("files", [])
        if marker.exists()
        else []
    )
    if foreign := [name for name in files if name not in earlier and (folder / name).exists()]:
        raise InputError(
            f"{folder} already holds {listing(foreign)} from other work. Choose another folder."
        )
    write_json(marker, {"format": RESULT_FORMAT, "tgisim": __version__, **record, "files": files})
    for path in folder.iterdir():
        if path.name in earlier and path.name not in files[: len(tables)]:
            path.unlink()
    for name, table in tables.items():
        write_csv(folder / f"{name}.csv", table)


def save_figure(figure: Any, *paths: Path) -> None:
    """Write a figure in the format of each path."""
    for path in paths:
        with atomic_path(path) as scratch:
            figure.savefig(scratch, format=path.suffix[1:])
