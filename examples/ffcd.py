"""Fit the real FFCD 2000-05 trial, simulate 1,000 like it, and hold them against its survival.

The data are a sample of 150 patients with metastatic colorectal cancer (Ducreux et al. 2011),
from the R package frailtypack. TGISIM_DATA must name a folder with `ffcd_colorectal/sld.csv` and
`patients.csv`.
"""

import os
from pathlib import Path

import pandas as pd

import tgisim as tg

MONTHS = (6, 12, 18, 24)


def read_ffcd(folder: Path) -> tg.TrialData:
    """The trial in whole days and mm. One scan is dated after death; it is left out and listed."""
    scans = pd.read_csv(folder / "ffcd_colorectal" / "sld.csv")
    patients = pd.read_csv(folder / "ffcd_colorectal" / "patients.csv")
    scans = scans.rename(columns={"day": "time", "sld_mm": "size"})
    patients = patients.rename(columns={"death": "event", "treatment": "arm"})
    patients["time"] = (patients.pop("os_years") * 365).round()
    return tg.read_trial(scans, patients, time_unit="day", control="S", late_scans="drop")


def fit_and_simulate(folder: Path) -> tuple[tg.Fit, pd.DataFrame]:
    """The joint fit, and observed survival beside the band that holds 95% of simulated trials."""
    data = read_ffcd(folder)
    effects = ["kill:arm", "decay:arm", "death:arm"]
    fit = tg.fit(tg.build_model("stgi", hazard="weibull", effects=effects, loq=1), data)

    landmarks = {f"month_{m}": tg.Quantity("survival", time=m * 365.25 / 12) for m in MONTHS}
    design = tg.Design.of_trial(data).replace(quantities=landmarks)
    summary = tg.simulate(fit, design, replicates=1000, seed=1).summary().set_index("quantity")
    bands = summary.loc[list(landmarks), ["lower", "median", "upper"]]
    return fit, bands.assign(observed=tg.analyse_trial(data, design))


if __name__ == "__main__":
    print(*fit_and_simulate(Path(os.environ["TGISIM_DATA"])), sep="\n\n")
