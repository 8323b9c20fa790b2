"""Options and steps that commands share."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, final

from typer import Option

from tgisim.base.errors import InputError, listing

Out = Annotated[Path, Option(help="The folder for the results.")]
NoReport = Annotated[bool, Option("--no-report", help="Do not write report.html.")]
TimeUnit = Annotated[str, Option(help="day, week, month or year.")]
Control = Annotated[str | None, Option(help="The control arm's label. With arms 0 and 1, it is 0.")]
Encoding = Annotated[
    str | None, Option(help="The files' encoding, unless UTF-8, UTF-16 or Windows-1252.")
]
Seed = Annotated[int | None, Option(help="The random seed.")]
Device = Annotated[str, Option(help="auto, cpu or gpu.")]
Precision = Annotated[str, Option(help="float32 or float64.")]
Threads = Annotated[int | None, Option(help="Threads on a CPU. By default, one for each core.")]
Uncertainty = Annotated[
    bool, Option("--uncertainty", help="For a fit: draw its parameters for each trial.")
]
TableFormat = Annotated[str, Option("--format", help="csv or parquet.")]


def items(texts: Sequence[str] | None) -> list[str]:
    """The items of an option that may be repeated, or separated by commas outside brackets."""
    found, depth = [], 0
    for text in texts or ():
        found.append("")
        for character in text:
            depth += (character in "([") - (character in ")]")
            if character == "," and not depth:
                found.append("")
            else:
                found[-1] += character
    return [item.strip() for item in found if item.strip()]


def given(**options: Any) -> dict[str, Any]:
    """The options that the user set."""
    return {name: value for name, value in options.items() if value is not None}


def study_of(source: str, uncertainty: bool) -> Any:
    """The `Study` that an argument names, with its fit's uncertainty if that is asked for."""
    from tgisim.study import load_fit, load_study

    study = load_study(source)
    if not uncertainty or study.uncertainty is not None:
        return study
    if not (Path(source).is_dir() or Path(source).name == "fit.json"):
        raise InputError(
            "--uncertainty is for a fit's folder. Give a study an [uncertainty] table."
        )
    return dataclasses.replace(study, uncertainty=load_fit(source).draws())


def finish(result: Any, out: Path, no_report: bool, **report: Any) -> None:
    """Print a saved result, and write its report."""
    print(result)
    if no_report:
        # A report of an earlier run would no longer match the tables beside it.
        (out / "report.html").unlink(missing_ok=True)
    else:
        from tgisim.report import write_report

        write_report(result, out / "report.html", **report)
    print(f"Results are in {out}")


Columns = Annotated[
    list[str] | None,
    Option(metavar="OURS=THEIRS", help="Map a column or an expression, as in time=os_months."),
]
Codes = Annotated[
    list[str] | None,
    Option(metavar="COL:CODE=MEANING", help="What a code means: a value, missing or below-loq."),
]
Where = Annotated[str | None, Option(metavar="CONDITION", help="Use only the rows that meet this.")]
Sheets = Annotated[list[str] | None, Option(help="A workbook's sheet; * stacks them all.")]
OwnUnit = Annotated[str | None, Option(help="This table's time unit, if not --time-unit.")]
Dates = Annotated[str | None, Option(help="day-first or month-first, if the dates leave it open.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, if the numbers leave it open.")]
Subjects = Annotated[Path | None, Option(help="More columns for the patients, such as ADSL.")]
Endpoint = Annotated[str | None, Option(help="The event's PARAMCD or DVID, such as OS.")]
Reader = Annotated[str | None, Option(help="Whose readings to use, such as investigator.")]


@final
@dataclasses.dataclass(frozen=True)
class PatientFile:
    """The options for reading a lone table of patients; see `grouped`."""

    column: Columns = None
    code: Codes = None
    where: Where = None
    sheet: Sheets = None
    file_time_unit: OwnUnit = None
    subjects: Subjects = None
    endpoint: Endpoint = None
    reader: Reader = None
    dates: Dates = None
    decimal: Decimal = None
    encoding: Encoding = None

    def read(self, file: Path, time_unit: str, control: str | None = None) -> Any:
        """The checked `Patients`."""
        from tgisim.io import read_patients

        own = table_input(
            file, self, self.column, self.code, self.where, self.sheet, self.file_time_unit
        )
        return read_patients(
            own,
            time_unit=time_unit,
            control=control,
            subjects=self.subjects and table_input(self.subjects, self),
            endpoint=self.endpoint,
            reader=self.reader,
        )


