"""Runs each area in a process of its own, and prints its table, and at the end the worst rows."""

import dataclasses
import functools
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from pathlib import Path

from benchmarks.harness import Failed, figure, isolated, print_head, print_row
from benchmarks.survey import AREAS, measuring
from benchmarks.survey.measuring import GROWTH_SLACK, Measured
from benchmarks.survey.rows import Row

AREA_SECONDS = 1800
WORST = 25
COLUMNS = ["Job", "Usual size", "Tiny, ms", "Usual, ms", "Ten times, ms", "Growth", "MB added", "Peer", "Peer, ms"]


def chosen(area: str, word: str) -> list[Row]:
    rows = import_module(f"benchmarks.survey.{area}").row.rows
    return [row for row in rows if word == area or word.lower() in row.title.lower()]


def results(load: Callable[[], Sequence[Row]], measure: Callable[[Row], Measured]) -> list[Measured]:
    """Load rows and measure them in a child. If one ends that process, the others go on in another."""

    def work(log: Path, done: int) -> None:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        for number, row in list(enumerate(load()))[done:]:
            record(log, number, dataclasses.replace(Measured.of(row), fault="It crashed, or hung in native code"))
            record(log, number, measure(row))

    def record(log: Path, number: int, found: Measured) -> None:
        with log.open("a") as file:
            print(json.dumps([number, dataclasses.asdict(found)]), file=file)

    with tempfile.NamedTemporaryFile() as file:
        log, found = Path(file.name), {}
        while True:
            done = len(found)
            outcome = isolated(functools.partial(work, log, done), AREA_SECONDS)
            found = dict(map(json.loads, log.read_text().splitlines()))
            if not isinstance(outcome, Failed):
                return [Measured(**each) for each in found.values()]
            if len(found) == done:
                return [Measured("The area could not be loaded", 0, 0, "", "", fault=outcome.reason)]


def by_area(word: str, measure: Callable[[Row], Measured]) -> Iterator[tuple[str, list[Measured]]]:
    is_empty = True
    for area in [word] if word in AREAS else AREAS:
        if found := results(functools.partial(chosen, area, word), measure):
            is_empty = False
            yield area, found
    if is_empty:
        raise SystemExit(f"No row has {word!r} in its title. The areas are: {' '.join(AREAS)}")


def growth(found: Measured) -> float | None:
    return found.seconds[2] / found.seconds[1] if len(found.seconds) == 3 else None


def ratios(found: Measured) -> list[float]:
    return [theirs / ours for ours, theirs in zip(found.seconds, found.peer_seconds, strict=False)]


def cells(found: Measured) -> list[str]:
    times = [figure(1e3 * seconds) for seconds in found.seconds] + ["stopped" if found.stopped else "failed", "", ""]
    needs = "" if found.needs == 10 else f" (needs {found.needs:g}x)"
    note = found.peer_note.replace("|", "/")[:60]
    return [
        found.title,
        f"{found.usual:,}",
        *times[:3],
        f"{growth(found):.1f}x{needs}" if growth(found) else "",
        "" if found.added_bytes is None else f"{found.added_bytes / 1e6:,.0f}",
        found.peer or (f"In job `{found.job}`" if found.job else "None"),
        " / ".join([figure(1e3 * each) for each in found.peer_seconds] + [note] * bool(note)),
        " / ".join(f"{figure(ratio)}x" for ratio in ratios(found)),
    ]


def print_list(title: str, ranked: list[tuple[float, str]]) -> None:
    print(f"\n### {title}: {len(ranked)}\n")
    for _, line in sorted(ranked, reverse=True)[:WORST]:
        print(f"- {line}")


def print_worst(everything: Sequence[Measured]) -> None:
    failed, growing, slower = [], [], []
    for found in everything:
        if found.fault:
            place = "" if len(found.seconds) == 3 else f", after {len(found.seconds)} of the sizes"
            failed.append((0, f"{found.title}: {found.fault}{place}"))
        if (grown := growth(found)) and grown > GROWTH_SLACK * found.needs:
            growing.append((grown / found.needs, f"{found.title}: {grown:.0f}x, where {found.needs:g}x is needed"))
        if min(each := ratios(found), default=1) < 1:
            shown = " / ".join(f"{figure(ratio)}x" for ratio in each)
            # A loss on the tiny input alone comes after all others.
            slower.append((-min(each[1:] or each), f"{found.title}: {shown} against {found.peer}"))
    print_list("Stopped, failed or wrong", failed)
    print_list("Growing faster than the job needs", growing)
    print_list("Slower than the peer at some size", slower)


def survey(word: str = "") -> None:
    print("Times are the least of a few calls. A ratio is the peer's time over ours, at each size that the peer ran.")
    everything = []
    for area, found in by_area(word, measuring.measure):
        print_head(f"Survey: {area}", [*COLUMNS, "Ratio"])
        for each in found:
            print_row(cells(each))
        everything += found
    print_worst(everything)


def check(word: str = "") -> None:
    faults = 0
    for area, found in by_area(word, measuring.check):
        print(f"{area}: {len(found)} rows, {sum(bool(each.peer) for each in found)} with a peer", flush=True)
        for each in found:
            if each.fault:
                faults += 1
                print(f"- {each.title}: {each.fault}", flush=True)
    if faults:
        raise SystemExit(f"{faults} rows failed.")
