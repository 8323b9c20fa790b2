"""The nonparametric bootstrap, as a job whose replicates are kept and shared out like a campaign's."""

import dataclasses
import os
import queue
import time
import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError, Problems, ResultWarning, listing
from tgisim.base.keys import seed_words
from tgisim.base.plain import plain
from tgisim.base.progress import progress_bar
from tgisim.base.runtime import Compiler, DeviceKind, Precision, find_devices, float_type
from tgisim.base.version import __version__
from tgisim.campaign import (
    CAMPAIGN_FORMAT,
    AbstractStore,
    Chunk,
    FolderStore,
    MemoryStore,
    Unit,
    digest,
    local_slots,
    open_folder,
    read_manifest,
    run_locally,
    run_on_cluster,
    shard_range,
)
from tgisim.data import TrialData, stratum_codes
from tgisim.diagnostics._results.estimates import Bootstrap
from tgisim.fitting import Fit, Machine, Refit, Refitter, fit

Folder = str | os.PathLike[str]
_KIND = "bootstrap"
_MOST_REPLICATES = 100_000
_FEWEST_IN_A_STRATUM = 5


def bootstrap(
    fit: Fit,
    *,
    replicates: int = 500,
    strata: Sequence[str] | str | None = None,
    seed: int = 0,
    out: Folder | None = None,
    shard: tuple[int, int] | None = None,
    include: Sequence[Folder] = (),
    client: Any = None,
    device: DeviceKind = "auto",
    precision: Precision = "float32",
    threads: int | None = None,
    progress: bool = True,
) -> Bootstrap:
    """Refit the model to resamples of the patients.

    A replicate depends on the seed and its own number alone, however the work is divided.

    Parameters
    ----------
    strata
        Columns or expressions. Every resample keeps each stratum's size. By default, the arm.
    out
        A folder in which each refit is saved as it finishes. Running again continues from there.
    shard
        ``(i, n)`` runs only the i-th of n parts.
    include
        Other shards' folders, whose refits are taken over.
    client
        A `distributed.Client` whose workers do the work.
    """
    started, problems = time.perf_counter(), Problems()
    strata = ("arm",) * bool(fit.data.arms) if strata is None else strata
    strata = (strata,) if isinstance(strata, str) else tuple(strata)
    problems.require(fit.converged, "A bootstrap needs a fit that converged.")
    problems.require(
        isinstance(replicates, int | np.integer) and 1 <= replicates <= _MOST_REPLICATES,
        f"replicates must be a whole number from 1 to {_MOST_REPLICATES:,}, not {replicates}.",
    )
    with problems.collect():
        first, last = shard_range(replicates, shard)
    with problems.collect():
        seed_words(seed), float_type(precision)
        slots = local_slots(find_devices("cpu" if client is not None else device), threads)
    with problems.collect():
        codes = pd.Series(stratum_codes(fit.data.patients, strata), fit.data.patients.index)
        problems.require(
            len(codes) >= _FEWEST_IN_A_STRATUM * codes.nunique(),
            f"Resampling needs {_FEWEST_IN_A_STRATUM} patients a stratum on average; the number of "
            f"patients is {len(codes):,}, and of strata {codes.nunique():,}.",
        )
    problems.raise_if_any()
    job, compiler = Resampling(fit, codes, int(seed), precision), Compiler()
    store = _open_store(job, out, include)
    wanted = Unit(_KIND, first, last)
    units = [Unit(_KIND, n, n + 1) for gap in store.cover(wanted)[1] for n in range(*gap[1:])]
    running: Any = (
        run_locally(job, units, slots, compiler)
        if client is None
        else run_on_cluster(job, units, client, device)
    )
    with closing(running), progress_bar("Refits", len(units), progress) as advance:
        for chunk in running:
            store.put(chunk)
            advance(1)
    chunks = (
        store.get(unit, tables=True) for unit, _ in store.cover(Unit(_KIND, 0, replicates))[0]
    )
    table = pd.concat([chunk.patients.assign(**chunk.quantities) for chunk in chunks])  # type: ignore[union-attr]
    table.insert(1, "converged", table["problem"].isna())
    table["problem"] = table["problem"].astype(object).where(~table["converged"], "")
    seconds = {"compile": compiler.seconds, "run": time.perf_counter() - started - compiler.seconds}
    result = Bootstrap(fit, table.reset_index(drop=True), strata, int(seed), seconds)
    if len(result.failures):
        warnings.warn(
            f"Refits failed, and are left out of the intervals: {listing(result.failures['replicate'])}.",
            ResultWarning,
            stacklevel=2,
        )
    return result


