"""The reports of design searches, forecasts and early decisions."""

from tgisim.design import DesignChoice, Forecast, GoNoGo, GoRates
from tgisim.report._page import Page, Section, page_of


@page_of.register
def _choice(choice: DesignChoice) -> Page:
    sections = [
        Section("The search", figure=choice.plot(), table=choice.search),
        Section("The chosen design, on fresh random numbers", table=choice.summary),
    ]
    return Page("Design search", [choice.answer], sections, [], {"seed": choice.seed})


@page_of.register
def _forecast(forecast: Forecast) -> Page:
    sections = [Section("Forecast", figure=forecast.plot(), table=forecast.to_frame())]
    assumptions = [
        "Patients still to enrol are like those already in.",
        "Deaths are reported without delay.",
    ]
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
def _go_no_go(result: GoNoGo) -> Page:
    sections = [
        Section(
            "Estimates",
            f"With {result.rule.level:.0%} intervals.",
            result.plot(),
            result.to_frame(),
        ),
        Section(
            "The fit to the early scans", figure=result.fit.plot(), table=result.fit.to_frame()
        ),
    ]
    assumptions = [
        "Treatment acts on survival only through the growth rate, by the historical link."
    ]
    return Page(
        "Go or no-go",
        [f"{result.decision.capitalize()}."],
        sections,
        assumptions,
        {"seed": result.fit.seed},
    )


@page_of.register
def _go_rates(rates: GoRates) -> Page:
    table = rates.to_frame()
    answer = [
        f"With {size} patients an arm followed for {time:g}, correct and false go are "
        + "; ".join(
            f"{r.correct_go:.0%} and {r.false_go:.0%} on {r.measure}" for r in rows.itertuples()
        )
        + "."
        for (size, time), rows in table.groupby(["patients_per_arm", "follow_up"])
    ]
    sections = [Section("Rates of go", "Points mark the rule's thresholds.", rates.plot(), table)]
    return Page(
        "Calibration of a go rule",
        answer,
        sections,
        [],
        {"small trials": len(rates.trials), "seed": rates.seed},
    )
