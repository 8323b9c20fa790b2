"""tgisim simulate."""

import dataclasses
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.base.errors import InputError
from tgisim.cli import options


def run(
    study: Annotated[str, Argument(help="A bundled name, a TOML file, or a fit's folder.")],
    out: options.Out = Path("simulation"),
    replicates: Annotated[
        int | None, Option(help="Trials in each scenario. By default 1,000.")
    ] = None,
    seed: options.Seed = None,
    scenario: Annotated[
        list[str] | None, Option(help="Run only this scenario. May be repeated.")
    ] = None,
    patients: Annotated[int | None, Option(help="Patients in each trial, resampled.")] = None,
    follow_up: Annotated[
        float | None, Option(help="The longest that a patient is followed.")
    ] = None,
    uncertainty: options.Uncertainty = False,
    keep_patients: Annotated[
        bool, Option("--keep-patients", help="Write patients and scans too.")
    ] = False,
    chunk: Annotated[int | None, Option(help="Replicates in each saved unit of work.")] = None,
    shard: Annotated[
        str | None, Option(metavar="I/N", help="Run one of N parts, for tgisim merge.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
    threads: options.Threads = None,
    table_format: options.TableFormat = "csv",
    no_report: options.NoReport = False,
) -> None:
    """Simulate trials. Running the same command again continues an unfinished run."""
    from tgisim.campaign import connect
    from tgisim.io import check_table_format

    check_table_format(table_format)
    part = options.shard(shard)
    loaded = options.study_of(study, uncertainty)
    changes = options.given(
        patients=patients, follow_up=follow_up, resample=True if patients else None
    )
    for name, own in loaded.chosen(*(scenario or ())).items():
        if both := sorted({"patients", "follow_up"} & changes.keys() & own.keys()):
            flag = both[0].replace("_", "-")
            raise InputError(
                f"Scenario '{name}' sets {both[0]} too. Change it there, or drop --{flag}."
            )
    if changes and loaded.design is not None:
        loaded = dataclasses.replace(loaded, design=loaded.design.replace(**changes))
    with nullcontext() if scheduler is None else connect(scheduler) as client:
        trials = loaded.simulate(
            *(scenario or ()),
            **options.given(
                replicates=replicates, seed=seed, chunk=chunk, threads=threads, client=client
            ),
            keep_patients=keep_patients,
            shard=part,
            device=device,
            precision=precision,
            out=out,
        )
    trials.save(out, format=table_format)
    options.finish(trials, out, no_report, title=loaded.title, notes=loaded.notes)
