"""The records of forms and of built-in kinds.

A group's form is written even if a kind made it. Its numbers then come back bit for bit, whatever a later version
or another machine would compute, and the kind is only a description of them.
"""

from typing import Any

import numpy as np

from sumprod import factors
from sumprod.errors import listing
from sumprod.factors.forms import Band, Chain, Form
from sumprod.factors.kinds import Kind, checked_copy
from sumprod.factors.machines import MOST_STEPS
from sumprod.factors.tables import Tables
from sumprod.formats.native.manifest import Damage, Record, field
from sumprod.formats.native.pools import Packer, Unpacker

# Each parameter is both an attribute and an argument. These names are part of the format.
_KINDS: dict[str, tuple[type[Kind], tuple[str, ...]]] = {
    "Potts": (factors.Potts, ("weight",)),
    "TruncatedLinear": (factors.TruncatedLinear, ("weight", "cap")),
    "TruncatedQuadratic": (factors.TruncatedQuadratic, ("weight", "cap")),
    "Parity": (factors.Parity, ("odd",)),
    "And": (factors.And, ()),
    "Or": (factors.Or, ()),
    "NoisyOr": (factors.NoisyOr, ("strengths", "leak")),
    "NoisyMax": (factors.NoisyMax, ("effects", "leak")),
    "DescendingNoisyMax": (factors.DescendingNoisyMax, ("effects", "leak")),
    "Allowed": (factors.Allowed, ("configurations", "log_weights")),
}
_NAMES = {kind: name for name, (kind, _) in _KINDS.items()}
_CHAIN_ARRAYS = ("widths", "starts", "sources", "states", "targets")


def is_built_in(kind: Kind | None) -> bool:
    """A subclass is not, since it may have another form."""
    return type(kind) in _NAMES


def pack_kind(kind: Kind, packer: Packer) -> Record:
    name = _NAMES[type(kind)]
    record: Record = {"type": name}
    for key in _KINDS[name][1]:
        value = getattr(kind, key)
        if isinstance(value, list):
            record[key] = [packer.put("parameters", each) for each in value]
        elif value is not None:
            record[key] = packer.put("parameters", np.asarray(value))
    return record


def unpack_kind(record: Record, unpacker: Unpacker) -> Kind:
    name = field(record, "type", str)
    if name not in _KINDS:
        raise Damage(f"It has the kind {name!r}, which is none of {listing(list(_KINDS))}.")
    kind, keys = _KINDS[name]

    def parameter(key: str) -> Any:
        if key == "effects":
            return [unpacker.take("parameters", each) for each in field(record, key, list)]
        if kind is factors.NoisyMax and key not in record:
            return None
        return unpacker.take("parameters", field(record, key, list))

    return kind(*map(parameter, keys))


def pack_form(form: Form | None, packer: Packer) -> Record:
    """The one entry of a group's record that holds its numbers, if it has any."""
    if form is None:
        return {}
    if isinstance(form, Tables):
        pool = "logs" if form.logs else "potentials"
        return {pool: packer.put(pool, form.values)}
    logs = packer.put("logs", form.logs)
    if isinstance(form, Band):
        return {"band": logs}
    return {"chain": {key: packer.put("integers", getattr(form, key)) for key in _CHAIN_ARRAYS} | {"logs": logs}}


def unpack_form(record: Record, shape: tuple[int, ...] | None, count: int, unpacker: Unpacker) -> Form | None:
    """The checked form of `count` factors. With no factors there is no shape, and the form must be tables."""
    keys = [key for key in ("potentials", "logs", "band", "chain") if key in record]
    if not keys:
        return None
    if len(keys) > 1:
        raise Damage(f"It has more than one form: {listing(keys)}.")
    key = keys[0]
    if key in ("potentials", "logs"):
        # Their pools were checked whole, so tables need no copy and no pass of their own.
        values = unpacker.take(key, record[key])
        if values.shape[:1] not in ((1,), (count,)) or shape not in (None, values.shape[1:]):
            raise Damage(f"Its tables have shape {values.shape}, for {count:,} factors of shape {shape}.")
        return Tables(values, key == "logs")
    if shape is None:
        raise Damage(f"It has a {key}, but no factors.")
    if key == "band":
        return checked_copy(Band(shape, unpacker.take("logs", record[key], axes=2)), shape, count)
    return checked_copy(_chain(field(record, key, dict), shape, unpacker), shape, count)


def _chain(record: Record, shape: tuple[int, ...], unpacker: Unpacker) -> Chain:
    widths, starts, sources, states, targets = (unpacker.take("integers", record.get(key), 1) for key in _CHAIN_ARRAYS)
    # Engines allocate for each memory, though a memory with no moves takes no room in the file.
    if widths.sum(dtype=np.int64) > len(sources) + MOST_STEPS:
        raise Damage(f"Its chain claims {widths.sum(dtype=np.int64):,} memories for {len(sources):,} moves.")
    return Chain(shape, widths, starts, sources, states, targets, unpacker.take("logs", record.get("logs"), 2), False)
