"""Where chunks are kept: in memory, or in a folder from which a run can resume.

A folder holds `campaign.json`, which says all that the results depend on, its `tables/`, and one
file in `chunks/` for each finished unit. Files appear whole or not at all, and a unit's content
never depends on who ran it, so any number of runs may share a folder.
"""

import abc
import hashlib
import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, final

import numpy as np
import pandas as pd

from tgisim.base.errors import InputError
from tgisim.base.plain import plain
from tgisim.base.version import __version__
from tgisim.campaign._campaign import Campaign, Chunk, Unit
from tgisim.io import atomic_path, claim_folder, read_json, write_json

CAMPAIGN_FORMAT = 1
RESULT_FILES = [
    f"{table}.{kind}" for table in ("trials", "patients", "scans") for kind in ("csv", "parquet")
]
_CHUNK_NAME = re.compile(r"(\d+)-(\d+)-(\d+)\.npz")
_TABLES = ("patients", "scans")


class AbstractStore(abc.ABC):
    """Finished chunks."""

    @abc.abstractmethod
    def units(self) -> list[Unit]:
        """What is finished. Units may overlap."""

    @abc.abstractmethod
    def put(self, chunk: Chunk) -> None:
        """Keep a chunk."""

    @abc.abstractmethod
    def get(self, unit: Unit, *, tables: bool = False) -> Chunk:
        """A finished chunk. Its patients and scans are only read if `tables`."""

    def cover(self, wanted: Unit) -> tuple[list[tuple[Unit, Unit]], list[Unit]]:
        """The finished units that tile a range, each with the part it gives; and the gaps."""
        pieces, gaps, done = [], [], wanted.start
        for unit in sorted(u for u in self.units() if u.scenario == wanted.scenario):
            if unit.stop > done and unit.start < wanted.stop and done < wanted.stop:
                if unit.start > done:
                    gaps.append(wanted._replace(start=done, stop=unit.start))
                pieces.append(
                    (unit, Unit(unit.scenario, max(unit.start, done), min(unit.stop, wanted.stop)))
                )
                done = pieces[-1][1].stop
        return pieces, gaps + [wanted._replace(start=done)] * (done < wanted.stop)


@final
class MemoryStore(AbstractStore):
    """Chunks of a run that is not saved."""

    def __init__(self) -> None:
        self._chunks: dict[Unit, Chunk] = {}

    def units(self) -> list[Unit]:
        return list(self._chunks)

    def put(self, chunk: Chunk) -> None:
        self._chunks[chunk.unit] = chunk

    def get(self, unit: Unit, *, tables: bool = False) -> Chunk:
        return self._chunks[unit]


@final
class FolderStore(AbstractStore):
    """Chunks on disk."""

    def __init__(self, folder: Path, scenarios: Sequence[str]) -> None:
        self.folder, self.scenarios = folder, list(scenarios)
        self._numbers = {name: number for number, name in enumerate(scenarios)}
        matches = (_CHUNK_NAME.fullmatch(path.name) for path in folder.glob("chunks/*.npz"))
        self._units = {
            Unit(self.scenarios[int(m[1])], int(m[2]), int(m[3]))
            for m in matches
            if m and int(m[1]) < len(scenarios)
        }

    def units(self) -> list[Unit]:
        return list(self._units)

    def path(self, unit: Unit) -> Path:
        """A unit's file."""
        return (
            self.folder / "chunks" / f"{self._numbers[unit.scenario]}-{unit.start}-{unit.stop}.npz"
        )

    def put(self, chunk: Chunk) -> None:
        arrays = {"device": np.array(chunk.device), "names": np.array(list(chunk.quantities))}
        arrays["quantities"] = np.array(list(chunk.quantities.values()))
        if chunk.curves is not None:
            arrays["curves"] = chunk.curves
        for name, table in zip(_TABLES, (chunk.patients, chunk.scans), strict=True):
            if table is not None:
                arrays[name] = _records(table)
        with atomic_path(self.path(chunk.unit)) as scratch, scratch.open("wb") as file:
            np.savez(file, **arrays)  # type: ignore[arg-type]
        self._units.add(chunk.unit)

    def get(self, unit: Unit, *, tables: bool = False) -> Chunk:
        try:
            with self.path(unit).open("rb") as file, np.load(file) as saved:
                quantities = dict(zip(saved["names"].tolist(), saved["quantities"], strict=True))
                patients, scans = (
                    _table(saved[name]) if tables and name in saved else None for name in _TABLES
                )
                return Chunk(
                    unit, quantities, saved.get("curves"), patients, scans, str(saved["device"])
                )
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise InputError(
                f"{self.path(unit)} is damaged. Run the campaign again to repair it."
            ) from None

    def drop_damaged(self) -> list[Path]:
        """Forget the files that fail their checksums, so that their units are run again."""
        damaged = []
        for unit in self.units():
            try:
                self.get(unit, tables=True)
            except InputError:
                damaged.append(self.path(unit))
                self._units.discard(unit)
                self.path(unit).unlink(missing_ok=True)
        return damaged


