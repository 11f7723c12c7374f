"""From a UAI `MARKOV` or `BAYES` file to a model, with arrays for every step that can have them."""

import array
import re

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen, runs, starts_of
from sumprod.errors import ModelError
from sumprod.factors.tables import rescale_rows
from sumprod.formats.contents import Contents, check_counts, check_distinct, fill, scope_width, table_sizes
from sumprod.formats.source import Source, excerpt
from sumprod.formats.stream import Stream, without_comments
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import FactorGraph, Graph, MarkovNetwork

_FIRST_WORD = re.compile(r"\S+")
_AGRUM_SCOPE = re.compile(r"\d   # ")


def parse(source: Source) -> Graph:
    """Read a model from the text of a UAI file."""
    marked_scopes = len(_AGRUM_SCOPE.findall(source.text)) if "#" in source.text else -1
    source = without_comments(source)
    kind = _FIRST_WORD.search(source.text)
    if kind is None or kind[0].upper() not in ("MARKOV", "BAYES"):
        start, found = (kind.start(), excerpt(kind[0])) if kind else (0, "nothing")
        raise source.error(start, f"A UAI model begins with MARKOV or BAYES, but this file has {found}.")
    contents = _contents(Stream(source, kind.end()))
    if kind[0].upper() == "MARKOV":
        return fill(MarkovNetwork(), contents)
    if marked_scopes == len(contents.widths) and contents.widths.max(initial=0) > 2:
        raise source.error(
            kind.start(),
            "The comment after each scope shows that pyAgrum wrote this file, and its tables have their parents in "
            "another order than UAI's. Save the network as BIF instead or, if the order is UAI's, delete the comments.",
        )
    return _bayesian_network(contents) or fill(FactorGraph(), contents)


def _contents(stream: Stream) -> Contents:
    counts = _state_counts(stream)
    heads, end = _scope_places(stream, len(counts) + 1)
    widths = stream.values[heads].astype(np.int64)
    members = _members(stream, heads, widths, len(counts))
    sizes, values = _tables(stream, end, table_sizes(counts[members], widths))
    return Contents(counts, widths, frozen(members.astype(np.int32)), sizes, values)


def _state_counts(stream: Stream) -> Ints:
    counts = stream.whole(np.arange(1, stream.count(0, "variables") + 1), "a number of states")
    check_counts(stream, counts, np.arange(1, len(counts) + 1), range(len(counts)))
    return counts


def _scope_places(stream: Stream, place: int) -> tuple[Ints, int]:
    """Where each scope begins, and where the last one ends. Each place depends on the one before."""
    count, values, end = stream.count(place, "factors"), stream.values.data, len(stream)
    heads = array.array("q")
    place += 1
    for factor in range(count):
        width = scope_width(stream, place, values[place] if place < end else 0.0, factor)
        heads.append(place)
        place += 1 + width
        if place > end:
            raise stream.ended(f"the scope of factor {factor} is complete")
    return np.array(heads, np.int64), place


def _members(stream: Stream, heads: Ints, widths: Ints, variables: int) -> Ints:
    places, owners = runs(heads + 1, widths), np.repeat(np.arange(len(heads)), widths)
    members = stream.whole(places, "a variable of a scope")
    for bad in np.flatnonzero(members >= variables)[:1]:
        cause = f"Factor {owners[bad]} has variable {members[bad]}, but the variables are 0 to {variables - 1}."
        raise stream.error(places[bad], cause)
    check_distinct(stream, heads, owners, members, range(variables))
    return members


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
        network = fill(BayesianNetwork(), contents._replace(values=values))
        network.check()
    except ModelError:
        return None
    return network
