"""Commands run inside the test's process, which spares a start-up and shares compiled kernels."""

import contextlib
import io

from tgisim.cli import app


def run(folder, *arguments):
    """What the command prints. Bad input raises its `InputError`."""
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
        app(list(map(str, arguments)), standalone_mode=False)
    return printed.getvalue()
