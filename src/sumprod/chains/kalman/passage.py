"""One pattern of blanks, taken through a model: its covariances once, and then the means of any series that has it."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, aligned_empty
from sumprod.chains.kalman.covariances import (
    CANCELLATION,
    FILTER,
    SMOOTH,
    Trace,
    expand_each,
    filter_covariances,
    smooth_covariances,
)
from sumprod.chains.kalman.matrices import System
from sumprod.chains.kalman.means import filter_means, smooth_means
from sumprod.chains.kalman.relay import RUN_UP, relay
from sumprod.chains.kalman.rows import GENERAL, LARGEST_UNROLLED, VECTOR, Form, form_of, space_for
from sumprod.errors import QueryError
from sumprod.runtime import kernel
from sumprod.runtime.memory import usable_memory

NO_ROWS = np.empty((0, 0))

# The numbers in one block's trace. That bounds each kernel call, and is enough for NumPy to ask for large pages.
_BLOCK_CELLS = 1 << 21
# Blocks past this many bytes are worked out again when they are needed.
_MOST_KEPT = 10**9
_MOST_RELAYED = 16
# Shorter jobs do not repay compiling for their size.
_LEAST_UNROLLED_STEPS = 256

_filter_covariances, _smooth_covariances = kernel(filter_covariances), kernel(smooth_covariances)
_filter_means, _smooth_means, _expand_each = kernel(filter_means), kernel(smooth_means), kernel(expand_each)


class Block(NamedTuple):
    """A run of steps, with all that is needed to trace it again."""

    first: int
    steps: int
    spread: Floats  # Before its first step.
    form: Form
    tolerance: float
    kept: Trace | None = None


def form_for(system: System, steps: int) -> Form:
    """The form for a job of so many steps in all."""
    size = -(-len(system.mean) // VECTOR) * VECTOR
    return form_of(size if size <= LARGEST_UNROLLED and steps >= _LEAST_UNROLLED_STEPS and not system.is_exact else 0)


class Sizes(NamedTuple):
    """The room and the time that one step takes."""

    padded: int  # The states, with any that are added to fill vectors.
    bounds: tuple[int, ...]  # Where each array of a trace begins, among the numbers of one slot, and then their count.
    step_work: float  # Nanoseconds for the covariances, roughly.
    mean_work: float  # The same for one series' means.


@functools.cache
def sizes_of(form: Form, states: int, readings: int, purpose: int) -> Sizes:
    size = form.size or states + states % 2
    linked = size * (purpose == SMOOTH)
    widths = [size * size, size, linked * size, linked * size, linked]
    widths += [readings * readings, readings * size, 2 * readings * size, readings]
    bounds = tuple(itertools.accumulate(widths, initial=0))
    return Sizes(size, bounds, 100 + bounds[-1] * size // 3, size * (size + readings) / 2)


def padded(spread: Floats, size: int) -> Floats:
    """A copy of a spread, with states added that are always zero."""
    wider, states = np.zeros((size + 1, size)), spread.shape[1]
    wider[:states, :states], wider[size, :states] = spread[:states], spread[states]
    return wider


def empty_trace(steps: int, sizes: Sizes) -> Trace:
    """Room for a trace, in one piece."""
    whole, ends = np.empty(steps * sizes.bounds[-1]), itertools.pairwise(sizes.bounds)
    parts = [whole[steps * start : steps * end].reshape(steps, end - start) for start, end in ends]
    return Trace(np.empty(steps, np.int64), *parts)


def expanded(loadings: Floats, weights: Floats, shown: int) -> Floats:
    """The covariances of the first `shown` quantities, from a flat row of loadings for each."""
    count, size = weights.shape
    covs, space = np.empty((count, shown * shown)), np.empty((2, size * size))
    _expand_each.sized(count * size**3)(GENERAL, loadings, weights, np.arange(count), shown, covs, space)
    return covs.reshape(-1, shown, shown)


def overflow(steps: int) -> QueryError:
    return QueryError(
        f"The numbers overflow within the first {steps:,} steps. "
        "The transition grows a state that no reading holds back, or the units are too small."
    )


class Passage:
    """The forward covariance pass, which runs when this is made.

    Attributes
    ----------
    constant
        The part of the log-likelihood that does not depend on the readings' values.
    spread
        That of the last state, padded to `size`.
    """

    def __init__(self, system: System, seen: Flags, purpose: int, form: Form) -> None:
        self.system, self.seen, self.purpose, self.form = system, seen, purpose, form
        self.states = len(system.mean)
        self.sizes = sizes_of(form, self.states, seen.shape[1], purpose)
        self.size, self._cells = self.sizes.padded, self.sizes.bounds[-1]
        self.spread, self.constant = padded(system.spread, self.size), 0.0
        self.blocks: list[Block] = []
        self._room = min(_MOST_KEPT, usable_memory() // 8)
        longest = max(1, _BLOCK_CELLS // self._cells)
        self._is_relayed = min(len(seen) // 2, longest) >= 4 * RUN_UP and self._never_settles()
        if self._is_relayed:
            longest = math.ceil(len(seen) / (2 * math.ceil(len(seen) / longest / 2)))
        first = 0
        while first < len(seen):
            is_flat = bool(self.spread[-1].min() < 0)
            count = _MOST_RELAYED if self._is_relayed and not is_flat else 1
            self._extend(range(first, len(seen), longest)[:count], is_flat)
            first = self.blocks[-1].first + self.blocks[-1].steps
            if not math.isfinite(self.constant + self.spread[-1].max()):
                raise overflow(first)

    def _never_settles(self) -> bool:
        changes = np.count_nonzero(self.seen[1:] != self.seen[:-1])
        varies = any(len(stack) > 1 for stack in self.system[:4])
        return not self.system.is_exact and bool(varies or changes * RUN_UP > len(self.seen))

    def _extend(self, firsts: range, is_flat: bool) -> None:
        """Add the blocks that begin at these steps. One with flat sources ends when they do."""
        form, tolerance = GENERAL if is_flat else self.form, CANCELLATION * (is_flat or self.system.is_exact)

        def run_up(number: int, spread: Floats) -> None:
            self._trace(Block(firsts[number] - RUN_UP, RUN_UP, spread, form, tolerance), spread, FILTER)

        def run(number: int, spread: Floats) -> tuple[Block, Trace, float]:
            steps = min(firsts.step, len(self.seen) - firsts[number])
            block = Block(firsts[number], steps, spread.copy(), form, tolerance)
            return block, *self._trace(block, spread, self.purpose, is_flat)

        outcomes, self.spread = relay(len(firsts), self.spread, run_up, run)
        for block, trace, constant in outcomes:
            self._room -= 8 * self._cells * len(trace.weights)
            self.constant += constant
            self.blocks.append(block._replace(steps=len(trace.slots), kept=trace if self._room >= 0 else None))

    def _trace(
        self, block: Block, spread: Floats, purpose: int, stops_when_proper: bool = False
    ) -> tuple[Trace, float]:
        trace = empty_trace(block.steps, sizes_of(self.form, self.states, self.seen.shape[1], purpose))
        steps, slots, constant = _filter_covariances.sized(block.steps * self.sizes.step_work)(
            block.form,
            *self.system[:4],
            self.seen,
            block.first,
            spread,
            trace,
            0,
            purpose,
            block.tolerance,
            stops_when_proper,
            self._space(),
        )
        if slots < block.steps:
            used = [part[:slots].copy() if 2 * slots < block.steps else part[:slots] for part in trace[1:]]
            trace = Trace(trace.slots[:steps], *used)
        return trace, constant

    def _space(self) -> Floats:
        shape = space_for(self.size, self.seen.shape[1])
        return aligned_empty(math.prod(shape)).reshape(shape)

    def _trace_of(self, block: Block) -> Trace:
        return block.kept or self._trace(block, block.spread.copy(), self.purpose)[0]

    def traces(self, backwards: bool = False) -> Iterator[tuple[Block, Trace]]:
        for block in reversed(self.blocks) if backwards else self.blocks:
            yield block, self._trace_of(block)

    def covariances(self, out: Floats | None = None) -> Floats:
        """The state's covariance at each step, as the purpose of the pass has it."""
        covs = np.empty((len(self.seen), self.states, self.states)) if out is None else out
        flat = covs.reshape(len(covs), self.states**2)
        if self.purpose != SMOOTH:
            for block, trace in self.traces():
                run, target = _expand_each.sized(block.steps * self.size**3), flat[block.first :]
                run(block.form, trace.loadings, trace.weights, trace.slots, self.states, target, self._space())
            return covs
        sources = np.eye(self.size + 1, self.size)
        sources[-1] = self.spread[-1]
        relayed = [block for block in self.blocks if self._is_relayed and not block.tolerance]
        for blocks in [relayed, *([block] for block in reversed(self.blocks[: len(self.blocks) - len(relayed)]))]:
            sources = self._smooth(blocks[::-1], sources, flat)
        return covs

    def _smooth(self, blocks: list[Block], sources: Floats, covs: Floats) -> Floats:
        """Go back over blocks, of which the latest is first."""

        def go_back(block: Block, spread: Floats, target: Floats) -> None:
            trace = self._trace_of(block._replace(steps=len(target)))
            _smooth_covariances.sized(len(target) * self.sizes.step_work)(
                block.form,
                trace._replace(slots=trace.slots[: len(target)]),
                self.states,
                spread,
                target,
                block.tolerance,
                self._space(),
            )

        def run_up(number: int, spread: Floats) -> None:
            later = blocks[number - 1]
            go_back(later, spread, np.empty((min(RUN_UP, later.steps), covs.shape[1])))

        def run(number: int, spread: Floats) -> None:
            block = blocks[number]
            go_back(block, spread, covs[block.first : block.first + block.steps])

        return relay(len(blocks), sources, run_up, run)[1]

    def variances(self) -> Floats:
        """The variance of each innovation, (steps, readings), as a weight."""
        return np.concatenate(
            [self.seen[:0], *(trace.variances[trace.slots] for _, trace in self.traces())], dtype=float
        )

    def forward(
        self, values: Floats, pushes: Floats, starts: Ints, means: Floats, errors: Floats
    ) -> tuple[Floats, list[Floats]]:
        """Filter some series. The result is their log-likelihoods, and for smoothing the trail of each block."""
        lanes = len(starts)
        carried, squares, trails = np.repeat(self.system.mean[:, None], lanes, 1), np.zeros(lanes), []
        for block, trace in self.traces():
            trails.append(np.empty((block.steps, 2 * self.size * lanes)) if self.purpose == SMOOTH else NO_ROWS)
            _filter_means.sized(block.steps * lanes * self.sizes.mean_work)(
                self.form,
                self.system.transitions,
                self.seen,
                block.first,
                trace,
                values,
                pushes,
                starts,
                carried,
                self.purpose,
                means,
                trails[-1],
                errors,
                squares,
                self._space(),
            )
            if not np.isfinite(carried).all():
                raise overflow(block.first + block.steps)
        return self.constant - squares / 2, trails

    def backward(
        self, trails: list[Floats], starts: Ints, means: Floats, random: np.random.Generator | None = None
    ) -> None:
        """Fill in smoothed means. With a generator, fill in draws of the path from the trails of one series."""
        lanes = len(starts)
        carried = np.zeros((self.size, lanes)) if random is None else _draws(self.spread[-1], lanes, random)
        for (block, trace), trail in zip(self.traces(backwards=True), reversed(trails), strict=True):
            if random is not None:
                drawn = np.repeat(trail.reshape(block.steps, 2, self.size, 1), lanes, 3)
                rest = trace.rest[trace.slots].reshape(block.steps, self.size, self.size)
                drawn[:, 1] += rest.mT @ _draws(trace.rest_weights[trace.slots], lanes, random)
                trail = drawn.reshape(block.steps, -1)
            _smooth_means.sized(block.steps * lanes * self.sizes.mean_work)(
                self.form, block.first, trace, trail, starts, carried, means, self._space()
            )


def _draws(weights: Floats, lanes: int, random: np.random.Generator) -> Floats:
    if weights.min() < 0:
        raise QueryError(
            "A diffuse state cannot be drawn unless readings determine it. Give the model a finite initial_cov."
        )
    return np.sqrt(weights)[..., None] * random.standard_normal((*weights.shape, lanes))
