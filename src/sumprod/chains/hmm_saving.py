"""The `.sumprod` record of an HMM."""

from typing import Any

import numpy as np

from sumprod.chains.emissions import Categorical, Gaussian, LogLikelihoods, Poisson
from sumprod.chains.hmm import HMM
from sumprod.errors import FileError, listing
from sumprod.formats.native.manifest import Damage, Record, each_of, field, floats, optional, present, spelled
from sumprod.formats.native.pools import Packer, Unpacker
from sumprod.model.states import CountedStates, Intervals, States, as_states

# Each kind of emissions, with the names of its arrays.
_KINDS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "Categorical": (Categorical, ("probabilities",)),
    "Gaussian": (Gaussian, ("mean", "variance", "cov")),
    "Poisson": (Poisson, ("rates",)),
    "LogLikelihoods": (LogLikelihoods, ()),
}


def pack(model: HMM, packer: Packer) -> Record:
    """The record of a model, complete or not."""
    kind = type(model.emissions)
    if kind not in [each for each, _ in _KINDS.values()]:
        raise FileError(
            f"A file holds no code, so it cannot hold {kind.__name__} emissions, only {listing(list(_KINDS))}."
        )

    def packed(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return packer.put("parameters", value)
        return pack_names(value) if isinstance(value, States) else value

    record = present(
        states=packed(model.state_names),
        initial=packed(model.initial),
        transition=packed(model.transition),
        columns=model.columns,
    )
    emissions = present(**{name: packed(value) for name, value in model.emissions.arguments().items()})
    return record | {"emissions": {"kind": kind.__name__} | emissions}


def unpack(model_type: type[HMM], manifest: Record, unpacker: Unpacker) -> HMM:
    """The model of a record. The constructors check its numbers."""

    def arrays(record: Record, names: tuple[str, ...]) -> dict[str, Any]:
        return {name: unpacker.take("parameters", record[name]) for name in names if name in record}

    record = field(manifest, "emissions", dict)
    if (name := field(record, "kind", str)) not in _KINDS:
        raise Damage(f"It has emissions of the kind {name!r}, and the kinds are {listing(list(_KINDS))}.")
    kind, names = _KINDS[name]
    arguments = arrays(record, names)
    if kind is Gaussian:
        arguments["full"] = field(record, "full", bool)
    if kind is Categorical and "symbols" in record:
        arguments["symbols"] = unpack_names(record, "symbols")
    states = unpack_names(manifest, "states")
    columns = each_of(manifest, "columns", str) if "columns" in manifest else None
    return model_type(
        **arrays(manifest, ("initial", "transition")), emissions=kind(**arguments), states=states, columns=columns
    )


def pack_names(names: States) -> Record:
    """States, symbols or tags: their count if they have no names, or else those, with the edges of intervals."""
    if isinstance(names, CountedStates):
        return {"count": names.count}
    return present(names=list(names.names), edges=spelled(names.edges) if isinstance(names, Intervals) else None)


def unpack_names(parent: Record, key: str) -> States:
    record = field(parent, key, dict)
    if (count := optional(record, "count", int)) is not None:
        return as_states(count, key)
    names = each_of(record, "names", str)
    return Intervals(floats(record, "edges"), names) if "edges" in record else as_states(names, key)
