"""Go or no-go from a phase Ib trial, through the survival link of an earlier phase III.

Both trials are simulated here, from values that are ours. With your own, use `tg.read_trial`.
"""

import math
from pathlib import Path

import pandas as pd

import tgisim as tg

growth_effects = [tg.Effect("arm", math.log(0.65)), tg.Effect("ecog", 0.3)]
truth = tg.Model(
    "stein",
    {
        "baseline": tg.Parameter(60, sd=0.5),
        "growth": tg.Parameter(0.002, sd=0.7, effects=growth_effects),
        "kill": tg.Parameter(0.005, sd=0.7),
    },
    error=tg.ResidualError(additive=1, proportional=0.07),
    hazards={"death": tg.Hazard("weibull", {"shape": 1.2, "scale": 1100}, links={"size": 0.008})},
    time_unit="day",
)
phase_3 = tg.Design(
    patients=600,
    population=pd.DataFrame({"ecog": [0, 1]}),
    arms=["control", "active"],
    accrual=365,
    scans=tg.Scans(every=42, window=4, stop_at_progression=True),
    looks=tg.Cut(events=400, latest=1100),
)
history = tg.simulate(truth, phase_3, replicates=1).trial(0)
phase_1b = phase_3.replace(patients=70, accrual=126, looks=tg.Cut(date=170))
early = tg.simulate(truth, phase_1b, replicates=1, seed=1).trial(0)

# For a joint fit, leave out the metrics and the route.
effects = ["growth:arm", "growth:ecog"]
model = tg.build_model("stein", hazard="weibull", metrics=["log_growth"], effects=effects)
link = tg.fit(model, history, route="two-stage")
results = {
    "link": link,
    "decision": tg.go_no_go(link, early, phase_3),
    "rates": tg.calibrate_go_rule(
        link, history, patients_per_arm=[20, 40], follow_up=[84, 168], replicates=100
    ),
}
for name, result in results.items():
    print(result, end="\n\n")
    result.save(Path("go_no_go", name))
    tg.write_report(result, Path("go_no_go", name, "report.html"))
