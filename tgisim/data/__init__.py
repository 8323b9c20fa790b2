"""Validated tables and units of time."""

from tgisim.data._columns import (
    as_labels,
    as_numbers,
    column_labels,
    column_numbers,
    evaluate_column,
    find_column,
    known_labels,
    label_text,
    rows_named,
    stratum_codes,
)
from tgisim.data._patients import Patients, check_patients, event_columns
from tgisim.data._plain import table_from_plain
from tgisim.data._trial import LateScans, TrialData, check_trial
from tgisim.data._units import DAYS, check_time_unit, convert_time

__all__ = [
    "DAYS",
    "LateScans",
    "Patients",
    "TrialData",
    "as_labels",
    "as_numbers",
    "check_patients",
    "check_time_unit",
    "check_trial",
    "column_labels",
    "column_numbers",
    "convert_time",
    "evaluate_column",
    "event_columns",
    "find_column",
    "known_labels",
    "label_text",
    "rows_named",
    "stratum_codes",
    "table_from_plain",
]
