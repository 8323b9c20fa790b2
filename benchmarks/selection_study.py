"""Covariate selection on simulated IMvigor211 trials with ten decoys, and bootstrap against
asymptotic errors: python benchmarks/selection_study.py [TRIALS] [RESAMPLES].

Each decoy is tried on all four tumour parameters and on the hazard. True covariates are tried where
they act. The arm's effects are in every model.
"""

import math
import sys

import numpy as np
import pandas as pd
from scipy import stats

import tgisim as tg
from tgisim.diagnostics import bootstrap, select_covariates

DECOYS = [f"decoy_{number}" for number in range(10)]
ARM = ["kill:arm", "decay:arm", "death:arm", "death_shape:arm"]


def with_decoys(data: tg.TrialData, number: int) -> tg.TrialData:
    """Five normal columns and five binary ones, which act on nothing."""
    noise = np.random.default_rng(number).normal(size=(len(DECOYS), len(data.patients)))
    columns = dict(zip(DECOYS, [*noise[:5], *(noise[5:] > 0.5) * 1.0], strict=True))
    return tg.TrialData(**{**vars(data), "patients": data.patients.assign(**columns)})


def main(n_trials: int = 5, resamples: int = 100) -> None:
    """Print how often each term is selected, and the two kinds of standard error."""
    study = tg.load_study("imvigor211")
    true = [n for n, e in study.model.entries().items() if e.role == "effect" and n not in ARM]
    trials = study.simulate(replicates=n_trials, progress=False)
    model, rows = tg.build_model("stgi", hazard="weibull", effects=ARM, loq=2.5), []
    for number in range(n_trials):
        start = tg.fit(model, with_decoys(trials.trial(number), number), progress=False)
        for method in ("forward", "backward"):
            search = select_covariates(start, [*true, *DECOYS], method=method, progress=False)
            kept = [term for term in search.selected if term not in true]
            found = {term: term in search.selected for term in true}
            rows.append({"method": method, **found, "decoys": len(kept)})
            print(number, method, search.selected, search.notes, search.seconds, flush=True)
    totals = pd.DataFrame(rows).groupby("method").sum().T.astype(float)
    totals.loc["decoys expected"] = {
        "forward": 50 * n_trials * stats.chi2.sf(math.log(900) + 2, 1),
        "backward": n_trials * (40 * 0.001 + 10 * 0.05),
    }
    print(f"Times selected in {n_trials} trials\n{totals}")
    if resamples:
        summary = bootstrap(search.fit, replicates=resamples, progress=False).summary()
        print(summary.assign(ratio=summary["se"] / summary["asymptotic_se"]).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
