"""tgisim prognosis."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tgisim.base.errors import InputError
from tgisim.cli import options


@options.grouped
def run(
    file: Annotated[Path, Argument(help="Patients: time, event and covariates.")],
    reading: options.PatientFile,
    time_unit: Annotated[str | None, Option(help="day, week, month or year.")] = None,
    penalty: Annotated[str, Option(help="none or adaptive-lasso.")] = "none",
    validate: Annotated[Path | None, Option(metavar="FILE", help="An external cohort.")] = None,
    terms: Annotated[
        list[str] | None,
        Option(metavar="TERM", help="Columns or expressions. By default, every covariate."),
    ] = None,
    outcome: Annotated[
        str | None, Option(metavar="COL", help="A 0/1 outcome, for a logistic model.")
    ] = None,
    time: Annotated[str, Option(metavar="COL", help="The column of follow-up.")] = "time",
    event: Annotated[
        str, Option(metavar="COL", help="The column that is 1 for an event.")
    ] = "event",
    categorical: Annotated[
        list[str] | None, Option(metavar="TERM", help="Numeric terms to enter by level.")
    ] = None,
    reference: Annotated[
        list[str] | None, Option(metavar="COL=LEVEL", help="By default, the commonest level.")
    ] = None,
    split: Annotated[
        float | None, Option(metavar="SHARE", help="Hold out this share as a test set.")
    ] = None,
    split_by: Annotated[
        str | None, Option(metavar="COL", help="Hold out the latest by this column.")
    ] = None,
    split_at: Annotated[
        str | None, Option(metavar="DATE", help="Hold out all from this date on.")
    ] = None,
    imputation: Annotated[str, Option(help="median, svm or none.")] = "median",
    max_missing: Annotated[
        float, Option(metavar="SHARE", help="Leave out training patients who lack more.")
    ] = 1.0,
    screen: Annotated[
        float | None, Option(metavar="P", help="Keep variables with a univariate p below this.")
    ] = None,
    continuous: Annotated[str, Option(help="The group test of numbers: rank or mean.")] = "rank",
    horizons: Annotated[
        list[str] | None, Option(metavar="TIME", help="When survival is predicted.")
    ] = None,
    groups: Annotated[int | None, Option(help="The number of equal risk groups.")] = None,
    cuts: Annotated[
        list[str] | None, Option(metavar="SCORE", help="The risk groups' cut points.")
    ] = None,
    prevalence: Annotated[
        float | None, Option(help="For predictive values. By default, the cohort's.")
    ] = None,
    compare: Annotated[
        list[str] | None, Option(metavar="TERM", help="Terms to show alone in the decision curves.")
    ] = None,
    label: Annotated[
        list[str] | None, Option(metavar="COL=TEXT", help="A column's name in the nomogram.")
    ] = None,
    unit: Annotated[list[str] | None, Option(metavar="COL=UNIT", help="A column's unit.")] = None,
    bootstrap: Annotated[
        int, Option(help="Resamples for optimism and intervals; 0 for none.")
    ] = 200,
    perturbations: Annotated[int, Option(help="Replicates for the lasso's intervals.")] = 500,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    control: options.Control = None,
    out: options.Out = Path("prognosis"),
    no_report: options.NoReport = False,
) -> None:
    """Develop and validate a prognostic score, with its nomogram and calculator."""
    from tgisim.prognostic import develop

    if groups is not None and cuts:
        raise InputError("Give --groups or --cuts, not both.")
    choices: Any = {
        "penalty": penalty,
        "imputation": imputation,
        "continuous": continuous,
        "seed": seed,
    }
    how = (reading, time_unit, control, outcome or time)
    result = develop(
        read_cohort(file, *how),
        options.items(terms) or None,
        time_unit=time_unit,
        outcome=outcome,
        time=time,
        event=event,
        categorical=options.items(categorical),
        reference=_pairs(reference),
        split=split,
        split_by=split_by,
        split_at=split_at,
        dates=reading.dates,
        external=None if validate is None else read_cohort(validate, *how),
        max_missing=max_missing,
        screen=screen,
        perturbations=perturbations,
        bootstrap=bootstrap,
        horizons=options.items(horizons) or None,  # type: ignore[arg-type]
        groups=options.items(cuts) or groups,  # type: ignore[arg-type]
        prevalence=prevalence,
        compare=options.items(compare),
        labels=_pairs(label),
        units=_pairs(unit),
        threads=threads,
        **choices,
    )
    result.save(out)
    options.finish(result, out, no_report)


def read_cohort(
    file: Path,
    reading: options.PatientFile,
    time_unit: str | None,
    control: str | None,
    needed: str | None,
) -> Any:
    """A plain table as it is, which needs no control arm; any other layout as checked patients."""
    from tgisim.data import find_column
    from tgisim.io import read_table

    own = (reading.column, reading.code, reading.where, reading.sheet, reading.file_time_unit)
    table = options.table_input(file, reading, *own)
    layout = any((reading.subjects, reading.endpoint, reading.reader))
    if layout and time_unit is None:
        raise InputError("Give --time-unit: day, week, month or year.")
    if needed == "time" and not layout:
        layout = find_column(read_table(replace(table, time_unit=None)), "time") is None
    return reading.read(file, time_unit, control) if layout and time_unit else table


def _pairs(texts: list[str] | None) -> dict[str, str]:
    parts = [text.partition("=") for text in texts or ()]
    if odd := [name for name, equals, _ in parts if not equals]:
        raise InputError(f"Write {odd[0]!r} as COLUMN=VALUE.")
    return {name.strip(): value.strip() for name, _, value in parts}
