"""tgisim audit."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.base.errors import InputError
from tgisim.cli import options


@options.grouped
def run(
    file: Annotated[
        Path, Argument(help="Scans, a study's TOML file, or with --no-scans a table of patients.")
    ],
    reading: options.TrialFiles,
    no_scans: Annotated[
        bool, Option("--no-scans", help="The file is a lone table of patients.")
    ] = False,
    out: options.Out = Path("audit"),
    no_report: options.NoReport = False,
) -> None:
    """Read and check data, and list each row that is left out or reinterpreted."""
    from tgisim.io import audit_data

    if file.suffix.lower() == ".toml":
        from tgisim.study import load_study

        if reading != options.TrialFiles() or no_scans:
            raise InputError("A study file holds its own data, so it takes no options for them.")
        if (data := load_study(file).data) is None:
            raise InputError(f"{file} has no [data] table, so there is nothing to audit.")
        audit = audit_data(data)
    else:
        audit = audit_data(reading.read_alone(file) if no_scans else reading.read(file))
    audit.save(out)
    options.finish(audit, out, no_report)
