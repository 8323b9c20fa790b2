"""tgisim covariates."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.cli import options


def run(
    fit: Annotated[Path, Argument(help="The folder of the fit to start from.")],
    candidates: Annotated[
        list[str],
        Option(
            help="Baseline covariates and other terms, such as albumin,death:ecog,correlations."
        ),
    ],
    method: Annotated[
        str,
        Option(
            help="forward (screen, add on BIC, drop on Wald) or backward (from the full model)."
        ),
    ] = "forward",
    screen: Annotated[float, Option(help="The level of the screening; 1 passes all.")] = 0.1,
    bic_gain: Annotated[float, Option(help="A term is added if it lowers BIC this much.")] = 2.0,
    alpha: Annotated[
        list[float] | None,
        Option(help="The level at which a term stays. Give it twice for tumour, then hazards."),
    ] = None,
    form: Annotated[str, Option(help="log-linear or power.")] = "log-linear",
    impute: Annotated[
        bool, Option("--impute", help="Fill in missing values with the median or commonest level.")
    ] = False,
    exhaustive: Annotated[
        bool, Option("--exhaustive", help="Refit every term at every step.")
    ] = False,
    seed: options.Seed = None,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
    threads: options.Threads = None,
    out: options.Out = Path("covariates"),
    no_report: options.NoReport = False,
) -> None:
    """Select covariates step by step. The results' folder is also the final fit's folder."""
    from tgisim.diagnostics import Selection, select_covariates
    from tgisim.study import load_fit

    Selection.claim(out)
    levels = None if not alpha else alpha[0] if len(alpha) == 1 else tuple(alpha)
    result = select_covariates(
        load_fit(fit),
        options.items(candidates),
        screen=None if screen == 1 else screen,
        bic_gain=bic_gain,
        impute=impute,
        exhaustive=exhaustive,
        **options.given(method=method, form=form, alpha=levels, seed=seed),
        **options.given(device=device, precision=precision, threads=threads),
    )
    result.save(out)
    options.finish(result, out, no_report)
    if not result.fit.converged:
        sys.exit(1)
