"""tgisim check."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.cli import options


def run(
    fit: Annotated[Path, Argument(help="A fit's folder.")],
    by: Annotated[
        list[str] | None, Option(help="Stratify by columns, expressions or best_response.")
    ] = None,
    replicates: Annotated[int, Option(help="Simulated trials.")] = 500,
    stop_at_progression: Annotated[
        bool | None,
        Option(
            "--stop-at-progression/--scan-after-progression",
            help="The trial's rule. By default it is taken from the data.",
            show_default=False,
        ),
    ] = None,
    prediction_corrected: Annotated[
        bool, Option("--prediction-corrected", help="Scale sizes by their typical values.")
    ] = False,
    bins: Annotated[
        list[float] | None, Option("--bin", help="The end of a time bin. May be repeated.")
    ] = None,
    loq: Annotated[
        float | None, Option(help="The limit of quantification, if not the model's.")
    ] = None,
    cut: Annotated[
        float | None, Option(help="The date of the data cut, counted like the column entry.")
    ] = None,
    vpc_only: Annotated[bool, Option("--vpc-only", help="Leave out the residuals.")] = False,
    seed: options.Seed = None,
    out: options.Out = Path("check"),
    no_report: options.NoReport = False,
) -> None:
    """Check a fit: visual predictive checks, residuals and individual fits."""
    from tgisim.diagnostics import Check, check
    from tgisim.study import load_fit

    Check.claim(out)
    result = check(
        load_fit(fit),
        by=options.items(by),
        replicates=replicates,
        prediction_corrected=prediction_corrected,
        residuals=not vpc_only,
        **options.given(
            stop_at_progression=stop_at_progression, bins=bins or None, loq=loq, cut=cut, seed=seed
        ),
    )
    result.save(out)
    options.finish(result, out, no_report)
