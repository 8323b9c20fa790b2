"""Validated tables and units of time."""

from tgisim.data._columns import (
    as_labels,
    as_numbers,
    check_spread,
    column_labels,
    column_numbers,
    evaluate_column,
    find_column,
    known_labels,
    label_codes,
    label_text,
    rows_named,
    stratum_codes,
    time_columns,
)
from tgisim.data._dates import DATE_ORDERS, as_days, holds_dates
from tgisim.data._ledger import BELOW_LOQ, Ledger
from tgisim.data._patients import (
    CENSORING_NAME,
    Patients,
    censoring_flag_problem,
    check_patients,
    event_columns,
)
from tgisim.data._plain import table_from_plain
from tgisim.data._progression import PROGRESSION_MM, PROGRESSION_RATIO, has_progressed
from tgisim.data._scans import LateScans, check_trial, constant_columns
from tgisim.data._trial import TrialData, patients_of
from tgisim.data._units import DAYS, check_time_unit, convert_time

__all__ = [
    "BELOW_LOQ",
    "CENSORING_NAME",
    "DATE_ORDERS",
    "DAYS",
    "PROGRESSION_MM",
    "PROGRESSION_RATIO",
    "LateScans",
    "Ledger",
    "Patients",
    "TrialData",
    "as_days",
    "as_labels",
    "as_numbers",
    "censoring_flag_problem",
    "check_patients",
    "check_spread",
    "check_time_unit",
    "check_trial",
    "column_labels",
    "column_numbers",
    "constant_columns",
    "convert_time",
    "evaluate_column",
    "event_columns",
    "find_column",
    "has_progressed",
    "holds_dates",
    "known_labels",
    "label_codes",
    "label_text",
    "patients_of",
    "rows_named",
    "stratum_codes",
    "table_from_plain",
    "time_columns",
]
