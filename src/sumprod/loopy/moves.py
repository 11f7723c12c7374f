"""Improving an assignment by exact moves on blocks of low width.

A move fixes every variable outside a block and takes the exact engine's best assignment of the rest, so the score
cannot fall. Each shape of block ranks the free variables, and the block is as many of the first as a budget of
clique cells allows. The budget grows when moves stop gaining.

Dense models have no large block of low width. So between rounds of moves, one variable at a time is annealed from
the best assignment, and moves go on from where that ends. Only a better assignment replaces the best.

Work is counted, never timed, and random numbers have a fixed seed: one input always gives one answer.
"""

import contextlib
import functools
import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.errors import QueryError, TooLargeError
from sumprod.exact.engine import ExactEngine
from sumprod.exact.fitting import NO_ZEROS, Zeros, fit_to, whole
from sumprod.exact.planning import NOTHING
from sumprod.loopy.families import TABLE
from sumprod.loopy.scoring import Factors, Scorer, add_conditional, state_count
from sumprod.model.expansion import ExpandedEngine, engine_for
from sumprod.model.findings import UNOBSERVED, Findings
from sumprod.model.graphs import Graph
from sumprod.runtime import kernel, progress, wide
from sumprod.structure.incidence import Incidence, breadth_first
from sumprod.structure.ordering import search_order

# Estimated nanoseconds: for all the work, and for that on a model so large that each move takes long.
_MOST_TIME, _MOST_TIME_IF_LARGE, _LARGE_MOVE_TIME = 12e9, 4e9, 5e7
# For a move, for each variable and member of a scope in it, and for each cell of its cliques.
_MOVE_TIME, _MEMBER_TIME, _CELL_TIME = 6e5, 400.0, 6.0
_SWEEP_TIME_A_STATE, _CALL_TIME, _TIME_A_CALL = 2.0, 5e4, 5e7
_LEAST_SWEEPS, _SWEEPS_A_VARIABLE, _MOST_SETTLING_SWEEPS = 30, 100, 10
_ANNEALING_SHARE, _MOST_SWEEP_SHARE = 0.025, 0.25
_MOST_CELLS, _CELL_GROWTH, _BYTES_A_CELL = 2.0**24, 3.0, 16.0
_MOST_FITTINGS = 4
_IDLE_MOVES, _IDLE_ROUNDS = 10, 12
_TOLERANCE = 1e-9

_NARROW_BANDS, _FRINGE, _WIDE_BANDS, _BALL, _SUBSET = _SHAPES = range(5)


class Improved(NamedTuple):
    """An assignment and its log score. It is `optimal` if one block covered every free variable."""

    states: Ints
    log_score: float
    optimal: bool


class BlockMoves:
    """Improves assignments of one model.

    Examples
    --------
    >>> import sumprod as sp
    >>> graph = sp.FactorGraph()
    >>> x = graph.add_variables("x", shape=2, states=2)
    >>> _ = graph.add_factor(x, log_table=[[1, 0], [0, 2]])
    >>> nothing = Findings(np.full((1, 2), UNOBSERVED, np.int32), np.empty(0, int), np.empty((1, 0)), False)
    >>> BlockMoves(graph, 1e9).improve(nothing, np.zeros(4), np.zeros(2, np.int32), math.inf)
    Improved(states=array([1, 1], dtype=int32), log_score=2.0, optimal=True)
    """

    def __init__(self, model: Graph, max_memory: float) -> None:
        self._model, self.max_memory = model, max_memory

    @functools.cached_property
    def scorer(self) -> Scorer:
        return Scorer(self._model)

    @functools.cached_property
    def solver(self) -> "_BlockSolver":
        return _BlockSolver(self._model, self.scorer, self.max_memory)

    def improve(
        self, findings: Findings, log_prior: Floats, states: Ints, upper_bound: float, effort: float = 1.0
    ) -> Improved:
        """Improve an assignment of non-zero score, for one case.

        Parameters
        ----------
        log_prior
            For all states end to end: the factors over one variable, and the findings.
        upper_bound
            The search stops at a score that meets this.
        effort
            Scales the limit on the work. At zero the assignment is only scored.
        """
        start = Improved(np.array(states, np.int32), self.scorer.log_score(log_prior, states), optimal=False)
        if effort <= 0 or _meets(start.log_score, upper_bound):
            return start
        climb = _Climb(self, findings, log_prior, start, upper_bound, effort)
        # The exact engine refuses a maximum over a wide noisy-OR, and a block that has to pay a huge penalty.
        with contextlib.suppress(TooLargeError, QueryError):
            climb.run()
        return climb.best


