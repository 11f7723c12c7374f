"""Exact inference in tensor operations, by the exact engine's own tree of contractions.

A tensor has an axis for each of its variables, in the order of elimination, and the batch last.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from sumprod.errors import TooLargeError
from sumprod.exact.planning import MARGINALS, Planner
from sumprod.model.results import Report
from sumprod.nn.logs import levelled, log_sum, normalised, sealed, weighted
from sumprod.nn.solvers import Solution, Solver
from sumprod.nn.structure import Numbers, Structure
from sumprod.runtime.memory import describe_bytes

EXACT = Report("exact", exact=True)
# A layer is called many times, so its order is searched for as if for this many of the compiled engine's runs.
_RUNS = 100
# Copies of each product that a pass and its derivative hold.
_COPIES = 2

Scope = tuple[int, ...]


class Plan(NamedTuple):
    """Tensors are numbered as in `exact/tree.py`, and variables by their place in `order`."""

    order: list[int]
    ranks: list[int]  # Each variable's place in the order, or -1 if it has one state.
    scopes: list[Scope]
    contractions: list[tuple[int, int, int]]  # Left, right and result.
    cells: float


def _product(left: Tensor, left_scope: Scope, right: Tensor, right_scope: Scope, kept: Scope) -> tuple[Tensor, Scope]:
    """The sum of two tensors of logs, and those of its axes that are not in `kept`."""
    union = sorted({*left_scope, *right_scope, *kept})

    def widened(tensor: Tensor, scope: Scope) -> Tensor:
        return tensor[tuple(slice(None) if variable in scope else None for variable in union)]

    others = tuple(axis for axis, variable in enumerate(union) if variable not in kept)
    return widened(left, left_scope) + widened(right, right_scope), others


def _contracted(
    left: Tensor, left_scope: Scope, right: Tensor, right_scope: Scope, kept: Scope
) -> tuple[Tensor, Tensor]:
    """Multiply, and sum down to `kept`. The result's peak in each case is taken out, and given apart."""
    return levelled(log_sum(*_product(left, left_scope, right, right_scope, kept)), tuple(range(len(kept))))


