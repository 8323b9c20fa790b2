"""The command line: options and process settings, and no logic.

Each module in `commands` is one command, named after it, with a function `run`. They import the
library only when run, so that --help starts at once.
"""

import gc
import importlib
import os
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from tgisim.base.errors import InputError
from tgisim.base.version import __version__
from tgisim.cli import commands

app = typer.Typer(
    help=f"tgisim {__version__}: from tumour scans to a trial's verdict.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in pkgutil.iter_modules(commands.__path__):
    app.command(_module.name)(importlib.import_module(f"{commands.__name__}.{_module.name}").run)


def main() -> None:
    """The program."""
    _configure_process()
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()  # Spares the exit a walk over everything that JAX loaded.


def run(arguments: Sequence[str]) -> None:
    """Run a command, and exit. Bad input gives status 2, and its cause on standard error."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="tgisim")
        except InputError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(2)


def _configure_process() -> None:
    """Settings that a library must leave alone, but that a command may make for its own process."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tgisim"
    defaults = {
        "TGISIM_CACHE": str(cache),
        # Without this, a diffrax solve holds a callback and cannot be cached.
        "EQX_ON_ERROR": "nan",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    # Importing and tracing make millions of objects that all stay alive.
    gc.set_threshold(200_000, 20, 20)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)
