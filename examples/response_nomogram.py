"""A logistic nomogram of response to checkpoint inhibitors, tested on a separate cohort.

The cohorts are those of Chowell et al. (2022), as shared by Chang et al. (2024).
Usage: TGISIM_DATA=FOLDER python examples/response_nomogram.py [OUT]
"""

import os
import sys
from pathlib import Path

import tgisim as tg
from tgisim.prognostic import develop

out = Path(sys.argv[1] if len(sys.argv) > 1 else "response_nomogram")
folder = Path(os.environ["TGISIM_DATA"]) / "loris_immunotherapy"

result = develop(
    folder / "Chowell_train.csv",
    [
        *("log1p(TMB)", "Systemic_therapy_history", "Albumin", "log(NLR)", "Age", "Sex"),
        *("FCNA", "MSI", "HED", "Platelets", "HGB", "BMI"),
    ],
    outcome="Response",
    external=folder / "Chowell_test.csv",
    screen=0.05,
    time="OS_Months",
    event="OS_Event",
    time_unit="month",
    compare=["log1p(TMB)"],
    labels={
        "Systemic_therapy_history": "Earlier systemic therapy",
        "NLR": "Neutrophil-lymphocyte ratio",
        "HGB": "Haemoglobin",
        "MSI": "Microsatellite instability",
    },
    units={"TMB": "per Mb", "Albumin": "g/dL", "Age": "years", "HGB": "g/dL"},
    title="Response to checkpoint inhibitors",
)
print(result)
result.save(out)
tg.write_report(result, out / "report.html")
