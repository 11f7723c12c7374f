"""Shows the progress of long work on standard error."""

import itertools
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sumprod.cli.terminal import is_terminal, say
from sumprod.runtime import progress

if TYPE_CHECKING:
    from rich.progress import Progress

# Work that ends within this many seconds shows no bar, and never imports Rich.
QUIET_SECONDS = 0.5


@contextmanager
def showing_progress(bar: bool = True) -> Iterator[None]:
    """Show a bar on a terminal once the block has run a while. Elsewhere, say only that kernels compile."""
    display = _Display(bar and is_terminal(sys.stderr))
    try:
        with progress.watch(display.report):
            yield
    finally:
        display.close()


class _Display:
    """Reports come from any thread. Taking a number from a counter is atomic, and picks the one that acts."""

    def __init__(self, wants_bar: bool) -> None:
        self._wants_bar, self._began = wants_bar, time.monotonic()
        self._compilations, self._openings = itertools.count(), itertools.count()
        self._bar: Progress | None = None

    def report(self, stage: str, fraction: float | None) -> None:
        is_compiling = stage == progress.COMPILING
        if not self._wants_bar:
            if is_compiling and next(self._compilations) == 0:
                say(f"{stage}...")
            return
        is_long = is_compiling or time.monotonic() - self._began >= QUIET_SECONDS
        if self._bar is not None:
            _update(self._bar, stage, fraction)
        elif is_long and next(self._openings) == 0:
            bar = _new_bar()
            _update(bar, stage, fraction)
            bar.start()
            self._bar = bar

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def _new_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bar.add_task("", total=None)
    return bar


def _update(bar: "Progress", stage: str, fraction: float | None) -> None:
    # Set directly, since `Progress.update` cannot go back to an unknown total, and stops its clock at 100%.
    task = bar.tasks[0]
    task.description, task.completed, task.total = stage, fraction or 0, None if fraction is None else 1
