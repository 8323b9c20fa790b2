"""Zheng et al.'s analysis of PD-L1 cutoffs on immune cells (IC) and on tumour cells (TC).

The paper drew its parameters from a bootstrap that it does not print. Here the tumour parameters
are drawn independently from the printed relative standard errors, which is assumed. Nothing is
tuned toward the paper's gains of 12%, 18% and 33% in response; only their order is expected.
"""

import pandas as pd

import tgisim as tg

# From the paper's Table 2. A variance's relative error is halved for its SD.
RELATIVE_ERRORS = {
    "growth": 0.111,
    "kill": 0.124,
    "delay": 0.221,
    "share_immediate": 0.204,
    "growth:liver": 0.219,
    "kill:pdl1_ic/100": 0.37,
    "kill:baseline_sld": 0.121,
    "box_cox_growth": 0.358,
    "box_cox_kill": 3.62,
    "sd_growth": 0.568 / 2,
    "sd_kill": 0.184 / 2,
    "sd_delay": 0.366 / 2,
    "error_additive": 0.014,
}
SUBGROUPS = {
    "liver": "liver == 1",
    "no liver": "liver == 0",
    "large": "baseline_sld > 59.9",
    "low hemoglobin": "hemoglobin < 10",
    "low albumin": "albumin < 3.5",
}


def run(replicates: int = 1000) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Response and survival by cutoff, with their gains over all patients; and by subgroup."""
    study = tg.load_study("durvalumab")
    errors = {
        name: abs(study.model.values[name]) * share for name, share in RELATIVE_ERRORS.items()
    }
    draws = tg.draw_parameters(study.model, errors)
    scenarios = {
        "all": {},
        **tg.cutoffs("pdl1_ic", [25, 50, 75]),
        **tg.cutoffs("pdl1_tc", [25, 50, 75]),
    }
    design = study.design.replace(subgroups=SUBGROUPS)
    trials = tg.simulate(
        study.model, design, scenarios=scenarios, uncertainty=draws, replicates=replicates
    )
    table = trials.overview("screened", "shrinkage_30", "survival_1y").set_index("scenario")
    for name in ("shrinkage_30", "survival_1y"):
        table[f"{name}_gain"] = table[name] / table[name]["all"] - 1
    summary = trials.summary().query("scenario == 'all'").set_index("quantity")
    return table, summary.filter(regex=r"^(shrinkage|survival).*\]", axis=0)[
        ["median", "lower", "upper"]
    ]


if __name__ == "__main__":
    print(*(table.round(3).to_string() for table in run()), sep="\n\n")
