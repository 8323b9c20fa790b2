"""Scenarios times replicates: chunks, where they run, and where they are kept."""

from tgisim.campaign._campaign import Campaign, Chunk, Unit, prepare_scenarios
from tgisim.campaign._executors import connect, local_slots, run_locally, run_on_cluster
from tgisim.campaign._result import SimulatedTrials, regenerate
from tgisim.campaign._scenarios import MAX_SCENARIOS, Changes, apply_changes, cutoffs, grid
from tgisim.campaign._simulate import (
    resolve_source,
    run_campaign,
    shard_range,
    simulate,
    solver_for,
)
from tgisim.campaign._store import (
    CAMPAIGN_FORMAT,
    AbstractStore,
    FolderStore,
    MemoryStore,
    digest,
    open_folder,
    read_manifest,
)
from tgisim.campaign._summary import summarise

__all__ = [
    "CAMPAIGN_FORMAT",
    "MAX_SCENARIOS",
    "AbstractStore",
    "Campaign",
    "Changes",
    "Chunk",
    "FolderStore",
    "MemoryStore",
    "SimulatedTrials",
    "Unit",
    "apply_changes",
    "connect",
    "cutoffs",
    "digest",
    "grid",
    "local_slots",
    "open_folder",
    "prepare_scenarios",
    "read_manifest",
    "regenerate",
    "resolve_source",
    "run_campaign",
    "run_locally",
    "run_on_cluster",
    "shard_range",
    "simulate",
    "solver_for",
    "summarise",
]
