"""The results of a campaign."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.display import notebook_html
from tgisim.base.errors import InputError, unknown
from tgisim.base.runtime import Compiler, find_devices
from tgisim.base.version import __version__
from tgisim.campaign._campaign import CURVES_KEPT, Campaign, Chunk, Unit
from tgisim.campaign._store import (
    CAMPAIGN_FORMAT,
    RESULT_FILES,
    AbstractStore,
    describe,
    open_folder,
)
from tgisim.campaign._summary import summarise
from tgisim.data import TrialData, check_trial
from tgisim.io import check_table_format, write_csv, write_json, write_parquet

_ROWS_AT_A_TIME = 50_000
_MOST_PRINTED = 60
_LEADING = ("success", "hazard_ratio", "survival_1y", "shrinkage_30", "duration", "screened")


@final
@dataclass(frozen=True, eq=False, repr=False)
class SimulatedTrials:
    """The result of `simulate`. A saved campaign is read from its folder only as it is needed.

    Attributes
    ----------
    replicates
        How many were asked for in each scenario. A shard holds only some of them.
    seconds
        Spent in this run on "compile" and on all else, "run".
    """

    campaign: Campaign
    store: AbstractStore
    replicates: int
    seconds: Mapping[str, float]

    def _repr_html_(self) -> str:
        return notebook_html(self.headline, self.summary())

    def __repr__(self) -> str:
        columns = ["scenario", "quantity", "mean", "mc_se", "median", "lower", "upper"]
        table, more = self.summary()[columns].set_index(columns[:2]), ""
        leading = [name for name in _LEADING if name in set(self._summary["quantity"])]
        if len(table) > _MOST_PRINTED and leading:
            table = self.overview(*leading).set_index("scenario")[leading]
            more = " These are means; the summary has every quantity, with its error."
        return f"{self.headline}{more}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}"

    @property
    def scenarios(self) -> list[str]:
        """The scenarios' names."""
        return list(self.campaign.scenarios)

    @property
    def headline(self) -> str:
        """What was simulated, in one line."""
        record = self.record
        failed = f" {record['failed']:,} solves failed, so {record['failed_trials']:,} trials have no result."
        return (
            f"{record['trials']:,} trials of {record['patients']:,} patients in all, on {record['device']}, "
            f"seed {record['seed']}.{failed if record['failed'] else ''}"
            f"{'' if record['complete'] else ' This is only part of the campaign.'}"
        )

    @cached_property
    def record(self) -> dict[str, Any]:
        """The content of `run.json`."""
        counts, devices = dict.fromkeys(("trials", "patients", "failed", "failed_trials"), 0), set()
        for chunk in self._chunks():
            failed = chunk.quantities["failed"]
            counts["trials"] += len(failed)
            counts["patients"] += (
                len(failed) * self.campaign.scenarios[chunk.unit.scenario].design.patients
            )
            counts["failed"] += int(failed.sum(dtype=float))
            counts["failed_trials"] += int((failed > 0).sum())
            devices.add(chunk.device)
        return {
            "format": CAMPAIGN_FORMAT,
            "tgisim": __version__,
            "seed": self.campaign.seed,
            "precision": self.campaign.precision,
            "replicates": self.replicates,
            "complete": not self.missing(),
            **counts,
            "device": ", ".join(sorted(devices)),
            "seconds": dict(self.seconds),
            "pools": {name: each.support for name, each in self.campaign.scenarios.items()},
        }

    def missing(self) -> list[Unit]:
        """The ranges of replicates that are not finished."""
        return [
            gap
            for name in self.scenarios
            for gap in self.store.cover(Unit(name, 0, self.replicates))[1]
        ]

    def to_frame(self) -> pd.DataFrame:
        """One row for each trial: `scenario`, `replicate`, and every quantity."""
        return pd.concat(self._parts("trials"), ignore_index=True)

    def summary(self) -> pd.DataFrame:
        """Each quantity over the replicates.

        `mc_se` is the Monte Carlo error of the `mean`, and `median_mc_se` that of the `median`.
        95% of trials fall between `lower` and `upper`. The mean of `success` is the power, or,
        with parameter uncertainty, the assurance.
        """
        return self._summary.copy()

    def overview(self, *quantities: str) -> pd.DataFrame:
        """One row for each scenario: each mean with its error, and the pool's support for it.

        The hazard ratio also gets its median, and the limits that hold 95% of trials.
        """
        for name in quantities:
            self._check_quantity(name)
        figures = ["mean", "mc_se", "median", "lower", "upper"]
        wide = self._summary.pivot(index="scenario", columns="quantity", values=figures)
        columns = {
            name if figure == "mean" else f"{name}_{figure}": wide[figure, name]
            for name in quantities or self._summary["quantity"].unique()
            for figure in figures[: None if name == "hazard_ratio" else 2]
        }
        table = pd.DataFrame(columns, pd.Index(self.scenarios, name="scenario"))
        return table.join(pd.DataFrame(self.record["pools"]).T).reset_index()

    def contrast(self, quantity: str, reference: str | None = None) -> pd.DataFrame:
        """Each scenario's mean less the reference's (the first by default), with its paired error."""
        self._check_quantity(quantity)
        wide = self.to_frame().pivot(index="replicate", columns="scenario", values=quantity)
        base = wide[self._scenario(reference)]
        rows = {name: summarise((wide[name] - base).to_numpy()) for name in self.scenarios}
        table = pd.DataFrame(rows).T[["mean", "mc_se"]].rename(columns={"mean": "difference"})
        return table.rename_axis("scenario").reset_index()

    def survival_bands(self) -> pd.DataFrame:
        """By scenario, arm and time: the `median` Kaplan-Meier survival, and the band that holds
        95% of the first thousand trials."""
        tables = []
        for name, prepared in self.campaign.scenarios.items():
            chunks = self._chunks(Unit(name, 0, min(self.replicates, CURVES_KEPT)))
            if curves := [
                chunk.curves for chunk in chunks if chunk.curves is not None and len(chunk.curves)
            ]:
                heights = np.concatenate(curves)
                with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                    bands = np.nanquantile(heights, [0.5, 0.025, 0.975], axis=0)
                bands[:, np.isnan(heights).mean(axis=0) > 0.5] = np.nan
                index = [[name], list(prepared.design.arms), prepared.protocol.plan.curve_times]
                index = pd.MultiIndex.from_product(index, names=["scenario", "arm", "time"])
                tables.append(
                    pd.DataFrame(bands.reshape(3, -1).T, index, ["median", "lower", "upper"])
                )
        columns = ["scenario", "arm", "time", "median", "lower", "upper"]
        return pd.concat(tables).dropna().reset_index() if tables else pd.DataFrame(columns=columns)

    def patients(self) -> pd.DataFrame:
        """Every patient, if the campaign kept them."""
        return pd.concat(self._parts("patients"), ignore_index=True)

    def scans(self) -> pd.DataFrame:
        """Every scan, if the campaign kept its patients."""
        return pd.concat(self._parts("scans"), ignore_index=True)

    def trial(self, replicate: int, scenario: str | None = None) -> TrialData:
        """Any one replicate, simulated again with its patients and scans, ready to analyse or fit."""
        return regenerate(self.campaign, self._scenario(scenario), replicate)

    def plot(self, quantity: str | None = None) -> Any:
        """Survival bands and the main results, or one quantity by scenario, as a matplotlib figure."""
        from tgisim.plots import campaigns

        if quantity is not None:
            self._check_quantity(quantity)
            return campaigns.by_scenario(self._summary, [quantity])
        unit = next(iter(self.campaign.scenarios.values())).model.time_unit
        return campaigns.campaign(self._summary, self.survival_bands(), str(unit))

    def save(self, folder: str | os.PathLike[str], *, format: str = "csv") -> None:
        """Write the tables, their summaries and `run.json`, with all that is needed to resume or load."""
        check_table_format(format)
        folder = Path(folder)
        target = open_folder(folder, *describe(self.campaign))
        for unit in set(self.store.units()) - set(target.units()):
            target.put(self.store.get(unit, tables=True))
        names = ("trials", "patients", "scans") if self.campaign.keep_patients else ("trials",)
        written = [f"{name}.{format}" for name in names]
        for name, file in zip(names, written, strict=True):
            (write_parquet if format == "parquet" else write_csv)(folder / file, self._parts(name))
        for stale in set(RESULT_FILES) - set(written):
            if stale.partition(".")[0] in names:
                (folder / stale).unlink(missing_ok=True)
        write_csv(folder / "summary.csv", self._summary)
        write_csv(folder / "overview.csv", self.overview())
        write_json(folder / "run.json", self.record)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        rows = []
        for scenario in self.scenarios:
            parts = [chunk.quantities for chunk in self._chunks(Unit(scenario, 0, self.replicates))]
            for name in parts[0] if parts else ():
                values = np.concatenate([part[name] for part in parts])
                rows.append({"scenario": scenario, "quantity": name, **summarise(values)})
        return pd.DataFrame(rows, columns=["scenario", "quantity", *summarise(np.zeros(0))])

    def _scenario(self, name: str | None) -> str:
        if name is not None and name not in self.scenarios:
            raise InputError(unknown("scenario", name, self.scenarios))
        return self.scenarios[0] if name is None else name

    def _check_quantity(self, name: str) -> None:
        if name not in (known := list(self._summary["quantity"].unique())):
            raise InputError(unknown("quantity", name, known))

    def _chunks(self, wanted: Unit | None = None, tables: bool = False) -> Iterator[Chunk]:
        """Finished chunks in order, trimmed so that no replicate comes twice."""
        for each in (
            [wanted] if wanted else [Unit(name, 0, self.replicates) for name in self.scenarios]
        ):
            for unit, part in self.store.cover(each)[0]:
                yield self.store.get(unit, tables=tables).within(part)

    def _parts(self, name: str) -> Iterator[pd.DataFrame]:
        """A table in pieces of bounded size, all with the same columns."""
        if name != "trials" and not self.campaign.keep_patients:
            raise InputError(
                "Patients were not kept. Simulate with keep_patients=True, or use trial()."
            )
        with_tables = name != "trials"

        def frame(chunks: list[Chunk]) -> pd.DataFrame:
            if with_tables:
                table = pd.concat([getattr(chunk, name) for chunk in chunks], ignore_index=True)
            else:
                numbers = np.concatenate([np.arange(*chunk.unit[1:]) for chunk in chunks])
                values = {
                    q: np.concatenate([c.quantities[q] for c in chunks])
                    for q in chunks[0].quantities
                }
                table = pd.DataFrame({"replicate": numbers, **values})
            return table.assign(scenario=chunks[0].unit.scenario)

        everything = [Unit(scenario, 0, self.replicates) for scenario in self.scenarios]
        firsts = (next(self._chunks(wanted, with_tables), None) for wanted in everything)
        columns = dict.fromkeys(
            ["scenario", *(c for first in firsts if first for c in frame([first]))]
        )
        for wanted in everything:
            held: list[Chunk] = []
            for chunk in self._chunks(wanted, with_tables):
                held.append(chunk)
                if with_tables or chunk.unit.stop - held[0].unit.start >= _ROWS_AT_A_TIME:
                    yield frame(held).reindex(columns=list(columns))
                    held = []
            if held:
                yield frame(held).reindex(columns=list(columns))


def regenerate(campaign: Campaign, scenario: str, replicate: int) -> TrialData:
    """One replicate's patients and scans as a trial."""
    if not 0 <= replicate < 2**31:
        raise InputError(f"Replicates are numbered from 0, so there is no {replicate}.")
    detailed = Campaign(
        campaign.scenarios, campaign.seed, campaign.solver, campaign.precision, True
    )
    chunk = detailed.run(
        Unit(scenario, replicate, replicate + 1), find_devices("cpu")[0], Compiler()
    )
    assert chunk.patients is not None and chunk.scans is not None
    if chunk.quantities["failed"][0]:
        raise InputError(
            f"Replicate {replicate} has patients whose solve failed, so it is not a whole trial."
        )
    prepared = campaign.scenarios[scenario]
    arms = [arm for arm in prepared.design.arms if arm in set(chunk.patients["arm"])]
    return check_trial(
        chunk.scans.drop(columns="replicate"),
        chunk.patients.drop(columns=["replicate", "failed"]),
        prepared.doses_of(chunk.patients),
        time_unit=str(prepared.model.time_unit),
        control=arms[0],
        negative_sizes=True,
    )
