"""The reports of design searches, forecasts and early decisions."""

from itertools import takewhile

from tgisim.design import Backtest, DesignChoice, Forecast, GoNoGo, GoRates
from tgisim.io import audit_data
from tgisim.report._page import Page, Section, page_of, with_audit

_STALE_DAYS = 7


@page_of.register
def _choice(choice: DesignChoice) -> Page:
    sections = [
        Section("The search", figure=choice.plot(), table=choice.search),
        Section("The chosen design, on fresh random numbers", table=choice.summary),
    ]
    return Page("Design search", [choice.answer], sections, [], {"seed": choice.seed})


@page_of.register
def _forecast(forecast: Forecast) -> Page:
    text = f"Dates in the table are {forecast.data.time_unit}s since the trial opened."
    sections = [Section("Forecast", text, forecast.plot(), forecast.to_frame())]
    if len(dates := forecast.death_dates()):
        sections.append(Section("When each number of deaths is reached", table=dates))
    assumptions = _forecast_assumptions(forecast)
    if forecast.days_unseen >= _STALE_DAYS:
        assumptions.append(
            f"The last news of those still followed is a median of {forecast.days_unseen:.0f} days "
            "old. If deaths are reported sooner than that, the hazard is overstated: give a "
            "reporting delay."
        )
    if forecast.fit is None:
        assumptions.append("The model's parameters are taken as known.")
    else:
        sections.append(
            Section("The fit at the cut", forecast.fit.verdict, table=forecast.fit.to_frame())
        )
        if held := forecast.fit.boundary + forecast.fit.unidentified:
            assumptions.append(
                f"Held at their estimates, for want of a standard error: {', '.join(held)}."
            )
    return Page(
        "Interim forecast",
        forecast.answer,
        sections,
        assumptions,
        {"method": forecast.method, "seed": forecast.seed},
    )


@page_of.register
def _backtest(backtest: Backtest) -> Page:
    last = backtest.forecasts[-1]
    text = "Forecasts are medians, with 90% prediction intervals."
    sections = [Section("By the date of the cut", text, backtest.plot(), backtest.to_frame())]
    assumptions = [
        *_forecast_assumptions(last),
        "Each cut holds all that had happened by its date, which is more than was known then.",
    ]
    provenance = {"method": last.method, "seed": last.seed}
    return Page("Forecasts by cut", backtest.answer, sections, assumptions, provenance)


def _forecast_assumptions(forecast: Forecast) -> list[str]:
    delay = f"within {forecast.reporting_delay:g} {forecast.data.time_unit}s"
    return [
        "Patients still to enrol are like those already in.",
        f"Every death is reported {delay}."
        if forecast.reporting_delay
        else "Nobody who is recorded as alive at a date had died by then.",
    ]


@page_of.register
def _go_no_go(result: GoNoGo) -> Page:
    rule, fit = result.rule, result.fit
    estimates, *checks = takewhile(lambda s: s.heading != "Data audit", page_of(fit).sections)
    sections = [
        Section("Estimates", f"With {rule.level:.0%} intervals.", result.plot(), result.to_frame()),
        Section("The early scans", figure=audit_data(result.data).plot()),
        estimates._replace(heading="The early model"),
        *checks,
    ]
    assumptions = [
        "Treatment acts on survival only through the growth rate, by the historical link. "
        "That link is taken as known, so its own uncertainty is not in the intervals.",
        f"The arms' tumours differ only in {' and '.join(['growth', *rule.arms_differ_in])}.",
    ]
    if len(result.data.arms) < 2:
        assumptions.append(
            "The control is historical. Any difference between the trials that the model's "
            "covariates do not explain is taken for an effect of treatment."
        )
    page = Page("Go or no-go", result.answer, sections, assumptions, {"seed": fit.seed})
    return with_audit(page, result.data)


@page_of.register
def _go_rates(rates: GoRates) -> Page:
    text = f"Points mark the rule's thresholds. Follow-up is in {rates.time_unit}s."
    sections = [
        Section("Rates of go", text, rates.plot(), rates.to_frame()),
        Section(
            "At one rate of false go",
            "The thresholds that allow a false go in 10% of these trials at most.",
            table=rates.to_frame(false_go=0.1),
        ),
    ]
    assumptions = [
        "Correct go is for a treatment as good as the resampled trial's, as it turned out there.",
        "Every patient of a small trial can be followed for the whole time.",
    ]
    provenance = {"small trials": len(rates.trials), "seed": rates.seed}
    return Page("Calibration of a go rule", rates.answer, sections, assumptions, provenance)