class Junction(Solver):
    """The pass to the root gives log Z, and the pass back the marginals."""

    def __init__(self, structure: Structure, max_memory: float) -> None:
        super().__init__(structure)
        self.max_memory = max_memory

    @functools.cached_property
    def plan(self) -> Plan:
        planner = Planner(self.structure.graph, None)
        ordering = planner.ordering(planner.whole, _RUNS)
        tree = planner.blueprint(planner.whole, MARGINALS, ordering).tree
        if tree is None:
            return Plan([], [], [], [], ordering.cells)
        ranks = np.full(self.structure.variable_count, -1)
        ranks[ordering.order] = np.arange(len(ordering.order))
        spans = zip(tree.tensors["scope"].tolist(), tree.tensors["axes"].tolist(), strict=True)
        scopes = [tuple(tree.members[first : first + axes].tolist()) for first, axes in spans]
        results = range(len(scopes) - len(tree.contractions), len(scopes))
        steps = zip(tree.contractions["left"].tolist(), tree.contractions["right"].tolist(), results, strict=True)
        cells = float(tree.contractions["cells"].sum(dtype=float))
        return Plan(ordering.order.tolist(), ranks.tolist(), scopes, list(steps), cells)

    def _leaves(self, numbers: Numbers, passes: int) -> list[Tensor]:
        """Each variable's input, each factor's table and the constant one, if the passes will fit in memory."""
        structure, unary = self.structure, numbers.unary
        needed = _COPIES * passes * self.plan.cells * max(len(unary), 1) * unary.element_size()
        if needed > self.max_memory or not self.plan.scopes:
            raise TooLargeError(
                f"Exact inference in tensor operations needs about {describe_bytes(needed)} for a batch of "
                f"{len(unary):,}, but max_memory is {describe_bytes(self.max_memory)}. Use a smaller batch, raise "
                "max_memory, or use the method 'bp' or 'mean-field'."
            )
        inputs = zip(unary.permute(1, 2, 0).contiguous().unbind(), structure.graph.variables.counts, strict=True)
        leaves = [each[:count] if count > 1 else each[0] for each, count in inputs]
        for group in filter(len, structure.groups):
            tables = structure.table(numbers, group.position).movedim(0, -1).contiguous().unbind()
            for row, scope in enumerate(group.scopes.tolist()):
                table = tables[row % len(tables)].permute(*self._sorting(scope), -1)
                leaves.append(table[(0,) * group.shape.count(1)])
        return [*leaves, unary.new_zeros(1)]

    def _sorting(self, scope: list[int]) -> list[int]:
        """A factor's axes in the order of elimination, after those of variables with one state."""
        return sorted(range(len(scope)), key=lambda axis: self.plan.ranks[scope[axis]])

    def _inwards(self, values: list[Tensor], batch: int) -> Tensor:
        """Add the result of each contraction to `values`, and give log Z."""
        scopes, peaks = self.plan.scopes, []
        for left, right, result in self.plan.contractions:
            value, peak = _contracted(values[left], scopes[left], values[right], scopes[right], scopes[result])
            values.append(value)
            peaks.append(peak.expand(batch))
        return sealed(values[-1] + torch.stack(peaks, 1).sum(1))

    def log_z(self, numbers: Numbers) -> tuple[Tensor, Report]:
        return self._inwards(self._leaves(numbers, 1), len(numbers.unary)), EXACT

    def solve(self, numbers: Numbers, groups: Sequence[int] = ()) -> Solution:
        structure, values, batch = self.structure, self._leaves(numbers, 3), len(numbers.unary)
        scopes, log_z = self.plan.scopes, self._inwards(values, batch)
        firsts = np.cumsum([structure.variable_count, *map(len, structure.groups)]).tolist()
        wanted = {*range(firsts[0]), *(leaf for each in groups for leaf in range(firsts[each], firsts[each + 1]))}
        for left, right, result in self.plan.contractions:
            wanted |= {result} if left in wanted or right in wanted else set()
        back = {len(values) - 1: log_z.new_zeros(batch)}
        for left, right, result in reversed(self.plan.contractions):
            for own, other in ((left, right), (right, left)):
                if own in wanted:
                    back[own] = _contracted(back[result], scopes[result], values[other], scopes[other], scopes[own])[0]

        def scores(leaf: int, shape: Sequence[int]) -> Tensor:
            return (values[leaf] + back[leaf]).reshape(*shape, batch)

        beliefs = numbers.unary
        if structure.variable_count:
            rows = [scores(leaf, [count]) for leaf, count in enumerate(structure.graph.variables.counts.tolist())]
            rows = [pad(row, (0, 0, 0, structure.state_count - len(row)), value=-math.inf) for row in rows]
            beliefs = normalised(torch.stack(rows), 1).permute(2, 0, 1)
        factors = {}
        for group in (structure.groups[position] for position in groups):
            rows = [log_z.new_zeros(0, *group.shape, batch)]
            for leaf, scope in enumerate(group.scopes.tolist(), firsts[group.position]):
                axes = self._sorting(scope)
                rows.append(scores(leaf, [group.shape[axis] for axis in axes]).permute(*np.argsort(axes), -1)[None])
            factors[group.position] = normalised(torch.cat(rows), tuple(range(1, 1 + len(group.shape)))).movedim(-1, 0)
        return Solution(log_z, beliefs, factors, EXACT)

    def entropy(self, numbers: Numbers) -> tuple[Solution, Tensor]:
        """Log Z less the expected log score. Peaks are taken out first, or both would dwarf their difference."""
        structure = self.structure
        groups = [group.position for group in structure.groups if len(group)]
        tables = {position: structure.table(numbers, position) for position in groups}
        tables = {position: levelled(table, tuple(range(2, table.ndim)))[0] for position, table in tables.items()}
        unary = numbers.unary.masked_fill(structure.lacking(numbers.unary).T, -math.inf)
        numbers = Numbers(levelled(unary, 2)[0], tables, numbers.batched)
        found = self.solve(numbers, groups)
        terms = [(found.factors[position], tables[position]) for position in groups]
        terms.append((found.beliefs, numbers.unary))
        return found, found.log_z - sum(weighted(logs, table).flatten(1).sum(1) for logs, table in terms)

    def best(self, numbers: Numbers) -> tuple[Tensor, Tensor, Report]:
        """Note the best states of the variables that each contraction drops, and then trace back from the root."""
        values, batch = self._leaves(numbers, 1), len(numbers.unary)
        scopes, choices = self.plan.scopes, []
        for left, right, result in self.plan.contractions:
            product, axes = _product(values[left], scopes[left], values[right], scopes[right], scopes[result])
            if axes:
                product = product.movedim(axes, tuple(range(len(axes))))
                lengths = product.shape[: len(axes)]
                dropped = sorted({*scopes[left], *scopes[right]} - {*scopes[result]})
                product, choice = product.flatten(0, len(axes) - 1).max(0)
                choices.append((choice.expand(*choice.shape[:-1], batch), scopes[result], dropped, lengths))
            values.append(levelled(product, tuple(range(product.ndim - 1)))[0])
        cases = torch.arange(batch, device=numbers.unary.device)
        states = {-1: torch.zeros_like(cases)}
        for choice, kept, dropped, lengths in reversed(choices):
            cell = choice[(*[states[variable] for variable in kept], cases)]
            for variable, length in zip(dropped[::-1], lengths[::-1], strict=True):
                states[variable], cell = cell % length, cell // length
        best = torch.stack([states[rank] for rank in [*self.plan.ranks, -1]], 1)[:, :-1]
        return best, (values[-1] > -math.inf).expand(batch), EXACT
