"""The durvalumab ODE fitted by us and by nlmixr2's SAEM: one model, one simulated trial."""

import tempfile

import numpy as np
import pandas as pd
from fitting import warm
from harness import Row, peer, row

import tgisim as tg


def measure() -> list[Row]:
    """Seconds to the final estimates, warm."""
    data = tg.load_study("durvalumab").simulate("all", replicates=1, keep_patients=True).trial(0)
    kill = [
        tg.Effect("pdl1_ic/100", centre=0.2),
        tg.Effect("baseline_sld", form="power", centre=59.9, cap=145),
    ]
    parameters = {
        "baseline": tg.Parameter(column="baseline_sld"),
        "growth": tg.Parameter(sd="auto", effects=[tg.Effect("liver")]),
        "kill": tg.Parameter(sd="auto", effects=kill),
    }
    model = tg.Model(
        "delayed-kill", parameters, correlations="full", error=tg.ResidualError(additive="auto")
    )
    fit, ours = warm(model, data, 1)
    scans = data.scans[data.scans["time"] > 0].join(data.patients.drop(columns="time"), on="id")
    columns = {
        "ID": scans["id"].astype(int),
        "TIME": scans["time"],
        "DV": scans["size"],
        "BASE": scans["baseline_sld"],
        "LIVER": scans["liver"],
        "IC": scans["pdl1_ic"] / 100 - 0.2,
        "LOGBASE": np.log(scans["baseline_sld"].clip(upper=145) / 59.9),
    }
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(columns).sort_values(["ID", "TIME"]).to_csv(f"{folder}/data.csv", index=False)
        theirs = peer("durvalumab_nlmixr2.R", f"{folder}/data.csv")
    print("Ours:", fit.estimates.round(4).to_dict(), "\nSAEM's:", theirs)
    return [
        row(
            "Durvalumab ODE, warm, to the estimates",
            ours["optimise"],
            theirs.get("seconds"),
            "s",
            5,
        )
    ]
