"""A layer's queries on the CPU, through a compiled engine. The gradient of log Z is read from its marginals."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumprod.algebra.arrays import Floats
from sumprod.inference import infer
from sumprod.model.engine import Engine
from sumprod.model.evidence import Evidence
from sumprod.model.results import Posterior, Report
from sumprod.nn.bridge import arrays, wants_gradient, with_gradient
from sumprod.nn.structure import Numbers, Structure


class Compiled:
    """One engine, which keeps its plans from call to call. A batch's `unary` is its soft evidence."""

    def __init__(self, structure: Structure, method: str, options: dict[str, Any]) -> None:
        self.structure, self.method, self.options = structure, method, options
        counts = structure.graph.variables.counts
        self._by_count = {count: np.flatnonzero(counts == count) for count in np.unique(counts).tolist()}

    @functools.cached_property
    def _engine(self) -> Engine:
        engine = infer(self.structure.graph, self.method, **self.options)
        # The layer warns, alike for both of its paths.
        engine._warns = False
        return engine

    def repays(self, numbers: Numbers) -> bool:
        """Tables that differ between cases take a call each, which only a model larger than the batch repays."""
        unary, tables = numbers.unary, self._folded(numbers).tables.values()
        return unary.numel() > 0 and (len(unary) <= unary.shape[1] or all(len(table) == 1 for table in tables))

    def _folded(self, numbers: Numbers) -> Numbers:
        """Move the batches of tables over one variable into `unary`."""
        moved = [place for place, table in numbers.tables.items() if table.ndim == 3 and len(table) > 1]
        zeros = {place: numbers.unary.new_zeros(1, 1, numbers.tables[place].shape[2]) for place in moved}
        return numbers._replace(unary=self.structure.folded(numbers, moved), tables=numbers.tables | zeros)

    def _queries(self, numbers: Numbers) -> Iterator[tuple[Engine, Evidence]]:
        """An engine and a batch of evidence for all the cases, or for each if their tables differ."""
        unary, *tables = arrays(*numbers.tensors())
        groups, calls = [self.structure.groups[position] for position in numbers.tables], max(map(len, [[0], *tables]))
        for case in range(calls):
            own = [table[case % len(table)] for table in tables]
            new: Any = {group: logs if len(logs) != 1 else logs[0] for group, logs in zip(groups, own, strict=True)}
            evidence, cases = Evidence(), unary if calls == 1 else unary[case : case + 1]
            for count, ids in self._by_count.items():
                evidence.weigh(ids, cases[:, :, :count] if len(self._by_count) == 1 else cases[:, ids, :count])
            yield self._engine.with_log_tables(new) if new else self._engine, evidence

    def _posteriors(self, numbers: Numbers) -> list[Posterior]:
        return [engine.marginals(evidence, on_error="mark") for engine, evidence in self._queries(numbers)]

    def _beliefs(self, posteriors: list[Posterior]) -> Floats:
        ids = np.arange(self.structure.variable_count)
        return np.nan_to_num(np.concatenate([each[ids].to_numpy() for each in posteriors]), copy=False)

    def _factor_beliefs(self, posteriors: list[Posterior], position: int) -> Floats:
        group = self.structure.groups[position]
        if not len(group):
            return np.zeros((sum(len(each.log_z) for each in posteriors), 0, *group.shape))
        parts = [each.factor(group) if group.bulk else each.factor(group).to_numpy()[:, None] for each in posteriors]
        return np.nan_to_num(np.concatenate(parts), copy=False)

    def log_z(self, numbers: Numbers, in_tensors: Callable[[Numbers], tuple[Tensor, Report]]) -> tuple[Tensor, Report]:
        numbers = self._folded(numbers)
        arguments = numbers.tensors()
        if not wants_gradient(*arguments):
            totals = [engine.log_z(evidence) for engine, evidence in self._queries(numbers)]
            return torch.tensor(np.concatenate(totals), dtype=numbers.unary.dtype, device="cpu"), _report(totals)
        posteriors, positions = self._posteriors(numbers), list(numbers.tables)
        shapes = [each.shape if each.requires_grad else None for each in arguments]

        def pull_back(weights: Floats) -> Iterator[Floats | None]:
            for position, shape in zip([None, *positions], shapes, strict=True):
                if shape is None:
                    yield None
                    continue
                beliefs = self._beliefs(posteriors) if position is None else self._factor_beliefs(posteriors, position)
                beliefs *= weights.reshape(-1, *[1] * (beliefs.ndim - 1))
                yield beliefs.sum(tuple(axis for axis in (0, 1) if shape[axis] == 1), keepdims=True)

        def again(unary: Tensor, *tables: Tensor) -> Tensor:
            return in_tensors(Numbers(unary, dict(zip(positions, tables, strict=True)), True))[0]

        total = np.concatenate([each.log_z for each in posteriors])
        return with_gradient(total, lambda weights, _: list(pull_back(weights)), again, *arguments), _report(posteriors)

    def marginals(self, numbers: Numbers) -> tuple[Tensor, Tensor, Report]:
        """Log Z and the marginals, with no gradient."""
        posteriors, dtype = self._posteriors(self._folded(numbers)), numbers.unary.dtype
        total = torch.from_numpy(np.concatenate([each.log_z for each in posteriors]))
        return total.to(dtype), torch.from_numpy(self._beliefs(posteriors)).to(dtype), _report(posteriors)

    def best(self, numbers: Numbers) -> tuple[Tensor, Tensor, Report]:
        """The best states, and whether each case is possible."""
        found = [engine.map(evidence, on_error="mark") for engine, evidence in self._queries(self._folded(numbers))]
        states = torch.from_numpy(np.concatenate([each.assignment.to_numpy() for each in found]).astype(np.int64))
        possible = torch.from_numpy(~np.concatenate([each.report.impossible for each in found]))
        return states.to(numbers.unary.device), possible.to(numbers.unary.device), _report(found)


def _report(results: list[Any]) -> Report:
    """The reports of some calls as one, in the form that the tensor path gives."""
    first, reports = results[0].report, [each.report for each in results]
    if first.exact:
        return Report(first.method, True)
    converged, residual = (
        np.concatenate([getattr(each, name) for each in reports]) for name in ("converged", "residual")
    )
    iterations = max(int(each.iterations.max()) for each in reports)
    return Report(first.method, False, torch.from_numpy(converged), iterations, residual=torch.from_numpy(residual))
