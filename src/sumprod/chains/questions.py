"""The questions that HMMs and CRFs answer alike, once their data has become scores."""

import itertools
from typing import Any

import numpy as np

from sumprod.algebra.arrays import Floats
from sumprod.chains import passes
from sumprod.chains.potentials import Chains
from sumprod.chains.results import Outline
from sumprod.errors import QueryError
from sumprod.model import options
from sumprod.model.graphs import FactorGraph
from sumprod.model.results import Report, reported

SMOOTHED, BEST = Report("forward-backward", True), Report("Viterbi", True)
_SUMMED, _SAMPLED = Report("forward", True), Report("backward sampling", True)


def smooth(chains: Chains, outline: Outline, pairs: bool) -> tuple[dict[str, Any], Floats]:
    """The rows of a result, and log Z."""
    found = passes.smoothed(chains, "each" if pairs else None)
    passes.check_possible(chains, found.log_z, outline.batched)
    return {"probabilities": found.marginals} | ({"pairs": found.pairs} if pairs else {}), found.log_z


def per_sequence(values: Floats, outline: Outline) -> Any:
    """A number with a report, or an array of them for a batch."""
    return reported(values if outline.batched else values.reshape(()), _SUMMED)


def sample_paths(chains: Chains, outline: Outline, count: int, seed: Any) -> Any:
    log_z, paths = passes.sampled(chains, options.count("count", count, 1), options.generator(seed))
    passes.check_possible(chains, log_z, outline.batched)
    drawn = [reported(paths[:, first:stop], _SAMPLED) for first, stop in itertools.pairwise(chains.starts.tolist())]
    return drawn if outline.batched else drawn[0]


def factor_graph(chains: Chains, outline: Outline, variable: str, scores: str) -> FactorGraph:
    """One sequence's graph, with a block of variables and the groups "initial", "transitions" and `scores`."""
    if outline.batched:
        raise QueryError("A factor graph is made for one sequence, not for a batch.")
    passes.check_shapes(chains)
    graph, links, steps = FactorGraph(), chains.links, int(chains.starts[-1])
    ids = graph.add_variables(variable, shape=steps, states=outline.states)
    if steps:
        graph.add_factor(ids[:1], log_table=links.initial, name="initial")
        graph.add_factors(ids.reshape(-1, 1), log_table=chains.scores.dense(), name=scores)
    if steps > 1:
        transition = links.transition[: steps - 1] if links.varies else links.transition
        graph.add_factors(np.column_stack([ids[:-1], ids[1:]]), log_table=transition, name="transitions")
    return graph
