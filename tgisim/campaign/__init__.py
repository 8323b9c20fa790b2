"""Scenarios times replicates: chunks, where they run, and where they are kept."""

from tgisim.campaign._campaign import Campaign, prepare_scenarios
from tgisim.campaign._executors import connect
from tgisim.campaign._result import SimulatedTrials, regenerate
from tgisim.campaign._scenarios import Changes, apply_changes, cutoffs, grid
from tgisim.campaign._simulate import resolve_source, run_campaign, simulate
from tgisim.campaign._store import FolderStore, open_folder, read_manifest
from tgisim.campaign._summary import summarise

__all__ = [
    "Campaign",
    "Changes",
    "FolderStore",
    "SimulatedTrials",
    "apply_changes",
    "connect",
    "cutoffs",
    "grid",
    "open_folder",
    "prepare_scenarios",
    "read_manifest",
    "regenerate",
    "resolve_source",
    "run_campaign",
    "simulate",
    "summarise",
]
