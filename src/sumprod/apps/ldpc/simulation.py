"""Error rates by simulation, as a fold over blocks of frames.

A block's size and random numbers follow from the seed, the level and its own number. Blocks are folded in order, up to
the frame that brings the last error wanted. So the result does not depend on where or when each block was run.
"""

import contextvars
import functools
import itertools
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Ints
from sumprod.apps.ldpc.channels import CHANNELS
from sumprod.apps.ldpc.encoding import Encoder, encoded
from sumprod.apps.ldpc.rates import ErrorRate
from sumprod.apps.ldpc.slices import LANES, Bits, bit_of
from sumprod.loopy.parity import ParityDecoder
from sumprod.runtime import kernel, progress
from sumprod.runtime.executors import IN_TURN, Workers
from sumprod.runtime.threads import for_each, thread_count

# Blocks start small, for noisy levels that need few frames, and double up to about this many bits.
_MOST_BITS_A_BLOCK = 1 << 22
_BLOCKS_OF_A_SIZE = 2
# Enough work to hide the cost of sending a task to a worker.
_BLOCKS_A_TASK = 8
_MOST_BLOCKS = 1 << 60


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

    def blocks_for(self, frames: int) -> int:
        """How many blocks hold so many frames."""
        blocks, full = 0, self.frames_in(_MOST_BLOCKS)
        while frames > 0 and self.frames_in(blocks) < full:
            blocks, frames = blocks + 1, frames - self.frames_in(blocks)
        return min(blocks - min(-frames // full, 0), _MOST_BLOCKS)

    def block(self, number: int) -> Block:
        """Draw, encode, send and decode one block."""
        channel, frames, length = CHANNELS[self.channel], self.frames_in(number), self.decoder.size
        key = int(np.float64(self.level).view(np.uint64)), number
        source = np.random.SFC64(np.random.SeedSequence(self.entropy, spawn_key=key))
        message_bits = self.encoder.message_bits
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


def measure(experiments: Sequence[Experiment], frame_errors: int, max_frames: int, workers: Workers) -> list[ErrorRate]:
    """Run each of some experiments, which differ only in their levels, until so many frame errors or so many frames."""
    shared, length = workers.share(experiments[0]), thread_count() if workers is IN_TURN else _BLOCKS_A_TASK
    points = []
    for experiment in experiments:
        counts = ErrorRate(experiment.level, len(experiment.encoder.message_bits))
        task, stage = functools.partial(_blocks, experiment.level, length), f"Simulating at {experiment.level:g}"
        progress.report(stage, 0.0)
        with closing(workers.results(task, range(0, experiment.blocks_for(max_frames), length), [shared])) as waves:
            for block in itertools.chain.from_iterable(waves):
                counts = folded(counts, block, frame_errors, max_frames)
                if counts.frame_errors >= frame_errors or counts.frames >= max_frames:
                    break
                progress.report(stage, max(counts.frame_errors / frame_errors, counts.frames / max_frames))
        points.append(counts)
    return points


def folded(counts: ErrorRate, block: Block, frame_errors: int, max_frames: int) -> ErrorRate:
    """Add the next block, as far as the frame at which either limit is reached."""
    last_error = int(np.searchsorted(np.cumsum(block.bit_errors > 0), min(frame_errors - counts.frame_errors, 1 << 62)))
    errors, iterations, success = (each[: min(last_error + 1, max_frames - counts.frames)] for each in block)
    added = len(errors), (errors > 0).sum(), errors.sum(), errors @ errors, success[errors > 0].sum(), iterations.sum()
    return ErrorRate(
        counts.level, counts.message_length, *(old + int(new) for old, new in zip(counts[2:], added, strict=True))
    )


def _blocks(level: float, count: int, shared: Experiment, first: int) -> list[Block]:
    """A run of blocks, shared among the threads."""
    experiment, numbers, outer = shared._replace(level=level), range(first, first + count), contextvars.copy_context()
    done: dict[int, Block] = {}

    def pass_on_compiling(stage: str, _: float | None) -> None:
        # The decoder's progress through one block says nothing of the whole.
        if stage == progress.COMPILING:
            outer.copy().run(progress.report, stage)

    with progress.watch(pass_on_compiling):
        for_each(lambda number: done.setdefault(number, experiment.block(number)), numbers)
    return [done[number] for number in numbers]


@kernel
def _count_errors(words: Ints, bits: Bits, is_message: Bits, errors: Ints) -> None:
    for frame in range(len(bits)):
        word, row, count = words[frame // LANES], bits[frame], 0
        for bit in range(len(row)):
            count += int(row[bit] != bit_of(word[bit], frame)) & int(is_message[bit])
        errors[frame] = count
