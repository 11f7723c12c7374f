"""A state-space model and one series, as a Gaussian graph."""

import numpy as np

from sumprod.algebra.arrays import Floats, Ints
from sumprod.chains.kalman.batches import Series
from sumprod.chains.kalman.matrices import System, decomposed
from sumprod.errors import QueryError
from sumprod.gaussian.graph import GaussianGraph


def _at(stack: Floats, steps: Ints) -> Floats:
    return stack[steps] if len(stack) > 1 else stack[0]


def _regular(name: str, covs: Floats) -> Floats:
    if not decomposed(covs.reshape(-1, *covs.shape[-2:]))[1].all():
        raise QueryError(f"{name} is singular, and the factors of a GaussianGraph must be densities. Use smooth.")
    return covs


def as_graph(system: System, initial_cov: Floats, series: Series) -> GaussianGraph:
    """A factor for the start of the states that are not diffuse, one for each move and one for each reading."""
    if series.batched or not len(series.values):
        raise QueryError("A graph is made from one series, with at least one step.")
    graph, identity = GaussianGraph(), np.eye(len(system.mean))
    states = graph.add_variables("state", len(series.values), len(identity))
    proper = np.isfinite(initial_cov.diagonal())
    if proper.any():
        cov = _regular("initial_cov", initial_cov[proper][:, proper])
        graph.add_factor({int(states[0]): identity[proper]}, system.mean[proper], cov=cov)
    moves = np.arange(len(states) - 1)
    if len(moves):
        graph.add_factors(
            np.column_stack([states[1:], states[:-1]]),
            [identity, -_at(system.transitions, moves)],
            series.pushes[:-1] if len(series.pushes) else 0.0,
            cov=_regular("process_cov", _at(system.process_covs, moves)),
        )
    patterns, pattern_of = np.unique(~np.isnan(series.values), axis=0, return_inverse=True)
    order = np.argsort(pattern_of.ravel(), kind="stable")
    for seen, steps in zip(patterns, np.split(order, np.cumsum(np.bincount(pattern_of.ravel()))[:-1]), strict=True):
        if seen.any():
            cov = _regular("observation_cov", _at(system.observation_covs, steps)[..., seen, :][..., seen])
            observation = _at(system.observations, steps)[..., seen, :]
            graph.add_factors(states[steps, None], [observation], series.values[steps][:, seen], cov=cov)
    return graph
