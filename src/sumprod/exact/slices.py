"""One case answered in slices: each is solved with some variables fixed, and the answers are combined in order.

    Z = sum of Z[slice]        belief = sum of belief[slice] * Z[slice] / Z

with a maximum for the sum where the semiring has one. A task is a run of slices whose length follows from the plan.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.algebra.semirings import LOG_MAX_PRODUCT, MAX_PRODUCT, Semiring
from sumprod.exact.choosing import draw_samples, find_best
from sumprod.exact.penalties import shares
from sumprod.exact.planning import NOTHING, Question
from sumprod.exact.runner import Runner
from sumprod.exact.slicing import Slicing, planned_like
from sumprod.exact.solver import Solver
from sumprod.model.findings import Findings
from sumprod.runtime.executors import Workers, map_and_combine

_STAGE = "Solving slices"
# Enough work to hide the cost of sending a task.
_OPERATIONS_A_TASK = 1e8

# The values and the total of some slices, or None if none of them is possible.
Part = tuple[Any, float] | None


class _Draw(NamedTuple):
    """The samples that fell to one slice."""

    number: int
    samples: int
    seed: int


class Slices(NamedTuple):
    """All that a worker needs to solve any slice."""

    solver: Solver
    semiring: Semiring
    findings: Findings
    question: Question
    prunes: bool
    slicing: Slicing
    workers: Workers

    def beliefs(self, normalise: bool) -> Part:
        merge = functools.partial(_merged, self.semiring, normalise)
        return self._combined(functools.partial(_beliefs_of, normalise=normalise), self._runs(), merge, None)

    def best(self) -> Part:
        """The best assignment. A tie goes to the first slice."""
        return self._combined(_best_of, self._runs(), _better, None)

    def draw(self, generator: "np.random.Generator", states: Ints) -> float:
        """Choose each sample's slice by its total, and then sample in the chosen slices. Gives log Z."""
        totals = np.concatenate(self._combined(_totals_of, self._runs(), _appended, []))
        if not totals.max() > -math.inf:
            return float(totals.max())
        chosen = generator.choice(len(totals), len(states), p=shares(totals))
        seed, (numbers, counts) = int(generator.integers(1 << 63)), np.unique(chosen, return_counts=True)
        draws = [_Draw(number, count, seed) for number, count in zip(numbers.tolist(), counts.tolist(), strict=True)]
        rows, length = chosen.argsort(kind="stable"), self._run_length

        def place(done: int, samples: Ints) -> int:
            states[rows[done : done + len(samples)]] = samples
            return done + len(samples)

        self._combined(_samples_of, [draws[first : first + length] for first in range(0, len(draws), length)], place, 0)
        return float(np.logaddexp.reduce(totals))

    def runners(self, numbers: Sequence[int]) -> Iterator[tuple[int, Runner, Findings]]:
        """The place among `numbers`, the runner and the findings of each slice that the zeros do not rule out."""
        solver, slicing, first = self.solver, self.slicing, self.slicing.first
        # A slice may take all of max_memory, and uses every thread, so a process runs one at a time.
        with solver.slice_lock.held():
            for place, number in enumerate(numbers):
                observed, states = self.findings.observed.copy(), slicing.states(number)
                observed[0, slicing.variables] = states
                findings = self.findings._replace(observed=observed)
                fit = solver.fit(self.semiring, findings, self.question, self.prunes)
                if fit is None:
                    continue
                sizes = fit.graph.sizes
                is_smaller = (sizes <= first.fit.graph.sizes).all() and (sizes < first.fit.graph.sizes).any()
                plan = planned_like(solver, fit, self.question, first.ordering.order) if is_smaller else None
                if plan is None or plan.memory > first.memory:
                    live_states = first.fit.live_states.copy()
                    live_states[first.fit.state_starts[slicing.variables]] = states
                    plan = first._replace(fit=first.fit._replace(live_states=live_states), shared=True)
                yield place, solver.runner(self.semiring, plan), findings

    @property
    def _run_length(self) -> int:
        return max(1, int(_OPERATIONS_A_TASK * self.slicing.slices / self.slicing.operations))

    def _runs(self) -> list[range]:
        numbers, length = range(self.slicing.slices), self._run_length
        return [numbers[first : first + length] for first in numbers[::length]]

    def _combined(self, task: Callable[..., Any], items: Sequence[Any], combine: Any, start: Any) -> Any:
        memory = self.slicing.memory
        return map_and_combine(self.workers, task, items, combine, start, shared=[self], stage=_STAGE, memory=memory)


def _beliefs_of(slices: Slices, numbers: range, normalise: bool) -> Part:
    whole: Part = None
    for _, runner, findings in slices.runners(numbers):
        program = runner.program
        values, totals = runner.run(findings, 0.0, program.wanted, int(program.first_columns[-1]), normalise)
        whole = _merged(slices.semiring, normalise, whole, (values[0], float(totals[0])))
        del runner, program
    return whole


def _best_of(slices: Slices, numbers: range) -> Part:
    best: Part = None
    for _, runner, findings in slices.runners(numbers):
        states = np.empty_like(findings.observed)
        total = float(find_best(runner, findings, 0.0, states)[0])
        best = _better(best, (states[0], total))
        del runner
    return best


def _totals_of(slices: Slices, numbers: range) -> Floats:
    totals = np.full(len(numbers), -math.inf)
    for place, runner, findings in slices.runners(numbers):
        totals[place] = runner.run(findings, 0.0, NOTHING, 0)[1][0]
        del runner
    return totals


def _samples_of(slices: Slices, draws: list[_Draw]) -> Ints:
    ends = np.cumsum([draw.samples for draw in draws])
    states = np.empty((ends[-1], slices.findings.observed.shape[1]), np.int32)
    for place, runner, findings in slices.runners([draw.number for draw in draws]):
        number, count, seed = draws[place]
        own = states[ends[place] - count : ends[place]]
        draw_samples(slices.solver, runner, findings, np.random.default_rng([seed, number]), own)
        del runner
    return states


def _appended(parts: list[Floats], part: Floats) -> list[Floats]:
    parts.append(part)
    return parts


def _better(one: Part, other: Part) -> Part:
    return other if one is None or (other is not None and other[1] > one[1]) else one


def _merged(semiring: Semiring, normalise: bool, one: Part, other: Part) -> Part:
    """The answer of two sets of slices together. A total of NaN, for a range that was too small, is passed on."""
    if one is None or other is None:
        return one or other
    if not semiring.scaled and not semiring.shifted:
        own_plus: Any = np.frompyfunc(semiring.plus, 2, 1)
        return own_plus(one[0], other[0]).astype(np.float64), float(semiring.plus(one[1], other[1]))
    if -math.inf in (one[1], other[1]):
        return other if one[1] == -math.inf else one
    plus_of_logs: Any = np.maximum if semiring in (MAX_PRODUCT, LOG_MAX_PRODUCT) else np.logaddexp
    plus = np.add if semiring.scaled and plus_of_logs is np.logaddexp else plus_of_logs
    with np.errstate(invalid="ignore", over="ignore"):
        total = float(plus_of_logs(one[1], other[1]))
        if not normalise:
            return plus(one[0], other[0]), total
        # The shares come from the difference of the totals, so that they sum to one however large those are.
        logs = -plus_of_logs(0.0, np.array([other[1] - one[1], one[1] - other[1]]))
        if semiring.scaled:
            return plus(one[0] * np.exp(logs[0]), other[0] * np.exp(logs[1])), total
        return plus(one[0] + logs[0], other[0] + logs[1]), total
