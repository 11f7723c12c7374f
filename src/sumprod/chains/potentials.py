"""The numbers of a batch of chains, and their forms in each semiring.

    log score of a path = initial[s_0] + sum_t scores[t, s_t] + sum_t transition[s_t, s_t+1] + final[s_last]

Each array is shifted so that its largest entry is one, or zero in logs, and the shifts are kept apart.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, aligned_empty, frozen
from sumprod.algebra.elementary import DOUBLE
from sumprod.algebra.semirings import Semiring, larger
from sumprod.chains.products import Size, count_of, size_for
from sumprod.errors import EvidenceError
from sumprod.runtime import helper, kernel
from sumprod.runtime.threads import by_rows

FORWARD, BACKWARD = 1, -1
_exp = DOUBLE.exp
_IN_ORDER = frozen(np.zeros(0, np.int64))
_LEAST_FLOAT = math.ulp(0)
_BLOCK = 128


class Rows(NamedTuple):
    """`Scores` as a kernel reads them."""

    values: Floats  # (rows, states): exp(logs - peaks), or `logs` again for a semiring of logs.
    logs: Floats
    peaks: Floats  # (rows,)
    of_step: Ints  # (steps,): the row of each step. It is empty if the steps have a row each.


class Track(NamedTuple):
    """`Links` as a kernel reads them, for one direction of travel."""

    heading: int
    matrices: Floats  # (1 or steps - 1, from, to)
    log_matrices: Floats
    enter: Floats  # (states,): the message into the first step that is met.
    leave: Floats
    shift: float  # The log of what each matrix was divided by.
    end_shift: float  # The same for `enter` and `leave` together.
    least: float  # The smallest probability in `matrices` of a move that is allowed.


class Scores:
    """The log score of each state at each step.

    Parameters
    ----------
    logs
        Shape (steps, states), with all sequences end to end. Entries are finite or `-inf`.
    index
        If given, step t has the scores `logs[index[t]]`, so that steps with equal readings share a row.
    """

    def __init__(self, logs: Floats, index: Ints | None = None) -> None:
        self.logs = frozen(np.ascontiguousarray(logs, np.float64).view())
        self.index = None if index is None else frozen(np.ascontiguousarray(index, np.int64).view())
        self._forms: dict[bool, tuple[Floats, Floats]] = {}

    def at(self, index: Ints) -> "Scores":
        """The same rows in another order. What was worked out for them is shared."""
        scores = Scores(self.logs, index)
        scores._forms = self._forms
        return scores

    def dense(self) -> Floats:
        """A row for each step."""
        return self.logs if self.index is None else self.logs[self.index]

    def held_to(self, known: Ints) -> "Scores":
        """Rule out all but the known state at each step. The number of states stands for one that is not known."""
        states, known = self.logs.shape[1], known[:, np.newaxis]
        return Scores(np.where((known == np.arange(states)) | (known == states), self.dense(), -np.inf))

    def rows(self, semiring: Semiring) -> Rows:
        if semiring.logs not in self._forms:
            self._forms[semiring.logs] = self._form(semiring.logs)
        values, peaks = self._forms[semiring.logs]
        return Rows(values, self.logs, peaks, _IN_ORDER if self.index is None else self.index)

    def _form(self, in_logs: bool) -> tuple[Floats, Floats]:
        count, states = self.logs.shape
        values, peaks = np.empty((0 if in_logs else count, states)), np.empty(count)
        work, size = self.logs.size * (1 if in_logs else 2), size_for(states, count)
        run = _shift_rows.sized(work)
        if not all(by_rows(lambda a, b: run(size, self.logs[a:b], values[a:b].ravel(), peaks[a:b]), count, work)):
            row, state = np.argwhere(~(self.logs < np.inf))[0]
            raise EvidenceError(
                f"The log score of state {state} in row {row:,} is {self.logs[row, state]}. It must be finite or -inf."
            )
        return self.logs if in_logs else values, peaks


@kernel
def _shift_rows(size: Size, logs: Floats, values: Floats, peaks: Floats) -> bool:
    """Find each row's peak and, unless the flat `values` is empty, exp(logs - peak). Tell whether all are valid."""
    states, is_valid = count_of(size, logs.shape[1]), True
    for first in range(0, len(logs), _BLOCK):
        stop = min(first + _BLOCK, len(logs))
        for row in range(first, stop):
            scores, peak = logs[row], -math.inf
            for state in range(states):
                peak = larger(peak, scores[state])
                is_valid &= scores[state] < math.inf
            peaks[row] = peak = peak if peak > -math.inf else 0.0
            if len(values):
                shifted = values[row * states :]
                for state in range(states):
                    shifted[state] = scores[state] - peak
        block = values[first * states : stop * states]
        for cell in range(len(block)):
            block[cell] = _exp(block[cell])
    return is_valid


