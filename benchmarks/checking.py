"""Checks, bootstrap refits and selection steps, against a warm fit from scratch of the same trial."""

import numpy as np
from harness import EXAMPLE_DATA, Row, row, seconds, show

import tgisim as tg
from tgisim.diagnostics import bootstrap, select_covariates, vpc

REFITS = 12
CANDIDATES = ["kill:arm", "decay:arm", "death:arm", "death_shape:arm", "first", "second"]


def measure() -> list[Row]:
    """The peer is our own fit. Everything is compiled first, and must not compile again."""
    data = tg.read_trial(EXAMPLE_DATA / "scans.csv", EXAMPLE_DATA / "patients.csv", time_unit="day")
    data.patients[["first", "second"]] = np.random.default_rng(0).normal(size=(900, 2))
    model = tg.build_model("stgi", hazard="weibull", effects=CANDIDATES[:4])
    fit = tg.fit(model, data, progress=False)
    warm = seconds(lambda: tg.fit(model, data, progress=False))

    vpc(fit)
    checking = seconds(lambda: vpc(fit, replicates=500))
    refits = bootstrap(fit, replicates=REFITS, progress=False).seconds
    plain = tg.fit(tg.build_model("stgi", hazard="weibull"), data, progress=False)
    for _ in range(2):
        search = select_covariates(plain, CANDIDATES, screen=None, progress=False)
    if refits["compile"] or search.seconds["compile"]:
        raise RuntimeError("A refit or a selection step compiled again.")
    step = search.seconds["search"] / search.steps["step"].max()
    return [
        row("a 500-replicate VPC", checking, warm, "s", 1),
        row("a bootstrap refit", refits["run"] / REFITS, warm, "s", 3),
        row("a selection step over 14 candidates", step, warm, "s", 3),
    ]


if __name__ == "__main__":
    show(measure())