def _meets(log_score: float, bound: float) -> bool:
    return bound < math.inf and log_score >= bound - _TOLERANCE * max(1.0, abs(bound))


def _fixed_outside(block: Ints, states: Ints) -> Ints:
    """One case's row of observed states."""
    observed = states[np.newaxis].copy()
    observed[0, block] = UNOBSERVED
    return observed


class _BlockSolver:
    """The exact engine, and what a block would cost it. It sees wide chains as small tables over hidden variables."""

    def __init__(self, model: Graph, scorer: Scorer, max_memory: float) -> None:
        self.engine = engine_for(ExactEngine, model, max_memory=max_memory, max_operations=0)
        if isinstance(self.engine, ExpandedEngine):
            scorer = Scorer(self.engine.maximised_model)
        factors, self._zeros = scorer.factors, NO_ZEROS
        self._whole = whole(scorer.graph, factors.state_starts)
        narrows = scorer.has_zero & (factors.rules == TABLE)[factors.group_of]
        if narrows.any():
            starts, first_users, table_of = np.unique(factors.first_logs, return_index=True, return_inverse=True)
            starts = np.append(starts, len(factors.logs))
            self._zeros = Zeros(table_of, starts, narrows[first_users], factors.logs > -math.inf)

    def cells(self, observed: Ints, live_counts: Ints, give_up: float) -> float:
        """The cells of all the cliques. Through zeros, fixing one variable may fix many."""
        hidden = len(self._whole.graph.sizes) - len(live_counts)
        observed = np.pad(observed, [(0, 0), (0, hidden)], constant_values=UNOBSERVED)
        fit = fit_to(self._whole, observed, self._zeros, NOTHING, NOTHING)
        if fit is None:
            return math.inf
        visible = fit.graph.sizes[: len(live_counts)]
        np.minimum(visible, live_counts, out=visible)
        return search_order(fit.graph, runs=0, give_up=give_up).cells


