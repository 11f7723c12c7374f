"""What the formats of network editors share: the way from a list of nodes to a Bayesian network, with its checks."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen, starts_of
from sumprod.errors import FileError, ModelError, SumprodError, TooLargeError, listing
from sumprod.factors.kinds import Kind
from sumprod.factors.tables import ROW_TOLERANCE, Tables, rescale_rows
from sumprod.formats.labels import Labels, with_note
from sumprod.formats.numbers import parse_runs, potentials_to_write, run_fault
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import Graph
from sumprod.model.groups import MAX_SCOPE, FactorGroup
from sumprod.model.states import Intervals, States, as_states

# Makes the error for a place in a file. Only the format knows what a place is.
Fail = Callable[[Any, str | Exception], SumprodError]


@dataclass(slots=True)
class Node:
    """A variable or a network, as a file declares it. The file refers to it by `labels.name`."""

    place: Any
    labels: Labels
    note: str | None = None
    is_reversed: bool = False  # Whether the file lists the states backwards.


class Definition(NamedTuple):
    """A node's parents, and the text of its table or else a function from its family's nodes to its kind."""

    place: Any
    child: str
    parents: list[str]
    numbers: str | Callable[[list[Node]], Kind]
    child_slowest: bool = False


def unsupported(name: str | None, what: str) -> str:
    return f"{name!r} is {what}, which is not supported. Only networks of discrete chance nodes can be read."


def assemble(
    network: Node, nodes: list[Node], definitions: list[Definition], fail: Fail, normalize: bool = False
) -> BayesianNetwork:
    """Build a network. With `normalize`, a row may have any positive sum."""
    if not nodes:
        raise fail(network.place, "The file declares no variable.")
    model = _declared(network, nodes, fail)
    scopes, definitions = _families(nodes, definitions, fail)
    tables = _tables(model, scopes, definitions, fail, normalize)
    members = frozen(np.array([variable for scope in scopes for variable in scope], np.int32))[np.newaxis]
    any_reversed, stop = any(node.is_reversed for node in nodes), 0
    for name, scope, definition in zip(model.variables, scopes, definitions, strict=True):
        start, stop = stop, stop + len(scope)
        if isinstance(definition.numbers, str):
            table = next(tables)
            if any_reversed:
                axes = [axis for axis, variable in enumerate(scope, 1) if nodes[variable].is_reversed]
                table = frozen(np.flip(table, tuple(axes)).copy())
            model.add_checked(members[:, start:stop], Tables(table, False), name, False)
            continue
        try:
            model.add_table(scope[-1], scope[:-1], kind=definition.numbers([nodes[variable] for variable in scope]))
        except (ModelError, TooLargeError) as error:
            raise fail(definition.place, error) from None
    check_acyclic(model, lambda child, cause: fail(definitions[child].place, cause))
    return model


def check_acyclic(model: BayesianNetwork, fail: Fail) -> None:
    """Refuse a directed cycle, at the id of a variable that is in it."""
    try:
        model.topological_order()
    except ModelError as error:
        in_cycle = (child for child, name in enumerate(model.variables) if f": {name} -> " in str(error))
        raise fail(next(in_cycle, 0), error) from None


def _declared(network: Node, nodes: list[Node], fail: Fail) -> BayesianNetwork:
    model, variable = BayesianNetwork(), None
    shared: dict[tuple[str, ...], States] = {}
    for node in (network, *nodes):
        try:
            name, names, title, comment, position, edges = with_note(node.labels, node.note)
            names = names[::-1] if node.is_reversed else names
            if node is network:
                model.name = name
            elif edges is not None:
                variable = model.variables.add(name or "", Intervals(edges, names))
            else:
                if names not in shared:
                    shared[names] = as_states(names, name or "")
                variable = model.variables.add(name or "", shared[names])
            if title is not None or comment is not None or position is not None:
                model.set_info(variable, title=title, comment=comment, position=position)
        except (ModelError, TooLargeError) as error:
            raise fail(node.place, error) from None
    return model


def _families(nodes: list[Node], definitions: list[Definition], fail: Fail) -> tuple[list[list[int]], list[Definition]]:
    """Each node's scope, as ids with the child last, and its definition."""
    ids = {node.labels.name or "": variable for variable, node in enumerate(nodes)}
    scopes, found = {}, {}
    for definition in definitions:
        place, child, parents, numbers, _ = definition
        try:
            scope = [ids[name] for name in (*parents, child)]
        except KeyError as error:
            raise fail(place, f"There is no variable {error}. The variables are {listing(list(ids))}.") from None
        if len(set(scope)) < len(scope):
            twice = Counter([*parents, child]).most_common(1)[0][0]
            raise fail(place, f"The table of {child!r} names {twice!r} twice.")
        if len(scope) > MAX_SCOPE and isinstance(numbers, str):
            raise fail(place, TooLargeError(f"{child!r} has too many parents. The limit is {MAX_SCOPE - 1}."))
        if scope[-1] in found:
            raise fail(place, f"{child!r} already has a table.")
        scopes[scope[-1]], found[scope[-1]] = scope, definition
    children = range(len(nodes))
    if len(found) < len(nodes):
        bare = nodes[min(set(children) - set(found))]
        raise fail(bare.place, f"{bare.labels.name!r} has no table.")
    return [scopes[child] for child in children], [found[child] for child in children]


