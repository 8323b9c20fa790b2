"""What a campaign's report says of its scenarios side by side."""

import re
from typing import Any

import pandas as pd

from tgisim.base.expressions import Expression
from tgisim.campaign import SimulatedTrials
from tgisim.report._page import Section

_MEANS = ("duration", "screened", r"(efficacy|futility)_look\d+", "success_.*(?<!mc_se)")


def scenario_section(trials: SimulatedTrials) -> Section:
    """The operating characteristics, in a row for each scenario."""
    overview = trials.overview().set_index("scenario")
    columns: dict[Any, pd.Series] = {}
    if "success" in overview:
        columns |= {"success": overview["success"], "mc_se": overview["success_mc_se"]}
    if "hazard_ratio" in overview:
        columns["hazard_ratio"] = overview["hazard_ratio_median"]
        columns |= {end: overview[f"hazard_ratio_{end}"] for end in ("lower", "upper")}
    for pattern in _MEANS:
        columns |= {name: x for name, x in overview.items() if re.fullmatch(pattern, str(name))}
    table = pd.DataFrame(columns, overview.index).join(pd.DataFrame(trials.record["pools"]).T)
    text = "Figures are means over the trials. The pool's columns count the patients behind a scenario."
    if "hazard_ratio" in overview:
        text += " The hazard ratio is the median, with the range of 95% of trials."
    return Section("By scenario", text, table=table.reset_index())


def screening_notes(trials: SimulatedTrials) -> list[str]:
    """What the model assumes of each covariate on which patients are screened, in each arm."""
    scenarios = list(trials.campaign.scenarios.values())
    model, notes = scenarios[0].model, []
    rules = dict.fromkeys(each.design.eligible for each in scenarios if each.design.eligible)
    for column in dict.fromkeys(name for rule in rules for name in Expression(rule).names):
        word = re.compile(rf"(?<!\w){re.escape(column)}(?!\w)", re.IGNORECASE)
        by_arm = {e.involves_arm for e in model.effects if word.search(e.covariate)}
        roles = {
            False: "an effect that is the same in every arm (prognostic)",
            True: "an effect that depends on the arm (predictive)",
        }
        if by_arm:
            role = " and ".join(roles[each] for each in sorted(by_arm))
            only = ", and no other" * (len(by_arm) == 1)
            notes.append(f"Patients are screened on {column}. In the model it has {role}{only}.")
    return notes
