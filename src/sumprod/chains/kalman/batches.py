"""A batch of series through a model. Those with the same length and blanks share one passage."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.chains.kalman.covariances import SMOOTH
from sumprod.chains.kalman.matrices import System
from sumprod.chains.kalman.means import LANES
from sumprod.chains.kalman.passage import NO_ROWS, Passage, form_for
from sumprod.chains.passes import check_fits
from sumprod.chains.readings import place_of
from sumprod.errors import ImpossibleEvidenceError
from sumprod.runtime.threads import for_each

# Nanoseconds of work that repay waking a thread.
_LEAST_SHARED_WORK = 200_000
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
    errors: Floats  # The innovations, taken in turn within a step, if they were asked for.
    log_likelihoods: Floats
    groups: list[Ints]  # The series that share each passage.
    found: list[Any]  # What `visit` gave for each.


def _groups(seen: Flags, starts: Ints) -> list[Ints]:
    count, length = len(starts) - 1, starts[-1] // max(len(starts) - 1, 1)
    if count <= 1 or ((np.diff(starts) == length).all() and seen.all()):
        return [np.arange(count)] if count else []
    alike: dict[bytes, list[int]] = {}
    bounds = starts.tolist()
    for member in range(count):
        alike.setdefault(seen[bounds[member] : bounds[member + 1]].tobytes(), []).append(member)
    return [np.array(members) for members in alike.values()]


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
) -> Swept:
    """Run every series, and call `visit(passage, first rows, errors)` for each group.

    With no `visit`, only the log-likelihoods are found, and that of an impossible series is `-inf`.
    """
    values, states, seen = series.values, len(system.mean), series.values == series.values
    groups, form, lengths = _groups(seen, series.starts), form_for(system, len(values)), np.diff(series.starts)
    if visit:
        distinct = sum(int(lengths[members[0]]) for members in groups)
        check_fits((3 * len(values) + states * distinct, states), "The means and covariances")
    means = np.empty((len(values), states)) if visit else NO_ROWS
    errors = np.zeros(values.shape) if needs_errors or system.is_exact else NO_ROWS
    swept = Swept(means, errors, np.zeros(len(lengths)), groups, [None] * len(groups))

    def run_lanes(passage: Passage, members: Ints) -> None:
        starts = series.starts[members]
        swept.log_likelihoods[members], trails = passage.forward(values, series.pushes, starts, means, errors)
        if system.is_exact:
            swept.log_likelihoods[members[impossible(passage, series, starts, errors, refuse=bool(visit))]] = -np.inf
        if purpose == SMOOTH:
            passage.backward(trails, starts, means)

    def run_group(number: int) -> None:
        members = groups[number]
        start, end = series.starts[members[0] : members[0] + 2]
        passage = Passage(system, seen[start:end], purpose, form)

        def finish() -> None:
            swept.found[number] = visit and visit(passage, series.starts[members], errors)

        tasks: list[Callable[[], None]] = [
            functools.partial(run_lanes, passage, members[low : low + LANES]) for low in range(0, len(members), LANES)
        ]
        _share(tasks if needs_errors else [finish, *tasks], passage.mean_work((end - start) * len(members)))
        if needs_errors:
            finish()

    tasks: list[Callable[[], None]] = [functools.partial(run_group, number) for number in range(len(groups))]
    # Threads would only contend for the interpreter over groups that are each quick.
    _share(tasks, 3 * len(values) * (states + 3) ** 3 / max(len(groups), 1))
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
