"""The smallest trial that reaches a power."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems
from tgisim.campaign import Changes, apply_changes
from tgisim.design._results.choice import DesignChoice
from tgisim.design._search import Searcher
from tgisim.fitting import Fit
from tgisim.models import Model
from tgisim.trial import Design

_PILOT = 512
_MOST_ROUNDS = 12
_MOST_GROWTH = 30
_BRACKET = 0.06


def required_size(
    source: Model | Fit,
    design: Design | None = None,
    *,
    vary: str = "patients",
    power: float = 0.9,
    mc_se: float = 0.005,
    quantity: str = "success",
    **options: Any,
) -> DesignChoice:
    """The fewest patients or events that reach a power, or an assurance under `uncertainty`.

    The search runs on common random numbers, and its answer is confirmed on fresh ones.

    Parameters
    ----------
    vary
        "patients" keeps the accrual period and the analysis rule. "events" moves the last look's
        target, and earlier ones in proportion.
    mc_se
        The largest Monte Carlo error of the confirmed power.
    quantity
        The share to reach, such as "success_NAME" for one of several tests.
    **options
        `changes`, as in a scenario, and the options of `simulate`.
    """
    search, problems = Searcher(source, design, **options), Problems()
    design = apply_changes(search.model, search.design, search.changes)[1]
    problems.require(
        vary in ("patients", "events"), f"vary must be patients or events, not {vary!r}."
    )
    problems.require(
        design.alpha < power < 1, f"power must be between alpha and 1, such as 0.9, not {power}."
    )
    problems.require(0.0005 <= mc_se <= 0.1, "mc_se must be from 0.0005 to 0.1.")
    problems.require(
        vary != "events" or design.looks[-1].events,
        "To vary events, the last look must be cut at events.",
    )
    problems.require(len(design.arms) > 1, "A design with one arm has no test, so it has no power.")
    problems.raise_if_any()
    by_patients = vary == "patients"
    size = design.patients if by_patients else int(design.looks[-1].events)
    unit = sum(design.arms.values()) // math.gcd(*design.arms.values()) if by_patients else 1
    least, most = (
        2 * unit * len(design.looks),
        _MOST_GROWTH * size if by_patients else design.patients,
    )
    replicates, room = math.ceil(1.15 * power * (1 - power) / mc_se**2), 0
    tried: list[Any] = []

    def changes(size: int) -> Changes:
        if by_patients:
            return {"design.patients": size, "design.resample": True}
        factor = size / design.looks[-1].events
        targets = enumerate((look.events for look in design.looks), start=1)
        return {
            f"looks.{k}.events": max(round(events * factor), k) for k, events in targets if events
        }

    def powers(sizes: list[int], count: int, fresh: bool = False) -> pd.DataFrame:
        nonlocal room
        # Sizes are padded alike, with room to spare, so that few of them need a new compilation.
        if by_patients and not max(sizes) <= room <= 3 * max(sizes):
            room = 2 * max(sizes) if count == _PILOT else int(1.15 * max(sizes))
        trials = search.run({str(n): changes(n) for n in sizes}, count, fresh=fresh, padded_to=room)
        table = trials.overview(quantity)
        tried.extend(
            (n, count, *row)
            for n, row in zip(sizes, table[[quantity, f"{quantity}_mc_se"]].to_numpy(), strict=True)
        )
        return trials.summary()

    def rounded(size: float) -> int:
        return int(np.clip(math.ceil(size / unit) * unit, least, most))

    target, zero = NormalDist().inv_cdf(power), NormalDist().inv_cdf(design.alpha)

    def probit(index: int) -> float:
        _, count, share, _ = tried[index]
        return NormalDist().inv_cdf((share * count + 0.5) / (count + 1))

    # For a test, the probit of power is about linear in the root of the size, from alpha at 0.
    for _ in range(_MOST_ROUNDS):
        powers([size], _PILOT)
        factor = float(np.clip((target - zero) / max(probit(-1) - zero, 1e-3), 0.5, 2)) ** 2
        size, before = rounded(size * factor), size
        if 0.5 < factor < 2 or size == before:
            break
    for _ in range(_MOST_ROUNDS):
        low, high = rounded(size * (1 - _BRACKET) - unit), rounded(size * (1 + _BRACKET))
        powers([low, high], replicates)
        if high == most and tried[-1][2] < power:
            raise InputError(
                f"The {search.goal} is only {tried[-1][2]:.1%} with {most:,} {vary}, the most that is tried. "
                "Lower the target, or change the effect, the follow-up or the number of patients."
            )
        slope = max(probit(-1) - probit(-2), 1e-3) / (high**0.5 - low**0.5)
        root = np.clip(low**0.5 + (target - probit(-2)) / slope, 0.7 * low**0.5, 1.5 * high**0.5)
        size = rounded(root**2)
        if 0.97 * low <= size <= 1.03 * high:
            break
    else:
        raise InputError(f"The {search.goal} hardly rises with more {vary}. Vary something else.")
    summary = powers([size], replicates, fresh=True)
    *table, (_, _, confirmed, error) = tried
    return DesignChoice(
        chosen={vary: size},
        design=apply_changes(search.model, design, changes(size))[1],
        figures={search.goal: confirmed, "mc_se": error},
        confirmed=bool(confirmed >= power - 3 * error * 2**0.5),
        aim=f"{100 * power:g}% {search.goal}",
        summary=summary.drop(columns="scenario"),
        search=pd.DataFrame(table, columns=[vary, "replicates", search.goal, "mc_se"]),
        seed=search.seed,
    )
