"""Compiled kernels on disk, for a process that has set TGISIM_CACHE to a folder.

JAX's own cache is keyed on the traced program, so it saves the compilation but not the tracing,
which is a third of a short command. This one is keyed on what the tracing would start from.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import pickle
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import tgisim_kernels
from jax.experimental import serialize_executable

MOST_BYTES = 2**30


def cached(compile_kernel: Callable[[], Any], key: Any, device: Any, args: tuple[Any, ...]) -> Any:
    """A kernel from the cache, or compiled and then stored. `key` holds all that shapes it."""
    folder = os.environ.get("TGISIM_CACHE")
    # A kernel that came from JAX's cache serialises without its code, so only one cache may run.
    if not folder or jax.config.values["jax_compilation_cache_dir"]:
        return compile_kernel()
    try:
        identity = pickle.dumps((key, device.device_kind, device.id, _environment()))
    except (pickle.PicklingError, AttributeError, TypeError):
        return compile_kernel()
    path = Path(folder) / f"{hashlib.sha256(identity).hexdigest()}.kernel"
    # A missing, damaged or foreign entry fails in many ways, and all mean: compile it again.
    with contextlib.suppress(Exception):
        checksum, content = (raw := path.read_bytes())[:32], raw[32:]
        if hashlib.sha256(content).digest() == checksum:
            code, example = pickle.loads(content)
            with contextlib.suppress(OSError):
                path.touch()
            inputs, outputs = jax.tree.structure((args, {})), jax.tree.structure(example)
            return serialize_executable.deserialize_and_load(
                code, inputs, outputs, backend=device.client, execution_devices=[device]
            )
    kernel = compile_kernel()
    with contextlib.suppress(Exception):
        code, _, outputs = serialize_executable.serialize(kernel)
        # An equinox module survives pickling, but its tree structure does not.
        content = pickle.dumps((code, outputs.unflatten(range(outputs.num_leaves))))
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(content).digest() + content)
        _prune(path.parent)
    return kernel


def _prune(folder: Path) -> None:
    """Keep the entries that were used last, up to the limit."""
    entries = [(path.stat(), path) for path in folder.glob(f"{'[0-9a-f]' * 64}.kernel")]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink(missing_ok=True)


@functools.cache
def _environment() -> Any:
    roots = Path(__file__).parents[1], Path(tgisim_kernels.__file__).parent
    sources = b"".join(path.read_bytes() for root in roots for path in sorted(root.rglob("*.py")))
    return (
        hashlib.sha256(sources).digest(),
        [
            importlib.metadata.version(name)
            for name in ("jax", "jaxlib", "diffrax", "equinox", "optax")
        ],
        sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_"))),
        # Code is compiled for one processor, and a cluster's nodes may share this folder.
        platform.node(),
        platform.machine(),
    )
