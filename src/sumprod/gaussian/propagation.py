"""Gaussian belief propagation."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, runs
from sumprod.errors import ModelError, QueryError
from sumprod.gaussian.couplings import Network, network_of
from sumprod.gaussian.engine import Engine, Solution
from sumprod.gaussian.factorisation import WELL_CONDITIONED, probe_of
from sumprod.gaussian.graph import GaussianGraph
from sumprod.gaussian.messages import Gaussians, Scratch, moments, sweep
from sumprod.gaussian.passes import FINE
from sumprod.gaussian.results import GaussianPosterior, triangle_starts
from sumprod.model import options
from sumprod.model.continuous import Step
from sumprod.model.results import Report
from sumprod.model.variables import Selection
from sumprod.runtime import progress

# The dampings that are tried in turn if the caller chose nothing.
_LADDER = (0.0, 0.5)
# Informations that have grown by this factor are diverging.
_RUNAWAY = 1e30
_WORK_AT_ONCE = 1e8
# Along a direction in which the precision is below this share of its diagonal, the model has no distribution.
_FLAT = 1e-13


class _Moments(NamedTuple):
    means: Floats  # (components, cases)
    covariances: Floats
    log_determinant: float  # Bethe's estimate.


class _Problem(NamedTuple):
    network: Network
    components: Ints  # The free ones.
    start: Gaussians  # The beliefs before any message.


class _Sweep(NamedTuple):
    """The state after a sweep. The next one changes its arrays."""

    beliefs: Gaussians
    messages: Gaussians
    joints: float  # The summed log determinant of the factors' joints.
    residual: float
    is_sound: bool


class _Outcome(NamedTuple):
    best: _Moments  # After the sweep with the least residual.
    residual: float
    iterations: int
    messages: Gaussians | None = None  # After the last sweep, unless that went wrong.


class GaussianPropagationEngine(Engine):
    """Gaussian belief propagation. Once it has converged its means are exact.

    On a forest so are its variances and log Z. On loops those are approximate, and `report.exact` is False. If it does
    not converge, it warns and gives the beliefs of the sweep that came nearest.

    Parameters
    ----------
    schedule
        "sequential", the default, goes through the factors inwards and then outwards. Or "parallel".
    order
        Every variable once, for the first half of a sequential sweep.
    damping
        message = (1 - damping) * new + damping * old, in precisions and informations. With none of these three
        options, a run that fails is tried again with damping.
    max_iterations
        The most sweeps.
    tolerance
        It has converged when no undamped update changes a precision by this fraction, or a mean by about this many sds.
        With 0 all the sweeps are done.

    Examples
    --------
    >>> import sumprod as sp
    >>> ring = sp.GaussianGraph.from_precision([[4, -1, -1], [-1, 4, -1], [-1, -1, 4]], [10, 0, 0])
    >>> posterior = sp.infer(ring, "bp").marginals()
    >>> posterior.mean.round(6).tolist(), posterior.report.converged, posterior.report.exact
    ([3.0, 1.0, 1.0], True, False)
    """

    method = "bp"

    def __init__(
        self,
        model: GaussianGraph,
        *,
        schedule: str | None = None,
        order: Selection | None = None,
        damping: float | None = None,
        max_iterations: int = 1000,
        tolerance: float = 1e-9,
        max_memory: float | str | None = None,
    ) -> None:
        super().__init__(model, max_memory)
        self._schedule = options.choice("schedule", schedule or "sequential", ("parallel", "sequential"))
        self._order = self._system.variables.ordering(order)
        self._max_iterations, self._tolerance = options.limits(max_iterations, tolerance)
        self._warns = self._tolerance > 0
        is_free_to_choose = schedule is None and order is None and damping is None and self._warns
        self._dampings = _LADDER if is_free_to_choose else (options.fraction("damping", damping or 0),)

    def marginals(
        self, evidence: Any = None, targets: Selection | None = None, *, warm_start: GaussianPosterior | None = None
    ) -> GaussianPosterior:
        """The mean and covariance of each target, by default of every variable, and log Z.

        Parameters
        ----------
        warm_start
            An earlier result of this method, for one case. Its messages are tried first, if the same variables are
            joined and observed. The numbers may differ.
        """
        solve = functools.partial(self._solve, earlier=_messages_of(warm_start))
        return self._posterior(self._targets(targets), self._answer(self._observed(evidence), True, solve))

    def steps(self, evidence: Any = None, *, warm_start: GaussianPosterior | None = None) -> Iterator[Step]:
        """Go through the sweeps of `marginals` that leave a distribution. Each has its `beliefs` and `residual`.

        Examples
        --------
        >>> import sumprod as sp
        >>> pair = sp.GaussianGraph.from_precision([[2, -1], [-1, 2]], [3, 0])
        >>> [step.beliefs.mean.round(2).tolist() for step in sp.infer(pair, "bp", schedule="parallel").steps()]
        [[2.0, 1.0], [2.0, 1.0]]
        """
        observed, batched = self._observed(evidence)
        if batched:
            raise QueryError("steps takes one case, not a batch.")
        return self._steps(observed, _messages_of(warm_start))

    def _steps(self, observed: Floats, earlier: Any) -> Iterator[Step]:
        problem, iterations = self._problem(np.isnan(observed[0]), np.where(np.isnan(observed), 0.0, observed)), 0
        for damping, messages in self._attempts(problem, earlier):
            for state in self._sweeps(problem, damping, messages, self._max_iterations - iterations):
                iterations += 1
                found = self._moments(problem, state.beliefs, state.joints) if state.is_sound else None
                if found is not None:
                    outcome = _Outcome(found, state.residual, iterations, _copy(state.messages))
                    solve = functools.partial(self._solution, problem, outcome, damping)
                    answer = self._answer((observed.copy(), False), True, solve, warns=False)
                    yield Step(iterations, self._posterior(None, answer), state.residual)
                    if self._tolerance and answer.report.converged:
                        return

    def _problem(self, is_free: Flags, points: Floats) -> _Problem:
        components, network = np.flatnonzero(is_free), network_of(self._system, is_free, self._order, self._reserve)
        layout = network.layout
        self._reserve(8 * layout.slot_starts[-1] * (len(points) + 1), "the messages", "Ask about fewer cases.")
        # The means of a singular model can settle. Those of one more case, with arbitrary informations, cannot.
        probe = np.sqrt(np.abs(layout.diagonal)) * probe_of(len(components))
        informations = np.column_stack([self._system.gradient(points)[:, components].T, probe])
        return _Problem(network, components, Gaussians(network.blocks, np.ascontiguousarray(informations)))

    def _attempts(self, problem: _Problem, earlier: Any) -> list[tuple[float, Gaussians | None]]:
        """The damping of each run to try, and the messages from which it starts."""
        attempts: list[tuple[float, Gaussians | None]] = [(damping, None) for damping in self._dampings]
        if earlier is not None and _suits(earlier[0], problem):
            precisions, informations = earlier[1]
            cases = problem.start.informations.shape[1] - 1
            attempts.insert(0, (self._dampings[0], Gaussians(precisions, informations.repeat([cases, 1], axis=1))))
        return attempts

    def _solve(self, is_free: Flags, points: Floats, with_covariances: bool, earlier: Any = None) -> Solution:
        problem, iterations, tried = self._problem(is_free, points), 0, []
        for damping, messages in self._attempts(problem, earlier):
            outcome = self._run(problem, damping, messages, self._max_iterations - iterations)
            iterations += outcome.iterations
            tried.append((outcome, damping))
            if outcome.residual <= self._tolerance:
                break
        outcome, damping = min(tried, key=lambda run: run[0].residual)
        return self._solution(
            problem, outcome._replace(iterations=iterations), damping, is_free, points, with_covariances
        )

    def _solution(
        self, problem: _Problem, outcome: _Outcome, damping: float, _: Flags, points: Floats, with_covariances: bool
    ) -> Solution:
        (network, components, _start), (means, covariances, log_determinant) = problem, outcome.best
        points[:, components], converged = means[:, :-1].T, outcome.residual <= self._tolerance
        exact = network.is_forest and converged and _stiffness(network, covariances) <= WELL_CONDITIONED
        solver = "damped" if damping and len(self._dampings) > 1 else self._schedule
        report = Report("bp", exact, converged, outcome.iterations, solver=solver, residual=outcome.residual)
        triangles = covariances[_upper(network)] if with_covariances else None
        return Solution(components, triangles, log_determinant, report, (problem, outcome.messages))

    def _sweeps(self, problem: _Problem, damping: float, first: Gaussians | None, most: int) -> Iterator[_Sweep]:
        """Sweep from some messages, or from none, until that has been done `most` times or goes wrong."""
        network, components, start = problem
        layout, cases = network.layout, start.informations.shape[1]
        beliefs, widths = _copy(start), np.diff(layout.slot_starts[layout.edge_starts])
        if first is None:
            messages = Gaussians(np.zeros(layout.message_starts[-1]), np.zeros((layout.slot_starts[-1], cases)))
        else:
            messages, sizes = _copy(first), np.diff(layout.slot_starts)
            np.add.at(beliefs.precisions, runs(layout.block_starts[layout.variables], sizes**2), first.precisions)
            np.add.at(beliefs.informations, runs(layout.starts[layout.variables], sizes), first.informations)
        width, factors = int(widths.max(initial=0)), network.inwards
        matrices, vectors = np.empty((2, width**2)), np.empty((2, width, cases))
        scratch = Scratch(matrices[0], matrices[1], np.empty(width), vectors[0], vectors[1], np.zeros(len(widths)))
        factors = np.concatenate([factors, factors[::-1]]) if self._schedule == "sequential" else factors
        work = np.cumsum((100 + widths.astype(float) ** 2 * (widths + cases))[factors])
        parts = np.split(factors, np.flatnonzero(np.diff(work // _WORK_AT_ONCE)) + 1)
        runaway = _RUNAWAY * np.abs(start.informations).max(initial=0)
        for _ in range(most):
            progress.report("Passing messages")
            old, residual, is_sound = beliefs if self._schedule == "sequential" else _copy(beliefs), 0.0, True
            for part in parts:
                run = sweep.sized(work[-1] / len(parts) if len(work) else 0)
                fault, change = run(layout, part, 1 - damping, old, messages, beliefs, scratch)
                if fault != FINE and network.is_forest:
                    raise self._unsound(int(components[layout.starts[fault]]))
                is_sound, residual = is_sound and fault == FINE, max(residual, float(change))
            is_sound = is_sound and np.abs(beliefs.informations).max(initial=0) <= runaway
            yield _Sweep(beliefs, messages, float(scratch.log_determinants.sum()), residual, is_sound)
            if not is_sound:
                return

    def _run(self, problem: _Problem, damping: float, first: Gaussians | None, most: int) -> _Outcome:
        # Before any sweep, the beliefs are those of the variables' own blocks, and the factors count for nothing.
        unswept, least, iterations = self._moments(problem, problem.start, None), math.inf, 0
        beliefs, kept, messages = problem.start, None, None
        for state in self._sweeps(problem, damping, first, most):
            beliefs, messages, iterations = state.beliefs, state.messages if state.is_sound else None, iterations + 1
            if state.is_sound and (state.residual <= least or not self._tolerance):
                kept, least = (_copy(beliefs), state.joints), state.residual
            if self._tolerance and least <= self._tolerance:
                break
        if least > self._tolerance:
            self._refuse_if_unbounded(problem, beliefs)
        found = None if kept is None else self._moments(problem, *kept)
        assert unswept is not None
        return (
            _Outcome(unswept, math.inf, iterations) if found is None else _Outcome(found, least, iterations, messages)
        )

    def _moments(self, problem: _Problem, beliefs: Gaussians, joints: float | None) -> _Moments | None:
        """`joints` is the summed log determinant of the factors' joints, or None before any sweep."""
        network, components, _ = problem
        layout, beliefs, means = network.layout, _copy(beliefs), np.zeros_like(beliefs.informations)
        log_determinants = np.empty(len(layout.starts) - 1)
        fault = moments.sized(50 * len(beliefs.precisions))(layout, beliefs, means, log_determinants)
        if fault != FINE and (joints is None or network.is_forest):
            raise self._unsound(int(components[fault]))
        if fault != FINE:
            return None
        bethe = 0.0 if joints is None else joints - log_determinants[layout.variables].sum()
        return _Moments(means, beliefs.precisions, float(log_determinants.sum() + bethe))

    def _refuse_if_unbounded(self, problem: _Problem, beliefs: Gaussians) -> None:
        """Raise if the probe has run off in a direction along which the model's score does not fall."""
        (network, components, _), found = problem, self._moments(problem, beliefs, 0.0)
        if found is not None:
            direction, diagonal = found.means[:, -1], network.layout.diagonal
            if direction @ (network.precision @ direction) < _FLAT * (direction**2 @ diagonal):
                raise self._unsound(int(components[(direction**2 * diagonal).argmax()]))

    def _unsound(self, component: int) -> ModelError:
        error = self._system.not_positive_definite(component)
        if self._system.precision is not None:
            return error
        return ModelError(f"{error} Or tight factors hide loose ones in rounding, in which case 'exact' can answer.")