@final
@dataclasses.dataclass(frozen=True)
class TrialFiles:
    """The options for reading scans with their patients; see `grouped`."""

    patients: Annotated[
        Path | None,
        Option(help="Patients: id, time, event, arm and covariates; or ADTTE, ADSL, DM."),
    ] = None
    time_unit: Annotated[str | None, Option(help="day, week, month or year.")] = None
    control: Control = None
    doses: Annotated[Path | None, Option(help="Exposure over time: id, time, exposure.")] = None
    subjects: Subjects = None
    lesions: Annotated[Path | None, Option(help="SDTM's TU, to go with TR.")] = None
    parameter: Annotated[str | None, Option(help="The sizes' PARAMCD or DVID.")] = None
    endpoint: Endpoint = None
    reader: Reader = None
    column: Columns = None
    code: Codes = None
    where: Where = None
    sheet: Sheets = None
    file_time_unit: OwnUnit = None
    patient_column: Columns = None
    patient_code: Codes = None
    patient_where: Where = None
    patient_sheet: Sheets = None
    patient_time_unit: OwnUnit = None
    dates: Dates = None
    decimal: Decimal = None
    encoding: Encoding = None
    drop_late_scans: Annotated[
        bool, Option("--drop-late-scans", help="Leave out, and list, scans after follow-up.")
    ] = False
    drop_undated_scans: Annotated[
        bool, Option("--drop-undated-scans", help="Leave out, and list, scans with no time.")
    ] = False
    average_repeats: Annotated[
        bool, Option("--average-repeats", help="Average, and list, a patient's sizes at one time.")
    ] = False
    negative_sizes: Annotated[bool, Option("--negative-sizes", help="Accept sizes below 0.")] = (
        False
    )
    total_size: Annotated[bool, Option("--total-size", help="Sum the organs.")] = False

    def read(self, scans: Path) -> Any:
        """The checked `TrialData`."""
        from tgisim.io import read_trial

        theirs: Any = (
            self.patient_column,
            self.patient_code,
            self.patient_where,
            self.patient_sheet,
            self.patient_time_unit,
        )
        if any(theirs) and self.patients is None:
            raise InputError("The --patient-... options are for the table that --patients names.")
        others = given(doses=self.doses, subjects=self.subjects, lesions=self.lesions)
        data = read_trial(
            table_input(
                scans, self, self.column, self.code, self.where, self.sheet, self.file_time_unit
            ),
            self.patients and table_input(self.patients, self, *theirs),
            time_unit=self._unit(),
            **{name: table_input(path, self) for name, path in others.items()},
            **{
                name: getattr(self, name) for name in ("control", "parameter", "endpoint", "reader")
            },
            late_scans="drop" if self.drop_late_scans else "refuse",
            undated_scans="drop" if self.drop_undated_scans else "refuse",
            repeated_scans="mean" if self.average_repeats else "refuse",
            negative_sizes=self.negative_sizes,
        )
        return data.total_size() if self.total_size else data

    def read_alone(self, file: Path) -> Any:
        """The file as a lone table of patients."""
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(PatientFile)}
        idle = [
            name
            for name, x in vars(self).items()
            if x and name not in (*own, "time_unit", "control")
        ]
        if idle:
            names = listing(f"--{name.replace('_', '-')}" for name in idle)
            raise InputError(f"A lone table of patients takes no {names}.")
        return PatientFile(**own).read(file, self._unit(), self.control)

    def _unit(self) -> str:
        if self.time_unit is None:
            raise InputError("Give --time-unit: day, week, month or year.")
        return self.time_unit


def shard(text: str | None) -> tuple[int, int]:
    """The part and the number of parts in --shard."""
    part = re.fullmatch(r"(\d+)/(\d+)", text or "1/1")
    if part is None:
        raise InputError(f"Write --shard as I/N, such as 3/8, not {text}.")
    return int(part[1]), int(part[2])


def table_input(
    path: Path,
    shared: PatientFile | TrialFiles,
    columns: Sequence[str] | None = None,
    codes: Sequence[str] | None = None,
    where: str | None = None,
    sheets: Sequence[str] | None = None,
    time_unit: str | None = None,
) -> Any:
    from tgisim.io import Input

    mapping: dict[str, list[str]] = {}
    meanings: dict[str, dict[str, str]] = {}
    for text in items(columns):
        ours, _, theirs = text.partition("=")
        if not theirs.strip():
            raise InputError(f"Map a column as OURS=THEIRS, such as time=os_months, not {text!r}.")
        mapping.setdefault(ours.strip(), []).append(theirs.strip())
    for text in codes or ():
        column, _, rest = text.partition(":")
        code, _, meaning = rest.rpartition("=")
        if not (code and meaning):
            raise InputError(
                f"Declare a code as COL:CODE=MEANING, such as event:2=1, not {text!r}."
            )
        meanings.setdefault(column.strip(), {})[code] = meaning
    return Input(
        path,
        columns=mapping,
        codes=meanings,
        where=where,
        sheet=sheets or (),
        time_unit=time_unit,
        **{name: getattr(shared, name) for name in ("dates", "decimal", "encoding")},
    )


def grouped(run: Callable[..., None]) -> Callable[..., None]:
    """Give a command every option of its parameter `reading`, a `PatientFile` or `TrialFiles`."""
    own = dict(inspect.signature(run).parameters)
    group = own.pop("reading").annotation
    more = inspect.signature(group).parameters

    @functools.wraps(run)
    def command(**values: Any) -> None:
        reading = group(**{name: values.pop(name) for name in more})
        run(**values, reading=reading)

    parameters = [*own.values(), *more.values()]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command