class _Climb:
    """One call of `improve`: the best so far, the work that is left, and the size that suits each shape."""

    def __init__(
        self,
        moves: BlockMoves,
        findings: Findings,
        log_prior: Floats,
        start: Improved,
        upper_bound: float,
        effort: float,
    ) -> None:
        self.moves, self.scorer, self.findings, self.log_prior = moves, moves.scorer, findings, log_prior
        self.best, self.upper_bound, self.generator = start, upper_bound, np.random.default_rng(0)
        graph, state_starts = self.scorer.graph, self.scorer.factors.state_starts
        self.live_counts = np.add.reduceat(log_prior > -math.inf, state_starts[:-1], dtype=np.int32)
        self.free = np.flatnonzero(self.live_counts > 1)
        self.move_time = _MOVE_TIME + _MEMBER_TIME * (len(graph.sizes) + len(graph.members))
        # A chain is read from end to end for each state of each of its variables.
        readings = graph.sizes[graph.members] * (1.0 + 2 * self.scorer.move_counts.repeat(np.diff(graph.starts)))
        self.sweep_time = self.scorer.time + _SWEEP_TIME_A_STATE * float(readings.sum())
        self.time = self.time_left = effort * (_MOST_TIME if self.move_time < _LARGE_MOVE_TIME else _MOST_TIME_IF_LARGE)
        self.most_cells = min(_MOST_CELLS, moves.max_memory / _BYTES_A_CELL, self.time / _CELL_TIME)
        # At first a move spends as long on its cliques as on its plan.
        self.cells = min(self.move_time / _CELL_TIME, self.most_cells)
        # The variables in a block for each one left out, which suits tiny blocks and nearly whole ones alike.
        self.odds = [0.5] * len(_SHAPES)

    @property
    def is_over(self) -> bool:
        return self.time_left <= 0 or _meets(self.best.log_score, self.upper_bound)

    def run(self) -> None:
        if self._solves_whole():
            return
        self._descend(self._settled(self.best.states))
        idle_rounds = 0
        while idle_rounds < _IDLE_ROUNDS and not self.is_over:
            before = self.best.log_score
            self._descend(self._annealed(self.best.states))
            if _meets(before, self.best.log_score) and idle_rounds % 2:
                self.cells = min(self.cells * _CELL_GROWTH, self.most_cells)
                self._descend(self.best.states)
            idle_rounds = idle_rounds + 1 if _meets(before, self.best.log_score) else 0

    def _solves_whole(self) -> bool:
        """Take all the free variables as one block, if that costs no more than the work that is left."""
        if self.move_time > self.time_left:
            return False
        observed = _fixed_outside(self.free, self.best.states)
        affordable = min(self.moves.max_memory / _BYTES_A_CELL, self.time_left / _CELL_TIME / 2)
        cells = self._cells_of(observed, affordable)
        solved = self._solve(observed) if cells <= affordable else None
        if solved is not None:
            self._offer(solved)
            self.best = self.best._replace(optimal=True)
        return solved is not None

    def _offer(self, states: Ints) -> float:
        """Score an assignment, and keep it unless it is worse than the best."""
        log_score = self.scorer.log_score(self.log_prior, states)
        if log_score >= self.best.log_score:
            self.best = Improved(states, log_score, optimal=False)
        return log_score

    def _descend(self, states: Ints) -> None:
        """Make moves of each shape in turn until they stop gaining."""
        log_score, idle_moves, turn = self._offer(states), 0, 0
        while idle_moves < _IDLE_MOVES and not self.is_over and self.move_time < self.time_left:
            progress.report("Improving the assignment", 1 - self.time_left / self.time)
            before, moved = log_score, self._solve(self._block(turn % len(_SHAPES), states))
            if moved is not None:
                states, log_score = moved, self._offer(moved)
            idle_moves, turn = idle_moves + 1 if _meets(before, log_score) else 0, turn + 1

    def _solve(self, observed: Ints) -> Ints | None:
        """The best assignment that agrees with the fixed states, or None if there is no room to find it."""
        self.time_left -= self.move_time
        try:
            answer, _ = self.moves.solver.engine._map(self.findings._replace(observed=observed))
        except TooLargeError:
            self.cells /= _CELL_GROWTH
            return None
        return answer.values[0] if answer.total[0] > -math.inf else None

    def _cells_of(self, observed: Ints, give_up: float) -> float:
        self.time_left -= self.move_time / 3
        return self.moves.solver.cells(observed, self.live_counts, give_up)

    def _block(self, shape: int, states: Ints) -> Ints:
        """Fix all but as much of a new ranking as the budget allows. What fitted guides this shape's next block."""
        ranking = self._ranking(shape)
        for attempt in range(_MOST_FITTINGS):
            odds = self.odds[shape]
            observed = _fixed_outside(ranking[: math.ceil(len(ranking) * odds / (1 + odds))], states)
            cells = self._cells_of(observed, self.cells)
            if cells <= self.cells:
                self.odds[shape] = min(odds * (1.3 if cells < self.cells / 4 else 1.05), len(ranking))
                self.time_left -= _CELL_TIME * cells
                return observed
            self.odds[shape] *= 0.85 ** (2**attempt)
        return _fixed_outside(ranking[:1], states)

    def _ranking(self, shape: int) -> Ints:
        shuffled = self.generator.permutation(self.free)
        if shape == _SUBSET:
            return shuffled
        graph, depths = self.scorer.incidence, np.zeros(len(self.live_counts), np.int32)
        if shape == _FRINGE:
            # Fixing the variables with many factors cuts most loops, and leaves something near a forest.
            degrees = np.diff(graph.factor_starts)[shuffled]
            return shuffled[np.argsort(degrees * self.generator.lognormal(sigma=0.4, size=len(degrees)))]
        walk = breadth_first(graph, first=int(shuffled[0]))
        _measure_depths.sized(self.scorer.time)(graph, walk.order, walk.entered_from, depths)
        if shape != _BALL:
            # The first ranks make bands that the last ones keep apart.
            period = 3 if shape == _NARROW_BANDS else 8
            depths = (depths + self.generator.integers(period)) % period
        return shuffled[np.argsort(depths[shuffled], kind="stable")]

    def _sweep(self, states: Ints, temperatures: Floats) -> Floats:
        """Resample the states in place at each temperature. Gives the losses, as `_resample` does."""
        scorer, losses, time = self.scorer, np.zeros(len(states)), self.sweep_time * len(temperatures)
        if self.sweep_time > _MOST_SWEEP_SHARE * self.time:
            return losses
        uniforms = self.generator.random((len(temperatures), len(self.free)))
        space = (losses, scorer.paths(), np.empty(scorer.graph.sizes.max(initial=1)))
        _resample.sized(time)(
            scorer.factors, scorer.incidence, self.log_prior, self.free, temperatures, uniforms, states, *space
        )
        self.time_left -= time + _CALL_TIME
        progress.report("Improving the assignment", 1 - max(self.time_left, 0) / self.time)
        return losses

    def _settled(self, start: Ints) -> Ints:
        """Take the gains that single variables offer, which cost far less than moves on blocks."""
        states = start.copy()
        for _ in range(_MOST_SETTLING_SWEEPS):
            before = states.copy()
            self._sweep(states, np.zeros(1))
            if self.is_over or np.array_equal(before, states):
                break
        return states

    def _annealed(self, start: Ints) -> Ints:
        """Heat an assignment to a temperature on the scale of its own losses, and cool it."""
        states = start.copy()
        losses = self._sweep(states, np.zeros(1))
        felt = losses[(losses > _TOLERANCE) & (losses < math.inf)]
        time = min(_ANNEALING_SHARE * self.time, self.time_left, _SWEEPS_A_VARIABLE * len(self.free) * self.sweep_time)
        sweeps = int(time / self.sweep_time)
        # Too quick a cooling loses more than moves could win back.
        if len(felt) and sweeps >= _LEAST_SWEEPS:
            hottest = np.quantile(felt, self.generator.uniform(0.1, 0.9)) * self.generator.uniform(0.2, 1.0)
            temperatures = np.geomspace(hottest, min(hottest / 20, felt.min()), sweeps)
            for part in np.array_split(temperatures, math.ceil(time / _TIME_A_CALL)):
                self._sweep(states, part)
        return self._settled(states)


