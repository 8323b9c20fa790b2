"""tgisim fit."""

import dataclasses
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.base.errors import InputError, Problems
from tgisim.cli import options


@options.grouped
def run(
    scans: Annotated[
        Path, Argument(help="Scans (id, time, size, perhaps organ), or a study's TOML file.")
    ],
    reading: options.TrialFiles,
    model: Annotated[
        str | None, Option(help="The kinetics, such as stgi, stein or gompertz.")
    ] = None,
    hazard: Annotated[
        str | None, Option(help="The hazard of death, such as weibull. Without it, tumour only.")
    ] = None,
    effects: Annotated[list[str] | None, Option(help="Such as kill:arm,death:arm.")] = None,
    links: Annotated[
        list[str] | None, Option(help="What the hazard depends on. By default, size.")
    ] = None,
    metrics: Annotated[
        list[str] | None, Option(help="log_growth, time_to_growth or size_ratio_TIME.")
    ] = None,
    breaks: Annotated[
        list[float] | None, Option("--break", help="Where a piecewise hazard changes.")
    ] = None,
    random: Annotated[
        list[str] | None, Option(help="The parameters with a random effect. By default, all.")
    ] = None,
    correlated: Annotated[
        list[str] | None, Option(help="Random effects that are correlated, or all.")
    ] = None,
    error: Annotated[str | None, Option(help="combined, additive, proportional or log.")] = None,
    loq: Annotated[float | None, Option(help="The limit of quantification.")] = None,
    route: Annotated[str | None, Option(help="joint, sequential or two-stage.")] = None,
    standard_errors: Annotated[str, Option(help="auto, scores, hessian or sandwich.")] = "auto",
    seed: options.Seed = None,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
    threads: options.Threads = None,
    out: options.Out = Path("fit"),
    no_report: options.NoReport = False,
) -> None:
    """Fit a tumour model, alone or jointly with survival. No starting values are needed.

    A fit that does not converge is still written, and exits with status 1.
    """
    from tgisim.fitting import Fit, fit
    from tgisim.models import build_model

    Fit.claim(out)
    settings = options.given(route=route, seed=seed, threads=threads)
    settings |= {"standard_errors": standard_errors, "device": device, "precision": precision}
    words = options.given(hazard=hazard, error=error, loq=loq, breaks=breaks)
    words |= {
        name: options.items(x)
        for name, x in options.given(
            effects=effects, links=links, metrics=metrics, random=random
        ).items()
    }
    if scans.suffix.lower() == ".toml":
        from tgisim.study import load_study

        if words or model or correlated or reading != options.TrialFiles():
            raise InputError(
                "A study file holds its own data and model, so it takes no options for them."
            )
        result = load_study(scans).fit(**settings)
    else:
        problems, organs = Problems(), []
        problems.require(model, "Name the kinetics with --model, such as --model stgi.")
        problems.require(reading.time_unit, "Give --time-unit: day, week, month or year.")
        with problems.collect():
            data = dataclasses.replace(reading, time_unit=reading.time_unit or "day").read(scans)
            organs = data.organs
        with problems.collect():
            blocks = (
                "full"
                if correlated == ["all"]
                else [options.items([text]) for text in correlated or ()]
            )
            built = build_model(model or "stgi", organs=organs, correlations=blocks, **words)
        problems.raise_if_any()
        result = fit(built, data, **settings)
    result.save(out)
    options.finish(result, out, no_report)
    if not result.converged:
        sys.exit(1)
