"""Reading a solution by name: factors' beliefs, and each round's messages."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, exp, finite_peak, starts_of
from sumprod.errors import QueryError
from sumprod.loopy.ladder import Solution
from sumprod.loopy.run import Run
from sumprod.loopy.sweeps import IMPOSSIBLE
from sumprod.model.expansion import links_of
from sumprod.model.findings import Findings
from sumprod.model.groups import FactorGroup, GroupMember, cell_count
from sumprod.model.results import Layout, Posterior, Report, table_over
from sumprod.model.table import Table
from sumprod.runtime.memory import check_room

_FEW_CELLS = 1 << 16
# The arrays of that size that are alive at once.
_COPIES = 3


def _normalised(logs: Floats, axes: tuple[int, ...]) -> Floats:
    values = exp(logs - finite_peak(logs, axes))
    with np.errstate(invalid="ignore"):
        return values / values.sum(axis=axes, keepdims=True)


class FactorBeliefs:
    """Works out factors' beliefs when they are asked for: potential ** (1 / weight) times the cavities."""

    def __init__(self, solution: Solution, max_memory: float, findings: Findings | None = None) -> None:
        self.solution, self.max_memory, self.findings = solution, max_memory, findings
        self._known: dict[int, Floats] = {}

    def __call__(self, group: FactorGroup) -> Any:
        """What a `Posterior` indexes by case and by row. A large group works out only the rows that it is asked."""
        if group.position not in self._known:
            if len(self.solution.status) * cell_count(group) > _FEW_CELLS:
                return _OnDemand(self, group)
            self._known[group.position] = self.of_rows(group, slice(None))
        return self._known[group.position]

    def of_rows(self, group: FactorGroup, rows: slice) -> Floats:
        factors = np.arange(len(group))[rows]
        needed = _COPIES * 8.0 * len(self.solution.status) * len(factors) * math.prod(map(float, group.shape))
        check_room(needed, self.max_memory, f"the beliefs of {group}", "")
        values = self.solution.gathered(functools.partial(self._of_run, group, factors), (len(factors), *group.shape))
        values[self.solution.status == IMPOSSIBLE] = math.nan
        return values

    def _of_run(self, group: FactorGroup, factors: Ints, run: Run) -> Floats:
        problem, shape, scopes = self.solution.problem, group.shape, group.scopes[factors]
        starts, beliefs = problem.model.variables.state_starts, run.log_beliefs()
        logs = np.zeros((run.layout.cases, len(factors), *shape))
        sends = group.position in problem.families.places and not run.arithmetic.averages
        if sends:
            family, first = problem.families.places[group.position]
            messages = np.moveaxis(run.log_messages(family, first + factors), -1, 0)
            logs += (group.numbers_of(int(factors[0])) if len(factors) == 1 else group.numbers).log_potentials()
            if run.loaded.weights is not None:
                weights = run.loaded.weights[problem.families.families[family].first + first + factors]
                logs /= weights.reshape(-1, *[1] * len(shape))
        for position, row in enumerate(starts_of(np.array(shape, int))[:-1]):
            cavities = beliefs[:, starts[scopes[:, position, np.newaxis]] + np.arange(shape[position])]
            if sends:
                with np.errstate(invalid="ignore"):
                    cavities = np.where(
                        cavities == -math.inf, cavities, cavities - messages[..., row : row + shape[position]]
                    )
            logs += np.expand_dims(cavities, tuple(2 + axis for axis in range(len(shape)) if axis != position))
        return _normalised(logs, tuple(range(2, logs.ndim)))


class _OnDemand:
    def __init__(self, beliefs: FactorBeliefs, group: FactorGroup) -> None:
        self.beliefs, self.group = beliefs, group

    def __getitem__(self, key: tuple[Any, int | slice]) -> Floats:
        case, row = key
        if isinstance(row, slice):
            return self.beliefs.of_rows(self.group, row)[case]
        return self.beliefs.of_rows(self.group, slice(row, row + 1))[case, 0]


