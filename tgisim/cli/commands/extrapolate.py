"""tgisim extrapolate."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tgisim.base.errors import InputError
from tgisim.cli import options


@options.grouped
def run(
    file: Annotated[Path, Argument(help="Patients: time, event, and perhaps arm and covariates.")],
    time_unit: options.TimeUnit,
    reading: options.PatientFile,
    age: Annotated[
        str | None,
        Option(
            metavar="YEARS", help="The cohort's age, or a column. It turns on background mortality."
        ),
    ] = None,
    male: Annotated[
        str | None, Option(metavar="SHARE", help="The share of men, or a column. By default 0.5.")
    ] = None,
    life_table: Annotated[
        Path | None, Option(help="age, sex, and rate or qx. By default, US 2018.")
    ] = None,
    life_table_year: Annotated[
        int | None, Option(help="The year, in a life table that has several.")
    ] = None,
    life_table_kind: Annotated[
        str | None, Option(help="rate or probability, for columns male and female.")
    ] = None,
    mortality_ratio: Annotated[
        float, Option(help="A ratio that multiplies background mortality.")
    ] = 1.0,
    models: Annotated[
        list[str] | None,
        Option(
            metavar="NAMES",
            help="Models or groups: all, standard, cure, spline, mixture, nonmixture.",
        ),
    ] = None,
    treatment_effect: Annotated[
        bool, Option("--treatment-effect", help="Fit the arms together. By default, apart.")
    ] = False,
    control: options.Control = None,
    covariates: Annotated[
        list[str] | None, Option(metavar="COLS", help="Columns or expressions.")
    ] = None,
    at: Annotated[
        list[str] | None,
        Option(
            metavar="COL=VALUE",
            help="Covariates to give every patient. Curves are means over the patients.",
        ),
    ] = None,
    weights: Annotated[
        str | None, Option(metavar="COL", help="The number of patients in each row.")
    ] = None,
    later: Annotated[Path | None, Option(help="A later data cut, to back-test against.")] = None,
    min_survival_5y: Annotated[
        float, Option(help="A plausible model's least 5-year survival.")
    ] = 0.0,
    min_cure: Annotated[float, Option(help="A plausible cure model's least cure fraction.")] = 0.0,
    require_fading: Annotated[
        bool, Option("--require-fading", help="A plausible model's excess hazard fades.")
    ] = False,
    screen_arms: Annotated[
        list[str] | None, Option(metavar="LABELS", help="The arms to screen. By default, all.")
    ] = None,
    horizon: Annotated[
        float | None, Option(metavar="YEARS", help="By default, until the youngest is 100.")
    ] = None,
    landmarks: Annotated[
        list[str] | None, Option(metavar="YEARS", help="By default 1,2,5,10,20.")
    ] = None,
    rmst: Annotated[
        float | None,
        Option(metavar="TIME", help="The restricted mean's horizon, in the file's unit."),
    ] = None,
    discount: Annotated[
        float | None, Option(help="The annual discount rate. By default 0.035.")
    ] = None,
    cycle_days: Annotated[
        float | None, Option(help="The cycle length. By default, a month.")
    ] = None,
    waning: Annotated[
        str | None,
        Option(metavar="START,END", help="The years over which the treatment effect wanes."),
    ] = None,
    draws: Annotated[
        int | None, Option(help="Draws behind each interval. By default 1,000.")
    ] = None,
    bootstrap: Annotated[
        bool, Option("--bootstrap", help="Take the draws from refits to resampled patients.")
    ] = False,
    seed: options.Seed = None,
    out: options.Out = Path("extrapolation"),
    no_report: options.NoReport = False,
) -> None:
    """Fit 48 survival models, and carry each forward to life-years."""
    from tgisim.data import convert_time
    from tgisim.extrapolation import Reporting, Screens, extrapolate, read_life_table

    patients = reading.read(file, time_unit, control)
    later_cut = later and reading.read(later, time_unit, control)
    choices = options.given(source=life_table, year=life_table_year, kind=life_table_kind)
    years = _numbers("--waning", [waning] if waning else None)
    settings = options.given(
        horizon=horizon,
        landmarks=_numbers("--landmarks", landmarks),
        rmst=rmst and convert_time(rmst, patients.time_unit, "year"),
        discount=discount,
        cycle_days=cycle_days,
        waning=years and (years * 2 if len(years) == 1 else years),
        draws=draws,
        seed=seed,
    )
    profile = {
        name.strip(): value
        for name, _, value in (item.rpartition("=") for item in options.items(at))
    }
    result = extrapolate(
        patients,
        models=options.items(models) or "all",
        age=_number_or_column(age),
        male=_number_or_column(male),
        life_table=read_life_table(**choices, encoding=reading.encoding) if choices else None,
        mortality_ratio=mortality_ratio,
        treatment_effect=treatment_effect,
        covariates=options.items(covariates),
        weights=weights,
        screens=Screens(
            survival_5y=min_survival_5y,
            cure_fraction=min_cure,
            fading=require_fading,
            arms=options.items(screen_arms),
        ),
        reporting=Reporting(**settings, at=profile, bootstrap=bootstrap),
    )
    if later_cut:
        result = result.back_test(later_cut, weights=weights)
    result.save(out)
    options.finish(result, out, no_report, data=patients)


def _number_or_column(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _numbers(option: str, texts: list[str] | None) -> tuple[float, ...] | None:
    try:
        return tuple(map(float, options.items(texts))) or None
    except ValueError:
        raise InputError(f"{option} takes numbers of years, separated by commas.") from None
