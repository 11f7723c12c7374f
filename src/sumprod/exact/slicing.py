"""Choosing the variables to condition on, so that a plan which is too large for the memory fits in slices.

A slice keeps the plan's order, less those variables. Fixing one shrinks the tensors that hold it, but every
contraction that does not hold it is then repeated. The greedy choice is the best trade of the two.
"""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, runs
from sumprod.exact.fitting import Fit
from sumprod.exact.planning import Blueprint, Question
from sumprod.exact.program import with_shared_constants
from sumprod.exact.solver import Solver
from sumprod.exact.tree import Tree
from sumprod.runtime import progress
from sumprod.structure.ordering import given_order

# Only this many of the largest tensors and contractions are scored.
_MOST_SCORED = 4096
# Of two variables that cost next to nothing, this favours the one that saves more.
_LEAST_LOG_COST = 0.02
# While a slice runs, the trees of the whole plan and of the first slice are held too, and a few rows of answers.
_HELD_TREES, _HELD_ROWS = 2, 4
# Sampling holds the total of each slice, and two arrays like it.
_BYTES_A_TOTAL = 24.0
# The system hands out memory in pages of up to 2 MB, and each thread has scratch of its own.
_SLACK_SHARE, _MOST_SLACK = 0.25, 32e6


class Slicing(NamedTuple):
    """A plan in slices. Slice n gives the variables the live states that n spells, the last changing fastest."""

    whole: Fit
    variables: Ints
    first: Blueprint  # The first slice, with no further state dropped for zeros. All the others can be run like it.
    slices: int
    operations: float  # Of all the slices, with the cost of planning each.
    memory: float

    def states(self, number: int) -> Ints:
        places = np.unravel_index(number, self.whole.graph.sizes[self.variables])
        return self.whole.live_states[self.whole.state_starts[self.variables] + places]


def slice_to_fit(
    solver: Solver, whole: Blueprint, question: Question, max_memory: float, max_operations: float
) -> Slicing | None:
    """Slices that stay within both limits, or None if none are found."""
    if whole.tree is None or whole.operations > max_operations or whole.bookkeeping > max_memory:
        return None
    # With no pass back and no trace, a tensor is soon given up, so only the largest count.
    power = 1 if len(whole.wanted) or question.trace else 2
    chosen: list[int] = []
    first = whole
    while (variable := _best_variable(first, power)) is not None:
        progress.report("Choosing slices")
        chosen.append(variable)
        slicing = _sliced(solver, whole, question, chosen)
        if slicing.memory <= max_memory:
            # A later choice may have made an earlier one needless.
            for needless in chosen[-2::-1]:
                fewer = _sliced(solver, whole, question, [each for each in slicing.variables if each != needless])
                slicing = fewer if fewer.memory <= max_memory else slicing
            return slicing if slicing.operations <= max_operations else None
        if slicing.operations > min(max_operations, 2.0**60):
            break
        first = slicing.first
    return None


def planned_like(solver: Solver, fit: Fit, question: Question, order: Ints) -> Blueprint:
    """The plan for a fit in the order of a plan that it is a part of."""
    ordering = given_order(fit.graph, order)
    return with_shared_constants(solver.planner.blueprint(fit, question, ordering), solver.tables)


def _sliced(solver: Solver, whole: Blueprint, question: Question, chosen: list[int]) -> Slicing:
    variables, graph = np.array(chosen, np.int64), whole.fit.graph
    sizes, count = graph.sizes.copy(), math.prod(graph.sizes[variables].tolist())
    sizes[variables] = 1
    first = planned_like(solver, whole.fit._replace(graph=graph._replace(sizes=sizes)), question, whole.ordering.order)
    held = _HELD_TREES * whole.bookkeeping + _HELD_ROWS * 8.0 * float(whole.first_columns[-1])
    slack = min(_SLACK_SHARE * first.memory, _MOST_SLACK)
    memory = first.memory + held + slack + _BYTES_A_TOTAL * count * question.trace
    # A multiplication takes about a nanosecond.
    return Slicing(whole.fit, variables, first, count, count * (first.operations + solver.planning_time), memory)


def _best_variable(plan: Blueprint, power: int) -> int | None:
    """The variable with the greatest log(memory before / after) / log(operations after / before)."""
    tree = plan.tree
    assert tree is not None
    if not len(tree.lengths):
        return None
    states, steps = tree.lengths.astype(np.float64), tree.contractions
    tensors = np.argsort(-tree.tensors["size"], kind="stable")[:_MOST_SCORED]
    costly = np.argsort(-steps["cells"], kind="stable")[:_MOST_SCORED]
    of_memory = _shares(tree, [tensors], tree.tensors["size"].astype(np.float64) ** power, tensors)
    of_work = _shares(tree, [steps["left"][costly], steps["right"][costly]], steps["cells"].astype(np.float64), costly)
    saving = -np.log1p(-of_memory * (1 - states**-power))
    cost = np.log(states - of_work * (states - 1))
    return int(plan.ordering.order[np.argmax(saving / (cost + _LEAST_LOG_COST))])


def _shares(tree: Tree, holders: list[Ints], weights: Floats, scored: Ints) -> Floats:
    """Each variable's share of all the weight. A scored item holds the variables of its tensor in each of `holders`."""
    count, pairs = len(tree.lengths), []
    for tensors in holders:
        starts, axes = (tree.tensors[field][tensors].astype(np.int64) for field in ("scope", "axes"))
        pairs.append(scored.repeat(axes) * count + tree.members[runs(starts, axes)])
    items, variables = np.divmod(np.unique(np.concatenate(pairs)), count)
    return np.bincount(variables, weights[items], count) / weights.sum()
