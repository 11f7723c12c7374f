"""From a UAI `MARKOV` or `BAYES` file to a model, with arrays for every step that can have them."""

import array
import itertools
import re
from typing import NamedTuple, TypeVar

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen, runs, starts_of
from sumprod.errors import ModelError, TooLargeError
from sumprod.factors.tables import Tables, rescale_rows
from sumprod.formats.source import Source, excerpt
from sumprod.formats.uai.stream import Stream, without_comments
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import FactorGraph, Graph, MarkovNetwork
from sumprod.model.groups import MAX_SCOPE
from sumprod.model.states import MAX_STATES, check_state_count

AnyGraph = TypeVar("AnyGraph", bound=Graph)

# Up to this many factors, each has its own handle. Past it, runs of one shape become bulk groups.
MOST_SINGLE_FACTORS = 10_000

_FIRST_WORD = re.compile(r"\S+")


class Contents(NamedTuple):
    """All that a file says, with the scopes and the tables of its factors each laid end to end."""

    counts: Ints  # Each variable's number of states.
    widths: Ints  # Each factor's number of variables.
    members: Ints
    sizes: Ints  # Each factor's number of entries.
    values: Floats


def parse(source: Source) -> Graph:
    """Read a model from the text of a UAI file."""
    source = without_comments(source)
    kind = _FIRST_WORD.search(source.text)
    if kind is None or kind[0].upper() not in ("MARKOV", "BAYES"):
        start, found = (kind.start(), excerpt(kind[0])) if kind else (0, "nothing")
        raise source.error(start, f"A UAI model begins with MARKOV or BAYES, but this file has {found}.")
    contents = _contents(Stream(source, kind.end()))
    if kind[0].upper() == "MARKOV":
        return _fill(MarkovNetwork(), contents)
    return _bayesian_network(contents) or _fill(FactorGraph(), contents)


def _contents(stream: Stream) -> Contents:
    counts = _state_counts(stream)
    heads, end = _scope_places(stream, len(counts) + 1)
    widths = stream.values[heads].astype(np.int64)
    members = _members(stream, heads, widths, len(counts))
    sizes, values = _tables(stream, end, _table_sizes(counts[members], widths))
    return Contents(counts, widths, frozen(members.astype(np.int32)), sizes, values)


def _state_counts(stream: Stream) -> Ints:
    counts = stream.whole(np.arange(1, stream.count(0, "variables") + 1), "a number of states")
    for variable in np.flatnonzero((counts < 1) | (counts > MAX_STATES))[:1]:
        try:
            check_state_count(int(counts[variable]), str(variable))
        except (ModelError, TooLargeError) as error:
            raise stream.error(variable + 1, f"Variable {error}" if counts[variable] < 1 else error) from None
    return counts


def _scope_places(stream: Stream, place: int) -> tuple[Ints, int]:
    """Where each scope begins, and where the last one ends. Each place depends on the one before."""
    count, values, end = stream.count(place, "factors"), stream.values.data, len(stream)
    heads = array.array("q")
    place += 1
    for factor in range(count):
        width = values[place] if place < end else 0.0
        if width % 1:
            raise stream.error(place, f"{width:g} cannot be the number of variables of factor {factor}.")
        if width > MAX_SCOPE:
            cause = f"Factor {factor} has {width:,.0f} variables. The limit is {MAX_SCOPE}."
            raise stream.error(place, TooLargeError(cause))
        heads.append(place)
        place += 1 + int(width)
        if place > end:
            raise stream.ended(f"the scope of factor {factor} is complete")
    return np.array(heads, np.int64), place


def _members(stream: Stream, heads: Ints, widths: Ints, variables: int) -> Ints:
    places, owners = runs(heads + 1, widths), np.repeat(np.arange(len(heads)), widths)
    members = stream.whole(places, "a variable of a scope")
    for bad in np.flatnonzero(members >= variables)[:1]:
        cause = f"Factor {owners[bad]} has variable {members[bad]}, but the variables are 0 to {variables - 1}."
        raise stream.error(places[bad], cause)
    pairs = np.sort(owners * variables + members)
    for pair in pairs[1:][pairs[1:] == pairs[:-1]][:1]:
        factor, variable = divmod(pair, variables)
        raise stream.error(heads[factor], f"Factor {factor} has variable {variable} twice.")
    return members


