"""One pattern of blanks, taken through a model: its covariances once, and then the means of any series that has it."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints
from sumprod.chains.kalman.covariances import FILTER, SMOOTH, Trace, expand_each, filter_covariances, smooth_covariances
from sumprod.chains.kalman.matrices import System
from sumprod.chains.kalman.means import filter_means, smooth_means
from sumprod.chains.kalman.relay import RUN_UP, relay
from sumprod.chains.kalman.rows import LARGEST_UNROLLED, VECTOR, Form, form_of
from sumprod.errors import QueryError
from sumprod.runtime.memory import usable_memory

# A sum that cancels to this share of its terms is zero, where flat sources or exact readings make ranks matter.
CANCELLATION = 1e-11
NO_ROWS = np.empty((0, 0))

# The numbers in one block's trace. That bounds each kernel call, and is enough for NumPy to ask for large pages.
_BLOCK_CELLS = 1 << 21
# Blocks past this many bytes are worked out again when they are needed.
_MOST_KEPT = 10**9
_MOST_RELAYED = 16
# Shorter jobs do not repay compiling for their size.
_LEAST_UNROLLED_STEPS = 256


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


def padded(spread: Floats, size: int) -> Floats:
    """A copy of a spread, with states added that are always zero."""
    wider, states = np.zeros((size + 1, size)), spread.shape[1]
    wider[:states, :states], wider[size, :states] = spread[:states], spread[states]
    return wider


def empty_trace(steps: int, size: int, readings: int, purpose: int) -> Trace:
    """Room for a trace, in one piece."""
    ends = list(itertools.accumulate(_widths(size, readings, purpose), initial=0))
    space = np.empty(steps * ends[-1])
    parts = [space[steps * start : steps * end].reshape(steps, end - start) for start, end in itertools.pairwise(ends)]
    return Trace(np.empty(steps, np.int64), *parts)


def _widths(size: int, readings: int, purpose: int) -> list[int]:
    linked = size * (purpose == SMOOTH)
    state = [size * size, size, linked * size, linked * size, linked]
    return [*state, readings * readings, readings * size, 2 * readings * size, readings]


def expanded(form: Form, loadings: Floats, weights: Floats, shown: int) -> Floats:
    """The covariances of the first `shown` quantities, from a flat row of loadings for each."""
    covs = np.empty((len(weights), shown * shown))
    expand_each.sized(len(weights) * weights.shape[1] ** 3)(form, loadings, weights, shown, covs)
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
        self.size = form.size or self.states + self.states % 2
        self.spread, self.constant = padded(system.spread, self.size), 0.0
        self.blocks: list[Block] = []
        self._cells = sum(_widths(self.size, seen.shape[1], purpose))
        # A step's cost in nanoseconds, roughly.
        self.step_work = 100 + self._cells * self.size // 3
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
        form, tolerance = form_of(0) if is_flat else self.form, CANCELLATION * (is_flat or self.system.is_exact)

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
        trace = empty_trace(block.steps, self.size, self.seen.shape[1], purpose)
        steps, slots, constant = filter_covariances.sized(block.steps * self.step_work)(
            block.form,
            *self.system[:4],
            self.seen,
            block.first,
            spread,
            trace,
            purpose,
            block.tolerance,
            stops_when_proper,
        )
        if slots < block.steps:
            used = [part[:slots].copy() if 2 * slots < block.steps else part[:slots] for part in trace[1:]]
            trace = Trace(trace.slots[:steps], *used)
        return trace, constant

    def _trace_of(self, block: Block) -> Trace:
        return block.kept or self._trace(block, block.spread.copy(), self.purpose)[0]

    def traces(self, backwards: bool = False) -> Iterator[tuple[Block, Trace]]:
        for block in reversed(self.blocks) if backwards else self.blocks:
            yield block, self._trace_of(block)

    def covariances(self) -> Floats:
        """The state's covariance at each step, as the purpose of the pass has it."""
        covs = np.empty((len(self.seen), self.states, self.states))
        if self.purpose != SMOOTH:
            for block, trace in self.traces():
                each = expanded(block.form, trace.loadings, trace.weights, self.states)
                each.take(trace.slots, 0, covs[block.first : block.first + block.steps], mode="clip")
            return covs
        sources = np.eye(self.size + 1, self.size)
        sources[-1] = self.spread[-1]
        relayed = [block for block in self.blocks if self._is_relayed and not block.tolerance]
        for blocks in [relayed, *([block] for block in reversed(self.blocks[: len(self.blocks) - len(relayed)]))]:
            sources = self._smooth(blocks[::-1], sources, covs.reshape(len(covs), self.states**2))
        return covs

    def _smooth(self, blocks: list[Block], sources: Floats, covs: Floats) -> Floats:
        """Go back over blocks, of which the latest is first."""

        def go_back(block: Block, spread: Floats, target: Floats) -> None:
            trace = self._trace_of(block._replace(steps=len(target)))
            smooth_covariances.sized(len(target) * self.step_work)(
                block.form,
                trace._replace(slots=trace.slots[: len(target)]),
                self.states,
                spread,
                target,
                block.tolerance,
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
            filter_means.sized(self.mean_work(block.steps * lanes))(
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
            smooth_means.sized(self.mean_work(block.steps * lanes))(
                self.form, block.first, trace, trail, starts, carried, means
            )

    def mean_work(self, steps: int) -> float:
        return steps * self.size * (self.size + self.seen.shape[1]) / 2


def _draws(weights: Floats, lanes: int, random: np.random.Generator) -> Floats:
    if weights.min() < 0:
        raise QueryError(
            "A diffuse state cannot be drawn unless readings determine it. Give the model a finite initial_cov."
        )
    return np.sqrt(weights)[..., None] * random.standard_normal((*weights.shape, lanes))
