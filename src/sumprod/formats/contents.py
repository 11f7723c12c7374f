"""What the formats that are only numbers share: the checks on scopes, and the way from flat arrays to a model."""

import itertools
from typing import NamedTuple

import numpy as np

from sumprod.algebra.arrays import Floats, Ints, frozen, starts_of
from sumprod.errors import ModelError, TooLargeError
from sumprod.factors.tables import Tables
from sumprod.formats.stream import Stream
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import AnyGraph
from sumprod.model.groups import MAX_SCOPE
from sumprod.model.states import MAX_STATES, check_state_count

# Up to this many factors, each has its own handle. Past it, runs of one shape become bulk groups.
MOST_SINGLE_FACTORS = 10_000


class Contents(NamedTuple):
    """All that a file says, with the scopes and the tables of its factors each laid end to end."""

    counts: Ints  # Each variable's number of states.
    widths: Ints  # Each factor's number of variables.
    members: Ints
    sizes: Ints  # Each factor's number of entries.
    values: Floats


def scope_width(stream: Stream, place: int, width: float, factor: int) -> int:
    """Check the number at a place as a factor's number of variables."""
    if width % 1:
        raise stream.error(place, f"{width:g} cannot be the number of variables of factor {factor}.")
    if width > MAX_SCOPE:
        cause = f"Factor {factor} has {width:,.0f} variables. The limit is {MAX_SCOPE}."
        raise stream.error(place, TooLargeError(cause))
    return int(width)


def check_counts(stream: Stream, counts: Ints, places: Ints, labels: Ints | range) -> None:
    """Check numbers of states, each with its place in the stream and its variable's label."""
    for bad in np.flatnonzero((counts < 1) | (counts > MAX_STATES))[:1]:
        try:
            check_state_count(int(counts[bad]), str(labels[bad]))
        except (ModelError, TooLargeError) as error:
            raise stream.error(places[bad], f"Variable {error}" if counts[bad] < 1 else error) from None


def check_distinct(stream: Stream, heads: Ints, owners: Ints, members: Ints, labels: Ints | range) -> None:
    """Refuse a variable that is twice in one scope. `owners` has each member's factor, and `heads` its place."""
    pairs = np.sort(owners * len(labels) + members)
    for pair in pairs[1:][pairs[1:] == pairs[:-1]][:1]:
        factor, variable = divmod(pair, len(labels))
        raise stream.error(heads[factor], f"Factor {factor} has variable {labels[variable]} twice.")


def table_sizes(member_counts: Ints, widths: Ints) -> Floats:
    """The entries that each scope needs, as floats since a damaged file may ask for any number."""
    with np.errstate(over="ignore"):
        sizes = np.multiply.reduceat(np.append(member_counts, 1.0), starts_of(widths))[:-1]
    return np.where(widths == 0, 1.0, sizes)


def fill(model: AnyGraph, contents: Contents, labels: Ints | None = None) -> AnyGraph:
    """Add the contents to an empty model. Variables are called by their labels, which by default are their ids."""
    if labels is None or np.array_equal(labels, np.arange(len(labels))):
        model.add_variables("", len(contents.counts), contents.counts)
    else:
        for label, states in zip(labels.tolist(), contents.counts.tolist(), strict=True):
            model.add_variable(label, states)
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
