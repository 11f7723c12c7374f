"""One pool of threads for kernels, which release the interpreter's lock."""

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from sumprod.errors import QueryError

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")

# In nanoseconds: less than the first is not worth a thread's waking, and more than the second delays Ctrl-C.
LEAST_TASK, MOST_CALL = 300_000, 50_000_000
_MOST_SHARES = 16


def thread_count() -> int:
    """The number of threads to use: `SUMPROD_THREADS`, or else every core open to the process."""
    setting = os.environ.get("SUMPROD_THREADS")
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise QueryError(f"SUMPROD_THREADS is {setting!r}. It must be a whole number from 1 up.")
    return int(setting)


@functools.cache
def _pool(workers: int) -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(workers, thread_name_prefix="sumprod")


class Lock:
    """A lock that is free in a forked child, whichever of the parent's threads held it."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.Lock] = {}

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._by_process.setdefault(os.getpid(), threading.Lock()):
            yield


if hasattr(os, "register_at_fork"):
    # A child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def for_each(task: Callable[[Item], object], items: Iterable[Item], most_threads: int | None = None) -> None:
    """Run a task on each item, on this thread and the pool's.

    The caller takes items too, so nested and concurrent calls cannot wait on each other. After an
    error or Ctrl-C no further item starts.
    """
    # A cancelled future waits in a busy pool's queue, so it must hold nothing but this, which ends up empty.
    pending = deque(functools.partial(task, item) for item in items)

    def drain() -> None:
        try:
            while True:
                try:
                    call = pending.popleft()
                except IndexError:
                    return
                call()
        finally:
            pending.clear()

    available = thread_count()
    others = min(available, len(pending), most_threads or available) - 1
    futures = [_pool(available - 1).submit(contextvars.copy_context().run, drain) for _ in range(others)]
    try:
        drain()
    finally:
        for future in futures:
            if not future.cancel():
                future.result()


def share_count(work: float) -> int:
    """Into how many tasks to cut some nanoseconds of work. It is a power of two, whatever the number of threads."""
    return 1 if work < 2 * LEAST_TASK else min(1 << int(work // LEAST_TASK).bit_length() - 1, _MOST_SHARES)


def by_rows(task: Callable[[int, int], Any], rows: int, work: float) -> list[Any]:
    """Call `task(first, stop)` on shares of some rows, on all threads, and list the results in order."""
    if work < 2 * LEAST_TASK:
        return [task(0, rows)]
    shares = max(share_count(work), int(work // MOST_CALL))
    results: list[Any] = [None] * shares

    def run(share: int) -> None:
        results[share] = task(rows * share // shares, rows * (share + 1) // shares)

    for_each(run, range(shares))
    return results
