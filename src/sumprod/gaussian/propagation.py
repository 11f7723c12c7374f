"""Gaussian belief propagation."""

import math
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Flags, Floats, Ints, runs
from sumprod.errors import ModelError
from sumprod.gaussian.couplings import Network, network_of
from sumprod.gaussian.engine import Engine, Solution
from sumprod.gaussian.factorisation import WELL_CONDITIONED, probe_of
from sumprod.gaussian.graph import GaussianGraph
from sumprod.gaussian.messages import Gaussians, Scratch, moments, sweep
from sumprod.gaussian.passes import FINE
from sumprod.gaussian.results import triangle_starts
from sumprod.model import options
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


class _Outcome(NamedTuple):
    best: _Moments  # After the sweep with the least residual.
    residual: float
    iterations: int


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

    def _solve(self, is_free: Flags, points: Floats, with_covariances: bool) -> Solution:
        components, network = np.flatnonzero(is_free), network_of(self._system, is_free, self._order, self._reserve)
        layout = network.layout
        self._reserve(8 * layout.slot_starts[-1] * (len(points) + 1), "the messages", "Ask about fewer cases.")
        # The means of a singular model can settle. Those of one more case, with arbitrary informations, cannot.
        probe = np.sqrt(np.abs(layout.diagonal)) * probe_of(len(components))
        informations = np.column_stack([self._system.gradient(points)[:, components].T, probe])
        start = Gaussians(network.blocks, np.ascontiguousarray(informations))
        chosen, solver, iterations = None, "", 0
        for damping in self._dampings:
            outcome = self._run(network, components, start, damping, self._max_iterations - iterations)
            iterations += outcome.iterations
            if chosen is None or outcome.residual < chosen.residual:
                chosen, solver = outcome, "damped" if damping and len(self._dampings) > 1 else self._schedule
            if outcome.residual <= self._tolerance:
                break
        assert chosen is not None
        (means, covariances, log_determinant), converged = chosen.best, chosen.residual <= self._tolerance
        points[:, components] = means[:, :-1].T
        exact = network.is_forest and converged and _stiffness(network, covariances) <= WELL_CONDITIONED
        report = Report("bp", exact, converged, iterations, solver=solver, residual=chosen.residual)
        return Solution(components, covariances[_upper(network)] if with_covariances else None, log_determinant, report)

    def _run(self, network: Network, components: Ints, start: Gaussians, damping: float, most: int) -> _Outcome:
        layout, cases = network.layout, start.informations.shape[1]
        beliefs, widths = _copy(start), np.diff(layout.slot_starts[layout.edge_starts])
        messages = Gaussians(np.zeros(layout.message_starts[-1]), np.zeros((layout.slot_starts[-1], cases)))
        width, factors = int(widths.max(initial=0)), network.inwards
        matrices, vectors = np.empty((2, width**2)), np.empty((2, width, cases))
        scratch = Scratch(matrices[0], matrices[1], np.empty(width), vectors[0], vectors[1], np.zeros(len(widths)))
        factors = np.concatenate([factors, factors[::-1]]) if self._schedule == "sequential" else factors
        work = np.cumsum((100 + widths.astype(float) ** 2 * (widths + cases))[factors])
        parts = np.split(factors, np.flatnonzero(np.diff(work // _WORK_AT_ONCE)) + 1)
        # Before any sweep, the beliefs are those of the variables' own blocks, and the factors count for nothing.
        best, least = self._moments(network, components, beliefs, None), math.inf
        kept: tuple[Gaussians, float] | None = None
        runaway = _RUNAWAY * np.abs(start.informations).max(initial=0)
        iterations, is_sound = 0, True
        while is_sound and iterations < most and (least > self._tolerance or not self._tolerance):
            progress.report("Passing messages")
            old, residual, iterations = (
                beliefs if self._schedule == "sequential" else _copy(beliefs),
                0.0,
                iterations + 1,
            )
            for part in parts:
                run = sweep.sized(work[-1] / len(parts) if len(work) else 0)
                fault, change = run(layout, part, 1 - damping, old, messages, beliefs, scratch)
                if fault != FINE and network.is_forest:
                    raise self._unsound(int(components[layout.starts[fault]]))
                is_sound, residual = is_sound and fault == FINE, max(residual, float(change))
            is_sound = is_sound and np.abs(beliefs.informations).max(initial=0) <= runaway
            if is_sound and (residual <= least or not self._tolerance):
                kept, least = (_copy(beliefs), float(scratch.log_determinants.sum())), residual
        if least > self._tolerance:
            self._refuse_if_unbounded(network, components, beliefs)
        found = None if kept is None else self._moments(network, components, *kept)
        assert best is not None
        return _Outcome(best, math.inf, iterations) if found is None else _Outcome(found, least, iterations)

    def _moments(self, network: Network, components: Ints, beliefs: Gaussians, joints: float | None) -> _Moments | None:
        """`joints` is the summed log determinant of the factors' joints, or None before any sweep."""
        layout, beliefs, means = network.layout, _copy(beliefs), np.zeros_like(beliefs.informations)
        log_determinants = np.empty(len(layout.starts) - 1)
        fault = moments.sized(50 * len(beliefs.precisions))(layout, beliefs, means, log_determinants)
        if fault != FINE and (joints is None or network.is_forest):
            raise self._unsound(int(components[fault]))
        if fault != FINE:
            return None
        bethe = 0.0 if joints is None else joints - log_determinants[layout.variables].sum()
        return _Moments(means, beliefs.precisions, float(log_determinants.sum() + bethe))

    def _refuse_if_unbounded(self, network: Network, components: Ints, beliefs: Gaussians) -> None:
        """Raise if the probe has run off in a direction along which the model's score does not fall."""
        found = self._moments(network, components, beliefs, 0.0)
        if found is not None:
            direction, diagonal = found.means[:, -1], network.layout.diagonal
            if direction @ (network.precision @ direction) < _FLAT * (direction**2 @ diagonal):
                raise self._unsound(int(components[(direction**2 * diagonal).argmax()]))

    def _unsound(self, component: int) -> ModelError:
        error = self._system.not_positive_definite(component)
        if self._system.precision is not None:
            return error
        return ModelError(f"{error} Or tight factors hide loose ones in rounding, in which case 'exact' can answer.")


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
