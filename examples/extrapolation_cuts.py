"""Fit 48 models to early data cuts, and score them against later ones.

This is the design of a published study of CAR T-cell trials, on the reconstructed curves of three
NICE appraisals (Cooney and White 2023). Set TGISIM_DATA to the folder of public data.
The cohort's age and share of men are our values, not the trials'.
"""

import os
from pathlib import Path

import pandas as pd

import tgisim as tg
from tgisim.extrapolation import extrapolate

CUTS = {
    "KEYNOTE-024 OS": ("TA447_PEM_OS_Initial", "TA447_PEM_OS_Update"),
    "KEYNOTE-010 OS": ("TA428_PEM_OS_Initial", "TA428_PEM_OS_Update"),
    "COMBI-d OS": ("TA396_D+T_OS_Initial_D", "TA396_D+T_OS_Update"),
    "COMBI-v OS": ("TA396_D+T_OS_Initial_V", "TA396_D+T_OS_Update"),
    "COMBI-d PFS": ("TA396_D+T_PFS_Initial_D", "TA396_D+T_PFS_Update"),
    "COMBI-v PFS": ("TA396_D+T_PFS_Initial_V", "TA396_D+T_PFS_Update"),
}

rows = pd.read_csv(Path(os.environ["TGISIM_DATA"]) / "nice_data_cuts" / "ipd.csv")
rows = rows.rename(columns={"status": "event"})
summary = {}
for name, cuts in CUTS.items():
    early, late = (tg.read_patients(rows[rows["curve"] == cut], time_unit="month") for cut in cuts)
    result = extrapolate(early, age=60, male=0.6).back_test(late)
    ranked, agreement = result.shortlist(), result.agreement().iloc[0]
    summary[name] = {
        "converged": result.to_frame()["converged"].sum(),
        "ranked": len(ranked),
        **ranked.groupby("group")["mae"].median().add_prefix("median_mae_"),
        **agreement[["mae_of_best_by_aic", "mae_of_best_by_mae", "spearman_aic_mae"]],
        "least_mean_years": ranked["mean_survival_years"].min(),
        "most_mean_years": ranked["mean_survival_years"].max(),
    }
    print(name, *result.findings(), sep="\n  ")
print(pd.DataFrame(summary).round(3).to_string())
