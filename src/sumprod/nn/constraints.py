"""Which tags may follow which."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from sumprod.errors import ModelError


class Constraints(NamedTuple):
    """Booleans that are true for what is allowed, and the names of the tags for error messages."""

    transitions: Tensor  # (from, to)
    start: Tensor | None = None
    end: Tensor | None = None
    names: Sequence[str] | None = None


def bio_constraints(names: Sequence[str]) -> Constraints:
    """The moves that make well-formed spans, from tags such as "O", "B-PER" and "I-PER".

    "I" may follow only "B" or "I" of the same type. If there are tags that close a span ("E" or "L") or are a whole
    span ("S" or "U"), as in BIOES and BILOU, then each span must also be closed.

    Examples
    --------
    >>> allowed = bio_constraints(["O", "B-PER", "I-PER"])
    >>> allowed.transitions.int().tolist(), allowed.start.int().tolist()
    ([[1, 1, 0], [1, 1, 1], [1, 1, 1]], [1, 1, 0])
    """
    names = [str(name) for name in names]
    for name in names:
        if name.upper() != "O" and (name[:1].upper() not in set("BIELSU") or name[1:2] not in ("", "-", "_")):
            raise ModelError(
                f"The tag {name!r} is not a span's tag. Each must be 'O', or one of B, I, E, L, S and U with an "
                "optional type, as in 'B-PER'. Padding needs no tag: use the mask."
            )
    roles, types = [name[0].upper() for name in names], [name[2:] for name in names]
    # A layer may be built with the meta device as the default, where these would have no values.
    flags = functools.partial(torch.tensor, dtype=torch.bool, device="cpu")
    is_open, goes_on = flags([role in "BI" for role in roles]), flags([role in "IEL" for role in roles])
    same_type = flags([[one == other for other in types] for one in types])
    may_stop = ~is_open if set(roles) & set("ELSU") else torch.ones_like(is_open)
    transitions = torch.where(goes_on, is_open[:, None] & same_type, may_stop[:, None])
    return Constraints(transitions, ~goes_on, may_stop, names)
