"""Progress reports from long work to whoever is watching."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

COMPILING = "Compiling kernels (kept for later runs)"

Watcher = Callable[[str, float | None], None]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watch(watcher: Watcher) -> Iterator[None]:
    """Call `watcher(stage, fraction)` as work in this block goes on. The fraction may be None."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(stage: str, fraction: float | None = None) -> None:
    """Say what is being done, and how much of it is finished."""
    watcher = _watcher.get()
    if watcher is not None:
        watcher(stage, fraction)
