"""`.sumprod`, the project's own format: a zip of one JSON manifest and a few flat arrays.

The layout is in docs/native-format.md. A file of any released version must open in every later one.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from sumprod.errors import FileError, ModelError, TooLargeError, UnknownNameError, listing
from sumprod.formats.native import graphs
from sumprod.formats.native.archive import opened, read_manifest, read_pools, write_archive
from sumprod.formats.native.manifest import Damage, Record, field
from sumprod.formats.native.pools import Packer, Unpacker
from sumprod.model.bayesian import BayesianNetwork
from sumprod.model.graphs import FactorGraph, Graph, MarkovNetwork

__all__ = ["VERSION", "read", "write"]

VERSION = 1
_UPGRADE = "Run: pip install --upgrade sumprod"


class _Type(NamedTuple):
    model: type
    pack: Callable[[Any, Packer], Record]
    unpack: Callable[[Any, Record, Unpacker], Any]  # Its first argument is `model`.


# A subclass comes before its base.
_TYPES = {
    "BayesianNetwork": _Type(BayesianNetwork, graphs.pack, graphs.unpack),
    "MarkovNetwork": _Type(MarkovNetwork, graphs.pack, graphs.unpack),
    "FactorGraph": _Type(FactorGraph, graphs.pack, graphs.unpack),
}


def write(model: Graph, file: BinaryIO) -> None:
    """Write a model, complete or not, to an open file. The same model gives the same bytes.

    Parameters
    ----------
    model
        Any model. A kind that is not built in is written as its form.
    file
        Open for writing bytes. It need not be able to seek.
    """
    for name, each in _TYPES.items():
        if isinstance(model, each.model):
            packer = Packer()
            manifest = {"format": "sumprod", "version": VERSION, "type": name} | each.pack(model, packer)
            write_archive(file, manifest, packer.pieces)
            return
    raise FileError(f"A .sumprod file cannot hold a {type(model).__name__}, only {listing(list(_TYPES))}.")


def read(path: Path) -> Graph:
    """Read a model, and check all that an engine would trust.

    Parameters
    ----------
    path
        A file that `write` made, in this version or an earlier one.

    Returns
    -------
    A model of the type that was written, with the same ids and the same positions of factors.
    """
    try:
        with opened(path) as archive:
            manifest = read_manifest(archive)
            held = _type_of(manifest, path)
            pools = read_pools(archive, path)
        try:
            return held.unpack(held.model, manifest, Unpacker(pools))
        except (ModelError, TooLargeError, UnknownNameError) as error:
            raise Damage(str(error)) from None
    except Damage as error:
        raise FileError(f"{path} is damaged or is not a .sumprod file. {error}") from None


def _type_of(manifest: Record, path: Path) -> _Type:
    if field(manifest, "format", str) != "sumprod":
        raise Damage("Its manifest belongs to another program.")
    version = field(manifest, "version", int)
    if version > VERSION:
        raise FileError(
            f"{path} has version {version} of the format, and this sumprod reads up to {VERSION}. {_UPGRADE}"
        )
    if version < 1:
        raise Damage(f"There is no version {version} of the format.")
    name = field(manifest, "type", str)
    if name not in _TYPES:
        raise FileError(f"{path} holds a {name!r}, and this sumprod reads only {listing(list(_TYPES))}. {_UPGRADE}")
    return _TYPES[name]
