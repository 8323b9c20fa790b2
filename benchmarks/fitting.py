"""Fits, beside nlmixr2's SAEM."""

import math
import os
import statistics

from harness import EXAMPLE_DATA, Row, peer, row

import tgisim as tg

EFFECTS = ["kill:arm", "decay:arm"]


def without_numbers(model: tg.Model) -> tg.Model:
    """The model with "auto" for each number but its structural zeros."""
    return model.with_values({name: "auto" for name, value in model.values.items() if value})


def log_likelihood_at(model: tg.Model, data: tg.TrialData) -> tg.Fit:
    """A fit with nothing free, which only evaluates the likelihood."""
    return tg.fit(model.fix(*model.values), data, progress=False)


def organ_trial(seed: int = 0) -> tuple[tg.Model, tg.TrialData]:
    """The organ model, and one trial from it whose scans stop at progression."""
    study = tg.load_study("imvigor211-organs")
    scenario = {"base": {"scans.stop_at_progression": True}}
    return study.model, study.simulate(
        replicates=1, seed=seed, scenarios=scenario, keep_patients=True
    ).trial(0)


def warm(model: tg.Model, data: tg.TrialData, repeats: int = 5) -> tuple[tg.Fit, dict[str, float]]:
    """The first fit, and the median seconds of later ones with other seeds."""
    first, *later = (tg.fit(model, data, seed=seed, progress=False) for seed in range(1 + repeats))
    assert all(fit.converged for fit in (first, *later))
    return first, {
        key: statistics.median(fit.seconds[key] for fit in later) for key in ("optimise", "run")
    }


def measure() -> list[Row]:
    """Seconds to the final estimates, where the peer stops too, and for the whole call."""
    data = tg.read_trial(EXAMPLE_DATA / "scans.csv", EXAMPLE_DATA / "patients.csv", time_unit="day")
    theirs = peer("stgi_nlmixr2.R", EXAMPLE_DATA / "scans.csv", "saem_tuned", os.devnull, "nocov")
    saem = theirs.get("seconds")
    first, tumour = warm(tg.build_model("stgi", effects=EFFECTS), data)
    if theirs:
        letters = {"baseline": "b", "growth": "g", "kill": "e", "decay": "c"}
        values = {name: math.exp(theirs[f"log_{x}"]) for name, x in letters.items()}
        values |= {f"sd_{name}": theirs[f"eta_{x}"] for name, x in letters.items()}
        values |= {"kill:arm": theirs["arm_e"], "decay:arm": theirs["arm_c"]}
        values |= {"error_additive": theirs["add_sd"], "error_proportional": theirs["prop_sd"]}
        at_theirs = log_likelihood_at(first.model.with_values(values), data).log_likelihood
        print(
            f"-2 log-likelihood: ours {-2 * first.log_likelihood:.1f}, at SAEM's estimates {-2 * at_theirs:.1f}"
        )
    joint = tg.build_model(
        "stgi", hazard="weibull", effects=[*EFFECTS, "death:arm", "death_shape:arm"]
    )
    rows = [
        row("sTGI, warm, to the estimates", tumour["optimise"], saem, "s", 20),
        row("sTGI, warm, whole call", tumour["run"], saem, "s", 10),
        row(
            "sTGI, with compilation, to the estimates",
            first.seconds["compile"] + first.seconds["optimise"],
            saem,
            "s",
            4,
        ),
        row(
            "sTGI, with compilation, whole call",
            first.seconds["compile"] + first.seconds["run"],
            saem,
            "s",
            4,
        ),
        row("Joint, warm, to the estimates", warm(joint, data, 3)[1]["optimise"], saem, "s", 5),
    ]
    model, trial = organ_trial()
    organs = tg.fit(without_numbers(model), trial, progress=False)
    assert organs.converged
    for name, part in (("to the estimates", "optimise"), ("whole call", "run")):
        seconds = organs.seconds["compile"] + organs.seconds[part]
        rows.append(row(f"Five organs, with compilation, {name}", seconds, saem, "s", 1 / 1.7))
    return rows
