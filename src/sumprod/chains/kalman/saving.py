"""A state-space model, to a manifest and back."""

from sumprod.chains.kalman.model import NAMES, StateSpace
from sumprod.formats.native.manifest import Record, field
from sumprod.formats.native.pools import Packer, Unpacker

_OPTIONAL = ("control", "feedthrough")


def pack(model: StateSpace, packer: Packer) -> Record:
    """The manifest of a model. Its arrays go to the packer."""
    return {name: packer.put("parameters", array) for name, array in model.matrices().items()}


def unpack(model_type: type[StateSpace], manifest: Record, unpacker: Unpacker) -> StateSpace:
    """Build a model from its manifest. The constructor checks it."""
    names = [name for name in NAMES if name in manifest or name not in _OPTIONAL]
    arrays: Record = {name: unpacker.take("parameters", field(manifest, name, list)) for name in names}
    return model_type(**arrays)
