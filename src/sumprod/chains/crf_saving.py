"""The `.sumprod` record of a CRF."""

from typing import Any

from sumprod.chains.crf import CRF
from sumprod.chains.hmm_saving import pack_names, unpack_names
from sumprod.formats.native.manifest import Record, each_of
from sumprod.formats.native.pools import Packer, Unpacker


def pack(model: CRF, packer: Packer) -> Record:
    """The record of a model, fitted or not."""
    if model.tag_names is None:
        return {}
    record = {"tags": pack_names(model.tag_names), "transition": packer.put("logs", model.transition)}
    if model.weights is None:
        return record
    return record | {"attributes": model.attributes, "weights": packer.put("parameters", model.weights)}


def unpack(model_type: type[CRF], manifest: Record, unpacker: Unpacker) -> CRF:
    """The model of a record. The constructor checks its numbers."""
    if not manifest.keys() & {"tags", "transition", "attributes", "weights"}:
        return model_type()
    arguments: dict[str, Any] = {"transition": unpacker.take("logs", manifest.get("transition"), axes=2)}
    if manifest.keys() & {"attributes", "weights"}:
        arguments["attributes"] = each_of(manifest, "attributes", str)
        arguments["weights"] = unpacker.take("parameters", manifest.get("weights"), axes=2)
    return model_type(unpack_names(manifest, "tags"), **arguments)
