"""Measures one row, in this process."""

import contextlib
import ctypes
import faulthandler
import gc
import math
import re
import signal
import tempfile
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from numba.core import event

import sumprod as sp
from benchmarks.survey.rows import Row, Side, agree

CALL_SECONDS = 3
# Making an input, and a first call, may import large packages.
SETUP_SECONDS = 40
COMPILE_SECONDS = 300
REPEAT_SECONDS = 0.03
# A call that takes longer than this is made only once.
ONCE_SECONDS = 0.4
# A peer that takes longer than this to prepare and call at the usual size is not given the largest.
PEER_SECONDS = 0.05
# Caches and noise explain growth up to this many times what the job needs.
GROWTH_SLACK = 1.6


@dataclass
class Measured:
    title: str
    usual: int
    needs: float
    peer: str
    job: str
    seconds: list[float] = field(default_factory=list)  # For each size that was reached.
    peer_seconds: list[float] = field(default_factory=list)  # Only where the answers agree.
    added_bytes: int | None = None
    stopped: bool = False
    fault: str = ""
    peer_note: str = ""

    @classmethod
    def of(cls, row: Row) -> "Measured":
        return cls(row.title, row.usual, row.needs, row.peer, row.job)


class Overdue(BaseException):
    """Like Ctrl-C, it passes through code that catches errors."""


class Deadline(event.Listener):
    """Stops a block after some seconds, and starts its count again whenever a kernel has been compiled or loaded."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.depth, self.compiled = seconds, 0, False

    def __enter__(self) -> "Deadline":
        self.handler = signal.signal(signal.SIGALRM, self.expire)
        event.register("numba:compiler_lock", self)
        self.allow(self.seconds)
        return self

    def __exit__(self, *error: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, self.handler)
        faulthandler.cancel_dump_traceback_later()
        event.unregister("numba:compiler_lock", self)

    def allow(self, seconds: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, seconds)
        # Native code hears no signal, so that ends with the process.
        faulthandler.dump_traceback_later(seconds + 10, exit=True, file=2)

    def expire(self, *arguments: object) -> None:
        raise Overdue(f"over {self.seconds:g} s")

    def on_start(self, _: object) -> None:
        self.depth, self.compiled = self.depth + 1, True
        if self.depth == 1:
            self.allow(COMPILE_SECONDS)

    def on_end(self, _: object) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.allow(self.seconds)


def resident(kind: str) -> int:
    return 1024 * int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def reset_peak() -> int:
    """Give back free memory, so that using it again counts, and start the peak from what is left."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return resident("VmRSS")


def time_side(side: Side, weigh: bool = False) -> tuple[float, object, int | None]:
    """The least seconds of a few calls, an answer, and if asked the memory that the first call adds."""
    times, added, has_compiled = [], None, False
    while len(times) < 20 and (sum(times) < ONCE_SECONDS if len(times) < 2 else sum(times[1:]) < REPEAT_SECONDS):
        answer = None
        before = reset_peak() if weigh and not times else None
        with Deadline(CALL_SECONDS) as deadline:
            start = time.perf_counter()
            answer = side.call()
            seconds = time.perf_counter() - start
        if before is not None:
            added = resident("VmHWM") - before
        # The first call to meet a new kernel is not counted.
        if has_compiled or not deadline.compiled:
            times.append(seconds)
        has_compiled |= deadline.compiled
    return min(times), answer, added


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, Overdue) else f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


@contextlib.contextmanager
def surroundings(jit: str):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        sp.runtime.jit_mode(jit),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def next_side(sides) -> Side:
    with Deadline(SETUP_SECONDS):
        return next(sides)


def call_once(side: Side) -> object:
    with Deadline(SETUP_SECONDS):
        return side.call()


def race(row: Row, found: Measured, ours: object, sides, is_first: bool) -> float:
    """Add the peer's time, if its answer is ours. Gives the seconds that it took to prepare and call."""
    try:
        start = time.perf_counter()
        peer = next_side(sides)
        setup = time.perf_counter() - start
        if is_first:
            call_once(peer)
        seconds, theirs, _ = time_side(peer)
        if agree(ours, peer.convert(theirs), row.tolerance):
            found.peer_seconds.append(seconds)
            return setup + seconds
        found.fault = "The answers differ"
    except (Exception, Overdue) as error:
        found.peer_note = describe(error)
    return math.inf


def measure(row: Row) -> Measured:
    found, peer_cost = Measured.of(row), 0.0
    try:
        for place, size in enumerate(row.sizes):
            with surroundings("on"):
                sides = row.sides(size)
                ours = next_side(sides)
                if place == 0:
                    call_once(ours)
                seconds, answer, found.added_bytes = time_side(ours, weigh=place == 2)
                if place == 2 and seconds > max(ONCE_SECONDS, GROWTH_SLACK * row.needs * found.seconds[1]):
                    # The one call may have made a plan or an index, which the smaller size's repeats did not pay for.
                    seconds = min(seconds, time_side(ours)[0])
                found.seconds.append(seconds)
                if row.peer and peer_cost < (PEER_SECONDS if place == 2 else math.inf):
                    peer_cost = race(row, found, ours.convert(answer), sides, place == 0)
    except (Exception, Overdue) as error:
        found.stopped, found.fault = isinstance(error, Overdue), describe(error)
    return found


def check(row: Row) -> Measured:
    """Run the tiny size once, with no kernel compiled, and compare the answers."""
    found = Measured.of(row)
    try:
        with surroundings("off"), Deadline(SETUP_SECONDS):
            answers = [side.convert(side.call()) for side in row.sides(row.tiny)]
        if len(answers) != 1 + bool(row.peer):
            found.fault = "A row must name a peer if it yields one, and not otherwise"
        elif row.peer and not agree(*answers, row.tolerance):
            found.fault = "The answers differ"
    except (Exception, Overdue) as error:
        found.fault = describe(error)
    return found
