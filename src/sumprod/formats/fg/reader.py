"""From a libDAI `.fg` file to a factor graph.

After the number of factors, each is: its number of variables, their labels, their numbers of states, its number of
entries, and an index and a value for each entry. In an index the first variable changes fastest.
"""

import array

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen, runs, starts_of
from sumprod.errors import TooLargeError
from sumprod.formats.contents import Contents, check_counts, check_distinct, fill, scope_width, table_sizes
from sumprod.formats.source import Source
from sumprod.formats.stream import Stream, without_comments
from sumprod.model.graphs import FactorGraph

# Entries that a file leaves out cost memory and no text, so their number has a limit of its own.
MOST_UNLISTED = 25_000_000


def parse(source: Source) -> FactorGraph:
    """Read a model from the text of a `.fg` file. Its variables are named by their labels, in rising order."""
    stream = Stream(without_comments(source))
    heads = _factor_places(stream)
    widths = stream.values[heads].astype(np.int64)
    labels, counts, members = _variables(stream, heads, widths)
    sizes, values = _tables(stream, heads + 1 + 2 * widths, widths, counts[members])
    return fill(FactorGraph(), Contents(counts, widths, frozen(members.astype(np.int32)), sizes, values), labels)


def _factor_places(stream: Stream) -> Ints:
    """Where each factor begins. Each place depends on the one before."""
    count, values, end = stream.count(0, "factors"), stream.values.data, len(stream)
    heads, place = array.array("q"), 1
    for factor in range(count):
        heads.append(place)
        place += 1 + 2 * scope_width(stream, place, values[place] if place < end else 0.0, factor)
        if place >= end:
            raise stream.ended(f"factor {factor} has its scope and its number of entries")
        listed = values[place]
        if listed % 1:
            raise stream.error(place, f"{listed:g} cannot be the number of entries of factor {factor}.")
        place += 1 + 2 * int(listed)
        if place > end:
            raise stream.ended(f"the {listed:,.15g} entries of factor {factor} are complete")
    if place < end:
        raise stream.error(place, f"The file goes on after the last of its {count:,} factors.")
    return np.array(heads, np.int64)


def _variables(stream: Stream, heads: Ints, widths: Ints) -> tuple[Ints, Ints, Ints]:
    """Each variable's label and number of states, and the ids in all the scopes."""
    places, owners = runs(heads + 1, widths), np.repeat(np.arange(len(heads)), widths)
    count_places = places + widths[owners]
    given, axes = stream.whole(places, "a variable's label"), stream.whole(count_places, "a number of states")
    check_counts(stream, axes, count_places, given)
    labels, firsts, members = np.unique(given, return_index=True, return_inverse=True)
    check_distinct(stream, heads, owners, members, labels)
    counts = axes[firsts]
    for bad in np.flatnonzero(axes != counts[members])[:1]:
        raise stream.error(
            count_places[bad],
            f"Variable {given[bad]} has {axes[bad]:,} states in factor {owners[bad]}, "
            f"but {counts[members[bad]]:,} in factor {owners[firsts[members[bad]]]}.",
        )
    return labels, counts, members


def _tables(stream: Stream, heads: Ints, widths: Ints, axes: Ints) -> tuple[Ints, Floats]:
    """Each table's size, and all the entries with the last variable fastest. `heads` has each count of entries."""
    listed, needed = stream.values[heads].astype(np.int64), table_sizes(axes, widths)
    for factor in np.flatnonzero(np.minimum(needed - listed, 2.0 * MOST_UNLISTED).cumsum() > MOST_UNLISTED)[:1]:
        cause = (
            f"Factor {factor} has {needed[factor]:,.15g} entries and lists {listed[factor]:,}. "
            f"The tables of a file may leave out {MOST_UNLISTED:,} in all."
        )
        raise stream.error(heads[factor], TooLargeError(cause))
    sizes, owners = needed.astype(np.int64), np.repeat(np.arange(len(heads)), listed)
    places = heads[owners] + 1 + 2 * runs(np.zeros_like(listed), listed)
    indices = stream.whole(places, "the index of an entry")
    for bad in np.flatnonzero(indices >= sizes[owners])[:1]:
        cause = f"Factor {owners[bad]} has the index {indices[bad]}, but its indices are 0 to {sizes[owners[bad]] - 1}."
        raise stream.error(places[bad], cause)
    cells = starts_of(sizes)[owners] + _turned(indices, starts_of(widths)[owners], widths[owners], axes)
    order = np.argsort(cells, kind="stable")
    for bad in np.sort(order[1:][np.diff(cells[order]) == 0])[:1]:
        raise stream.error(places[bad], f"Factor {owners[bad]} has the index {indices[bad]} twice.")
    values = np.zeros(sizes.sum())
    values[cells] = stream.values[places + 1]
    return sizes, values


def _turned(indices: Ints, scope_starts: Ints, widths: Ints, axes: Ints) -> Ints:
    """Turn indices in which the first variable changes fastest into those in which the last does."""
    turned = np.zeros_like(indices)
    for place in range(widths.max(initial=0)):
        counts = np.where(place < widths, axes.take(scope_starts + place, mode="clip"), 1)
        indices, states = np.divmod(indices, counts)
        turned = turned * counts + states
    return turned