def _open_store(job: "Resampling", out: Folder | None, include: Sequence[Folder]) -> AbstractStore:
    if out is None and not include:
        return MemoryStore()
    manifest = {
        "format": CAMPAIGN_FORMAT,
        "tgisim": __version__,
        "seed": job.seed,
        "precision": job.precision,
        "fit": digest(plain([job.fit.model, job.fit.data, job.fit.route])),
        "choice of strata": digest(job.strata.tolist()),
        "scenarios": [_KIND],
    }
    for folder in include:
        if read_manifest(Path(folder), _KIND) != manifest:
            raise InputError(f"{folder} is a bootstrap with another fit, strata, seed or version.")
    store: AbstractStore = MemoryStore()
    if out is not None:
        store = open_folder(Path(out), manifest, {}, _KIND, Bootstrap.FILES)
        if damaged := store.drop_damaged():
            message = f"Damaged refits are run again: {listing(damaged)}."
            warnings.warn(message, ResultWarning, stacklevel=3)
    for other in (FolderStore(Path(folder), [_KIND]) for folder in include):
        for unit in set(other.units()) - set(store.units()):
            store.put(other.get(unit, tables=True))
    return store


@final
class Resampling:
    """The job of refitting. Each thread borrows a `Refitter`; all of them are in the same state."""

    def __init__(self, fit: Fit, strata: pd.Series, seed: int, precision: str) -> None:
        self.fit, self.seed, self.precision = fit, seed, precision
        self.strata = strata[fit.data.in_order().patients.index]
        self._idle: dict[Any, queue.SimpleQueue[Refitter]] = {}

    def __reduce__(self) -> Any:
        return Resampling, (self.fit, self.strata, self.seed, self.precision)

    def counts(self, number: int) -> pd.Series:
        """How many times each patient is in a resample."""
        generator, codes = np.random.default_rng([self.seed, number]), self.strata.to_numpy()
        members = (np.flatnonzero(codes == code) for code in np.unique(codes))
        drawn = np.concatenate([generator.choice(each, len(each)) for each in members])
        return pd.Series(np.bincount(drawn, minlength=len(codes)), self.strata.index)

    def run(self, unit: Unit, device: Any, compiler: Compiler) -> Chunk:
        """The refits of a range of replicates."""
        numbers = range(unit.start, unit.stop)
        if self.fit.route == "joint":
            idle = self._idle.setdefault(device, queue.SimpleQueue())
            try:
                refitter = idle.get_nowait()
            except queue.Empty:
                settings = float_type(self.precision), self.fit.solver, seed_words(self.seed)
                refitter = Refitter(self.fit, Machine(device, *settings, compiler, map))
            order = refitter.problem.data.patients.index
            refits = [refitter.resampled(self.counts(n)[order].to_numpy(), n) for n in numbers]
            idle.put(refitter)
        else:
            refits = [self._by_stages(number, device) for number in numbers]
        values = {n: np.array([r.values[n] for r in refits]) for n in self.fit.model.values}
        outcomes = pd.DataFrame({"replicate": numbers, "problem": [r.problem for r in refits]})
        return Chunk(unit, values, None, outcomes, None, device.device_kind)

    def _by_stages(self, number: int, device: Any) -> Refit:
        """Both stages again, so that the hazards' errors allow for those of the curves."""
        settings: Any = {
            "route": self.fit.route,
            "solver": self.fit.solver,
            "precision": self.precision,
            "device": device.platform,
        }
        try:
            again = fit(
                self.fit.model,
                resampled(self.fit.data, self.counts(number)),
                seed=self.seed,
                standard_errors="scores",
                threads=1,
                progress=False,
                **settings,
            )
        except InputError as error:
            return Refit(dict.fromkeys(self.fit.model.values, np.nan), error.problems[0])
        return Refit(again.model.values, again.problem)


def resampled(data: TrialData, counts: pd.Series) -> TrialData:
    """The trial with each patient repeated, under new IDs."""
    old = counts.index.repeat(counts)
    new = pd.Index(np.arange(len(old)).astype(str), dtype=object, name=data.patients.index.name)
    names = pd.DataFrame({"id": old, "new": new})

    def renamed(rows: pd.DataFrame) -> pd.DataFrame:
        joined = names.merge(rows, on="id")
        return joined.assign(id=joined["new"])[rows.columns]

    return dataclasses.replace(
        data,
        scans=renamed(data.scans),
        patients=data.patients.loc[old].set_axis(new),
        doses=None if data.doses is None else renamed(data.doses),
    )
