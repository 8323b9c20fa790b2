"""Running units: on this machine's threads and GPUs, or on a Dask cluster."""

import ctypes
import functools
import itertools
import os
import pickle
import platform
import queue
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from typing import Any, Protocol

from tgisim.base.errors import InputError
from tgisim.base.runtime import Compiler, count_threads, find_devices
from tgisim.campaign._campaign import Chunk, Unit

_IN_FLIGHT_PER_WORKER = 3
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Job(Protocol):
    """Work that comes in numbered replicates, such as a campaign or a bootstrap."""

    def run(self, unit: Unit, device: Any, compiler: Compiler) -> Chunk:
        """A unit's results, which must not depend on who runs it, or on what ran before."""


def local_slots(devices: Sequence[Any], threads: int | None) -> list[Any]:
    """The device of each thread. A GPU gets two, so that one computes while the other copies."""
    count = count_threads(threads) if devices[0].platform == "cpu" else 2 * len(devices)
    return list(
        itertools.islice(
            itertools.cycle(devices), max(count, len(devices) if threads is None else 1)
        )
    )


def run_locally(
    job: Job, units: Iterable[Unit], slots: Sequence[Any], compiler: Compiler
) -> Iterator[Chunk]:
    """Chunks as they finish. Only a few are under way at a time, so memory stays flat."""
    free: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for device in slots:
        free.put(device)

    def run(unit: Unit) -> Chunk:
        device = free.get()
        try:
            return job.run(unit, device, compiler)
        finally:
            free.put(device)

    pool, waiting = ThreadPoolExecutor(len(slots)), iter(units)
    try:
        running = {
            pool.submit(run, unit)
            for unit in itertools.islice(waiting, _IN_FLIGHT_PER_WORKER * len(slots))
        }
        while running:
            finished, running = wait(running, return_when=FIRST_COMPLETED)
            running |= {pool.submit(run, unit) for unit in itertools.islice(waiting, len(finished))}
            yield from (future.result() for future in finished)
    finally:
        pool.shutdown(cancel_futures=True)


def connect(address: str) -> Any:
    """A client of the Dask scheduler at an address."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs Dask: install tgisim with the cluster extra.") from None
    try:
        return Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"No Dask scheduler answers at {address}.") from None


def cluster_slots(client: Any) -> int:
    """How many units a cluster can run at once just now."""
    return max(sum(client.nthreads().values()), 1)


def run_on_cluster(job: Job, units: Iterable[Unit], client: Any, device: str) -> Iterator[Chunk]:
    """Chunks as workers finish them. Dask runs a lost worker's units again."""
    import cloudpickle
    from distributed import as_completed

    # As a task, not as scattered data, the job can be rebuilt if its only holder is lost.
    shared = client.submit(pickle.loads, cloudpickle.dumps(job))
    waiting, running = iter(units), as_completed(loop=client.loop)
    submitted: set[Any] = set()

    def top_up() -> None:
        room = _IN_FLIGHT_PER_WORKER * cluster_slots(client) - len(submitted)
        for unit in itertools.islice(waiting, max(room, 0)):
            future = client.submit(_run_on_worker, shared, tuple(unit), device, pure=False)
            submitted.add(future)
            running.add(future)

    try:
        top_up()
        for future in running:
            chunk = future.result()
            submitted.discard(future)
            top_up()
            yield chunk
    finally:
        client.cancel(list(submitted))


def _run_on_worker(job: Job, unit: tuple[str, int, int], device: str) -> Chunk:
    _configure_worker()
    return job.run(Unit(*unit), find_devices(device)[0], Compiler())


@functools.cache
def _configure_worker() -> None:
    from distributed import get_worker

    # Otherwise each worker's XLA starts a thread for every core, and their busy waiting slows all.
    os.environ.setdefault("PJRT_NPROC", str(get_worker().state.nthreads))
    # Dask's setting makes glibc unmap a kernel's scratch memory after every call.
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        # These are the largest values that glibc would choose by itself.
        for option, size in ((_M_MMAP_THRESHOLD, 2**25), (_M_TRIM_THRESHOLD, 2**26)):
            ctypes.CDLL(None).mallopt(option, size)