def _tables(
    model: BayesianNetwork, scopes: list[list[int]], definitions: list[Definition], fail: Fail, normalize: bool
) -> Iterator[Floats]:
    """The tables that are given as text, in turn, each with an axis in front. All are converted together."""
    counts = model.variables.counts.tolist()
    children = [child for child, each in enumerate(definitions) if isinstance(each.numbers, str)]
    texts = [each.numbers for each in definitions if isinstance(each.numbers, str)]
    shapes = [[counts[variable] for variable in scopes[child]] for child in children]
    sizes = list(map(math.prod, shapes))
    # A damaged file may ask for more numbers than NumPy can count.
    values = parse_runs(texts, np.array(sizes)) if sum(sizes) < 2**53 else None
    if values is None:
        child, cause = next(each for each in zip(children, map(run_fault, texts, sizes), strict=True) if each[1])
        raise fail(definitions[child].place, f"In the table of {model.variables[child]!r}, {cause}.")
    parts, stop = [], 0
    for child, shape, size in zip(children, shapes, sizes, strict=True):
        parts.append(slice(stop, stop := stop + size))
        if definitions[child].child_slowest:
            values[parts[-1]] = values[parts[-1]].reshape(shape[-1], -1).T.ravel()
    row_counts = np.array([size // shape[-1] for size, shape in zip(sizes, shapes, strict=True)])
    lengths, places = np.array([shape[-1] for shape in shapes]).repeat(row_counts), []

    def describe(row: int) -> str:
        firsts = starts_of(row_counts)
        table = int(np.searchsorted(firsts, row, "right")) - 1
        *parents, child = scopes[children[table]]
        places.append(definitions[child].place)
        return model.describe_row(model.variables[child], np.array(parents, int), row - firsts[table])

    try:
        values = frozen(rescale_rows(_normalized(values, lengths) if normalize else values, lengths, describe))
    except ModelError as error:
        raise fail(places[0], error) from None
    for part, shape in zip(parts, shapes, strict=True):
        yield values[part].reshape(1, *shape)


def _normalized(values: Floats, lengths: Ints) -> Floats:
    """Divide by their sums the rows that `rescale_rows` would refuse."""
    with np.errstate(over="ignore"):
        sums = np.add.reduceat(values, starts_of(lengths)[:-1])
    is_off = (np.abs(sums - 1) > ROW_TOLERANCE) & (sums > 0) & (sums < math.inf)
    return values / np.where(is_off, sums, 1.0).repeat(lengths) if is_off.any() else values


def network_to_write(model: Graph, format_name: str) -> BayesianNetwork:
    """Refuse any model but a Bayesian network with some variables."""
    if not isinstance(model, BayesianNetwork):
        kind = type(model).__name__
        raise FileError(f"{format_name} holds only Bayesian networks, and this is a {kind}. Use .sumprod or .uai.")
    if not model.variables:
        raise FileError(f"{format_name} cannot hold a network with no variables.")
    return model


def families_to_write(group: FactorGroup) -> Iterator[tuple[list[int], Floats]]:
    """The scope and the table of each factor of a group."""
    return zip(group.scopes.tolist(), potentials_to_write(group), strict=True)
