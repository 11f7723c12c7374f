"""Finding a user's factor in an engine's model, where a wide one may be a chain of links over hidden variables."""

import numpy as np

from sumprod.algebra.arrays import Ints, starts_of
from sumprod.errors import UnknownNameError
from sumprod.factors.forms import Chain
from sumprod.model.graphs import Graph
from sumprod.model.groups import Factor, FactorGroup, GroupMember


def links_of(model: Graph, factor: Factor) -> tuple[Ints, Ints, bool]:
    """The positions of the groups that stand for a handle, their rows, and whether it is one factor.

    Both arrays have a row for each factor, and a column for each link. A factor that was not expanded is its one link.
    """
    try:
        group, row = model.locate(factor)
    except UnknownNameError:
        handle = factor.group if isinstance(factor, GroupMember) else factor
        if not isinstance(handle, FactorGroup) or (found := _walk_back(model, handle)) is None:
            raise
        rows = [factor.row] if isinstance(factor, GroupMember) else slice(None)
        return found[0][rows], found[1][rows], isinstance(factor, GroupMember) or not handle.bulk
    own = np.arange(len(group)) if row is None else np.array([row])
    return np.full((len(own), 1), group.position), own[:, np.newaxis], row is not None


def _walk_back(model: Graph, handle: FactorGroup) -> tuple[Ints, Ints] | None:
    """A link's scope is (memory, variable, next memory), and the last link has the handle's own position."""
    groups, (count, length) = model.factors, handle.scopes.shape
    if not isinstance(handle.stated, Chain) or handle.position >= len(groups):
        return None
    if groups[handle.position].scopes.shape != (count, 2):
        return None
    firsts = starts_of(np.array([len(group) for group in groups]))
    # For each variable, the factor whose scope ends in it. For each factor, its first variable and its last but one.
    ending_in, heads = np.zeros(len(model.variables), np.int64), np.full((firsts[-1], 2), -1)
    for group, first in zip(groups, firsts, strict=False):
        if group.scopes.shape[1] > 1:
            ending_in[group.scopes[:, -1]] = first + np.arange(len(group))
            heads[first : first + len(group)] = group.scopes[:, [0, -2]]
    links = np.empty((count, length), np.int64)
    links[:, -1] = firsts[handle.position] + np.arange(count)
    for place in range(length - 2, -1, -1):
        links[:, place] = ending_in[heads[links[:, place + 1], 0]]
    visible = np.column_stack([heads[links[:, :-1], 1], groups[handle.position].scopes[:, 1]])
    positions = firsts.searchsorted(links, side="right") - 1
    return (positions, links - firsts[positions]) if np.array_equal(visible, handle.scopes) else None
