"""Work that splits: run in turn, on a `concurrent.futures` executor, or on a Dask cluster.

The pieces, and the order in which their results are combined, never depend on the workers. Placing tasks, moving
data and redoing what a dead worker held are all left to the executor.
"""

import functools
import os
import pickle
import sys
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from sumprod.errors import QueryError, SumprodError, TooLargeError
from sumprod.runtime import progress
from sumprod.runtime.memory import describe_bytes, usable_memory
from sumprod.runtime.packages import require

Result = TypeVar("Result")
Total = TypeVar("Total")

# Enough that no thread waits while the oldest result is fetched, or while one slow task holds up the order.
_TASKS_A_THREAD = 4
_CONNECTION_SECONDS = 5
# Dask pauses a worker that holds more than this share of its limit.
_USABLE_SHARE = 0.8

# A task that waited for others on its own pool could wait for ever, so work within a task runs in turn.
_in_task: ContextVar[bool] = ContextVar("in_task", default=False)


def map_and_combine(
    executor: Any,
    task: Callable[..., Result],
    items: Sequence[Any],
    combine: Callable[[Total, Result], Total],
    start: Total,
    *,
    shared: Sequence[Any] = (),
    stage: str | None = None,
    memory: float = 0,
) -> Total:
    """Run `task(*shared, item)` on each item, and combine the results in the order of the items.

    Parameters
    ----------
    executor
        None, a `concurrent.futures` executor, a Dask client, or `Workers`.
    task
        A function at the top level of a module. It may be run twice on an item, if a worker dies.
    shared
        What all the tasks read. On Dask it goes to each worker once.
    stage
        What to call the work in reports of progress.
    memory
        The bytes that a task needs in its process, if that may limit how many can run.

    Examples
    --------
    >>> import operator
    >>> from concurrent.futures import ThreadPoolExecutor
    >>> with ThreadPoolExecutor(2) as pool:
    ...     map_and_combine(pool, pow, range(4), operator.add, 0, shared=[10])
    1111
    """
    with closing(workers_of(executor).results(task, items, shared, stage, memory)) as results:
        return functools.reduce(combine, results, start)


