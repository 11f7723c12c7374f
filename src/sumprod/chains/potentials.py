"""The numbers of a batch of chains, and their forms in each semiring.

    log score of a path = initial[s_0] + sum_t scores[t, s_t] + sum_t transition[s_t, s_t+1] + final[s_last]

Each array is shifted so that its largest entry is one, or zero in logs, and the shifts are kept apart.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen
from sumprod.algebra.elementary import DOUBLE
from sumprod.algebra.semirings import Semiring, larger
from sumprod.chains.products import Size, count_of, size_for
from sumprod.errors import EvidenceError
from sumprod.runtime import allocating_kernel, helper, inline, kernel
from sumprod.runtime.threads import by_rows

FORWARD, BACKWARD = 1, -1
_exp = DOUBLE.exp
_IN_ORDER = frozen(np.zeros(0, np.int64))
_NO_OFFSETS = np.zeros((2, 0), np.int64)
_LEAST_FLOAT = math.ulp(0)
_BLOCK = 128


class Rows(NamedTuple):
    """`Scores` as a kernel reads them."""

    values: Floats  # (rows, states): exp(logs - peaks), or `logs` again for a semiring of logs.
    logs: Floats
    peaks: Floats  # (rows,)
    of_step: Ints  # (steps,): the row of each step. It is empty if the steps have a row each.


class Tracks(NamedTuple):
    """`Links` as a kernel is given them. Axes of length 2 are over the two directions of travel."""

    forms: Floats  # (forms, 2, 1 or steps - 1, from, to): first the semiring's own, and last the logs.
    offsets: Ints  # (2, diagonals): for a sum in logs, whose own form is that of `send_in_logs`.
    ends: Floats  # (2, states): the message into the first step that is met.
    shift: float  # The log of what each matrix was divided by.
    end_shift: float  # The same for both ends together.
    least: float  # The smallest probability of a move that is allowed.


class Track(NamedTuple):
    """One direction of `Tracks`."""

    heading: int
    matrices: Floats
    log_matrices: Floats
    offsets: Ints
    enter: Floats
    leave: Floats


@inline
def track_of(tracks: Tracks, heading: int) -> Track:
    side, forms, ends = 0 if heading > 0 else 1, tracks.forms, tracks.ends
    return Track(heading, forms[0, side], forms[-1, side], tracks.offsets[side], ends[side], ends[1 - side])


class Scores:
    """The log score of each state at each step.

    Parameters
    ----------
    logs
        Shape (steps, states), with all sequences end to end. Entries are finite or `-inf`.
    index
        If given, step t has the scores `logs[index[t]]`, so that steps with equal readings share a row.
    plain
        The values and peaks of `shift_rows`, if they are at hand.
    """

    def __init__(self, logs: Floats, index: Ints | None = None, plain: tuple[Floats, Floats] | None = None) -> None:
        self.logs = frozen(np.ascontiguousarray(logs, np.float64).view())
        self.index = None if index is None else frozen(np.ascontiguousarray(index, np.int64).view())
        self._forms: dict[bool, tuple[Floats, Floats]] = {} if plain is None else {False: plain}

    def at(self, index: Ints) -> "Scores":
        """The same rows in the order of a read-only index. What was worked out for them is shared."""
        scores = object.__new__(Scores)
        scores.logs, scores.index, scores._forms = self.logs, index, self._forms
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
        work = count * states * (1 if in_logs else 2)
        fill = functools.partial(_shift_rows.sized(work), size_for(states, count), self.logs, values.ravel(), peaks)
        if False in by_rows(fill, count, work):
            row, state = np.argwhere(~(self.logs < np.inf))[0]
            raise EvidenceError(
                f"The log score of state {state} in row {row:,} is {self.logs[row, state]}. It must be finite or -inf."
            )
        return self.logs if in_logs else values, peaks


@helper
def shift_rows(size: Size, logs: Floats, values: Floats, peaks: Floats, low: int, high: int) -> bool:
    """Find some rows' peaks and, unless the flat `values` is empty, exp(logs - peak). Tell whether all are valid."""
    states, is_valid = count_of(size, logs.shape[1]), True
    for first in range(low, high, _BLOCK):
        stop = min(first + _BLOCK, high)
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


_shift_rows = kernel(shift_rows)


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
        states = transition.shape[-1]
        rows = np.zeros((transition.size // states + 2, states))
        rows[1:-1] = transition.reshape(-1, states)
        rows[0], rows[-1] = 0 if initial is None else initial, 0 if final is None else final
        self._hold(rows, transition.ndim == 3)

    @staticmethod
    def of_rows(rows: Floats, varies: bool) -> "Links":
        """From the rows of `initial`, of each matrix and of `final`, end to end. They are not copied."""
        return object.__new__(Links)._hold(rows, varies)

    def _hold(self, rows: Floats, varies: bool) -> "Links":
        self._rows, self.states, self.varies = rows, rows.shape[1], varies
        self._tracks: dict[Semiring, Tracks] = {}
        return self

    @property
    def initial(self) -> Floats:
        return self._rows[0]

    @property
    def transition(self) -> Floats:
        return self._rows[1:-1].reshape(-1, self.states, self.states) if self.varies else self._rows[1:-1]

    @property
    def final(self) -> Floats:
        return self._rows[-1]

    def tracks(self, semiring: Semiring) -> Tracks:
        if semiring in self._tracks:
            return self._tracks[semiring]
        count, offsets, ends = 2 if semiring.scaled or semiring.shifted else 1, _NO_OFFSETS, np.empty((2, self.states))
        forms, *shifts = _shift_links.sized(20 * self._rows.size)(self._rows, semiring.logs, count, ends)
        if semiring.shifted:
            states = np.arange(self.states)
            forms[0] = forms[1][..., (states[:, np.newaxis] + states) % self.states, states]
            offsets = np.array([np.flatnonzero(side) for side in (forms[0] > -np.inf).any(axis=(1, 3))])
        found = self._tracks[semiring] = Tracks(forms, offsets, ends, *shifts)
        return found


@helper
def _peak(logs: Floats) -> float:
    peak = -math.inf
    for value in logs.flat:
        peak = larger(peak, value)
    return peak if peak > -math.inf else 0.0


@allocating_kernel
def _shift_links(rows: Floats, in_logs: bool, count: int, ends: Floats) -> tuple[Floats, float, float, float]:
    """Fill `ends`, and give `count` forms and the numbers of `Tracks`. Numba's arrays come aligned."""
    given, states = rows[1:-1], rows.shape[1]
    forms = np.empty((count, 2, len(given) // states, states, states))
    values, logs = forms[0], forms[-1]
    shift, end_shift, least = _peak(given), 0.0, 0.0
    for row in range(len(given)):
        move, source = row // states, row % states
        for target in range(states):
            value = given[row, target] - shift
            logs[0, move, source, target] = logs[1, move, target, source] = value
            least = value if -math.inf < value < least else least
            if not in_logs:
                values[0, move, source, target] = values[1, move, target, source] = math.exp(value)
    for side in range(2):
        peak = _peak(rows[-side])
        end_shift += peak
        for state in range(ends.shape[1]):
            value = rows[-side, state] - peak
            if not in_logs:
                # A sweep must be able to tell a state that underflowed from one that is ruled out.
                value = max(math.exp(value), _LEAST_FLOAT) if value > -math.inf else 0.0
            ends[side, state] = value
    return forms, shift, end_shift, math.exp(least)


class Chains(NamedTuple):
    """A batch of chains. Sequence i has the steps from `starts[i]` up to `starts[i + 1]`, and may have none."""

    scores: Scores
    links: Links
    starts: Ints