class Links:
    """The log scores of moves between states, and of the two ends. Each is finite, or `-inf` to forbid it.

    Parameters
    ----------
    transition
        Shape (from, to), or (moves, from, to) where matrix t leads from step t of each sequence to step t + 1.
    initial, final
        Shape (states,). They are zero by default.
    """

    def __init__(self, transition: Floats, initial: Floats | None = None, final: Floats | None = None) -> None:
        self.transition = np.asarray(transition, np.float64)
        self.states, self.varies = self.transition.shape[-1], self.transition.ndim == 3
        self.initial = np.zeros(self.states) if initial is None else np.asarray(initial, np.float64)
        self.final = np.zeros(self.states) if final is None else np.asarray(final, np.float64)
        self._tracks: dict[bool, tuple[Track, Track]] = {}

    def track(self, semiring: Semiring, heading: int) -> Track:
        if semiring.logs not in self._tracks:
            self._tracks[semiring.logs] = self._both_tracks(semiring.logs)
        return self._tracks[semiring.logs][heading == BACKWARD]

    def _both_tracks(self, in_logs: bool) -> tuple[Track, Track]:
        given = np.array(self.transition.reshape(-1, self.states, self.states), order="C")
        ends = np.array([self.initial, self.final])
        logs = aligned_empty(2 * given.size).reshape(2, *given.shape)
        values = logs if in_logs else aligned_empty(2 * given.size).reshape(2, *given.shape)
        shifts = _shift_links.sized(20 * given.size)(given, in_logs, logs, values, ends)
        return (
            Track(FORWARD, values[0], logs[0], ends[0], ends[1], *shifts),
            Track(BACKWARD, values[1], logs[1], ends[1], ends[0], *shifts),
        )


@helper
def _peak(logs: Floats) -> float:
    peak = -math.inf
    for value in logs.flat:
        peak = larger(peak, value)
    return peak if peak > -math.inf else 0.0


@kernel
def _shift_links(
    given: Floats, in_logs: bool, logs: Floats, values: Floats, ends: Floats
) -> tuple[float, float, float]:
    """Fill both directions of `logs` and `values`, and shift `ends` in place. Give the rest of a `Track`."""
    shift, end_shift, least = _peak(given), 0.0, 0.0
    for move in range(len(given)):
        for source in range(given.shape[1]):
            for target in range(given.shape[2]):
                value = given[move, source, target] - shift
                logs[0, move, source, target] = logs[1, move, target, source] = value
                least = value if -math.inf < value < least else least
                if not in_logs:
                    values[0, move, source, target] = values[1, move, target, source] = math.exp(value)
    for side in range(2):
        peak = _peak(ends[side])
        end_shift += peak
        for state in range(ends.shape[1]):
            value = ends[side, state] - peak
            if not in_logs:
                # A sweep must be able to tell a state that underflowed from one that is ruled out.
                value = max(math.exp(value), _LEAST_FLOAT) if value > -math.inf else 0.0
            ends[side, state] = value
    return shift, end_shift, math.exp(least)


class Chains(NamedTuple):
    """A batch of chains. Sequence i has the steps from `starts[i]` up to `starts[i + 1]`, and may have none."""

    scores: Scores
    links: Links
    starts: Ints
