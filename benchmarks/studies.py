"""Long statistical checks, all or by name: python benchmarks/studies.py [coverage far_starts ...]."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from fitting import log_likelihood_at, organ_trial, without_numbers
from harness import EXAMPLE_DATA

import tgisim as tg

EFFECTS = ["kill:arm", "decay:arm", "death:arm", "death_shape:arm"]


def _take_a_core(cores: Any) -> None:
    os.sched_setaffinity(0, {cores.get()})


def in_parallel(function: Callable[[int], Any], seeds: Iterable[int]) -> list[Any]:
    """One process for each core."""
    context, allowed = multiprocessing.get_context("spawn"), os.sched_getaffinity(0)
    cores = context.Queue()
    for core in allowed:
        cores.put(core)
    with ProcessPoolExecutor(len(allowed), context, _take_a_core, (cores,)) as pool:
        return list(pool.map(function, seeds))


def simple_study() -> tuple[tg.Model, tg.Design]:
    """imvigor211 with the arm as its only covariate, and scans that stop at progression."""
    study = tg.load_study("imvigor211")
    model = tg.build_model("stgi", hazard="weibull", effects=EFFECTS, loq=2.5).replace(
        time_unit="day"
    )
    scans = tg.Scans(study.design.scans.times, every=84, stop_at_progression=True)
    return model.with_values(
        {name: study.model.values[name] for name in model.values}
    ), study.design.replace(scans=scans)


def simple_trial(seed: int) -> tg.TrialData:
    """One trial of the simple study."""
    return tg.simulate(
        *simple_study(), replicates=1, seed=seed, keep_patients=True, device="cpu"
    ).trial(0)


def _covered(seed: int) -> pd.Series:
    truth = simple_study()[0]
    fit = tg.fit(without_numbers(truth), simple_trial(seed), seed=seed, progress=False)
    table = fit.to_frame().set_index("parameter")
    return pd.concat(
        [
            pd.Series(truth.values).between(table["lower"], table["upper"]),
            pd.Series({"converged": fit.converged}),
        ]
    )


def coverage() -> None:
    """95% intervals over 200 joint fits. A missing interval counts as a miss."""
    shares = pd.DataFrame(in_parallel(_covered, range(200))).mean()
    print(f"{shares.pop('converged'):.1%} converged")
    print(
        f"pooled coverage {shares.mean():.1%}; the least is {shares.min():.1%} ({shares.idxmin()})"
    )


def _far_start(seed: int) -> tuple[bool, float, float]:
    data = tg.read_trial(EXAMPLE_DATA / "scans.csv", EXAMPLE_DATA / "patients.csv", time_unit="day")
    known = pd.DataFrame(pd.read_json(EXAMPLE_DATA / "maximum.json")["joint"]["parameters"]).T
    generator, start = np.random.default_rng(seed), {}
    for name, value in known["estimate"].items():
        factor = 3 if name.startswith(("sd_", "error_", "death_shape", "death:size")) else 10
        start[name] = (
            generator.uniform(-2, 2)
            if name.endswith(":arm")
            else value * factor ** generator.uniform(-1, 1)
        )
    model = tg.build_model("stgi", hazard="weibull", effects=EFFECTS).with_values(start)
    fit = tg.fit(model, data, seed=seed, progress=False)
    return (
        fit.converged,
        -2 * fit.log_likelihood,
        ((fit.estimates - known["estimate"]).abs() / known["se"]).max(),
    )


def far_starts() -> None:
    """20 starts with rates and sizes up to 10 times off, spreads and the link 3 times, effects within 2."""
    converged, deviance, distance = np.transpose(in_parallel(_far_start, range(20)))
    print(
        f"{converged.sum():.0f} of 20 converged; -2 log-likelihood {deviance.min():.1f} to {deviance.max():.1f}"
    )
    print(f"the farthest estimate is {distance.max():.2f} SE from the known maximum")


def _fit_back(model: tg.Model, data: tg.TrialData) -> tg.Fit:
    fit = tg.fit(without_numbers(model), data, progress=False)
    z = ((fit.estimates - pd.Series(model.values)) / fit.se).dropna()
    gain = 2 * (fit.log_likelihood - log_likelihood_at(model, data).log_likelihood)
    print(fit.verdict, {name: round(value, 1) for name, value in fit.seconds.items()})
    print(f"{gain:.1f} better than the truth; {len(z)} of {fit.n_parameters} parameters identified")
    print("farthest from the truth, in SE:", z[z.abs().nlargest(3).index].round(1).to_dict())
    print("boundary:", fit.boundary, "not identified:", fit.unidentified, flush=True)
    return fit


def durvalumab_fitted_back() -> None:
    """The whole model: the ODE, classes, Box-Cox effects, correlations, death and dropout."""
    study = tg.load_study("durvalumab")
    _fit_back(study.model, study.simulate("all", replicates=1, keep_patients=True).trial(0))


def organs_fitted_back() -> None:
    """The five-organ model, and its links against one common link."""
    model, data = organ_trial()
    by_organ = _fit_back(model, data)
    death = by_organ.model.hazards["death"]
    common = tg.Hazard("weibull", death.parameters, effects=death.effects, links={"size": "auto"})
    own = tg.Hazard(
        "weibull",
        death.parameters,
        effects=death.effects,
        links={**death.links, "size_other": "auto"},
    )
    fits = (
        tg.fit(by_organ.model.replace(hazards={"death": h}), data, progress=False)
        for h in (common, own)
    )
    print("One link for each organ, against a common one:", tg.likelihood_ratio_test(*fits))


def _null_designs() -> dict[str, tg.Design]:
    study = tg.load_study("imvigor211")
    base = study.design.replace(patients=500, looks=tg.Cut(events=300, latest=794), quantities={})
    looks = [tg.Cut(events=events, latest=794) for events in (120, 210, 300)]
    tests = {
        "logrank": tg.Test(),
        "cox": tg.Test("cox"),
        "fleming-harrington(0, 1)": tg.Test("fleming-harrington", gamma=1),
        "maxcombo": tg.Test("maxcombo"),
        "rmst": tg.Test("rmst", time=180),
        "milestone": tg.Test("milestone", time=180),
        "response": tg.Test("response"),
        "pfs": tg.Test(endpoint="pfs"),
    }
    designs = {name: base.replace(tests=test) for name, test in tests.items()}
    designs |= {
        f"{name}, 3 looks": base.replace(tests=test, looks=looks) for name, test in tests.items()
    }
    designs |= {
        "logrank, 3 looks, Pocock": base.replace(looks=looks, spending="pocock"),
        "logrank, 3 dates": base.replace(looks=[tg.Cut(date=date) for date in (450, 600, 794)]),
        "logrank, 3 looks, futility": base.replace(
            looks=[tg.Cut(events=120, futility_hazard_ratio=1), *looks[1:]]
        ),
        "nested hierarchy, 3 looks": base.replace(
            looks=looks, tests={"high": tg.Test(within="pdl1_level >= 1"), "all": tg.Test()}
        ),
        "PFS or OS, 3 looks": base.replace(
            looks=looks, tests={"pfs": tests["pfs"], "os": tg.Test()}, procedure="bonferroni"
        ),
    }
    return designs


def _null_success(index: int) -> float:
    null = tg.load_study("imvigor211").model.with_values(dict.fromkeys(EFFECTS, 0))
    trials = tg.simulate(
        null, list(_null_designs().values())[index], replicates=100_000, seed=index, progress=False
    )
    return trials.overview("success")["success"].item()


def type_one_error() -> None:
    """100,000 trials without an effect, at 1:1 with 300 events or more, for each test and design."""
    names, error = list(_null_designs()), (0.025 * 0.975 / 100_000) ** 0.5
    for name, rate in zip(names, in_parallel(_null_success, range(len(names))), strict=True):
        print(f"{name:36} {rate:.3%}  {(rate - 0.025) / error:+.1f} SE")


def _forecast_covers(seed: int) -> tuple[bool, bool]:
    (model, design), data = simple_study(), simple_trial(seed)
    final = tg.analyse_trial(data, design)["hazard_ratio"]
    date = tg.analyse_trial(data, design.replace(looks=tg.Cut(events=600)))["duration"]
    forecast = tg.forecast(
        model, data, design, date=398 + 91, events=600, replicates=1000, seed=seed, progress=False
    )
    table = forecast.to_frame().set_index("quantity")
    return tuple(
        table["lower_90"][name] <= x <= table["upper_90"][name]
        for name, x in (("hazard_ratio", final), ("target_date", date))
    )


def forecast_coverage() -> None:
    """200 trials, each refitted and completed 3 months after its last patient entered."""
    ratio, date = np.mean(in_parallel(_forecast_covers, range(200)), axis=0)
    print(
        f"90% intervals hold the final hazard ratio in {ratio:.1%}, and the date of death 600 in {date:.1%}"
    )


STUDIES = [
    coverage,
    far_starts,
    durvalumab_fitted_back,
    organs_fitted_back,
    type_one_error,
    forecast_coverage,
]

if __name__ == "__main__":
    for each in STUDIES:
        if each.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            print(f"\n{each.__name__}: {each.__doc__}", flush=True)
            each()