@kernel
def _measure_depths(graph: Incidence, order: Ints, entered_from: Ints, depths: Ints) -> None:
    """Each variable's distance from where the walk began. Each further part of the graph lies beyond the last."""
    deepest = -1
    for variable in order:
        depths[variable] = deepest + 1
        for factor in graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]]:
            if entered_from[factor] != variable:
                depths[variable] = min(depths[variable], depths[entered_from[factor]] + 1)
        deepest = depths[variable]


@kernel
def _resample(
    factors: Factors,
    graph: Incidence,
    log_prior: Floats,
    free: Ints,
    temperatures: Floats,
    uniforms: Floats,
    states: Ints,
    losses: Floats,
    paths: Floats,
    logs: Floats,
) -> None:
    """For each temperature, draw each free variable in turn with weights exp(log score / temperature).

    At zero it takes its best state, and `losses` records how far behind its second best is.
    """
    for sweep, temperature in enumerate(temperatures):
        for place, variable in enumerate(free):
            count, best = state_count(factors, variable), wide(states[variable])
            for state in range(count):
                logs[state] = log_prior[factors.state_starts[variable] + state]
            for factor in graph.factors[graph.factor_starts[variable] : graph.factor_starts[variable + 1]]:
                add_conditional(factors, wide(factor), variable, states, paths, logs)
            for state in range(count):
                best = state if logs[state] > logs[best] else best
            peak, total, states[variable] = logs[best], 0.0, best
            if temperature == 0:
                losses[variable] = math.inf
                for state in range(count):
                    if state != best:
                        losses[variable] = min(losses[variable], peak - logs[state])
                continue
            for state in range(count):
                total += math.exp((logs[state] - peak) / temperature)
                logs[state] = total
            for state in range(count):
                if logs[state] > uniforms[sweep, place] * total:
                    states[variable] = state
                    break
