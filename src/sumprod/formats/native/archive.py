"""The zip around a manifest and its pools. Nothing is compressed, so the file's size bounds what reading allocates."""

import json
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from sumprod.algebra.arrays import frozen
from sumprod.errors import FileError, TooLargeError
from sumprod.formats.native.manifest import Damage, Record
from sumprod.formats.native.pools import POOLS
from sumprod.runtime.memory import describe_bytes, usable_memory

_MANIFEST = "manifest.json"
_HEADER_BYTES = 128
# Small enough to stay in the cache between the checksum and the copy.
_BLOCK = 1 << 18


def _header(dtype: np.dtype[Any], count: int) -> bytes:
    """The start of a flat .npy file. A reader compares it whole, and so parses nothing."""
    text = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': ({count},), }}".encode()
    return (b"\x93NUMPY\x01\x00" + (_HEADER_BYTES - 10).to_bytes(2, "little") + text).ljust(_HEADER_BYTES - 1) + b"\n"


def write_archive(file: BinaryIO, manifest: Record, pieces: dict[str, list[NDArray[Any]]]) -> None:
    """Write the manifest, and each pool from its pieces."""
    text = json.dumps(manifest, separators=(",", ":"), allow_nan=False).encode()
    with zipfile.ZipFile(file, "w") as archive:
        with _new_member(archive, _MANIFEST, len(text)) as member:
            member.write(text)
        for pool, dtype in POOLS.items():
            count = sum(map(len, pieces[pool]))
            with _new_member(archive, f"{pool}.npy", _HEADER_BYTES + count * dtype.itemsize) as member:
                member.write(_header(dtype, count))
                for piece in pieces[pool]:
                    member.write(piece.data.cast("B"))


def _new_member(archive: zipfile.ZipFile, name: str, size: int) -> IO[bytes]:
    # Its date stays at 1980, so that the bytes do not depend on the clock. The size tells whether it needs ZIP64.
    entry = zipfile.ZipInfo(name)
    entry.file_size, entry.create_system, entry.external_attr = size, 3, 0o644 << 16
    return archive.open(entry, "w")


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a zip whose members all fit in it. What goes wrong in reading them becomes `Damage`."""
    try:
        file = path.open("rb")
    except (OSError, ValueError) as error:
        raise FileError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            claimed, size = sum(entry.compress_size for entry in archive.infolist()), os.fstat(file.fileno()).st_size
            if claimed > size:
                raise Damage(f"It claims to hold {describe_bytes(claimed)}, but has {describe_bytes(size)}.")
            yield archive
    except (zipfile.BadZipFile, EOFError, NotImplementedError, OSError, OverflowError, ValueError) as error:
        raise Damage(f"It cannot be read as a whole zip: {str(error).rstrip('.') or 'it ends early'}.") from None


def _entry(archive: zipfile.ZipFile, name: str) -> zipfile.ZipInfo:
    try:
        entry = archive.getinfo(name)
    except KeyError:
        raise Damage(f"It has no {name}.") from None
    if entry.compress_type != zipfile.ZIP_STORED or entry.flag_bits & 1 or entry.file_size != entry.compress_size:
        raise Damage(f"Its {name} is compressed or encrypted. Members must be stored as they are, as by zip -0.")
    return entry


def read_manifest(archive: zipfile.ZipFile) -> Record:
    text = archive.read(_entry(archive, _MANIFEST))
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Damage(f"Its manifest is not JSON: {error}.") from None
    if not isinstance(manifest, dict):
        raise Damage("Its manifest is not a JSON object.")
    return manifest


def read_pools(archive: zipfile.ZipFile, path: Path) -> dict[str, NDArray[Any]]:
    entries = {pool: _entry(archive, f"{pool}.npy") for pool in POOLS}
    size = sum(entry.file_size for entry in entries.values())
    if size > usable_memory():
        raise TooLargeError(
            f"{path} holds {describe_bytes(size)}, and this process may use {describe_bytes(usable_memory())}."
        )
    return {pool: _read_pool(archive, entry, POOLS[pool]) for pool, entry in entries.items()}


def _read_pool(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, dtype: np.dtype[Any]) -> NDArray[Any]:
    count, spare = divmod(entry.file_size - _HEADER_BYTES, dtype.itemsize)
    with archive.open(entry) as member:
        if spare or member.read(_HEADER_BYTES) != _header(dtype, count):
            raise Damage(f"Its {entry.filename} is not a flat array of {dtype.name} that fills the member.")
        pool = np.empty(count, dtype)
        space = pool.data.cast("B")
        for start in range(0, len(space), _BLOCK):
            space[start : start + _BLOCK] = member.read(_BLOCK)
    return frozen(pool.astype(dtype.newbyteorder("="), copy=False))
