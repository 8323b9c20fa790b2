"""Reading tables from files, and writing results to them."""

from tgisim.io._read import Source, read_json, read_patients, read_table, read_trial
from tgisim.io._text import read_text
from tgisim.io._write import (
    atomic_path,
    check_table_format,
    claim_folder,
    write_csv,
    write_json,
    write_parquet,
    write_text,
)

__all__ = [
    "Source",
    "atomic_path",
    "check_table_format",
    "claim_folder",
    "read_json",
    "read_patients",
    "read_table",
    "read_text",
    "read_trial",
    "write_csv",
    "write_json",
    "write_parquet",
    "write_text",
]
