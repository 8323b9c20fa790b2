"""tgisim design."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from tgisim.base.errors import InputError
from tgisim.cli import options


def run(
    study: Annotated[str, Argument(help="A bundled name, a TOML file, or a fit's folder.")],
    vary: Annotated[
        list[str] | None,
        Option(help="patients or events; or, with --cost, KEY=A,B,C. May be repeated."),
    ] = None,
    power: Annotated[
        float, Option(help="The power to reach; assurance if the study has uncertainty.")
    ] = 0.9,
    mc_se: Annotated[float, Option(help="The Monte Carlo error of the confirmed power.")] = 0.005,
    cost: Annotated[
        str | None, Option(help="An expression to minimise, such as 'patients + duration'.")
    ] = None,
    constraint: Annotated[
        list[str] | None, Option(help="Such as 'success >= 0.8'. May be repeated.")
    ] = None,
    replicates: Annotated[
        int | None, Option(help="With --cost: the most trials for one design.")
    ] = None,
    scenario: Annotated[
        str | None, Option(help="The scenario to design for. By default, the first.")
    ] = None,
    uncertainty: options.Uncertainty = False,
    seed: options.Seed = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    out: options.Out = Path("design"),
    no_report: options.NoReport = False,
) -> None:
    """Find the smallest trial that reaches a power, or the cheapest that meets constraints."""
    from tgisim.design import optimise_design, required_size
    from tgisim.io import claim_folder

    claim_folder(out, "design.json", ["search.csv", "summary.csv"])
    loaded, vary = options.study_of(study, uncertainty), vary or ["patients"]
    settings = loaded.settings() | options.given(seed=seed, device=device, threads=threads)
    settings["changes"] = next(iter(loaded.chosen(*[scenario] if scenario else []).values()))
    if cost is None:
        if len(vary) > 1 or constraint or replicates or "=" in vary[0]:
            raise InputError("Give --cost to use listed values, constraints or --replicates.")
        choice = required_size(
            loaded.model, loaded.design, vary=vary[0], power=power, mc_se=mc_se, **settings
        )
    else:
        axes = {
            key: map(_value, options.items([values]))
            for key, _, values in (text.partition("=") for text in vary)
        }
        choice = optimise_design(
            loaded.model,
            loaded.design,
            vary=axes,
            cost=cost,
            constraints=constraint or (),
            **options.given(replicates=replicates),
            **settings,
        )
    choice.save(out)
    options.finish(choice, out, no_report, notes=loaded.notes)


def _value(text: str) -> Any:
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text