class Step:
    """The messages and beliefs after one round.

    Attributes
    ----------
    iteration
        How many rounds have been done.
    residual
        The largest relative change that this round's updates would have made to a message with no damping.
    solver
        The solver that did this round.
    """

    def __init__(
        self, solution: Solution, layout: Layout, report: Report, log_z_of: Callable[[Run], Floats], max_memory: float
    ) -> None:
        self._factor_beliefs = FactorBeliefs(solution, max_memory)
        self._solution, self._run, self._layout, self._log_z_of = solution, solution.parts[0][0], layout, log_z_of
        self._report = report._replace(
            **{name: value.item() for name, value in report._asdict().items() if isinstance(value, np.ndarray)}
        )
        self.iteration, self.residual, self.solver = self._report.iterations, self._report.residual, self._report.solver

    @functools.cached_property
    def beliefs(self) -> Posterior:
        """Each variable's belief, and through `.factor` each factor's. It can be a `warm_start`."""
        values, log_z = self._run.probabilities(), self._log_z_of(self._run)
        return Posterior(self._layout, values, log_z, False, self._report, self._factor_beliefs)

    @property
    def free_energy(self) -> float:
        """Minus the method's value of log Z at these messages."""
        return -self.beliefs.log_z

    def message(self, sender: Any, receiver: Any, normalized: bool = True) -> Table:
        """The message from a factor to one of its variables, or the other way.

        Messages on loops have no scale of their own, so with `normalized=False` the greatest entry is one.
        """
        model = self._solution.problem.model
        from_factor = self._is_factor(sender)
        if from_factor == self._is_factor(receiver):
            raise QueryError(f"A message goes between a factor and a variable, not from {sender!r} to {receiver!r}.")
        factor, name = (sender, receiver) if from_factor else (receiver, sender)
        (positions, rows, is_one), variable, groups = links_of(model, factor), model.variables.find(name), model.factors
        links = [groups[own][row] for own, row in zip(positions[0], rows[0].tolist(), strict=True)] if is_one else []
        links = [link for link in links if variable in link.group.scopes[link.row]]
        if not links:
            raise QueryError(f"{factor!r} must be one factor that has {model.variables[variable]!r} in its scope.")
        group, row = links[0]
        logs = (
            self._incoming(group, np.array([row]), variable)[0] if from_factor else self._outgoing(group, row, variable)
        )
        values = _normalised(logs, (0,))
        return table_over(
            model.variables, np.array([variable]), values if normalized else values / values.max(), self._report
        )

    def _is_factor(self, place: Any) -> bool:
        model = self._solution.problem.model
        if isinstance(place, str):
            return place not in model.variables and any(group.name == place for group in model.factors)
        return isinstance(place, FactorGroup | GroupMember)

    def _incoming(self, group: FactorGroup, rows: Ints, variable: int) -> Floats:
        """The log messages of some factors of a group to a variable that they all hold."""
        problem = self._solution.problem
        if group.scopes.shape[1] == 1:
            return np.array([problem.model.log_table(group[row]) for row in rows.tolist()])
        family, first = problem.families.places[group.position]
        starts = starts_of(np.array(problem.families.families[family].shape))[
            (group.scopes[rows] == variable).argmax(axis=1)
        ]
        states = starts[:, np.newaxis] + np.arange(problem.model.variables.count_of(variable))
        return np.take_along_axis(self._run.log_messages(family, first + rows)[..., 0], states, axis=1)

    def _outgoing(self, group: FactorGroup, row: int, variable: int) -> Floats:
        """Under belief propagation, the evidence times all the other factors' messages."""
        run, problem = self._run, self._solution.problem
        own = slice(*problem.model.variables.state_starts[variable : variable + 2])
        belief, message = run.log_beliefs()[0, own], self._incoming(group, np.array([row]), variable)[0]
        if run.arithmetic.averages:
            return belief
        with np.errstate(invalid="ignore"):
            if np.isfinite(message).all() or run.loaded.weights is not None or group.scopes.shape[1] == 1:
                return np.where(belief == -math.inf, belief, belief - message)
        # A zero cannot be divided out.
        logs = run.log_priors[0, own].copy()
        for other in problem.model.factors:
            rows = np.flatnonzero((other.scopes == variable).any(axis=1))
            rows = rows[rows != row] if other.position == group.position else rows
            if other.scopes.shape[1] > 1 and len(rows):
                logs += self._incoming(other, rows, variable).sum(axis=0)
        return logs

    def __repr__(self) -> str:
        return (
            f"Round {self.iteration} ({self.solver}): residual {self.residual:.3g}, free energy {self.free_energy:.9g}"
        )