class Workers:
    """Where tasks run. This class runs them in turn, and any other comes back from a pickle as this one."""

    def share(self, value: Any) -> Any:
        """What to give as `shared` in place of a value that several maps will read."""
        return value

    def keep(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Run a task on each item, for use as the items of later maps. On Dask the results stay with the workers."""
        return list(self.results(task, items))

    def results(
        self,
        task: Callable[..., Result],
        items: Sequence[Any],
        shared: Sequence[Any] = (),
        stage: str | None = None,
        memory: float = 0,
    ) -> Generator[Result, None, None]:
        """The map of `map_and_combine`, for a caller that streams its results or stops early. Close it after use."""
        for done, item in enumerate(items):
            if stage is None:
                yield task(*shared, item)
                continue
            progress.report(stage, done / len(items))
            with progress.watch(_ignore):
                result = task(*shared, item)
            yield result

    def __reduce__(self) -> tuple[Any, ...]:
        return workers_of, (None,)


IN_TURN = Workers()


def workers_of(executor: Any) -> Workers:
    """Check the option `executor`."""
    if executor is None or _in_task.get():
        return IN_TURN
    if isinstance(executor, Workers):
        return executor
    from concurrent.futures import Executor, ThreadPoolExecutor

    if isinstance(executor, Executor):
        return _Pool(executor) if isinstance(executor, ThreadPoolExecutor) else _ProcessPool(executor)
    # Whoever holds a client has imported its package.
    if "distributed" in sys.modules and isinstance(executor, sys.modules["distributed"].Client):
        return _Cluster(executor)
    raise QueryError(
        f"executor is a {type(executor).__name__}. It must be a concurrent.futures executor, or a Dask client such as "
        "distributed.Client(address)."
    )


@contextmanager
def connected(address: str | None) -> Iterator[Any]:
    """A client of the Dask scheduler at an address, or None if there is no address."""
    if address is None:
        yield None
        return
    distributed = require("distributed")
    try:
        distributed.comm.get_address_host_port(address)
        client = distributed.Client(address, timeout=_CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise QueryError(
            f"No Dask scheduler answers at {address!r}: {str(error).rstrip('.')}. Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        yield client


def _ignore(stage: str, fraction: float | None) -> None:
    pass


class _Parcel:
    """A value that is pickled once however often it is sent, and unpickled once where it stays."""

    def __init__(self, content: bytes) -> None:
        self.content, self._lock = content, threading.Lock()
        self._opened: list[Any] = []

    def open(self) -> Any:
        with self._lock:
            if not self._opened:
                self._opened.append(pickle.loads(self.content))
        return self._opened[0]

    def __sizeof__(self) -> int:
        return len(self.content)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.content,)


class _Remembered(_Parcel):
    """A pool of processes has no place to leave a value, so each process remembers the last few that it was sent."""

    def open(self) -> Any:
        return _remembered(self.content)


_remembered = functools.lru_cache(maxsize=3)(pickle.loads)


def _packed(value: Any, dumps: Callable[[Any], bytes]) -> bytes:
    try:
        return dumps(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise QueryError(f"This work cannot be sent to another process: {error}. Use threads, or none.") from None


def _run(task: Callable[..., Result], *arguments: Any) -> Result:
    token = _in_task.set(True)
    try:
        return task(*(each.open() if isinstance(each, _Parcel) else each for each in arguments))
    finally:
        _in_task.reset(token)


class _Pool(Workers):
    """Threads, which read the caller's own objects."""

    def __init__(self, executor: Any) -> None:
        self._executor = executor

    def results(
        self,
        task: Callable[..., Result],
        items: Sequence[Any],
        shared: Sequence[Any] = (),
        stage: str | None = None,
        memory: float = 0,
    ) -> Generator[Result, None, None]:
        shared, most = list(map(self._sent, shared)), 1
        flying: deque[Any] = deque()
        try:
            with self._explaining():
                for done in range(len(items)):
                    if stage is not None:
                        progress.report(stage, done / len(items))
                    # A cluster may grow while it works.
                    if done % most == 0:
                        most = self._most_in_flight(memory)
                        self._spread(shared, len(items) > most)
                    for number in range(done + len(flying), min(done + most, len(items))):
                        flying.append(self._submit(task, shared, items[number]))
                    result = self._oldest(flying, task, shared, items, done)
                    flying.popleft()
                    yield result
        finally:
            self._abandon(list(flying))

    def _sent(self, value: Any) -> Any:
        """Like `share`, for one map."""
        return self.share(value)

    def _spread(self, shared: Sequence[Any], is_long: bool) -> None:
        """Prepare the workers for more tasks of a map, which `is_long` if they cannot all be in flight at once."""

    def _oldest(
        self, flying: deque[Any], task: Callable[..., Any], shared: Sequence[Any], items: Sequence[Any], first: int
    ) -> Any:
        """The result of the first of the futures, which are those of the items from `first` on."""
        return flying[0].result()

    def _most_in_flight(self, memory: float) -> int:
        most = _TASKS_A_THREAD * (getattr(self._executor, "_max_workers", None) or os.cpu_count() or 1)
        # The pool's workers share this machine.
        return max(1, min(most, int(_USABLE_SHARE * usable_memory() // memory))) if memory else most

    def _submit(self, task: Callable[..., Any], shared: Sequence[Any], item: Any) -> Any:
        return self._executor.submit(_run, task, *shared, item)

    def _abandon(self, futures: list[Any]) -> None:
        from concurrent.futures import wait

        wait([future for future in futures if not future.cancel()])

    def _losses(self) -> tuple[type[BaseException], ...]:
        from concurrent.futures import BrokenExecutor, CancelledError

        return BrokenExecutor, CancelledError

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except self._losses() as error:
            raise SumprodError(
                f"The workers did not finish: {str(error).rstrip('.') or type(error).__name__}. If they ran out of "
                "memory, lower max_memory or use smaller files."
            ) from error


class _ProcessPool(_Pool):
    def share(self, value: Any) -> Any:
        return value if isinstance(value, _Parcel) else _Remembered(_packed(value, pickle.dumps))


class _Held:
    """A shared value on a Dask cluster.

    Dask's active memory manager drops each spare copy of a result that no task is waiting for. So every worker gets
    a holder: a task of its own whose result is its copy, and is never spare. Once all have run, tasks no longer
    depend on `source`, and find the copy by its name. Dask frees the holders with this object, or with the client.
    """

    def __init__(self, source: Any) -> None:
        self.source = source
        self.lasts = False  # Whether several maps will read it.
        self.holders: dict[str, Any] = {}  # By the addresses of their workers.
        self.is_everywhere = False

    def argument(self) -> Any:
        if self.holders and not self.is_everywhere:
            self.is_everywhere = all(holder.status == "finished" for holder in self.holders.values())
        return _Ticket(self.source.key) if self.is_everywhere else self.source


class _Ticket:
    """The name of a copy that a worker should hold. Dask would take the bare name for the result that it names."""

    def __init__(self, name: str) -> None:
        self.name = name


class _NotHeld:
    """The result of a task whose worker lacks a copy, since it is new or has moved the copy to disk."""


# The copies in a worker's process, for as long as Dask keeps them.
_copies: weakref.WeakValueDictionary[str, _Parcel] = weakref.WeakValueDictionary()


def _hold(ticket: _Ticket, parcel: _Parcel) -> _Parcel:
    return _copies.setdefault(ticket.name, parcel)


def _run_on_copies(task: Callable[..., Any], *arguments: Any) -> Any:
    found = [_copies.get(each.name, _NotHeld) if isinstance(each, _Ticket) else each for each in arguments]
    return _NotHeld() if any(each is _NotHeld for each in found) else _run(task, *found)


class _Cluster(_Pool):
    """Dask. All that its workers hold is the result of a task, and never scattered, so Dask can make it again."""

    _addresses: Sequence[str] = ()

    def share(self, value: Any) -> Any:
        held = self._sent(value)
        held.lasts = True
        return held

    def _sent(self, value: Any) -> Any:
        return value if isinstance(value, _Held) else _Held(self._task("model", _Parcel, self._pickled(value)))

    def _spread(self, shared: Sequence[Any], is_long: bool) -> None:
        # In a short map all the tasks wait for the value from the start, so Dask keeps the copies that they need.
        for held in (each for each in shared if is_long or each.lasts):
            holders = {address: held.holders.get(address) for address in self._addresses}
            for address in [address for address, holder in holders.items() if holder is None]:
                holders[address] = self._task("copy", _hold, _Ticket(held.source.key), held.source, workers=[address])
            held.holders, held.is_everywhere = holders, False

    def _oldest(
        self, flying: deque[Any], task: Callable[..., Any], shared: Sequence[Any], items: Sequence[Any], first: int
    ) -> Any:
        while isinstance(result := flying[0].result(), _NotHeld):
            self._most_in_flight(0)
            self._spread(shared, True)
            sources = [each.source for each in shared]
            for place in [place for place, future in enumerate(flying) if not place or future.type is _NotHeld]:
                flying[place] = self._submit(task, sources, items[first + place])
        return result

    def keep(self, task: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with self._explaining():
            return [self._submit(task, (), item) for item in items]

    def _most_in_flight(self, memory: float) -> int:
        by_address = self._executor.scheduler_info(n_workers=-1)["workers"]
        self._addresses, workers = list(by_address), by_address.values()
        limit = _USABLE_SHARE * min((each["memory_limit"] for each in workers if each["memory_limit"]), default=memory)
        if memory > limit and any(each["memory_limit"] for each in workers):
            raise TooLargeError(
                f"A task needs {describe_bytes(memory)} of memory, but one of the workers can use only "
                f"{describe_bytes(limit)}. Give a max_memory (--max-memory) below that."
            )
        return _TASKS_A_THREAD * max(1, sum(each["nthreads"] for each in workers))

    def _submit(self, task: Callable[..., Any], shared: Sequence[Any], item: Any) -> Any:
        # In a parcel, since Dask would search a tuple or a list for futures.
        item = item if self._is_future(item) else _Parcel(self._pickled(item))
        arguments = [each.argument() if isinstance(each, _Held) else each for each in shared]
        return self._task(getattr(task, "func", task).__name__, _run_on_copies, task, *arguments, item)

    def _task(self, name: str, function: Callable[..., Any], *arguments: Any, **placing: Any) -> Any:
        # With a key of its own, the arguments are not hashed.
        key = f"sumprod_{name.strip('_')}-{os.urandom(16).hex()}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._executor.submit(function, *arguments, key=key, pure=False, **placing)

    def _pickled(self, value: Any) -> bytes:
        return _packed(value, require("cloudpickle").dumps)

    def _is_future(self, value: Any) -> bool:
        return isinstance(value, sys.modules["distributed"].Future)

    def _abandon(self, futures: list[Any]) -> None:
        for future in futures:
            future.release()

    def _losses(self) -> tuple[type[BaseException], ...]:
        distributed = sys.modules["distributed"]
        lost = distributed.KilledWorker, distributed.comm.CommClosedError, distributed.client.ClosedClientError
        return *super()._losses(), *lost
