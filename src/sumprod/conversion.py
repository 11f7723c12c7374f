"""From one kind of graph to another, with the same distribution."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, exp, finite_peak, frozen, log_sum
from sumprod.errors import ModelError, TooLargeError
from sumprod.factors.tables import Tables
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph, MarkovNetwork
from sumprod.model.groups import MAX_SCOPE
from sumprod.model.table import aligned
from sumprod.runtime import progress
from sumprod.runtime.memory import describe_bytes, memory_limit
from sumprod.structure.hypergraph import hypergraph_of
from sumprod.structure.ordering import search_order
from sumprod.structure.outline import check_model, with_variables_of

# Below this log a probability loses digits, and then becomes zero.
_LEAST_LOG = -700.0
# Beside a log this far below zero, the others in a sum keep only eight decimals.
_LARGEST_PENALTY = 1e8
# The tables outlast the conversion, so a small order is worth as much as it would be to this many queries.
_RUNS = 10


def to_markov_network(model: Graph) -> MarkovNetwork:
    """Give a Markov network with the same variables and factors. Its edges are those of the moral graph.

    Examples
    --------
    >>> net = BayesianNetwork()
    >>> _ = net.add("a", 2, table=[0.5, 0.5]), net.add("b", 2, table=[0.5, 0.5])
    >>> _ = net.add("c", 2, parents=["a", "b"], table=[[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
    >>> to_markov_network(net).edges
    [('a', 'b'), ('a', 'c'), ('b', 'c')]
    """
    check_model(model)
    model.check()
    if isinstance(model, MarkovNetwork):
        return model.copy()
    network = with_variables_of(model, MarkovNetwork)
    for group in model.factors:
        network.add_checked(group.scopes, group.stated, group.name, group.bulk, group.kind)
    return network


def to_bayesian_network(model: Graph, *, max_memory: float | str | None = None) -> BayesianNetwork:
    """Give a Bayesian network with the same variables and the same distribution, zeros included.

    One pass goes up a junction tree. Each variable's parents are those that are still in its clique when it is summed
    out, so the network may have more edges than the model. Its Z is one. A row is uniform where no state of the
    variable is possible, since the states of its parents then have no probability. A Bayesian network is just copied.

    Parameters
    ----------
    max_memory
        Bytes, or a size such as "2GB". Larger work raises before it allocates. The default is half of what the process
        may use.

    Examples
    --------
    >>> pair = MarkovNetwork()
    >>> _ = pair.add_variable("a", 2), pair.add_variable("b", 2)
    >>> _ = pair.add_factor(["a", "b"], table=[[3, 1], [0, 4]])
    >>> net = to_bayesian_network(pair)
    >>> net.edges, net.table("b").round(2).tolist()
    ([('a', 'b')], [[0.75, 0.25], [0.0, 1.0]])
    """
    check_model(model)
    limit = memory_limit(max_memory)
    if isinstance(model, BayesianNetwork):
        return model.copy()
    conditionals = dict(_conditionals(model, _affordable_order(model, limit)))
    network = with_variables_of(model, BayesianNetwork)
    for variable, name in enumerate(model.variables):
        # The order leaves out variables with one state, which depend on nothing.
        scope, tables = conditionals.get(variable) or ((variable,), _stored(np.zeros(1)))
        network.add_checked(frozen(np.array([scope], np.int32)), tables, name, bulk=False)
    return network


def _affordable_order(model: Graph, limit: float) -> list[int]:
    """An order of the variables with two or more states, whose tables fit in `limit` bytes."""
    advice = "sp.infer answers queries on the model as it is."
    for group in model.factors:
        # The search would join each pair in a wide scope before it found this out.
        joined = np.count_nonzero(model.variables.counts[group.scopes[:1]] > 1)
        if joined > MAX_SCOPE:
            raise TooLargeError(f"As a Bayesian network, {group} needs a table over {joined:,} variables. {advice}")
    ordering = search_order(hypergraph_of(model), _RUNS)
    # Each clique leaves a table and a message of at most half its size. The one in hand has working copies.
    size = 8 * (1.5 * ordering.cells + 4 * ordering.clique_cells.max(initial=0))
    if size > limit or not ordering.complete or ordering.width >= MAX_SCOPE:
        least = "" if ordering.complete else "at least "
        raise TooLargeError(
            f"As a Bayesian network the model needs {least}{describe_bytes(size)}, with up to {ordering.width} parents "
            f"for a variable, and max_memory is {describe_bytes(limit)}. {advice}"
        )
    return ordering.order.tolist()


class _LogTable(NamedTuple):
    scope: tuple[int, ...]
    logs: Floats


def _conditionals(model: Graph, order: list[int]) -> Iterator[tuple[int, tuple[tuple[int, ...], Tables]]]:
    """Sum out each variable in turn, and give its family and its table:

    message(parents) = sum over the variable of product(parents, variable),    table = product / message
    """
    counts, last = model.variables.counts.tolist(), len(order)
    rank = {variable: place for place, variable in enumerate(order)}
    # A factor or a message waits for the first of its variables to go. Those with none wait to the end.
    # A factor waits as its scope, group and row, so that its table is built only when it is used.
    factors: list[list[tuple[tuple[int, ...], int, int]]] = [[] for _ in range(last + 1)]
    messages: list[list[_LogTable]] = [[] for _ in range(last + 1)]
    groups = model.factors
    for group in groups:
        for row, members in enumerate(group.scopes.tolist()):
            scope = tuple(member for member in members if member in rank)
            factors[min(map(rank.__getitem__, scope), default=last)].append((scope, group.position, row))

    def product_at(place: int, family: tuple[int, ...]) -> Floats:
        product = np.zeros([counts[member] for member in family])
        for scope, position, row in factors[place]:
            logs = model.log_table(groups[position][row]).reshape([counts[member] for member in scope])
            product += aligned(logs - finite_peak(logs, None), scope, family)
        while messages[place]:
            scope, logs = messages[place].pop()
            product += aligned(logs, scope, family)
        _check_peak(float(product.max()))
        return product

    for place, variable in enumerate(order):
        progress.report("Converting to a Bayesian network")
        scopes = [each[0] for each in factors[place]] + [message.scope for message in messages[place]]
        parents = tuple(sorted(set().union(*scopes) - {variable}))
        with np.errstate(over="ignore"):
            logs = product_at(place, (*parents, variable))
        message = _normalise(logs)
        first = min(map(rank.__getitem__, parents), default=last)
        messages[first].append(_LogTable(parents, message - message.max()))
        yield variable, ((*parents, variable), _stored(logs))
    product_at(last, ())


def _check_peak(peak: float) -> None:
    """Check the greatest log of a product of tables, each of which had zero as its own."""
    if peak == -np.inf:
        raise ModelError("Every assignment has a score of zero, so the model has no distribution to convert.")
    if peak < -_LARGEST_PENALTY:
        raise ModelError(
            f"Every assignment pays a log penalty of {-peak:.3g} or more, which swamps the precision of the other "
            "numbers. Use -inf for what is impossible."
        )


def _normalise(logs: Floats) -> Floats:
    """Make each row a distribution, in place, and give the log of its sum."""
    peaks = logs.max(axis=-1, keepdims=True)
    # The peak goes first, so that a row far below zero still sums to one.
    logs -= np.where(peaks == -np.inf, 0.0, peaks)
    np.copyto(logs, 0.0, where=peaks == -np.inf)
    sums = log_sum(logs, axis=-1)
    logs -= sums[..., np.newaxis]
    return peaks[..., 0] + sums


def _stored(logs: Floats) -> Tables:
    """Probabilities, or their logs if one that is not zero would underflow."""
    in_logs = bool(logs.min(where=logs > -np.inf, initial=0.0) < _LEAST_LOG)
    return Tables(frozen((logs if in_logs else exp(logs))[np.newaxis]), logs=in_logs)
