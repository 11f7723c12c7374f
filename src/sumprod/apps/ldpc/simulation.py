"""Error rates by simulation, as a fold over blocks of frames.

A block's size and random numbers follow from the seed, the level and its own number. Blocks are folded in order, up to
the frame that brings the last error wanted. So the result does not depend on where or when each block was run.
"""

import contextvars
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Ints
from sumprod.apps.ldpc.channels import CHANNELS
from sumprod.apps.ldpc.encoding import Encoder, encoded
from sumprod.apps.ldpc.rates import ErrorRate
from sumprod.apps.ldpc.slices import LANES, Bits, bit_of
from sumprod.loopy.parity import ParityDecoder
from sumprod.runtime import kernel, progress
from sumprod.runtime.threads import for_each, thread_count

# Blocks start small, for noisy levels that need few frames, and double up to about this many bits.
_MOST_BITS_A_BLOCK = 1 << 22
_BLOCKS_OF_A_SIZE = 2


class Block(NamedTuple):
    """An entry for each frame."""

    bit_errors: Ints
    iterations: Ints
    success: Flags


class Experiment(NamedTuple):
    """All that a block depends on, but for its number. It can be pickled."""

    encoder: Encoder
    decoder: ParityDecoder
    max_iterations: int
    channel: str
    level: float
    sends_zeros: bool
    entropy: int

    def frames_in(self, number: int) -> int:
        most = max(1, _MOST_BITS_A_BLOCK // (LANES * self.decoder.size))
        return LANES * min(most, 1 << min(number // _BLOCKS_OF_A_SIZE, 8))

    def block(self, number: int) -> Block:
        """Draw, encode, send and decode one block."""
        channel, frames, length = CHANNELS[self.channel], self.frames_in(number), self.decoder.size
        key = int(np.float64(self.level).view(np.uint64)), number
        source, message_bits = (
            np.random.SFC64(np.random.SeedSequence(self.entropy, spawn_key=key)),
            self.encoder.message_bits,
        )
        draws = source.random_raw(frames * length // 2).view(np.uint32).reshape(frames, length)
        if self.sends_zeros:
            words: Ints = np.zeros((frames // LANES, length), np.int64)
        else:
            words = encoded(self.encoder, source.random_raw((frames // LANES, len(message_bits))).view(np.int64))
        ratios = channel.send(words, draws, self.level, len(message_bits) / length)
        decoded = self.decoder.decode(ratios, max_iterations=self.max_iterations, posteriors=channel.has_ties)
        if decoded.ratios is not None:
            # An undecided bit is given as 0, which the zero word would take for right. This equals neither value.
            for frame in np.flatnonzero(~decoded.success):
                decoded.bits[frame, decoded.ratios[frame] == 0] = 2
        is_message, errors = np.zeros(length, np.uint8), np.empty(frames, np.int64)
        is_message[message_bits] = 1
        _count_errors.sized(ratios.size)(words, decoded.bits, is_message, errors)
        return Block(errors, decoded.iterations, decoded.success)


def measure(experiment: Experiment, frame_errors: int, max_frames: int) -> ErrorRate:
    """Run until there are so many frame errors, or so many frames."""
    counts = ErrorRate(experiment.level, len(experiment.encoder.message_bits))
    stage, blocks = f"Simulating at {experiment.level:g}", _blocks(experiment)
    while counts.frame_errors < frame_errors and counts.frames < max_frames:
        progress.report(stage, max(counts.frame_errors / frame_errors, counts.frames / max_frames))
        counts = folded(counts, next(blocks), frame_errors, max_frames)
    return counts


def folded(counts: ErrorRate, block: Block, frame_errors: int, max_frames: int) -> ErrorRate:
    """Add the next block, as far as the frame at which either limit is reached."""
    last_error = int(np.searchsorted(np.cumsum(block.bit_errors > 0), min(frame_errors - counts.frame_errors, 1 << 62)))
    errors, iterations, success = (each[: min(last_error + 1, max_frames - counts.frames)] for each in block)
    added = len(errors), (errors > 0).sum(), errors.sum(), errors @ errors, success[errors > 0].sum(), iterations.sum()
    return ErrorRate(
        counts.level, counts.message_length, *(old + int(new) for old, new in zip(counts[2:], added, strict=True))
    )


def _blocks(experiment: Experiment) -> Iterator[Block]:
    """Every block in order, worked out one for each thread at a time."""
    numbers, outer = itertools.count(), contextvars.copy_context()
    done: dict[int, Block] = {}

    def pass_on_compiling(stage: str, _: float | None) -> None:
        # The decoder's progress through one block says nothing of the whole.
        if stage == progress.COMPILING:
            outer.copy().run(progress.report, stage)

    while True:
        wave = list(itertools.islice(numbers, thread_count()))
        with progress.watch(pass_on_compiling):
            for_each(lambda number: done.setdefault(number, experiment.block(number)), wave)
        yield from map(done.pop, wave)


@kernel
def _count_errors(words: Ints, bits: Bits, is_message: Bits, errors: Ints) -> None:
    for frame in range(len(bits)):
        word, row, count = words[frame // LANES], bits[frame], 0
        for bit in range(len(row)):
            count += int(row[bit] != bit_of(word[bit], frame)) & int(is_message[bit])
        errors[frame] = count
