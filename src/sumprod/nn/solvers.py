"""What each method of inference gives to the layer, and the two methods that iterate."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sumprod.model.results import Report
from sumprod.nn import mean_field, propagation
from sumprod.nn.constants import Constants
from sumprod.nn.iteration import Limits, Settled, largest, settle
from sumprod.nn.logs import entropy_of, finite, levelled, log_max, log_sum, normalised
from sumprod.nn.structure import Numbers, Potentials, Structure
from sumprod.structure.hypergraph import hypergraph_of
from sumprod.structure.incidence import colours, incidence_of

# The messages about a state whose log belief is below this need not settle. On loops with zeros they may never.
_NEGLIGIBLE = -60.0


class Solution(NamedTuple):
    log_z: Tensor  # (batch,)
    beliefs: Tensor  # (batch, variables, states), as logs.
    factors: dict[int, Tensor]  # For each group that was asked for: (batch, factors, *shape), as logs.
    report: Report


class Solver:
    """A method of inference on one structure, in tensor operations."""

    def __init__(self, structure: Structure) -> None:
        self.structure = structure

    def solve(self, numbers: Numbers, groups: Sequence[int] = ()) -> Solution:
        raise NotImplementedError

    def log_z(self, numbers: Numbers) -> tuple[Tensor, Report]:
        found = self.solve(numbers)
        return found.log_z, found.report

    def entropy(self, numbers: Numbers) -> tuple[Solution, Tensor]:
        raise NotImplementedError

    def best(self, numbers: Numbers) -> tuple[Tensor, Tensor, Report]:
        """The best states, of shape (batch, variables), and for each case whether they can be trusted."""
        raise NotImplementedError


class _Iterative(Solver):
    def __init__(self, structure: Structure, limits: Limits) -> None:
        super().__init__(structure)
        self.limits = limits

    def _potentials(self, numbers: Numbers) -> Potentials:
        """Each table's peak goes to the constant, or rounding in large logs would keep messages from settling."""
        given, tables = self.structure.assembled(numbers), []
        prior, peaks = levelled(given.prior, 1)
        constant = given.constant + peaks.sum(1)
        for family, table in zip(self.structure.families, given.tables, strict=True):
            table, peaks = levelled(table, propagation.state_axes(family))
            tables.append(table)
            constant = constant + peaks.expand(-1, family.size).sum(1)
        return Potentials(prior, tuple(tables), constant)

    def _report(self, method: str, settled: Settled, bound: Any = None) -> Report:
        converged = settled.residual <= self.limits.tolerance_for(settled.residual.dtype)
        return Report(method, False, converged, settled.iterations, bound, residual=settled.residual)

    def _of_groups(self, groups: Sequence[int], beliefs: Tensor, of_family: Any) -> dict[int, Tensor]:
        """Cut each group's beliefs out of its family's, or gather them from its variables."""
        structure = self.structure
        found: dict[int, Tensor] = {}
        for number, family in enumerate(structure.families):
            if not set(groups).isdisjoint(family.groups):
                sizes = [len(structure.groups[position]) for position in family.groups]
                found |= dict(zip(family.groups, of_family(number).movedim(-1, 1).split(sizes, 1), strict=True))
        for group in (structure.groups[position] for position in groups if position not in found):
            if len(group.shape) == 1 and len(group):
                found[group.position] = beliefs[:, : group.shape[0], structure.scopes(group.position, beliefs)[:, 0]].mT
            else:
                found[group.position] = beliefs.new_zeros(len(beliefs), len(group), *group.shape)
        return found