def _table_sizes(member_counts: Ints, widths: Ints) -> Floats:
    """The entries that each scope needs, as floats since a damaged file may ask for any number."""
    with np.errstate(over="ignore"):
        sizes = np.multiply.reduceat(np.append(member_counts, 1.0), starts_of(widths))[:-1]
    return np.where(widths == 0, 1.0, sizes)


def _tables(stream: Stream, start: int, needed: Floats) -> tuple[Ints, Floats]:
    """Each table's size, and all the entries. A table is its size and then its entries."""
    sizes = np.minimum(needed, len(stream)).astype(np.int64)
    bounds = start + starts_of(sizes + 1)
    heads = bounds[:-1][bounds[:-1] < len(stream)]
    for factor in np.flatnonzero(stream.values[heads] != needed[: len(heads)])[:1]:
        given = stream.values[heads[factor]]
        advice = " The table before it may be too short or too long." if factor else ""
        raise stream.error(
            heads[factor],
            f"The table of factor {factor} is said to have {given:,.15g} entries, but its scope "
            f"needs {needed[factor]:,.15g}.{advice}",
        )
    if bounds[-1] > len(stream):
        factor = np.argmax(bounds[1:] > len(stream))
        raise stream.ended(f"the table of factor {factor}, of {needed[factor]:,.15g} entries, is complete")
    if bounds[-1] < len(stream):
        raise stream.error(bounds[-1], f"The file goes on after the last of its {len(sizes):,} tables.")
    return sizes, np.delete(stream.values[start:], heads - start)


def _bayesian_network(contents: Contents) -> BayesianNetwork | None:
    """The network, if the tables are one conditional distribution for each variable, with no cycle."""
    if len(contents.widths) != len(contents.counts) or not contents.widths.all():
        return None
    children = contents.members[starts_of(contents.widths)[1:] - 1]
    if np.bincount(children).max(initial=0) > 1:
        return None
    lengths = contents.counts[children]
    try:
        values = rescale_rows(contents.values, np.repeat(lengths, contents.sizes // lengths), str)
        network = _fill(BayesianNetwork(), contents._replace(values=values))
        network.check()
    except ModelError:
        return None
    return network


def _fill(model: AnyGraph, contents: Contents) -> AnyGraph:
    model.add_variables("", len(contents.counts), contents.counts)
    values, axes = frozen(contents.values), contents.counts[contents.members]
    scope_starts, bounds = starts_of(contents.widths), _group_bounds(contents, axes)
    spans = zip(
        bounds.tolist(),
        scope_starts[bounds].tolist(),
        starts_of(contents.sizes)[bounds].tolist(),
        strict=True,
    )
    is_directed = isinstance(model, BayesianNetwork)
    for (first, scope_start, table_start), (stop, scope_stop, table_stop) in itertools.pairwise(spans):
        count = stop - first
        width = (scope_stop - scope_start) // count
        scopes = contents.members[scope_start:scope_stop].reshape(count, width)
        tables = values[table_start:table_stop].reshape(count, *axes[scope_start : scope_start + width].tolist())
        name = str(scopes[0, -1]) if is_directed and count == 1 else None
        model.add_checked(scopes, Tables(tables, False), name, count > 1)
    return model


def _group_bounds(contents: Contents, axes: Ints) -> Ints:
    """The first factor of each group, and then the number of factors."""
    widths = contents.widths
    if len(widths) <= MOST_SINGLE_FACTORS:
        return np.arange(len(widths) + 1)
    owners = np.repeat(np.arange(len(widths)), widths)
    begins = np.concatenate([[True], widths[1:] != widths[:-1], [True]])
    # After a factor of the same width, an axis has its counterpart that many places back.
    begins[owners[axes != axes[np.arange(len(axes)) - widths[owners]]]] = True
    return np.flatnonzero(begins)
