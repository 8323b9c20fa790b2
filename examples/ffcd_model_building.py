"""The real FFCD 2000-05 trial, from a first look to a checked final model.

The data are a sample of 150 patients with metastatic colorectal cancer (Ducreux et al. 2011), from
the R package frailtypack. TGISIM_DATA must name a folder with `ffcd_colorectal/sld.csv` and
`patients.csv`. Each stage writes its tables and a report under `ffcd/`.
"""

import dataclasses
import os
from pathlib import Path

from ffcd import read_ffcd

import tgisim as tg
from tgisim import diagnostics

CANDIDATES = ["arm", "age", "who_ps", "prev_resection", "dropout:size", "correlations"]


def with_dropout(data: tg.TrialData) -> tg.TrialData:
    """The trial does not record dropout. Here it is 150 days alive without a scan (our rule)."""
    patients = data.patients.drop(columns=["n_new_lesion_events", "first_new_lesion_years"])
    last = data.scans.groupby("id")["time"].max().reindex(patients.index)
    gone = patients["time"] - last > 150
    ended = (last + 30).where(gone, (patients["time"] - 120).clip(lower=last))
    patients = patients.assign(dropout_time=ended, dropout_event=gone)
    return dataclasses.replace(data, patients=patients)


def build_and_check(folder: Path, out: Path, resamples: int = 200) -> None:
    """Look, choose the kinetics, select covariates, check, bootstrap and predict."""

    def keep(name: str, result: diagnostics.AbstractResult) -> None:
        print(f"== {name}\n{result}\n")
        result.save(out / name)
        tg.write_report(result, out / name / "report.html")

    data = with_dropout(read_ffcd(folder))
    keep("first_look", diagnostics.first_look(data))

    fits = {
        name: tg.fit(tg.build_model(name, hazard="weibull", loq=1), data)
        for name in ("exponential", "stein", "stgi")
    }
    comparison = tg.compare_fits(fits)
    print(f"== kinetics\n{comparison.to_string()}\n")

    best = fits[comparison["model"][0]]
    # This first check says that the scans stop early, so the model gains a dropout hazard.
    keep("first_check", diagnostics.vpc(best))
    hazards = {**best.model.hazards, "dropout": tg.Hazard("weibull")}
    start = tg.fit(best.model.replace(hazards=hazards), data)

    selection = diagnostics.select_covariates(start, CANDIDATES)
    keep("covariates", selection)
    final = selection.fit
    keep("check", diagnostics.check(final, by="arm"))
    keep("by_response", diagnostics.vpc(final, by="best_response"))
    keep("profile", diagnostics.profile(final, ["death:size", "sd_kill", "error_additive"]))
    keep("bootstrap", diagnostics.bootstrap(final, replicates=resamples, out=out / "bootstrap"))
    keep("prediction", diagnostics.predict_patients(final, landmark=180))
    scores = diagnostics.score_predictions(final, landmarks=[0, 90, 180, 365], horizon=365)
    print(f"== scores\n{scores.to_string()}")


if __name__ == "__main__":
    build_and_check(Path(os.environ["TGISIM_DATA"]), Path("ffcd"))
