"""Runs each side of a comparison in a process of its own, and prints tables."""

import multiprocessing
import os
import resource
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

MEMORY_CAP = 20 * 10**9


class Failed(NamedTuple):
    reason: str


class Timing(NamedTuple):
    setup: float
    seconds: list[float]  # For each input that was reached.
    answers: list[Any]
    peak_bytes: int


def data_folder() -> Path:
    folder = Path(os.environ.get("SUMPROD_DATA", "../shared/data"))
    if not folder.is_dir():
        raise SystemExit("Set SUMPROD_DATA to the folder of public models. See docs/performance.md.")
    return folder


def peak_bytes() -> int:
    """The most resident memory so far, with all that the process held when it was forked."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def isolated(work: Callable[[], Any], limit: float, capped: bool = True) -> Any:
    """Run work in a forked process, so that a peer's crash, hang or memory is its own."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child() -> None:
        if capped:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
        try:
            sender.send(work())
        except Exception as error:
            sender.send(Failed(type(error).__name__))

    process = context.Process(target=child)
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(limit) else Failed(f"over {limit:g} s")
    except EOFError:
        return Failed("crashed")
    finally:
        process.kill()
        process.join()


def timed(
    prepare: Callable[[], tuple[Callable[[Any], Any], Callable[[Any], Any]]],
    warm_up: Sequence[Any],
    inputs: Sequence[Any],
    seconds: float = 1.5,
    limit: float = 90,
) -> Timing | Failed:
    """Time one side. `prepare` gives the timed call, and an untimed one that puts its result in a common form.

    Inputs are taken in turn until `seconds` have passed, but at least three are.
    """

    def work() -> Timing:
        start = time.perf_counter()
        call, convert = prepare()
        setup, start = time.perf_counter() - start, time.perf_counter()
        for item in warm_up:
            call(item)
            if time.perf_counter() - start > seconds / 3:
                break
        times, answers, spent = [], [], 0.0
        for item in inputs:
            start = time.perf_counter()
            result = call(item)
            times.append(time.perf_counter() - start)
            answers.append(convert(result) if len(answers) < 20 else None)
            spent += times[-1]
            if spent > seconds and len(times) >= 3:
                break
        return Timing(setup, times, answers[:20], peak_bytes())

    return isolated(work, limit)


def speedup(ours: Timing, peer: Timing) -> float:
    """The ratio of total times over the inputs that both sides reached."""
    count = min(len(ours.seconds), len(peer.seconds))
    return sum(peer.seconds[:count]) / sum(ours.seconds[:count])


def milliseconds(timing: Timing | Failed) -> str:
    return timing.reason if isinstance(timing, Failed) else figure(1e3 * statistics.fmean(timing.seconds))


def figure(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def summary(ratios: Iterable[float]) -> str:
    ratios = list(ratios)
    if not ratios:
        return "not measured"
    return f"mean {statistics.geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x, over {len(ratios)}"


def print_head(title: str, columns: Sequence[str]) -> None:
    print(f"\n### {title}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
