"""From a step function to a chain."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import starts_of
from sumprod.errors import ModelError, TooLargeError
from sumprod.factors.forms import Chain
from sumprod.factors.kinds import parameter

MOST_STEPS = 2_000_000

Step = Callable[[int, Any, int], Any]


class _Move(NamedTuple):
    source: Hashable
    state: int
    target: Hashable
    log_weight: Any


def chain(
    shape: tuple[int, ...], step: Step, start: Hashable = 0, accept: Callable[[Any], bool] | None = None
) -> Chain:
    """A kind's form from a machine that reads the states of the scope in turn.

    Its cost is in proportion to the memories that it can reach, so a machine should forget all that it can.

    Parameters
    ----------
    step
        `step(place, memory, state)` gives the next memory, which is any hashable value, or None to rule the state
        out. To weigh a move, or to branch, it gives `{memory: log weight}`. A log weight is a number, or an array
        with one for each factor. Branches that read the same states are summed.
    start
        The first memory.
    accept
        Whether the last memory is allowed. By default any is.

    Examples
    --------
    Exactly two of four bits are set:

    >>> two = chain((2, 2, 2, 2), lambda place, count, state: count + state, accept=lambda count: count == 2)
    >>> two.widths.tolist(), float(two.tables().potentials().sum())
    ([1, 2, 3, 2, 1], 6.0)
    """
    if not shape:
        raise ModelError("A chain needs at least one variable.")
    links = _explore(shape, step, start)
    links[-1] = _ended(links[-1], accept)
    # Going backwards numbers the memories, and drops those that lead to no end.
    numbers: dict[Hashable, int] = {None: 0}
    widths, kept = [1], []
    for link in reversed(links):
        sources: dict[Hashable, int] = {}
        kept.append(
            [
                (sources.setdefault(source, len(sources)), state, numbers[target], log_weight)
                for source, state, target, log_weight in link
                if target in numbers
            ]
        )
        widths.append(len(sources))
        numbers = sources
    if not numbers:
        raise ModelError("It rules out every assignment.")
    *columns, log_weights = zip(*(move for link in reversed(kept) for move in link), strict=True)
    counts = {np.size(each) for each in log_weights if type(each) is not float} - {1}
    if len(counts) > 1:
        raise ModelError(f"Its parameters are for different numbers of factors: {sorted(counts)}.")
    logs = np.empty((max(counts, default=1), len(log_weights)))
    for move, log_weight in enumerate(log_weights):
        logs[:, move] = log_weight
    starts, moves = starts_of(np.array([len(link) for link in reversed(kept)])), np.array(columns)
    built = Chain(shape, np.array(widths[::-1]), starts, moves[0], moves[1], moves[2], logs, False)
    return built._replace(unambiguous=built.is_deterministic())


def _explore(shape: tuple[int, ...], step: Step, start: Hashable) -> list[list[_Move]]:
    """For each variable, the moves out of every memory that can be reached."""
    links, memories, steps = [], [start], 0
    for place, count in enumerate(shape):
        steps += len(memories) * count
        if steps > MOST_STEPS:
            raise TooLargeError(
                f"A chain may have {MOST_STEPS:,} steps, and this one passes that at place {place}, "
                f"with {len(memories):,} memories. Have it remember less."
            )
        link = [
            _Move(memory, state, *outcome)
            for memory in memories
            for state in range(count)
            for outcome in _outcomes(step(place, memory, state))
        ]
        links.append(link)
        memories = list(dict.fromkeys(move.target for move in link))
    return links


def _outcomes(given: Any) -> list[tuple[Hashable, Any]]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        weighed = ((memory, _log_weight(each)) for memory, each in given.items())
        return [(memory, logs) for memory, logs in weighed if logs is not None]
    try:
        hash(given)
    except TypeError:
        raise ModelError(f"A memory must be hashable, as a number or a tuple is, but a step gave {given!r}.") from None
    return [(given, 0.0)]


def _log_weight(given: Any) -> Any:
    """A checked log weight, or None if the move is impossible for every factor."""
    # Checking each lone number as an array would take most of the time of building a chain.
    if isinstance(given, np.ndarray) and given.shape == (1,):
        given = given[0]
    if isinstance(given, float) and not math.isnan(given):
        return float(given) if given > -math.inf else None
    logs = parameter(given, "log weight of a move")
    return logs if (logs > -math.inf).any() else None


def _ended(link: list[_Move], accept: Callable[[Any], bool] | None) -> list[_Move]:
    """Lead the accepted last moves to the one memory None."""
    ends: dict[tuple[Hashable, int], Any] = {}
    for source, state, target, log_weight in link:
        if accept is None or accept(target):
            ends[source, state] = np.logaddexp(ends.get((source, state), -math.inf), log_weight)
    return [_Move(source, state, None, log_weight) for (source, state), log_weight in ends.items()]
