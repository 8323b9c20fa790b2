"""A study file's [data] table."""

from pathlib import Path
from typing import Any

from tgisim.data import TrialData
from tgisim.io import read_trial
from tgisim.study._schema import Label, Table


class DataTable(Table):
    """The arguments of `read_trial`."""

    scans: str
    patients: str | None = None
    doses: str | None = None
    control: Label | None = None
    late_scans: str = "refuse"
    negative_sizes: bool = False
    encoding: str | None = None


def read_data(table: dict[str, Any], folder: Path, time_unit: str) -> TrialData:
    """The trial that the table names. Paths count from the study file's folder."""
    paths: Any = {
        name: folder / table[name] for name in ("scans", "patients", "doses") if name in table
    }
    return read_trial(**{**table, **paths}, time_unit=time_unit)
