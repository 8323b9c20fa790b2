"""The report of a survival analysis."""

import math
from typing import Any

from tgisim.report._page import Page, Section, page_of
from tgisim.survival import SurvivalAnalysis


@page_of.register
def _survival(result: SurvivalAnalysis) -> Page:
    control, unit = result.arms.index[0], result.time_unit
    answer = [
        f"{arm} against {control}: {_comparison(row)}."
        for arm, row in result.comparisons.iterrows()
    ]
    medians = (
        f"{'not reached' if math.isinf(m) else f'{m:.4g}'} ({arm})"
        for arm, m in result.arms["median"].items()
    )
    answer.append(f"Median survival in {unit}s: {', '.join(medians)}.")
    sections = [
        Section("Survival", figure=result.plot()),
        Section(
            "By arm",
            f"The restricted mean (rmst) is up to {result.rmst_time:g} {unit}s.",
            table=result.arms.reset_index(),
        ),
    ]
    if len(result.comparisons):
        sections.append(Section("Against the control", table=result.comparisons.reset_index()))
    strata = f"Stratified by {', '.join(result.strata)}." if result.strata else "Not stratified."
    return Page(
        "Survival analysis", answer, sections, [strata], {"patients": result.arms["patients"].sum()}
    )


def _comparison(row: Any) -> str:
    ratio = f"hazard ratio {row.hazard_ratio:.2f} (95% interval {row.lower:.2f} to {row.upper:.2f})"
    if not 0 < row.hazard_ratio < math.inf:
        ratio = "too few events for a hazard ratio"
    test = f"; two-sided log-rank p = {row.logrank_p:.2g}"
    return ratio if math.isnan(row.logrank_p) else ratio + test