def _records(table: pd.DataFrame) -> np.ndarray:
    def column(values: pd.Series) -> np.ndarray:
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
            return values.to_numpy()
        return values.astype(object).where(values.notna(), "").to_numpy().astype(str)

    return np.rec.fromarrays([column(table[name]) for name in table], names=list(map(str, table)))  # type: ignore[call-overload]


def _table(records: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame({name: records[name] for name in records.dtype.names or ()})
    return table.mask(table == "")


def digest(content: Any) -> str:
    """A short name for plain content, which changes if the content does."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=repr).encode()).hexdigest()[
        :20
    ]


def describe(campaign: Campaign) -> tuple[dict[str, Any], dict[str, Any]]:
    """All that a campaign's results depend on, and the tables that it names by their digests."""
    tables: dict[str, Any] = {}
    names: dict[Any, str] = {}

    def table_name(key: Any, table: pd.DataFrame) -> str:
        if key not in names:
            content = plain(table.reset_index(drop=True))
            names[key] = digest(content)
            tables[names[key]] = content
        return names[key]

    scenarios = {}
    for name, prepared in campaign.scenarios.items():
        pool, values = prepared.design.population, prepared.protocol.values
        scenario = {
            "model": plain(prepared.model),
            "design": plain({**vars(prepared.design), "population": None}),
        }
        if pool is not None:
            # Pools are often real patients, so what the results do not depend on is not kept.
            kept = list(pool) if campaign.keep_patients else prepared.columns_read
            scenario["population"] = table_name((id(pool), *kept), pool[kept])
        if prepared.uncertain:
            scenario["draws"] = table_name(
                values.tobytes(), pd.DataFrame(values, columns=list(prepared.model.values))
            )
        scenarios[name] = scenario
    manifest = {
        "format": CAMPAIGN_FORMAT,
        "tgisim": __version__,
        "seed": int(campaign.seed),
        "precision": campaign.precision,
        "keep_patients": campaign.keep_patients,
        "solver": plain(campaign.solver),
        "study": digest(list(scenarios.items())),
        "scenarios": scenarios,
    }
    return manifest, tables


def open_folder(
    folder: Path,
    manifest: Mapping[str, Any],
    tables: Mapping[str, Any],
    kind: str = "campaign",
    results: Sequence[str] = (*RESULT_FILES, "summary.csv", "overview.csv", "run.json"),
) -> FolderStore:
    """A folder for this campaign: a new one, or one that an earlier run of it began.

    Another `kind` of job has its own manifest, `KIND.json`, and its own files of `results`.
    """
    path = folder / f"{kind}.json"
    claim_folder(folder, path.name, [*results, "chunks"])
    if not path.exists():
        write_json(path, manifest, exclusive=True)
    found = read_manifest(folder, kind)
    settings = [key for key in manifest if key not in ("format", "scenarios")]
    if different := [key for key in settings if found.get(key) != manifest[key]]:
        what = ", ".join(
            "study or choice of scenarios"
            if key == "study"
            else f"{'version' if key == 'tgisim' else key} ({found.get(key)})"
            for key in different
        )
        raise InputError(
            f"{folder} holds a {kind} with another {what}. Choose another folder, or delete this one."
        )
    for name, content in tables.items():
        if not (folder / "tables" / f"{name}.json").exists():
            write_json(folder / "tables" / f"{name}.json", content)
    return FolderStore(folder, list(manifest["scenarios"]))


def read_manifest(folder: Path, kind: str = "campaign") -> dict[str, Any]:
    """A folder's `campaign.json`, or the manifest of another kind of job."""
    return read_json(folder / f"{kind}.json", kind=kind, newest=CAMPAIGN_FORMAT)
