"""Reading tables from files, and writing results to them."""

from tgisim.io._draws import read_draws
from tgisim.io._export import LAYOUTS, export_tables
from tgisim.io._input import Input, Source, source_name
from tgisim.io._read import read_json, read_patients, read_table, read_trial
from tgisim.io._result import DataAudit, audit_data
from tgisim.io._text import read_text
from tgisim.io._write import (
    atomic_path,
    check_table_format,
    claim_folder,
    write_csv,
    write_json,
    write_parquet,
    write_text,
    write_workbook,
)

__all__ = [
    "LAYOUTS",
    "DataAudit",
    "Input",
    "Source",
    "atomic_path",
    "audit_data",
    "check_table_format",
    "claim_folder",
    "export_tables",
    "read_draws",
    "read_json",
    "read_patients",
    "read_table",
    "read_text",
    "read_trial",
    "source_name",
    "write_csv",
    "write_json",
    "write_parquet",
    "write_text",
    "write_workbook",
]
