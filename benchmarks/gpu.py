"""A GPU against the CPU, and then its speed: python benchmarks/gpu.py.

Both devices draw the same random bits, so their results differ only by rounding.
"""

import sys

import jax
import numpy as np
from harness import EXAMPLE_DATA, patients_per_second, row, seconds, show
from tgisim_kernels import draws

import tgisim as tg
from tgisim.fitting import Refitter, machine_for

# The largest difference allowed between two summaries, in Monte Carlo errors of the mean.
TOLERANCE = 0.1
FLOORS = {"imvigor211": 100e6, "durvalumab": 30e6, "imvigor211-organs": None}


def agrees() -> bool:
    """Compare random bits, the bundled studies' summaries, and a joint fit."""
    bits = []
    for kind in ("cpu", "gpu"):
        with jax.default_device(jax.devices(kind)[0]):
            bits.append(
                np.asarray(
                    draws.row_bits(draws.fold_in((0, 1), np.arange(64)[None], 0), [1, 2], 0, 900)
                )
            )
    verdicts = [np.array_equal(*bits)]
    print(f"Random bits are identical: {verdicts[0]}")
    for name in FLOORS:
        study = tg.load_study(name)
        cpu, gpu = (
            study.simulate(replicates=2000, device=kind, progress=False).summary()
            for kind in ("cpu", "gpu")
        )
        gap = ((cpu["mean"] - gpu["mean"]).abs() / cpu["mc_se"])[cpu["mc_se"] > 0].max()
        verdicts.append(gap < TOLERANCE)
        print(
            f"{name}: the means of 2,000 trials differ by {gap:.3f} Monte Carlo errors at most",
            flush=True,
        )
    cpu_fit, gpu_fit = (joint_fit(kind) for kind in ("cpu", "gpu"))
    gap = ((cpu_fit.estimates - gpu_fit.estimates).abs() / cpu_fit.se).max()
    difference = 2 * abs(cpu_fit.log_likelihood - gpu_fit.log_likelihood)
    print(
        f"Joint fit: estimates differ by {gap:.2f} SE at most, and -2 log-likelihood by {difference:.2f}"
    )
    return all(verdicts) and gap < 0.5 and difference < 1.5


def joint_fit(device: str) -> tg.Fit:
    """The joint model of the example trial."""
    data = tg.read_trial(EXAMPLE_DATA / "scans.csv", EXAMPLE_DATA / "patients.csv", time_unit="day")
    effects = ["kill:arm", "decay:arm", "death:arm", "death_shape:arm"]
    return tg.fit(
        tg.build_model("stgi", hazard="weibull", effects=effects),
        data,
        device=device,
        progress=False,
    )


def refit_seconds(fit: tg.Fit, count: int = 500) -> float:
    """Refits to resamples of the patients, with their set-up."""
    n = len(fit.data.patients)
    resamples = np.random.default_rng(0).multinomial(n, np.full(n, 1 / n), count)

    def run() -> None:
        with machine_for(
            seed=0, device="gpu", precision="float32", solver=None, threads=None
        ) as machine:
            refitter = Refitter(fit, machine)
            failed = sum(
                refitter.resampled(counts, i).problem is not None
                for i, counts in enumerate(resamples)
            )
        print(f"{failed} of {count} refits did not converge")

    return seconds(run, 1)


if __name__ == "__main__":
    print(jax.devices("gpu")[0].device_kind, "with jax", jax.__version__)
    agreed = agrees()
    rows = [
        row(name, patients_per_second(tg.load_study(name), 2), floor, "patients/s", 1)
        for name, floor in FLOORS.items()
    ]
    rows.append(row("Joint fit, warm", seconds(lambda: joint_fit("gpu")), None, "s", None))
    show([*rows, row("500 refits", refit_seconds(joint_fit("gpu")), 60, "s", 1)])
    sys.exit(0 if agreed else "The GPU does not agree with the CPU.")
