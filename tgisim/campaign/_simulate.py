"""Running a campaign."""

import os
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from tgisim.base.errors import InputError, Problems, ResultWarning, listing
from tgisim.base.keys import seed_words
from tgisim.base.progress import progress_bar
from tgisim.base.runtime import Compiler, DeviceKind, Precision, find_devices, float_type
from tgisim.campaign._campaign import Campaign, Unit, prepare_scenarios
from tgisim.campaign._executors import cluster_slots, local_slots, run_locally, run_on_cluster
from tgisim.campaign._result import SimulatedTrials
from tgisim.campaign._scenarios import Changes
from tgisim.campaign._store import AbstractStore, MemoryStore, describe, open_folder
from tgisim.fitting import Fit
from tgisim.models import Model, Solver
from tgisim.trial import Design

MAX_REPLICATES = 2**31
_BATCHES_PER_CHUNK = 64
_MOST_IN_MEMORY = {False: 100_000_000, True: 30_000_000}


def simulate(
    source: Model | Fit,
    design: Design | None = None,
    *,
    scenarios: Mapping[str, Changes] | None = None,
    replicates: int = 1000,
    seed: int = 0,
    uncertainty: bool | pd.DataFrame = False,
    keep_patients: bool = False,
    solver: Solver | None = None,
    precision: Precision = "float32",
    **execution: Any,
) -> SimulatedTrials:
    """Simulate trials.

    A replicate depends on the seed and its own number alone. All scenarios use the same random
    numbers, and share one compilation as long as they differ only in numbers and eligibility.

    Parameters
    ----------
    design
        For a fit it is optional: by default, that trial's own patients, arms and follow-up.
    scenarios
        Changes by name, such as ``{"null": {"death:arm": 0}, "large": {"patients": 1200}}``. A key
        is a parameter's name or a path into the design, such as "looks.1.events". See also `grid`
        and `cutoffs`.
    uncertainty
        Draw the population parameters once for each trial: True takes them from the fit's
        covariance; a table gives one draw in each row, with parameters' names as columns.
    keep_patients
        Keep every patient and scan. `SimulatedTrials.trial` gives any one trial without this.
    **execution
        Where and how to run; see `run_campaign`.
    """
    started = time.perf_counter()
    model, design, draws = resolve_source(source, design, uncertainty)
    problems = Problems()
    with problems.collect():
        seed_words(seed), float_type(precision)
    with problems.collect():
        prepared = prepare_scenarios(model, design, scenarios, draws)
    problems.raise_if_any()
    campaign = Campaign(prepared, int(seed), solver_for(source, solver), precision, keep_patients)
    return run_campaign(campaign, replicates, started=started, **execution)


def solver_for(source: Model | Fit, solver: Solver | None) -> Solver:
    """The solver that was asked for, or else the one with which the source was fitted."""
    return solver or (source.solver if isinstance(source, Fit) else Solver())


def resolve_source(
    source: Model | Fit, design: Design | None, uncertainty: bool | pd.DataFrame
) -> tuple[Model, Design, pd.DataFrame | None]:
    """The model, the design and the table of parameter draws that `simulate`'s arguments stand for."""
    model = source.model if isinstance(source, Fit) else source
    if design is None:
        if not isinstance(source, Fit):
            raise InputError("Give a design. Only a fit has one of its own.")
        design = Design.of_trial(source.data)
    if uncertainty is True and not isinstance(source, Fit):
        raise InputError(
            "A model has no covariance. Give a table of draws, as from draw_parameters."
        )
    if isinstance(source, Fit) and not source.converged:
        warnings.warn(
            "These trials come from a fit that did not converge.", ResultWarning, stacklevel=3
        )
    draws = source.draws() if uncertainty is True else None if uncertainty is False else uncertainty  # type: ignore[union-attr]
    return model, design, draws