def _messages_of(result: GaussianPosterior | None) -> tuple[_Problem, Gaussians] | None:
    if result is None:
        return None
    if not isinstance(result, GaussianPosterior) or result._messages is None:
        raise QueryError("warm_start must be a result of the method 'bp' on a GaussianGraph, for one case.")
    return None if result._messages[1] is None else result._messages


def _suits(earlier: _Problem, problem: _Problem) -> bool:
    """Whether one problem's messages can start another."""

    def arrays(each: _Problem) -> list[Any]:
        layout, is_forest = each.network.layout, problem.network.is_forest
        # On a forest a failed sweep proves the model unsound, so it must not come from other precisions' messages.
        numbers = [layout.couplings, each.network.blocks] * is_forest
        return [each.components, layout.starts, layout.edge_starts, layout.variables, *numbers]

    return all(map(np.array_equal, arrays(earlier), arrays(problem)))


def _stiffness(network: Network, covariances: Floats) -> float:
    """The largest ratio of a marginal variance to a conditional one. Messages lose that factor in precision."""
    return float((covariances[_diagonal(network)] * network.layout.diagonal).max(initial=0))


def _copy(gaussians: Gaussians) -> Gaussians:
    return Gaussians(gaussians.precisions.copy(), gaussians.informations.copy())


def _diagonal(network: Network) -> Ints:
    """The places of the variables' diagonals among their matrices."""
    layout = network.layout
    sizes = np.diff(layout.starts)
    within = np.arange(layout.starts[-1]) - layout.starts[:-1].repeat(sizes)
    return layout.block_starts[:-1].repeat(sizes) + within * (sizes.repeat(sizes) + 1)


def _upper(network: Network) -> Ints:
    """The same of their upper triangles."""
    return runs(_diagonal(network), np.diff(triangle_starts(np.diff(network.layout.starts))))
