"""The readers behind every command."""

import json
import os
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from tgisim.base.errors import InputError, Problems
from tgisim.data import (
    LateScans,
    Patients,
    TrialData,
    check_patients,
    check_time_unit,
    check_trial,
)
from tgisim.io._text import read_delimited

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame


def read_table(source: Source, *, encoding: str | None = None) -> pd.DataFrame:
    """A table from a file, or a copy of a DataFrame."""
    if isinstance(source, pd.DataFrame):
        return source.rename(columns=lambda name: str(name).strip())
    return read_delimited(Path(source), encoding)


def read_json(path: Path, *, kind: str, newest: int) -> dict[str, Any]:
    """A file that tgisim saved, in a format that this version knows."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is damaged: it is not valid JSON.") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{path} is not a {kind} that tgisim saved.")
    if content["format"] > newest:
        raise InputError(
            f"{path} has format {content['format']}, from a later tgisim. Upgrade to read it."
        )
    return content


def read_patients(
    source: Source, *, time_unit: str, control: object = None, encoding: str | None = None
) -> Patients:
    """Read and check a lone table of patients: `time`, `event`, and perhaps `id` and `arm`."""
    table, unit = read_table(source, encoding=encoding), check_time_unit(time_unit)
    return check_patients(table, time_unit=unit, control=control, required=["time", "event"])


def read_trial(
    scans: Source,
    patients: Source | None = None,
    *,
    time_unit: str,
    control: object = None,
    doses: Source | None = None,
    late_scans: LateScans = "refuse",
    negative_sizes: bool = False,
    encoding: str | None = None,
) -> TrialData:
    """Read and check a trial.

    Parameters
    ----------
    scans
        `id`, `time`, `size` in mm, and `organ` if there is one. Time 0 is the start of treatment.
    patients
        `id`, then `time` and `event` (1 for a death), `arm` and covariates. Another hazard NAME
        reads `NAME_time` and `NAME_event`.
    time_unit
        "day", "week", "month" or "year".
    control
        The control arm's label. With arms 0 and 1, it is 0.
    doses
        `id`, `time` and `exposure`: a dose, concentration or AUC that holds from that time on.
    late_scans
        "drop" leaves out scans dated after the end of follow-up, and lists them in `left_out`.
    negative_sizes
        Accept sizes below 0, as a transformed marker or simulated additive error can give.
    """
    problems = Problems()
    tables: Any = []
    for source in (scans, patients, doses):
        with problems.collect():
            tables.append(None if source is None else read_table(source, encoding=encoding))
    problems.raise_if_any()
    return check_trial(
        *tables,
        time_unit=time_unit,
        control=control,
        late_scans=late_scans,
        negative_sizes=negative_sizes,
    )