class Propagation(_Iterative):
    """Belief propagation on the parallel schedule."""

    def __init__(self, structure: Structure, limits: Limits, damping: float) -> None:
        super().__init__(structure, limits)
        self.damping = damping

    def _settled(self, potentials: Potentials, reduce: propagation.Reduction) -> Settled:
        structure = self.structure

        def step(messages: Tensor, prior: Tensor, *tables: Tensor) -> Tensor:
            given = Potentials(prior, tables, constant)
            return propagation.sweep(structure, given, messages, self.damping, reduce)

        def measure(new: Tensor, old: Tensor) -> Tensor:
            matters = structure.at_edges(propagation.beliefs(structure, potentials, old) > _NEGLIGIBLE)
            return largest(_change(new, old).masked_fill(~matters, 0)) / (1 - self.damping)

        constant, start = potentials.constant.detach(), propagation.uniform_messages(structure, potentials)
        return settle(step, start, (potentials.prior, *potentials.tables), measure, self.limits)

    def solve(self, numbers: Numbers, groups: Sequence[int] = ()) -> Solution:
        structure, potentials = self.structure, self._potentials(numbers)
        settled = self._settled(potentials, log_sum)
        beliefs = propagation.beliefs(structure, potentials, settled.state)
        cavities = functools.cache(lambda: propagation.cavities(structure, potentials, settled.state))

        def of_family(number: int) -> Tensor:
            family = structure.families[number]
            scores = propagation.factor_scores(family, potentials.tables[number], cavities())
            return normalised(scores, propagation.state_axes(family))

        log_z = propagation.bethe_log_z(structure, potentials, settled.state)
        return Solution(log_z, beliefs.mT, self._of_groups(groups, beliefs, of_family), self._report("bp", settled))

    def entropy(self, numbers: Numbers) -> tuple[Solution, Tensor]:
        """Bethe's: that of each factor, and 1 - degree times that of each variable."""
        groups = [position for family in self.structure.families for position in family.groups]
        found = self.solve(numbers, groups)
        total = (entropy_of(found.beliefs, 2) * (1 - self.structure.degree(found.beliefs))).sum(1)
        return found, sum((entropy_of(found.factors[position].flatten(1), 1) for position in groups), total)

    def best(self, numbers: Numbers) -> tuple[Tensor, Tensor, Report]:
        """Each variable's best state, which makes the best assignment only where there are no ties."""
        potentials = self._potentials(numbers)
        settled = self._settled(potentials, log_max)
        beliefs, report = propagation.beliefs(self.structure, potentials, settled.state), self._report("bp", settled)
        peaks, states = beliefs.max(1)
        margin = math.sqrt(self.limits.tolerance_for(peaks.dtype) + torch.finfo(peaks.dtype).eps)
        return states, ((beliefs > peaks[:, None] - margin).sum(1) == 1).all(1), report


class MeanField(_Iterative):
    """Coordinate ascent, one colour of variables at a time, so that the bound never falls."""

    def __init__(self, structure: Structure, limits: Limits) -> None:
        super().__init__(structure, limits)
        found = colours(incidence_of(hypergraph_of(structure.graph)))
        self._stages = found == np.arange(found.max(initial=0) + 1)[:, np.newaxis]
        self._constants = Constants()

    def solve(self, numbers: Numbers, groups: Sequence[int] = ()) -> Solution:
        structure, potentials = self.structure, self._potentials(numbers)
        stages = self._constants.tensor("stages", lambda: self._stages, potentials.prior, torch.bool)
        constant, zeros = potentials.constant.detach(), mean_field.zeros_of(potentials)

        def step(beliefs: Tensor, prior: Tensor, *tables: Tensor) -> Tensor:
            for stage in stages:
                new = mean_field.update(structure, Potentials(prior, tables, constant), zeros, beliefs)
                beliefs = torch.where(stage, new, beliefs)
            return beliefs

        inputs, start = (potentials.prior, *map(finite, potentials.tables)), normalised(potentials.prior, 1)
        settled = settle(step, start, inputs, lambda new, old: largest(_change(new, old)), self.limits)
        beliefs = settled.state

        def of_family(number: int) -> Tensor:
            parts = propagation.spread(structure.families[number], structure.at_edges(beliefs))
            return functools.reduce(operator.add, parts)

        factors, report = self._of_groups(groups, beliefs, of_family), self._report("mean-field", settled, "lower")
        return Solution(mean_field.elbo(structure, potentials, beliefs), beliefs.mT, factors, report)

    def entropy(self, numbers: Numbers) -> tuple[Solution, Tensor]:
        found = self.solve(numbers)
        return found, entropy_of(found.beliefs, (1, 2))


def _change(new: Tensor, old: Tensor) -> Tensor:
    """How far logs moved, as a share of their size once that passes one. A new zero counts as one."""
    return ((new - old) / new.abs().clamp(min=1)).nan_to_num(1.0, 1.0, 1.0).masked_fill(new == old, 0)
