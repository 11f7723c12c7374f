"""Writing any type of model as `.sumprod`, and reading it back.

The layout is in docs/native-format.md. A file of any released version must open in every later one.
"""

from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO

from sumprod.errors import FileError, ModelError, TooLargeError, UnknownNameError, listing
from sumprod.formats.native.archive import opened, read_manifest, read_pools, write_archive
from sumprod.formats.native.manifest import Damage, Record, field
from sumprod.formats.native.pools import Packer, Unpacker
from sumprod.model.options import kind_of

VERSION = 1
_UPGRADE = "Install a later release of sumprod."


# For each type of model, the module that defines it, and the one that has its `pack(model, packer)` and
# `unpack(type, manifest, unpacker)`. They are imported when first needed.
_TYPES = {
    "BayesianNetwork": ("sumprod.model.bayesian", "sumprod.formats.native.graphs"),
    "MarkovNetwork": ("sumprod.model.graphs", "sumprod.formats.native.graphs"),
    "FactorGraph": ("sumprod.model.graphs", "sumprod.formats.native.graphs"),
    "HMM": ("sumprod.chains.hmm", "sumprod.chains.hmm_saving"),
    "CRF": ("sumprod.chains.crf", "sumprod.chains.crf_saving"),
    "StateSpace": ("sumprod.chains.kalman.model", "sumprod.chains.kalman.saving"),
    "GaussianGraph": ("sumprod.gaussian.graph", "sumprod.gaussian.saving"),
    "GaussianMixture": ("sumprod.apps.mixture", "sumprod.apps.ready_made_saving"),
    "Recommender": ("sumprod.apps.recommender", "sumprod.apps.ready_made_saving"),
    "Ratings": ("sumprod.apps.skill.ratings", "sumprod.apps.ready_made_saving"),
}


def type_name(model: object) -> str | None:
    """The name under which a model is stored, or None if it is not a model that can be."""
    return kind_of(model, _TYPES)


def write(model: object, file: BinaryIO) -> None:
    """Write a model, complete or not, to an open file. The same model gives the same bytes.

    Parameters
    ----------
    model
        Any model. A kind that is not built in is written as its form.
    file
        Open for writing bytes. It need not be able to seek.
    """
    name, packer = type_name(model), Packer()
    if name is None:
        raise FileError(f"A .sumprod file cannot hold a {type(model).__name__}, only {listing(list(_TYPES))}.")
    record = import_module(_TYPES[name][1]).pack(model, packer)
    write_archive(file, {"format": "sumprod", "version": VERSION, "type": name} | record, packer.pieces)


def read(path: Path) -> Any:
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
            name = _type_of(manifest, path)
            pools = read_pools(archive, path)
        home, packing = map(import_module, _TYPES[name])
        try:
            return packing.unpack(getattr(home, name), manifest, Unpacker(pools))
        except (ModelError, TooLargeError, UnknownNameError) as error:
            raise Damage(str(error)) from None
    except Damage as error:
        raise FileError(f"{path} is damaged or is not a .sumprod file. {error}") from None


def _type_of(manifest: Record, path: Path) -> str:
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
    return name
