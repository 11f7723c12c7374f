"""A batch of series through a model. Those with the same length and blanks share their covariances."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, starts_of
from sumprod.chains.kalman.covariances import SMOOTH
from sumprod.chains.kalman.matrices import System
from sumprod.chains.kalman.passage import NO_ROWS, Passage, Sizes, empty_trace, form_for, overflow, padded, sizes_of
from sumprod.chains.kalman.rows import GENERAL, LANES
from sumprod.chains.kalman.walk import NO_OVERFLOW, Groups, walk
from sumprod.chains.passes import check_fits
from sumprod.chains.readings import place_of
from sumprod.errors import ImpossibleEvidenceError
from sumprod.runtime.threads import for_each

# Nanoseconds of work that repay waking a thread.
_LEAST_SHARED_WORK = 200_000
# The most that one group of a walk may take.
_MOST_WALKED_WORK = 4_000_000
# The pieces into which a batch is cut, if it is neither small nor large.
_PIECES = 8
# A reading with no variance must match to this share of the size of the readings so far.
MATCH = 1e-8


class Series(NamedTuple):
    """Series end to end, with the direct effect of the controls taken out of the readings."""

    values: Floats
    starts: Ints
    batched: bool
    inputs: Floats  # The controls. This and the next two have no rows if they do not apply.
    pushes: Floats  # What the controls add to the next state.
    shifts: Floats  # What they added to the readings.


class Swept(NamedTuple):
    means: Floats  # They lie as the readings do.
    covs: Floats  # With no `visit`, those of the state. They lie as the groups' steps do.
    errors: Floats  # The innovations, taken in turn within a step, if they were asked for.
    log_likelihoods: Floats
    groups: Groups
    found: list[Any]  # What `visit` gave for each group.


def _groups(seen: Flags, starts: Ints) -> Groups:
    count = len(starts) - 1
    if count == 1 or (count and (np.diff(starts) == starts[1]).all() and seen.all()):
        return Groups(np.zeros(count, np.int64), np.arange(count), np.array([0, count]), starts[:2].copy())
    blanks, bounds = seen.tobytes(), itertools.pairwise((starts * seen.shape[1]).tolist())
    numbers: dict[bytes, int] = {}
    of_series = np.array([numbers.setdefault(blanks[start:end], len(numbers)) for start, end in bounds], np.int64)
    members, member_starts = np.argsort(of_series, kind="stable"), starts_of(np.bincount(of_series))
    return Groups(of_series, members, member_starts, starts_of(np.diff(starts)[members[member_starts[:-1]]]))


def _pieces(groups: Groups, sizes: Sizes, rows: int) -> tuple[list[int], list[tuple[Ints, int, float]]]:
    """The groups that repay a passage of their own. Then the rest, as walks: their groups, most steps, and work."""
    count, steps = len(groups.step_starts) - 1, int(groups.step_starts[-1])
    total = steps * sizes.step_work + rows * sizes.mean_work
    if total < _LEAST_SHARED_WORK:
        return [], [(np.arange(count), steps, total)]
    lengths = np.diff(groups.step_starts)
    work = lengths * (sizes.step_work + np.diff(groups.member_starts) * sizes.mean_work)
    most = min(max(total / _PIECES, _LEAST_SHARED_WORK), _MOST_WALKED_WORK)
    short = np.flatnonzero(work <= most)
    parts = np.split(short, np.flatnonzero(np.diff(np.cumsum(work[short]) // most)) + 1)
    walks: list[tuple[Ints, int, float]] = [
        (part, int(lengths[part].max()), work[part].sum()) for part in parts if len(part)
    ]
    return np.flatnonzero(work > most).tolist(), walks


def _share(tasks: list[Callable[[], None]], work: float) -> None:
    if len(tasks) > 1 and work > _LEAST_SHARED_WORK:
        for_each(lambda task: task(), tasks)
    else:
        for task in tasks:
            task()


def sweep(
    system: System,
    series: Series,
    purpose: int,
    visit: Callable[[Passage, Ints, Floats], Any] | None = None,
    needs_errors: bool = False,
    keeps_states: bool = True,
) -> Swept:
    """Run every series. For each group, call `visit(passage, first rows, errors)` or else find the covariances.

    Without `keeps_states`, only the log-likelihoods are found, and that of an impossible series is `-inf`.
    """
    values, states, seen = series.values, len(system.mean), series.values == series.values
    groups, form = _groups(seen, series.starts), form_for(system, len(values))
    sizes, count = sizes_of(form, states, values.shape[1], purpose), len(groups.step_starts) - 1
    rows, distinct = len(values) * keeps_states, int(groups.step_starts[-1]) * keeps_states
    check_fits((3 * rows + states * distinct, states), "the means and covariances")
    means, covs = np.empty((rows, states)), np.empty((0 if visit else distinct, states, states))
    errors = np.zeros(values.shape) if needs_errors or system.is_exact else NO_ROWS
    swept = Swept(means, covs, errors, np.zeros(len(groups.members)), groups, [None] * count)

    def run_walk(chosen: Ints, longest: int, work: float) -> None:
        flat_form, start = GENERAL if min(system.spread[-1].tolist()) < 0 else form, padded(system.spread, sizes.padded)
        given = flat_form, form, system, start, values, seen, series.pushes, series.starts, groups, chosen
        found = means, covs.reshape(len(covs), states * states), swept.log_likelihoods
        steps = walk.sized(work)(*given, empty_trace(longest, sizes), purpose, *found)
        if steps != NO_OVERFLOW:
            raise overflow(steps)

    def run_lanes(passage: Passage, members: Ints) -> None:
        starts = series.starts[members]
        swept.log_likelihoods[members], trails = passage.forward(values, series.pushes, starts, means, errors)
        if system.is_exact:
            swept.log_likelihoods[members[impossible(passage, series, starts, errors, refuse=keeps_states)]] = -np.inf
        if purpose == SMOOTH:
            passage.backward(trails, starts, means)

    def run_group(number: int) -> None:
        members = groups.members[groups.member_starts[number] : groups.member_starts[number + 1]]
        start, end = series.starts[members[0] : members[0] + 2]
        passage = Passage(system, seen[start:end], purpose, form)

        def finish() -> None:
            if visit:
                swept.found[number] = visit(passage, series.starts[members], errors)
            elif keeps_states:
                passage.covariances(covs[groups.step_starts[number] : groups.step_starts[number + 1]])

        tasks: list[Callable[[], None]] = [
            functools.partial(run_lanes, passage, members[low : low + LANES]) for low in range(0, len(members), LANES)
        ]
        _share(tasks if needs_errors else [finish, *tasks], (end - start) * len(members) * sizes.mean_work)
        if needs_errors:
            finish()

    long, walks = (range(count), []) if visit or system.is_exact else _pieces(groups, sizes, len(values))
    tasks: list[Callable[[], None]] = [functools.partial(run_group, number) for number in long]
    tasks += [functools.partial(run_walk, *each) for each in walks]
    # Threads would only contend for the interpreter over passages that are each quick.
    _share(tasks, 3 * len(values) * (states + 3) ** 3 / max(len(tasks), 1))
    return swept


def impossible(passage: Passage, series: Series, starts: Ints, errors: Floats, refuse: bool) -> Flags:
    """Which series have a reading that differs from the value to which the model and earlier readings fix it."""
    is_fixed = passage.seen & (passage.variances() == 0)
    if not is_fixed.any():
        return np.zeros(len(starts), bool)
    rows = starts[:, None] + np.arange(len(is_fixed))
    sizes = np.abs(series.values[rows]) + (np.abs(series.shifts[rows]) if len(series.shifts) else 0)
    scales = np.where(passage.seen, sizes, 0).max(axis=2, keepdims=True)
    if len(series.pushes):
        scales[:, 1:] = np.maximum(scales[:, 1:], np.abs(series.pushes[rows[:, :-1]]).max(axis=2, keepdims=True))
    # A large reading that comes later has no part in the rounding of an earlier one.
    scales = np.maximum.accumulate(scales, axis=1)
    wrong = is_fixed & (np.abs(errors[rows]) > MATCH * np.maximum(scales, np.abs(passage.system.mean).max()))
    if refuse and wrong.any():
        lane, step, reading = np.argwhere(wrong)[0]
        raise mismatch(place_of(rows[lane, step], series.starts, series.batched), reading, errors[rows[lane, step]])
    return wrong.any(axis=(1, 2))


def mismatch(place: str, reading: int, errors: Floats) -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(
        f"The reading at {place} is impossible. The model and the readings before it leave its entry {reading} "
        f"no variance, yet that is off by {errors[reading]:.6g}."
    )
