"""The three reference studies, beside rxode2."""

import dataclasses

from harness import BUNDLED, Row, command_seconds, patients_per_second, peer, row

import tgisim as tg

DURVALUMAB_EQUATIONS = tg.Equations(
    parameters={
        "baseline": "size",
        "growth": "rate",
        "kill": "kill rate per size",
        "delay": "time",
    },
    initial={"size": "baseline"},
    definitions={
        "x": "min(3 * (t + 1e-7) / max(delay, 1e-9), 80)",
        "response": "1 - exp(-x) * (1 + x + x^2 / 2)",
    },
    derivatives={"size": "growth * size - kill * size^2 * response"},
)


def measure() -> list[Row]:
    """Patients a second when warm, and 1,000 replicates as a whole process."""
    rows, rates, peers = [], {}, {}
    for name, scenario, floor in (("imvigor211", "base", 40), ("durvalumab", "all", 10)):
        peers[name] = theirs = peer(f"{name}_rxode2.R", BUNDLED / f"{name}_pool.csv", 1000)
        rates[name] = patients_per_second(tg.load_study(name))
        first, second = command_seconds(
            "simulate", name, "--scenario", scenario, "--replicates", 1000
        )
        rows += [
            row(
                f"{name}, warm", rates[name], theirs.get("patients_per_second"), "patients/s", floor
            ),
            row(f"{name}, 1,000 replicates, second run", second, theirs.get("process"), "s", 4),
            row(f"{name}, 1,000 replicates, first run", first, theirs.get("process"), "s", None),
        ]
    organs = patients_per_second(tg.load_study("imvigor211-organs"))
    study = tg.load_study("durvalumab")
    typed = patients_per_second(
        dataclasses.replace(study, model=study.model.replace(kinetics=DURVALUMAB_EQUATIONS))
    )
    return [
        *rows,
        row(
            "imvigor211-organs, against our imvigor211",
            organs,
            rates["imvigor211"],
            "patients/s",
            0.25,
        ),
        row(
            "durvalumab as user equations",
            typed,
            peers["durvalumab"].get("patients_per_second"),
            "patients/s",
            6,
        ),
    ]
