"""A progress bar that only long runs show."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 2.0
_LOG_EVERY_SECONDS = 15.0


@contextmanager
def progress_bar(label: str, total: int | None, enabled: bool) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts finished work.

    After two seconds, a terminal or notebook gets a bar, and a log file gets a line now and then.
    """
    started = time.perf_counter()
    done = 0
    show: Callable[[int], None] | None = None
    with ExitStack() as stack:

        def advance(amount: int) -> None:
            nonlocal done, show
            done += amount
            if enabled and show is None and time.perf_counter() - started > _QUIET_SECONDS:
                show = _open_display(label, total, stack)
            if show is not None:
                show(done)

        yield advance


def _open_display(label: str, total: int | None, stack: ExitStack) -> Callable[[int], None]:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if console.is_terminal or console.is_jupyter:
        bar = stack.enter_context(Progress(console=console, transient=True))
        task = bar.add_task(label, total=total)
        return lambda done: bar.update(task, completed=done)
    due = time.perf_counter() + _QUIET_SECONDS

    def log(done: int) -> None:
        nonlocal due
        if time.perf_counter() >= due:
            due = time.perf_counter() + _LOG_EVERY_SECONDS
            console.out(f"{label}: {done:,}" + (f" of {total:,}" if total else ""))

    return log
