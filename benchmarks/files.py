"""Reading and checking a million scan rows, against pandas.read_csv alone; and a report's cost."""

import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import tgisim as tg
from tgisim.io import audit_data
from tgisim.report import page_of

PATIENTS, VISITS = 125_000, 8
EXAMPLE = Path(__file__).parents[1] / "examples" / "data"


def _best(*jobs: Callable[[], object], repeats: int = 5) -> list[float]:
    """Each job's least time, taken in turn."""

    def seconds(job: Callable[[], object]) -> float:
        started = time.perf_counter()
        job()
        return time.perf_counter() - started

    return np.min([[seconds(job) for job in jobs] for _ in range(repeats)], axis=0).tolist()


def _row(workload: str, ours: float, peer: float, floor: float) -> dict:
    return {
        "workload": workload,
        "ours": ours,
        "peer": peer,
        "unit": "s",
        "ratio": peer / ours,
        "floor": floor,
    }


def _reading(folder: Path, kind: str, ids: np.ndarray) -> list[dict]:
    random, rows = np.random.default_rng(0), PATIENTS * VISITS
    times = np.tile(42 * np.arange(VISITS), PATIENTS) + random.uniform(-3, 3, rows).round(1)
    sizes = random.lognormal(4, 0.6, rows).round(1)
    scans, patients = folder / "scans.csv", folder / "patients.csv"
    pd.DataFrame({"id": ids.repeat(VISITS), "time": times, "size": sizes}).to_csv(
        scans, index=False
    )
    columns = {name: random.integers(2, size=PATIENTS) for name in ("event", "arm")}
    follow_up = random.uniform(300, 900, PATIENTS).round(1)
    pd.DataFrame({"id": ids, "time": follow_up, **columns}).to_csv(patients, index=False)
    ours, plain, as_text = _best(
        lambda: tg.read_trial(scans, patients, time_unit="day"),
        lambda: [pd.read_csv(path) for path in (scans, patients)],
        lambda: [pd.read_csv(path, dtype={"id": str}) for path in (scans, patients)],
    )
    return [
        _row(f"A million scans, {kind} IDs, against read_csv", ours, plain, 1 / 3),
        _row(
            f"A million scans, {kind} IDs, against read_csv with IDs as str", ours, as_text, 1 / 3
        ),
    ]


def _report(folder: Path) -> dict:
    audit = audit_data(
        tg.read_trial(EXAMPLE / "scans.csv", EXAMPLE / "patients.csv", time_unit="day")
    )
    page_of(audit)
    ours, peer = _best(
        lambda: tg.write_report(audit, folder / "report.html"),
        lambda: audit.plot().savefig(io.BytesIO(), format="png", dpi=130),
    )
    return _row("An audit's report, against its plot alone", ours, peer, 1 / 2)


def measure() -> list[dict]:
    """`ratio` is the peer's time over ours."""
    numbers = np.arange(1, PATIENTS + 1)
    texts = np.array([f"01-{700 + n % 90}-{n:06}" for n in numbers])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        return [
            *_reading(folder, "numeric", numbers),
            *_reading(folder, "text", texts),
            _report(folder),
        ]


if __name__ == "__main__":
    print(pd.DataFrame(measure()).to_string(index=False))
