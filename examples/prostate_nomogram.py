"""A survival nomogram by Halabi's method, on the oestrogen trial of Byar and Green (1980).

Usage: TGISIM_DATA=FOLDER python examples/prostate_nomogram.py [OUT]
"""

import os
import sys
from pathlib import Path

import tgisim as tg
from tgisim.prognostic import develop

out = Path(sys.argv[1] if len(sys.argv) > 1 else "prostate_nomogram")
table = tg.read_table(Path(os.environ["TGISIM_DATA"]) / "byar_prostate" / "prostate.csv")
# Only 15 men spent over half the day in bed, and one had a recent infarction: too few for a level.
table["activity"] = table["fac_pf"].where(table["fac_pf"] == "normal activity", "partly in bed")
table["ecg"] = table["fac_ekg"].replace(
    {"benign": "normal", "old MI": "infarction", "recent MI": "infarction"}
)

result = develop(
    table,
    [
        *("num_age", "num_wt", "activity", "fac_hx", "ecg", "num_sbp", "num_dbp", "num_hg"),
        *("sqrt(num_sz)", "num_sg", "log(num_ap)", "fac_stage", "fac_bm"),
    ],
    time_unit="month",
    split=1 / 3,
    imputation="svm",
    penalty="adaptive-lasso",
    horizons=[12, 36, 60],
    compare=["num_age", "fac_stage"],
    labels={
        "num_age": "Age",
        "num_wt": "Weight index",
        "activity": "Activity",
        "fac_hx": "Cardiovascular history",
        "ecg": "ECG",
        "num_hg": "Haemoglobin",
        "num_sz": "Primary tumour",
        "num_sg": "Stage and grade index",
        "num_ap": "Acid phosphatase",
        "fac_stage": "Stage",
        "fac_bm": "Bone metastases",
    },
    units={"num_age": "years", "num_hg": "g/dL", "num_sz": "cm²"},
    title="Overall survival in stage 3 and 4 prostate cancer",
    seed=1,
)
print(result)
result.save(out)
tg.write_report(result, out / "report.html")
