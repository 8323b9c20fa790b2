"""Loading what tgisim saved: fits and campaigns."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tgisim.base.errors import InputError, listing
from tgisim.campaign import (
    Campaign,
    FolderStore,
    SimulatedTrials,
    open_folder,
    read_manifest,
)
from tgisim.data import TrialData, table_from_plain
from tgisim.fitting import FIT_FORMAT, Fit
from tgisim.io import read_json
from tgisim.models import AbstractKinetics, Model, Solver
from tgisim.study._schema import DesignTable, ModelTable
from tgisim.study._table import validate
from tgisim.trial import prepare

Folder = str | os.PathLike[str]


def _model(content: dict[str, Any], kinetics: AbstractKinetics | None) -> Model:
    if kinetics is None:
        return validate(ModelTable, content, "model").build("model")
    rest = {key: value for key, value in content.items() if key != "kinetics"}
    return validate(ModelTable, rest, "model").build("model", kinetics=kinetics)


def load_fit(folder: Folder, *, kinetics: AbstractKinetics | None = None) -> Fit:
    """Load a fit from its folder, or its `fit.json`.

    A file never holds code, so a fit of your own kinetics class needs an instance as `kinetics`.
    """
    path = Path(folder) if Path(folder).is_file() else Path(folder) / "fit.json"
    saved = read_json(path, kind="fit", newest=FIT_FORMAT)
    construct: Any = Fit
    try:
        data = saved["data"]
        names = ("scans", "patients", "left_out", "remarks", "visits", "doses")
        tables: Any = {"doses": None} | {
            name: table_from_plain(data[name]) for name in names if name in data
        }
        return construct(
            model=_model(saved["model"], kinetics),
            data=TrialData(**tables, arms=tuple(data["arms"]), time_unit=data["time_unit"]),
            problem=saved.get("problem"),
            solver=Solver.from_plain(saved["solver"]),
            **{name: table_from_plain(saved[name]) for name in ("covariance", "individuals")},
            **{
                n: math.nan if saved[n] is None else saved[n]
                for n in ("log_likelihood", "log_likelihood_se")
            },
            **{name: tuple(saved[name]) for name in ("boundary", "unidentified", "notes")},
            **{
                name: saved[name]
                for name in ("route", "standard_errors", "seed", "device", "seconds")
            },
        )
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error!r}.") from None


def load_campaign(folder: Folder, *, kinetics: AbstractKinetics | None = None) -> SimulatedTrials:
    """Open a campaign's folder. Results are read as they are needed."""
    folder = Path(folder)
    manifest, scenarios = read_manifest(folder), {}
    tables: dict[str | None, Any] = {}

    def table(name: str | None) -> Any:
        if name is not None and name not in tables:
            tables[name] = table_from_plain(
                json.loads((folder / "tables" / f"{name}.json").read_bytes())
            )
        return tables.get(name)

    try:
        for name, scenario in manifest["scenarios"].items():
            pool, draws = table(scenario.get("population")), table(scenario.get("draws"))
            design = validate(DesignTable, scenario["design"], "design").build(
                "design", population=pool
            )
            values = None if draws is None else draws.to_numpy()
            scenarios[name] = prepare(_model(scenario["model"], kinetics), design, values)
        solver = Solver.from_plain(manifest["solver"])
        campaign = Campaign(
            scenarios, manifest["seed"], solver, manifest["precision"], manifest["keep_patients"]
        )
    except (KeyError, TypeError, OSError, json.JSONDecodeError) as error:
        raise InputError(
            f"{folder} is damaged: {error!r}. Run the campaign again to repair it."
        ) from None
    store = FolderStore(folder, list(scenarios))
    record = _record(folder)
    replicates = max([record.get("replicates", 0), *(unit.stop for unit in store.units())])
    return SimulatedTrials(
        campaign, store, replicates, record.get("seconds", {"compile": 0.0, "run": 0.0})
    )


def _record(folder: Path) -> dict[str, Any]:
    path = folder / "run.json"
    return (
        read_json(path, kind="record of a run", newest=read_manifest(folder)["format"])
        if path.exists()
        else {}
    )


def merge_campaigns(
    folders: Sequence[Folder], out: Folder, *, kinetics: AbstractKinetics | None = None
) -> SimulatedTrials:
    """Gather the shards of one campaign in a folder. Every replicate must be there."""
    shards = [load_campaign(folder, kinetics=kinetics) for folder in folders]
    manifests = [read_manifest(Path(folder)) for folder in folders]
    if not shards or any(manifest != manifests[0] for manifest in manifests):
        raise InputError(
            "These folders are not shards of one campaign: their study, seed or version differs."
        )
    tables = {
        path.stem: json.loads(path.read_bytes()) for path in Path(folders[0]).glob("tables/*.json")
    }
    target = open_folder(Path(out), manifests[0], tables)
    for shard in shards:
        for unit in set(shard.store.units()) - set(target.units()):
            target.put(shard.store.get(unit, tables=True))
    seconds = {key: sum(shard.seconds[key] for shard in shards) for key in ("compile", "run")}
    merged = SimulatedTrials(
        shards[0].campaign, target, max(shard.replicates for shard in shards), seconds
    )
    if gaps := merged.missing():
        ranges = (f"{gap.start:,} to {gap.stop - 1:,} of {gap.scenario}" for gap in gaps)
        raise InputError(
            f"Replicates are missing: {listing(ranges)}. Run those shards, then merge again."
        )
    return merged
