"""A study file's [data] table."""

from pathlib import Path
from typing import Annotated, Any

from tgisim.data import TrialData
from tgisim.io import Input, read_trial
from tgisim.study._table import Label, Listed, Table, short_for

_TABLES = ("scans", "patients", "doses", "subjects", "lesions")


class InputTable(Table):
    """A file, with the options of `Input`."""

    file: str
    columns: dict[str, Annotated[list[str], Listed]] | None = None
    codes: dict[str, dict[str, Label]] | None = None
    where: str | None = None
    sheet: Annotated[list[Label], Listed] | None = None
    time_unit: str | None = None
    dates: str | None = None
    decimal: str | None = None
    encoding: str | None = None


File = Annotated[InputTable, short_for("file")]


class DataTable(Table):
    """The arguments of `read_trial`, and `total_size` to sum the organs."""

    scans: File
    patients: File | None = None
    doses: File | None = None
    subjects: File | None = None
    lesions: File | None = None
    control: Label | None = None
    parameter: Label | None = None
    endpoint: Label | None = None
    reader: str | None = None
    late_scans: str = "refuse"
    undated_scans: str = "refuse"
    repeated_scans: str = "refuse"
    negative_sizes: bool = False
    total_size: bool = False
    encoding: str | None = None


def input_of(table: dict[str, Any], folder: Path) -> Input:
    """The `Input` that an `InputTable` stands for."""
    options = dict(table)
    return Input(folder / options.pop("file").replace("\\", "/"), **options)


def read_data(table: dict[str, Any], folder: Path, time_unit: str) -> TrialData:
    """The trial that the table names. Paths count from the study file's folder."""
    arguments = dict(table)
    total = arguments.pop("total_size", False)
    for name in set(_TABLES) & set(table):
        arguments[name] = input_of(table[name], folder)
    data = read_trial(**arguments, time_unit=time_unit)
    return data.total_size() if total else data
