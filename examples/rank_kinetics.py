"""Fit the clinical tumour models to one real trial arm, from automatic starts, and rank them.

The data are one target lesion's diameter in the atezolizumab arm of a lung cancer trial (Ghaffari
Laleh et al. 2022, Study 4). TGISIM_DATA must name a folder with
`atezolizumab_tumour_size/tumour_size.csv`.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import tgisim as tg

# Simeoni's model is for mice that are measured every few days. Scans six weeks apart cannot show its
# transit rate, which runs off to where the equations are stiff.
KINETICS = [
    "exponential", "stein", "stein-fojo", "stgi", "wang", "logistic", "gompertz",
    "delayed-two-compartment", "delayed-kill",
]  # fmt: skip


def read_arm(folder: Path) -> tg.TrialData:
    """The arm's scans. "Too small to measure" is under the limit; other text is missing."""
    rows = pd.read_csv(folder / "atezolizumab_tumour_size" / "tumour_size.csv", dtype=str)
    rows = rows[rows["Study_Arm"] == "Study_4_Arm_2"]
    sizes = rows["TargetLesionLongDiam_mm"].replace("TOO SMALL TO MEASURE", "0")
    scans = pd.DataFrame(
        {
            "id": rows["Patient_Anonmyized"],
            "time": pd.to_numeric(rows["Treatment_Day"]),
            "size": pd.to_numeric(sizes, errors="coerce"),
        }
    )
    # A few days have two readings, which are averaged.
    return tg.read_trial(scans.groupby(["id", "time"], as_index=False).mean(), time_unit="day")


if __name__ == "__main__":
    data = read_arm(Path(os.environ["TGISIM_DATA"]))
    fits = {}
    for name in sys.argv[1:] or KINETICS:
        fits[name] = fit = tg.fit(tg.build_model(name, loq=5), data)
        print(name, fit.verdict, *fit.notes, f"({fit.seconds['run']:.0f} s)", flush=True)
    print(data, tg.compare_fits(fits).round(1).to_string(index=False), sep="\n")
