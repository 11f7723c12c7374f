"""Inference on any discrete factor graph, as a layer."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sumprod.errors import ConvergenceWarning, EvidenceError, ModelError, QueryError
from sumprod.factors.forms import Chain
from sumprod.model import options
from sumprod.model.expansion import NARROW_CELLS, expand
from sumprod.model.graphs import Graph
from sumprod.model.groups import Factor
from sumprod.model.results import Report
from sumprod.nn import mean_field
from sumprod.nn.bridge import eager, suits_kernels, wants_gradient
from sumprod.nn.checks import check_logs, check_possible, checked_labels
from sumprod.nn.engines import Compiled
from sumprod.nn.iteration import Limits
from sumprod.nn.junction import Junction
from sumprod.nn.logs import finite, is_readable, normalised, sealed
from sumprod.nn.solvers import MeanField, Propagation, Solver
from sumprod.nn.structure import Numbers, Structure
from sumprod.runtime.memory import memory_limit

LogTables = Mapping[Factor, Tensor] | None


class Marginals(NamedTuple):
    """What calling an `Inference` layer gives."""

    marginals: Tensor
    log_z: Tensor
    report: Report


class _Query(NamedTuple):
    """A call's numbers on the graph that will answer it, which may have hidden variables after the model's own."""

    numbers: Numbers
    solver: Solver
    compiled: Compiled | None  # None unless the call suits it.


class Inference(torch.nn.Module):
    """Answers questions about a graph whose log potentials are tensors, with gradients.

    Each question takes two optional arguments, and has a batch axis in front if any tensor does:

    - `unary`, of shape (variables, states), is added to each variable's log potentials. `states` is the most that
      any variable has.
    - `log_tables` is `{factor: tensor}`, in place of those factors' own log tables. A bulk group takes one table,
      or (factors, ...), or (batch, factors or 1, ...).

    Parameters
    ----------
    graph
        A `FactorGraph`, `BayesianNetwork` or `MarkovNetwork`. The layer keeps a snapshot.
    method
        "exact", "bp" or "mean-field".
    gradient
        For the two that iterate: "fixed-point", whose memory does not grow with the iterations, or "unrolled".
        The default is the first, unless `tolerance=0` asks for a fixed number of rounds.
    damping
        For "bp": message = (1 - damping) * new + damping * old.
    max_iterations, tolerance
        The default tolerance is 1e-4 in float32 and 1e-10 in float64.
    max_memory
        For "exact": bytes, or a size such as "2GB".
    compiled
        Whether to use the compiled engines on the CPU. Tensor operations give the same answers.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=2, states=2)
    >>> pair = graph.add_factor(x, table=[[1, 2], [3, 4]])
    >>> unary = torch.zeros(2, 2, requires_grad=True)
    >>> Inference(graph).log_z(unary).backward()
    >>> unary.grad
    tensor([[0.3000, 0.7000],
            [0.4000, 0.6000]])
    """

    def __init__(
        self,
        graph: Graph,
        method: str = "exact",
        *,
        gradient: str | None = None,
        damping: float = 0.5,
        max_iterations: int = 500,
        tolerance: float | None = None,
        max_memory: float | str | None = None,
        compiled: bool = True,
    ) -> None:
        super().__init__()
        self.method = options.choice("method", method, ("exact", "bp", "mean-field"))
        gradient = gradient or ("unrolled" if tolerance == 0 else "fixed-point")
        unrolled = options.choice("gradient", gradient, ("fixed-point", "unrolled")) == "unrolled"
        rounds, checked = options.limits(max_iterations, 0 if tolerance is None else tolerance)
        self._limits = Limits(rounds, None if tolerance is None else checked, unrolled)
        self._damping, self._max_memory = options.fraction("damping", damping), memory_limit(max_memory)
        self.compiled, self.structure = compiled, Structure(graph)
        chains = {group.position: group.stated for group in self.structure.groups if type(group.stated) is Chain}
        # Factors that run as chains of small tables, and whether maxima and entropies pass through those.
        self._wide = {
            position: chain.unambiguous
            for position, chain in chains.items()
            if method != "mean-field" and math.prod(chain.shape) > max(NARROW_CELLS, chain.link_cells())
        }
        self._solvers: dict[tuple[int, ...], Solver] = {}
        self._engines: dict[tuple[tuple[int, ...], torch.dtype], Compiled] = {}

    @eager
    def forward(self, unary: Tensor | None = None, log_tables: LogTables = None) -> Marginals:
        """The marginals, log Z and the report of one run."""
        query = self._query(self.structure.numbers(unary, log_tables))
        if query.compiled is not None and not wants_gradient(*query.numbers.tensors()):
            log_z, marginals, report = query.compiled.marginals(query.numbers)
        else:
            log_z, beliefs, _, report = query.solver.solve(query.numbers)
            marginals = beliefs.exp()
        self._check(report, log_z != -math.inf, query)
        if not report.exact:
            report = report._replace(
                converged=_shaped(report.converged, query), residual=_shaped(report.residual, query)
            )
        return Marginals(_shaped(self._visible(marginals), query), _shaped(log_z, query), report)

    def marginals(self, unary: Tensor | None = None, log_tables: LogTables = None) -> Tensor:
        """Each variable's distribution, of shape (variables, states)."""
        return self.forward(unary, log_tables).marginals

    @eager
    def log_marginals(self, unary: Tensor | None = None, log_tables: LogTables = None) -> Tensor:
        """The logs of `marginals`, for a loss. They never underflow, and a zero among them spoils no gradient."""
        query = self._query(self.structure.numbers(unary, log_tables))
        found = query.solver.solve(query.numbers)
        self._check(found.report, found.log_z != -math.inf, query)
        return _shaped(self._visible(found.beliefs), query)

    @eager
    def factor_marginals(self, factor: Factor, unary: Tensor | None = None, log_tables: LogTables = None) -> Tensor:
        """The joint distribution of a factor's variables. A bulk group has an axis over its factors."""
        group, row = self.structure.graph.locate(factor)
        query = self._query(self.structure.numbers(unary, log_tables), whole={group.position})
        found = query.solver.solve(query.numbers, [group.position])
        self._check(found.report, found.log_z != -math.inf, query)
        return _shaped(found.factors[group.position][:, slice(None) if row is None else row].exp(), query)

    @eager
    def log_z(self, unary: Tensor | None = None, log_tables: LogTables = None) -> Tensor:
        """The log partition function, its Bethe estimate or its mean-field bound. It is `-inf` if impossible."""
        query = self._query(self.structure.numbers(unary, log_tables))
        return _shaped(self._log_z(query), query)

    @eager
    def entropy(self, unary: Tensor | None = None, log_tables: LogTables = None) -> Tensor:
        """The entropy of the joint distribution in nats, or the method's approximation to it."""
        query = self._query(self.structure.numbers(unary, log_tables), whole=self._ambiguous)
        found, entropy = query.solver.entropy(query.numbers)
        self._check(found.report, found.log_z != -math.inf, query)
        return _shaped(entropy, query)

    @eager
    def log_score(self, states: Tensor, unary: Tensor | None = None, log_tables: LogTables = None) -> Tensor:
        """The log of the product of the potentials at `states`, of shape (variables,). Negative ones are summed out."""
        states = checked_labels(states, "states")
        numbers = self._matched(self.structure.numbers(unary, log_tables), states, states.shape[-1:], 1, "states")
        states, counts = states.expand(len(numbers.unary), -1), (~self.structure.lacking(states)).sum(0)
        for case, variable in torch.nonzero(states >= counts)[:1].tolist() if is_readable(states) else ():
            raise EvidenceError(
                f"The state of {self.structure.graph.variables[variable]!r} in case {case} is "
                f"{int(states[case, variable])}. It has {int(counts[variable])} states. A negative one is unknown."
            )
        if not self._wide and is_readable(states) and (states >= 0).all():
            total = _score(self.structure, numbers, states)
        else:
            others = states[..., None] != torch.arange(self.structure.state_count, device=states.device)
            held = numbers.unary.masked_fill(others & (states[..., None] >= 0), -math.inf)
            total = self._log_z(self._query(numbers._replace(unary=held)))
        return total if numbers.batched else total[0]

    def log_likelihood(self, states: Tensor, unary: Tensor | None = None, log_tables: LogTables = None) -> Tensor:
        """`log_score` less `log_z`. States that are impossible give `-inf`, and no gradient."""
        return sealed(self.log_score(states, unary, log_tables) - finite(self.log_z(unary, log_tables)))

    @eager
    def elbo(self, logits: Tensor, unary: Tensor | None = None, log_tables: LogTables = None) -> Tensor:
        """The lower bound on log Z from independent variables with these `logits`, of shape (variables, states)."""
        check_logs(logits, "logits")
        structure = self.structure
        numbers = self._matched(structure.numbers(unary, log_tables), logits, logits.shape[-2:], 2, "logits")
        logits = logits.to(torch.promote_types(logits.dtype, numbers.unary.dtype)).expand_as(numbers.unary)
        potentials = structure.assembled(numbers._replace(unary=numbers.unary.to(logits.dtype)))
        beliefs = normalised(logits.mT.masked_fill(potentials.prior == -math.inf, -math.inf), 1)
        total = mean_field.elbo(structure, potentials, beliefs)
        return total if numbers.batched else total[0]

    @eager
    def map(self, unary: Tensor | None = None, log_tables: LogTables = None) -> Tensor:
        """The best assignment, as integers of shape (variables,). `log_score` gives its score, with a gradient."""
        if self.method == "mean-field":
            raise QueryError("The method 'mean-field' cannot answer map; 'exact' and 'bp' can.")
        with torch.no_grad():
            query = self._query(self.structure.numbers(unary, log_tables), whole=self._ambiguous)
            numbers, structure = query.numbers, query.solver.structure
            states, sound, report = (query.compiled or query.solver).best(numbers)
            if query.compiled is None and self.method == "bp" and is_readable(states):
                sound = sound & (_score(structure, numbers, states) > -math.inf)
                if not sound.all():
                    # Ties and zeros need a search from one variable to the next, which suits only the CPU.
                    states, sound, report = self._engine(self._key(numbers, self._ambiguous), numbers).best(numbers)
        self._check(report, sound, query)
        return _shaped(states[:, : self.structure.variable_count], query)

    def extra_repr(self) -> str:
        return f"method={self.method!r}"

    @property
    def _ambiguous(self) -> set[int]:
        return {position for position, unambiguous in self._wide.items() if not unambiguous}

    def _key(self, numbers: Numbers, whole: Any) -> tuple[int, ...]:
        return tuple(position for position in self._wide if position not in whole and position not in numbers.tables)

    def _query(self, numbers: Numbers, whole: Any = ()) -> _Query:
        """Choose the graph in which the groups in `whole` are tables, and the other wide ones are chains."""
        key, unary = self._key(numbers, whole), numbers.unary
        if key not in self._solvers:
            self._solvers[key] = self._solver(key)
        solver = self._solvers[key]
        if key:
            variables, states = solver.structure.variable_count, solver.structure.state_count
            padding = (0, states - unary.shape[2], 0, variables - unary.shape[1])
            numbers = numbers._replace(unary=torch.nn.functional.pad(unary, padding))
        settles = self.method == "bp" and not self._limits.unrolled and self._limits.tolerance != 0
        if self.compiled and (self.method == "exact" or settles) and suits_kernels(*numbers.tensors()):
            engine = self._engine(key, numbers)
            return _Query(numbers, solver, engine if engine.repays(numbers) else None)
        return _Query(numbers, solver, None)

    def _solver(self, key: tuple[int, ...]) -> Solver:
        graph = self.structure.graph
        wide = [self.structure.groups[position] for position in key]
        structure = Structure(expand(graph, wide)[0]) if wide else self.structure
        if self.method == "exact":
            return Junction(structure, self._max_memory)
        if self.method == "bp":
            return Propagation(structure, self._limits, self._damping)
        return MeanField(structure, self._limits)

    def _engine(self, key: tuple[int, ...], numbers: Numbers) -> Compiled:
        dtype = numbers.unary.dtype
        if (key, dtype) not in self._engines:
            settings: dict[str, Any] = {"max_memory": self._max_memory}
            if self.method == "bp":
                settings = {"schedule": "parallel", "damping": self._damping}
                settings |= {
                    "max_iterations": self._limits.max_iterations,
                    "tolerance": self._limits.tolerance_for(dtype),
                }
            self._engines[key, dtype] = Compiled(self._solvers[key].structure, self.method, settings)
        return self._engines[key, dtype]

    def _log_z(self, query: _Query) -> Tensor:
        numbers, solver, compiled = query
        total, report = solver.log_z(numbers) if compiled is None else compiled.log_z(numbers, solver.log_z)
        self._check(report, None, query)
        return total

    def _visible(self, beliefs: Tensor) -> Tensor:
        return beliefs[:, : self.structure.variable_count, : self.structure.state_count].contiguous()

    def _matched(self, numbers: Numbers, given: Tensor, found: tuple[int, ...], axes: int, name: str) -> Numbers:
        """The numbers with the batch of another argument, which has some of the axes of `unary`."""
        shape, batch = tuple(numbers.unary.shape[1 : 1 + axes]), len(numbers.unary)
        if found != shape or given.ndim > axes + 1:
            raise ModelError(f"{name} has shape {tuple(given.shape)}. It needs {shape}, with or without a batch axis.")
        if given.ndim == axes:
            return numbers
        if batch != 1 and len(given) not in (1, batch):
            raise ModelError(f"{name} has a batch of {len(given):,}, but the log potentials have one of {batch:,}.")
        return numbers._replace(unary=numbers.unary.expand(len(given) if batch == 1 else batch, -1, -1), batched=True)

    def _check(self, report: Report, possible: Tensor | None, query: _Query) -> None:
        """Raise for an impossible case, and warn of one that did not converge."""
        if possible is not None:
            if self.method == "mean-field" and is_readable(possible) and not possible.all():
                where = f" in case {int(possible.int().argmin())}" * query.numbers.batched
                raise QueryError(f"Mean field found no beliefs that avoid the zeros{where}. Try 'exact' or 'bp'.")
            check_possible(possible, query.numbers.batched)
        converged = report.converged
        if not report.exact and self._limits.tolerance != 0 and is_readable(converged) and not converged.all():
            cases = f" in {int((~converged).sum()):,} of {len(converged):,} cases" * query.numbers.batched
            message = f"{self.method!r} did not converge{cases} within {report.iterations:,} iterations."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _shaped(values: Tensor, query: _Query) -> Tensor:
    return values if query.numbers.batched else values[0]


def _score(structure: Structure, numbers: Numbers, states: Tensor) -> Tensor:
    """The log score of one assignment for each case."""
    total = numbers.unary.gather(2, states[..., None]).sum((1, 2))
    cases = torch.arange(len(states), device=states.device)[:, None]
    for group in filter(len, structure.groups):
        table, rows = structure.table(numbers, group.position), torch.arange(len(group), device=states.device)
        cells = states[:, structure.scopes(group.position, total)].unbind(2)
        total = total + table[(cases % max(len(table), 1), rows % table.shape[1], *cells)].sum(1)
    return sealed(total)
