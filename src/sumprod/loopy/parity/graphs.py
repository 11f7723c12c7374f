"""A user's graph as parity checks."""

import numpy as np

from sumprod.algebra.arrays import Flags, Ints, starts_of
from sumprod.errors import QueryError
from sumprod.factors.forms import Chain
from sumprod.factors.logic import Parity
from sumprod.loopy.parity.decoder import Decoded
from sumprod.model.graphs import Graph


def parity_checks(model: Graph) -> tuple[Ints, Ints, Flags]:
    """The starts and the members of the factors over two or more variables, and which of them are odd."""
    if (model.variables.counts != 2).any():
        name = model.variables[int((model.variables.counts != 2).argmax())]
        raise QueryError(f"decode needs variables of two states, and {name!r} is not one. map takes any model.")
    lengths, is_odd = [np.empty(0, int)], [np.empty(0, bool)]
    members: list[Ints] = [np.empty(0, np.int32)]
    for group in model.factors:
        if group.scopes.shape[1] > 1 and len(group):
            if type(group.kind) is not Parity or not isinstance(group.form, Chain):
                raise QueryError(f"decode needs parity checks, and {group!r} has none. map takes any model.")
            lengths.append(np.full(len(group), group.scopes.shape[1]))
            members.append(group.scopes)
            # A check is odd if it forbids all zeros, which keep its machine in the first memory.
            last_link = group.form.link(group.scopes.shape[1] - 1)
            is_odd.append(np.broadcast_to(last_link[:, 0, 0, 0] < 0, len(group)))
    return starts_of(np.concatenate(lengths)), np.concatenate(members, axis=None), np.concatenate(is_odd)


def checks_hold(starts: Ints, members: Ints, is_odd: Flags, decoded: Decoded) -> Flags:
    """For each frame. They may hold by chance in one that has undecided bits, and so had no success."""
    hold = decoded.success.copy()
    hold[~hold] = (np.bitwise_xor.reduceat(decoded.bits[~hold][:, members], starts[:-1], axis=1) == is_odd).all(axis=1)
    return hold