def run_campaign(
    campaign: Campaign,
    replicates: int,
    *,
    out: str | os.PathLike[str] | None = None,
    device: DeviceKind = "auto",
    threads: int | None = None,
    chunk: int | None = None,
    shard: tuple[int, int] | None = None,
    client: Any = None,
    progress: bool = True,
    started: float | None = None,
) -> SimulatedTrials:
    """Run whatever is not yet finished. None of these options changes a result.

    Parameters
    ----------
    out
        A folder in which each chunk is saved as it finishes. Running again continues from there.
    device
        "auto" takes all of this machine's GPUs if it has any.
    chunk
        Replicates in each unit of work, rounded up to whole batches of the device.
    shard
        ``(i, n)`` runs only the i-th of n parts. Number them from 0 or from 1, as you like.
    client
        A `distributed.Client` whose workers do the work.
    """
    started = started or time.perf_counter()
    first, last = _check_request(campaign, replicates, chunk, shard, saved=out is not None)
    devices = find_devices("cpu" if client is not None else device)
    campaign.check_memory(devices[0])
    store: AbstractStore = MemoryStore()
    if out is not None:
        store = open_folder(Path(out), *describe(campaign))
        if damaged := store.drop_damaged():
            warnings.warn(
                f"Damaged chunks are run again: {listing(damaged)}.", ResultWarning, stacklevel=3
            )
    gaps = [gap for name in campaign.scenarios for gap in store.cover(Unit(name, first, last))[1]]
    total, compiler = sum(gap.stop - gap.start for gap in gaps), Compiler()
    slots, batch = local_slots(devices, threads), campaign.batch_size(devices[0])
    if chunk is None:
        workers = len(slots) if client is None else cluster_slots(client)
        most = 2 if campaign.keep_patients else _BATCHES_PER_CHUNK
        chunk = min(-(-total // (8 * workers)), most * batch) or 1
    units = _units(gaps, -(-chunk // batch) * batch)
    running = (
        run_locally(campaign, units, slots, compiler)
        if client is None
        else run_on_cluster(campaign, units, client, device)
    )
    with closing(running), progress_bar("Trials", total, progress) as advance:  # type: ignore[type-var]
        for finished in running:
            store.put(finished)
            advance(finished.unit.stop - finished.unit.start)
    seconds = {"compile": compiler.seconds, "run": time.perf_counter() - started - compiler.seconds}
    trials = SimulatedTrials(campaign, store, replicates, seconds)
    if trials.record["failed"]:
        warnings.warn(
            f"The solve failed for {trials.record['failed']:,} patients, so {trials.record['failed_trials']:,} "
            "trials have no result. Check the model for extreme values or a stiff system.",
            ResultWarning,
            stacklevel=3,
        )
    return trials


def _check_request(
    campaign: Campaign,
    replicates: int,
    chunk: int | None,
    shard: tuple[int, int] | None,
    saved: bool,
) -> tuple[int, int]:
    """The range of replicates to run."""
    problems = Problems()
    problems.require(
        replicates == int(replicates) and 1 <= replicates <= MAX_REPLICATES,
        f"replicates must be a whole number from 1 to {MAX_REPLICATES:,}, not {replicates}.",
    )
    problems.require(chunk is None or chunk >= 1, "chunk must be 1 or more.")
    with problems.collect():
        first, last = shard_range(replicates, shard)
    rows = (
        replicates * len(campaign.scenarios) * (campaign.capacity if campaign.keep_patients else 1)
    )
    problems.require(
        saved or rows <= _MOST_IN_MEMORY[campaign.keep_patients],
        f"{rows:,} rows of results are too many for memory. Give a folder as out.",
    )
    problems.raise_if_any()
    return first, last


def shard_range(replicates: int, shard: tuple[int, int] | None) -> tuple[int, int]:
    """A shard's first replicate, and the one after its last."""
    index, count = shard or (1, 1)
    if not (0 <= index <= count and 1 <= count <= max(replicates, 1)):
        raise InputError(
            f"A shard I/N needs I from 0 to N, and N from 1 to the number of replicates, not {index}/{count}."
        )
    part = (index - 1) % count
    return int(replicates) * part // count, int(replicates) * (part + 1) // count


def _units(gaps: Sequence[Unit], size: int) -> Iterator[Unit]:
    for gap in gaps:
        for start in range(gap.start // size * size, gap.stop, size):
            yield Unit(gap.scenario, max(start, gap.start), min(start + size, gap.stop))
