"""tgisim bootstrap."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.cli import options


def run(
    fit: Annotated[Path, Argument(help="A fit's folder.")],
    replicates: Annotated[int, Option(help="Resamples of the patients.")] = 500,
    strata: Annotated[
        list[str] | None, Option(help="Resample within these columns. By default, the arm.")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run one of N parts.")] = None,
    include: Annotated[
        list[Path] | None, Option(help="Take over the refits in another shard's folder.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    seed: options.Seed = None,
    device: options.Device = "auto",
    precision: options.Precision = "float32",
    threads: options.Threads = None,
    out: options.Out = Path("bootstrap"),
    no_report: options.NoReport = False,
) -> None:
    """Refit resamples of the patients. Running the same command again continues an unfinished run."""
    from tgisim.campaign import connect
    from tgisim.diagnostics import bootstrap
    from tgisim.study import load_fit

    part = options.shard(shard)
    loaded = load_fit(fit)
    with nullcontext() if scheduler is None else connect(scheduler) as client:
        result = bootstrap(
            loaded,
            replicates=replicates,
            strata=options.items(strata) if strata else None,
            shard=part,
            include=include or (),
            client=client,
            out=out,
            **options.given(seed=seed, device=device, precision=precision, threads=threads),
        )
    result.save(out)
    options.finish(result, out, no_report)
