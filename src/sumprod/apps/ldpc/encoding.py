"""A systematic encoder for any parity-check matrix, whose rows may be dependent.

A check gives its last bit from its earlier ones, so most bits follow in turn from the sparse matrix itself. Only the
checks whose last bit is given by another need dense elimination. That gives a core of sums of message bits.
The message is the earliest set of bits that determines the rest, which for the standard codes is the first bits.
"""

from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Ints
from sumprod.apps.ldpc.slices import Bits
from sumprod.errors import TooLargeError
from sumprod.formats.alist import BinaryMatrix
from sumprod.runtime import inline, kernel, progress, wide
from sumprod.runtime.memory import describe_bytes, memory_limit

_NONE = -1
_WORK_AT_ONCE = 100_000_000
# Elimination on this many bytes takes hours.
_MOST_BYTES = 4e9


class Encoder(NamedTuple):
    starts: Ints
    members: Ints
    givers: Ints  # For each bit, the check that gives it from earlier bits, or _NONE.
    message_bits: Ints
    core_bits: Ints
    core: Bits  # (bytes of the message, core bits): which message bits each core bit sums, eight to a byte.


def encoder_of(matrix: BinaryMatrix) -> Encoder:
    """Eliminate. The time is cubic in the number of checks that share their last bit with another."""
    starts, members, length = matrix
    checks = np.flatnonzero(np.diff(starts))
    givers = np.full(length, _NONE)
    last_bits, firsts = np.unique(members[starts[checks + 1] - 1], return_index=True)
    givers[last_bits] = checks[firsts]
    others, words = np.delete(checks, firsts), -(-length // 64)
    needed, limit = 24 * len(others) * words, min(memory_limit(None), _MOST_BYTES)
    if needed > limit:
        raise TooLargeError(
            f"The encoder needs dense elimination on {len(others):,} checks of {length:,} bits, which takes "
            f"{describe_bytes(needed)}. The limit is {describe_bytes(limit)}. Decoding does not need it."
        )
    rows, pivots = np.zeros((len(others), words), np.int64), np.full(len(others), _NONE)
    step = max(1, _WORK_AT_ONCE // (len(members) + length + rows.size))
    for start in range(0, len(rows), step):
        progress.report("Preparing the encoder", start / len(rows))
        run = _eliminate.sized(len(rows) * (len(members) + length + rows.size))
        run(starts, members, givers, others, rows, pivots, start, min(start + step, len(rows)))
    is_message = givers == _NONE
    is_message[pivots[pivots != _NONE]] = False
    message_bits, independent = np.flatnonzero(is_message), np.flatnonzero(pivots != _NONE)
    core = np.empty((-(-len(message_bits) // 8), len(independent)), np.uint8)
    for column, row in enumerate(independent):
        bits = np.unpackbits(rows[row].astype("<i8").view(np.uint8), bitorder="little")
        core[:, column] = np.packbits(bits[message_bits], bitorder="little")
    return Encoder(starts, members, givers, message_bits, pivots[independent], core)


def encoded(encoder: Encoder, messages: Ints) -> Ints:
    """The slices of codewords, from those of messages."""
    words = np.zeros((len(messages), len(encoder.givers)), np.int64)
    words[:, encoder.message_bits] = messages
    work = len(encoder.members) + len(encoder.core) * (256 + len(encoder.core_bits))
    sums, table = np.empty(len(encoder.core_bits), np.int64), np.zeros(256, np.int64)
    step = _WORK_AT_ONCE // (work + 1) + 1
    for start in range(0, len(words), step):
        _complete.sized(work * len(words))(encoder, words[start : start + step], sums, table)
    return words


@inline
def _has(row: Ints, bit: int) -> bool:
    return (row[bit >> 6] >> (bit & 63)) & 1 != 0


@inline
def _add_check(row: Ints, bits: Ints) -> None:
    for bit in bits:
        row[bit >> 6] ^= wide(1) << (bit & 63)


@inline
def _add_row(target: Ints, source: Ints, pivot: int) -> None:
    """A row has no ones after its pivot."""
    for word in range((pivot >> 6) + 1):
        target[word] ^= source[word]


@kernel
def _eliminate(
    starts: Ints, members: Ints, givers: Ints, checks: Ints, rows: Ints, pivots: Ints, start: int, stop: int
) -> None:
    """Add some checks to the reduced rows before them. A row's pivot is its last one, and no other row has that bit."""
    for number in range(start, stop):
        row, check = rows[number], checks[number]
        _add_check(row, members[starts[check] : starts[check + 1]])
        for bit in range(members[starts[check + 1] - 1], -1, -1):
            if givers[bit] != _NONE and _has(row, bit):
                _add_check(row, members[starts[givers[bit]] : starts[givers[bit] + 1]])
        for other in range(number):
            if pivots[other] != _NONE and _has(row, pivots[other]):
                _add_row(row, rows[other], pivots[other])
        pivot = len(givers) - 1
        while pivot != _NONE and not _has(row, pivot):
            pivot -= 1
        pivots[number] = pivot
        for other in range(number if pivot != _NONE else 0):
            if _has(rows[other], pivot):
                _add_row(rows[other], row, pivot)


@kernel
def _complete(encoder: Encoder, words: Ints, sums: Ints, table: Ints) -> None:
    """Fill in the bits that are not the message's. The core takes eight message bits at a time from a table of sums."""
    for word in words:
        for bit in range(len(sums)):
            sums[bit] = 0
        for byte in range(len(encoder.core) if len(sums) else 0):
            for place, bit in enumerate(encoder.message_bits[8 * byte : 8 * byte + 8]):
                upper, added = table[1 << place : 2 << place], word[bit]
                for entry in range(len(upper)):
                    upper[entry] = table[entry] ^ added
            for bit, entry in enumerate(encoder.core[byte]):
                sums[bit] ^= table[entry]
        for place, bit in enumerate(encoder.core_bits):
            word[bit] = sums[place]
        for bit, check in enumerate(encoder.givers):
            if check != _NONE:
                total = 0
                for member in encoder.members[encoder.starts[check] : encoder.starts[check + 1] - 1]:
                    total ^= word[member]
                word[bit] = total
