"""tgisim score."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tgisim.base.errors import InputError
from tgisim.cli import options
from tgisim.cli.commands.prognosis import read_cohort


@options.grouped
def run(
    score: Annotated[
        str, Argument(help="A score.json, its folder, halabi2013 or hyperprogression.")
    ],
    reading: options.PatientFile,
    file: Annotated[Path | None, Argument(help="Patients to score.")] = None,
    validate: Annotated[
        bool, Option("--validate", help="Test the score against their outcomes.")
    ] = False,
    time_unit: Annotated[
        str | None, Option(help="The file's unit of time, to validate survival.")
    ] = None,
    outcome: Annotated[str | None, Option(metavar="COL", help="The 0/1 outcome.")] = None,
    time: Annotated[str | None, Option(metavar="COL", help="The column of follow-up.")] = None,
    event: Annotated[
        str | None, Option(metavar="COL", help="The column that is 1 for an event.")
    ] = None,
    horizons: Annotated[
        list[str] | None, Option(metavar="TIME", help="In the score's unit.")
    ] = None,
    prevalence: Annotated[float | None, Option(help="For predictive values.")] = None,
    impute: Annotated[
        bool, Option("--impute", help="Fill gaps with the training set's medians.")
    ] = False,
    bootstrap: Annotated[int, Option(help="Resamples for intervals.")] = 200,
    seed: options.Seed = 0,
    control: options.Control = None,
    out: options.Out = Path("score"),
    no_report: options.NoReport = False,
) -> None:
    """Write a frozen score's nomogram and calculator, and score or validate it on patients."""
    from tgisim import prognostic

    frozen, times = prognostic.load_score(score), options.items(horizons) or None
    needed = (frozen.outcome or time or frozen.time) if validate else None
    table = None if file is None else read_cohort(file, reading, time_unit, control, needed)
    result: prognostic.Nomogram | prognostic.Validation
    if not validate:
        result = prognostic.Nomogram(frozen)
        missing: Any = "impute" if impute else "refuse"
        result.save(
            out, None if table is None else frozen.predict(table, horizons=times, missing=missing)
        )
    elif table is None:
        raise InputError("Validation needs a file of patients.")
    else:
        names = options.given(
            time_unit=time_unit, outcome=outcome, time=time, event=event, horizons=times, seed=seed
        )
        result = prognostic.validate(
            frozen, table, prevalence=prevalence, bootstrap=bootstrap, **names
        )
        result.save(out)
    options.finish(result, out, no_report)
