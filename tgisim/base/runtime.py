"""Where and how kernels run: devices, precision, threads and compilation."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, final

import jax
import numpy as np

from tgisim.base.errors import InputError, unknown
from tgisim.base.kernel_cache import cached

Precision = Literal["float32", "float64"]
DeviceKind = Literal["auto", "cpu", "gpu"]

_COMPILER_OPTIONS: dict[str, Any] = {
    # XLA keeps to 256-bit vectors unless told otherwise; processors without wider ones ignore this.
    "xla_cpu_prefer_vector_width": 512,
    # By default XLA hands tiny operations to other threads, which are busy with other chunks.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    # The order of a YNNPACK sum, and so its last bit, depends on how many cores the process has.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
_QUICKLY: dict[str, Any] = {
    "xla_backend_optimization_level": 1,
    # That rewriter splits each sum in two loops, of which the first is not vectorised.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter",
}
TRACING = threading.Lock()
"""Tracing holds the GIL and compiling does not, so kernels that trace in turn are all ready sooner."""
_KEPT_KERNELS = 64
_kernels: OrderedDict[Hashable, Any] = OrderedDict()
_locks: dict[Hashable, threading.Lock] = {}
_registry = threading.Lock()


def find_devices(kind: str) -> list[Any]:
    """This machine's devices of a kind; "auto" takes the GPUs if there are any."""
    if kind not in ("auto", "cpu", "gpu"):
        raise InputError(unknown("device", kind, ["auto", "cpu", "gpu"]))
    try:
        return jax.local_devices(backend=None if kind == "auto" else kind)
    except RuntimeError:
        raise InputError(
            f"No {kind.upper()} is available to JAX. For an NVIDIA card, install tgisim with "
            "the cuda12 or cuda13 extra; or choose the device 'auto'."
        ) from None


def float_type(precision: str) -> np.dtype:
    """The NumPy type of a named precision."""
    if precision not in ("float32", "float64"):
        raise InputError(unknown("precision", precision, ["float32", "float64"]))
    return np.dtype(precision)


def as_arrays(tree: Any, dtype: Any) -> Any:
    """Every leaf as an array. Python's numbers become floats, so that 104 and 104.0 are alike."""

    def convert(leaf: Any) -> np.ndarray:
        kind = leaf.dtype.kind if isinstance(leaf, np.ndarray) else "f"
        return np.asarray(leaf, {"f": dtype, "b": bool}.get(kind, np.int32))

    return jax.tree.map(convert, tree)


def count_threads(threads: int | None) -> int:
    """The threads to use on a CPU: as asked, or one for each core that this process may use."""
    if threads is None:
        affinity = getattr(os, "sched_getaffinity", None)
        return len(affinity(0)) if affinity else os.cpu_count() or 1
    if threads < 1:
        raise InputError(f"threads must be 1 or more, not {threads}.")
    return threads


@contextmanager
def on_device(device: Any) -> Iterator[None]:
    """Allow 64-bit types and choose the device, for this thread and this block only."""
    # Lanes are the last axes, and arrays without an organ axis broadcast against those with one.
    with jax.enable_x64(True), jax.default_device(device), jax.numpy_rank_promotion("allow"):
        yield


@final
class Compiler:
    """Compiles kernels, or finds them already compiled, and keeps count of the cost."""

    def __init__(self) -> None:
        self.seconds = 0.0
        """Wall time during which anything was being compiled."""
        self.count = 0
        self._busy = 0
        self._since = 0.0

    def kernel(
        self,
        function: Callable[..., Any],
        static: Hashable,
        device: Any,
        *args: Any,
        hot: bool = False,
    ) -> Any:
        """`function(static, *args)`, compiled for arguments with these shapes and types.

        `hot` says that it may run for so long that the last few percent of speed repay a slower compilation.
        """
        options = _COMPILER_OPTIONS | ({} if hot or device.platform != "cpu" else _QUICKLY)
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        key = (function, static, device, structure, shapes)

        def compile_kernel() -> Any:
            with TRACING:
                lowered = jax.jit(function, static_argnums=0).lower(static, *args)
            return lowered.compile(options)

        with _registry:
            lock = _locks.setdefault(key, threading.Lock())
        with lock:
            with _registry:
                compiled = _kernels.get(key)
            if compiled is None:
                with self._timed(), on_device(device):
                    compiled = cached(
                        compile_kernel, (function, static, structure, shapes), device, args
                    )
            with _registry:
                _kernels[key] = compiled
                _kernels.move_to_end(key)
                if len(_kernels) > _KEPT_KERNELS:
                    _locks.pop(_kernels.popitem(last=False)[0], None)
        return compiled

    @contextmanager
    def _timed(self) -> Iterator[None]:
        with _registry:
            self.count += 1
            self._busy += 1
            if self._busy == 1:
                self._since = time.perf_counter()
        try:
            yield
        finally:
            with _registry:
                self._busy -= 1
                if self._busy == 0:
                    self.seconds += time.perf_counter() - self._since


def run_on_cpu(
    function: Callable[..., Any], static: Hashable, *args: Any, dtype: Any = np.float64
) -> Any:
    """`function(static, *args)` as NumPy arrays, for work too small to be worth a GPU."""
    return map_on_cpu(function, static, [as_arrays(args, dtype)])[0]


def map_on_cpu(function: Callable[..., Any], static: Hashable, calls: Sequence[Any]) -> list[Any]:
    """The same for each of many lists of arrays, which are alike in shape and type."""
    device = find_devices("cpu")[0]
    with on_device(device):
        kernel = Compiler().kernel(function, static, device, *calls[0])
        return jax.tree.map(np.asarray, [kernel(*args) for args in calls])
