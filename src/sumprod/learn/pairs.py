"""The joint counts of every pair of variables, over the rows in which both are seen."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import Floats, Ints, starts_of
from sumprod.runtime.kernels import inline, kernel

# Sets of rows cost one operation for 64 rows, but for each pair of states. Past this many states, rows are read singly.
_MOST_PACKED_STATES = 24
# Up to this many operations, all pairs are counted in one call, since many small ones would load the compiler.
_MOST_AT_ONCE = 20_000


class PairCounter:
    """Counts one variable against a run of others.

    Parameters
    ----------
    positions
        For each variable, each row's state, or -1 for a blank.
    """

    def __init__(self, positions: list[Ints], sizes: Ints, weights: Floats | None) -> None:
        self.positions, self.sizes, self.weights, self.starts = positions, sizes, weights, starts_of(sizes)
        self.rows = len(positions[0])
        self.is_packed = (sizes <= _MOST_PACKED_STATES) & (weights is None)
        self.bit_starts = starts_of(sizes * self.is_packed)
        # For each state, a bit for each row that has it.
        bits = np.zeros((self.bit_starts[-1], -(-self.rows // 64) * 8), np.uint8)
        for variable in np.flatnonzero(self.is_packed).tolist():
            for state in range(int(sizes[variable])):
                bits[self.bit_starts[variable] + state, : -(-self.rows // 8)] = np.packbits(
                    positions[variable] == state
                )
        self.bits = bits.view(np.uint64)
        self._all = _shared(self.bits, self.bits) if 0 < len(bits) * self.bits.size <= _MOST_AT_ONCE else None

    def against(self, variable: int, first: int, stop: int) -> Floats:
        """The counts, with a row for each state of `variable`, and the states of `first` to `stop` side by side."""
        size, starts = int(self.sizes[variable]), self.starts[first : stop + 1] - self.starts[first]
        counts = np.empty((size, starts[-1]))
        packed = self.is_packed[first:stop] & self.is_packed[variable]
        if packed.any():
            own = slice(self.bit_starts[variable], self.bit_starts[variable + 1])
            others = slice(self.bit_starts[first], self.bit_starts[stop])
            shared = _shared(self.bits[own], self.bits[others]) if self._all is None else self._all[own, others]
            counts[:, slice(None) if packed.all() else np.repeat(packed, self.sizes[first:stop])] = shared
        for other in np.flatnonzero(~packed).tolist():
            table = np.zeros((size + 1, self.sizes[first + other] + 1))
            weights = _NO_WEIGHTS if self.weights is None else self.weights
            tally.sized(5.0 * self.rows)(self.positions[variable], self.positions[first + other], weights, table)
            counts[:, starts[other] : starts[other + 1]] = table[1:, 1:]
        return counts

    def alone(self, variable: int) -> Floats:
        """The count of each state of one variable."""
        return self.against(variable, variable, variable + 1).diagonal()


_NO_WEIGHTS = np.empty(0)


def _shared(own: NDArray[np.uint64], others: NDArray[np.uint64]) -> Floats:
    counts = np.empty((len(own), len(others)))
    # The work is overstated, since one instruction of this kernel is a dozen steps to the interpreter.
    count_shared.sized(10.0 * len(own) * others.size)(own, others, counts)
    return counts


@kernel
def count_shared(own: NDArray[np.uint64], others: NDArray[np.uint64], counts: Floats) -> None:
    """counts[a, b] = the number of bits that are set in both own[a] and others[b]."""
    for other in range(len(others)):
        for state in range(len(own)):
            one, two, total = own[state], others[other], np.uint64(0)
            for word in range(one.size):
                total += _bits_set(one[word] & two[word])
            counts[state, other] = total


@inline
def _bits_set(word: Any) -> Any:
    """The compiler knows this sequence, and makes it one instruction."""
    word = word - (word >> np.uint64(1) & np.uint64(0x5555555555555555))
    word = (word & np.uint64(0x3333333333333333)) + (word >> np.uint64(2) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return word * np.uint64(0x0101010101010101) >> np.uint64(56)


@kernel
def tally(one: Ints, other: Ints, weights: Floats, table: Floats) -> None:
    """Add each row's weight to table[one + 1, other + 1], so that blanks fall in the first row and column."""
    for row in range(one.size):
        cell = np.uint64(np.int64(one[row]) + 1), np.uint64(np.int64(other[row]) + 1)
        table[cell] += weights[row] if weights.size else 1.0
