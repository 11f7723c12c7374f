"""The kernels. All tables hold logs, so zeros are exact and nothing underflows."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.loopy.kikuchi.plan import Cells, Inner, Projections
from sumprod.runtime import helper, inline, kernel

# Nanoseconds to take one cell of an outer region through one projection.
_CELL_TIME = 6
_TIME_A_CALL = 1e8


class State(NamedTuple):
    """What a sweep changes."""

    outer_beliefs: Floats
    inner_beliefs: Floats
    messages: Floats  # From inner regions to outer ones. They are the multipliers of the consistency constraints.
    anchors: Floats  # The inner beliefs at which the bound touches the free energy.
    marginals: Floats  # Working space, laid out as the messages are.
    spare: Floats  # Working space, as long as the largest inner table.


def times_of(cells: Cells, tables: Projections) -> Ints:
    """Roughly the nanoseconds to project the tables before each one, and then all."""
    sizes = cells.starts[tables.outer + 1] - cells.starts[tables.outer]
    return starts_of(_CELL_TIME * (sizes + 4 * np.diff(tables.starts)))


def calls(times: Ints) -> Iterator[tuple[int, int, float]]:
    """Cut work into runs that leave room for Ctrl-C. Gives each run's first item, its end and its time."""
    cuts = np.searchsorted(times, np.arange(0, times[-1], _TIME_A_CALL)).tolist()
    for first, end in itertools.pairwise(sorted({*cuts, len(times) - 1})):
        yield first, end, float(times[end] - times[first])


def multiply_into(outer_logs: Floats, cells: Cells, tables: Projections, logs: Floats) -> None:
    """Multiply each table into its outer region."""
    for first, end, time in calls(times_of(cells, tables)):
        _multiply_into.sized(time)(outer_logs, cells, tables, logs, first, end)


def marginals_of(outer_logs: Floats, cells: Cells, tables: Projections) -> Floats:
    """Sum the outer regions down to each table, in logs."""
    logs, spare = np.empty(tables.starts[-1]), np.empty(np.diff(tables.starts).max(initial=0))
    for first, end, time in calls(times_of(cells, tables)):
        _marginalise_each.sized(time)(outer_logs, cells, tables, logs, spare, first, end)
    return logs


@inline
def _multiply(outer_logs: Floats, cells: Cells, tables: Projections, table: int, logs: Floats) -> None:
    region = outer_logs[cells.starts[tables.outer[table]] : cells.starts[tables.outer[table] + 1]]
    cell_map, own = cells.cell_maps[tables.patterns[table] :], logs[tables.starts[table] :]
    for cell in range(len(region)):
        region[cell] += own[cell_map[cell]]


@helper
def _marginalise(outer_logs: Floats, cells: Cells, tables: Projections, table: int, logs: Floats, sums: Floats) -> None:
    """Each cell of the result has a scale of its own, since the least may matter later."""
    region = outer_logs[cells.starts[tables.outer[table]] : cells.starts[tables.outer[table] + 1]]
    cell_map, peaks = cells.cell_maps[tables.patterns[table] :], logs[tables.starts[table] : tables.starts[table + 1]]
    for target in range(len(peaks)):
        peaks[target], sums[target] = -math.inf, 0.0
    for cell in range(len(region)):
        peaks[cell_map[cell]] = max(peaks[cell_map[cell]], region[cell])
    for cell in range(len(region)):
        if region[cell] > -math.inf:
            sums[cell_map[cell]] += math.exp(region[cell] - peaks[cell_map[cell]])
    for target in range(len(peaks)):
        if sums[target] > 1:
            peaks[target] += math.log(sums[target])


@kernel
def _multiply_into(outer_logs: Floats, cells: Cells, tables: Projections, logs: Floats, first: int, end: int) -> None:
    for table in range(first, end):
        _multiply(outer_logs, cells, tables, table, logs)


@kernel
def _marginalise_each(
    outer_logs: Floats, cells: Cells, tables: Projections, logs: Floats, spare: Floats, first: int, end: int
) -> None:
    for table in range(first, end):
        _marginalise(outer_logs, cells, tables, table, logs, spare)


@helper
def _normalise(logs: Floats) -> bool:
    """False if every entry is zero."""
    peak, total = -math.inf, 0.0
    for cell in range(len(logs)):
        peak = max(peak, logs[cell])
    if peak == -math.inf:
        return False
    for cell in range(len(logs)):
        total += math.exp(logs[cell] - peak)
    log_total = math.log(total)
    for cell in range(len(logs)):
        logs[cell] = logs[cell] - peak - log_total
    return True


@inline
def _distance(log_belief: float, other: float, is_falling: bool) -> float:
    """How far apart two probabilities are.

    A tiny one that is growing may yet matter, so it is compared in logs. One that is falling may be on its
    way to zero, where logs never agree, so its difference is weighed by its size.
    """
    high = max(log_belief, other)
    if high == -math.inf:
        return 0.0
    apart = min(abs(log_belief - other), 1.0)
    return apart * math.exp(min(high, 0.0)) if is_falling else apart / max(1.0, -high)


@kernel
def sweep(
    state: State, cells: Cells, inner: Inner, links: Projections, kept: Floats, first: int, end: int, backward: bool
) -> tuple[float, float, float]:
    """Make each of a run of inner regions agree with its outer regions, in turn.

    For a region with n links and counting number c, of which the bound keeps k and replaces the rest by a tangent:

        cavity  = marginal of the outer belief / message                        for each link
        belief  = (product of cavities * anchor ** (k - c)) ** (1 / (n + k))    normalised
        message = belief / cavity                                               for each link

    Returns the largest distance of a marginal from its inner belief, that of a belief from its anchor times
    k - c, and the largest size of a message's log. The first is -1 if the zeros leave some region no state.
    """
    gap = drift = largest = 0.0
    for turn in range(first, end):
        region = first + end - 1 - turn if backward else turn
        start, size = inner.starts[region], inner.starts[region + 1] - inner.starts[region]
        first_link, end_link = inner.first_links[region], inner.first_links[region + 1]
        tangent = kept[region] - inner.counting_numbers[region]
        old, anchor, belief = state.inner_beliefs[start:], state.anchors[start:], state.spare[:size]

        for link in range(first_link, end_link):
            _marginalise(state.outer_beliefs, cells, links, link, state.marginals, state.spare)
        for cell in range(size):
            total = tangent * anchor[cell] if tangent else 0.0
            for link in range(first_link, end_link):
                place = links.starts[link] + cell
                marginal = state.marginals[place]
                total += marginal - state.messages[place] if marginal > -math.inf else marginal
            belief[cell] = total / (end_link - first_link + kept[region])
        if not _normalise(belief):
            return -1.0, drift, largest

        for cell in range(size):
            for link in range(first_link, end_link):
                place = links.starts[link] + cell
                gap = max(gap, _distance(belief[cell], state.marginals[place], belief[cell] < old[cell]))
                change = belief[cell] - state.marginals[place] if belief[cell] > -math.inf else -math.inf
                state.messages[place] += change
                state.marginals[place] = change
                if change > -math.inf:
                    largest = max(largest, abs(state.messages[place]))
            if tangent:
                drift = max(drift, tangent * _distance(belief[cell], anchor[cell], belief[cell] < anchor[cell]))
            old[cell] = belief[cell]
        for link in range(first_link, end_link):
            _multiply(state.outer_beliefs, cells, links, link, state.marginals)
    return gap, drift, largest
