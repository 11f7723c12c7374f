"""Parquet files, alone or in a folder."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sumprod.errors import FileError, listing
from sumprod.frames.sources import Batch, Part, Source, joined
from sumprod.frames.suffixes import is_parquet

# How Hive's layout spells a null in the name of a folder.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetPart(Part):
    """One file. `constants` are the columns that the names of its folders give, as in `year=2024`."""

    def __init__(self, path: Path, names: list[str], constants: dict[str, str | None]) -> None:
        self.path, self.names, self.constants = path, names, constants
        # A worker has a working folder of its own.
        self._location = path.absolute()

    def batches(self, wanted: Sequence[int], rows: int) -> Iterator[Batch]:
        with _opened(self.path, self._location) as file:
            stored, total = file.schema_arrow.names, file.metadata.num_rows
            if {*stored, *self.constants} != set(self.names):
                odd = sorted({*stored, *self.constants} ^ set(self.names))
                raise FileError(f"{self.path} and the first file of its folder differ in the columns {listing(odd)}.")
            read, first = [self.names[place] for place in wanted if self.names[place] in stored], 0
            # A reader of the whole file keeps what it has read of each row group.
            pieces = (piece for group in range(file.num_row_groups) for piece in file.iter_batches(rows, [group], read))
            for piece in joined(pieces, rows) if total else [file.schema_arrow.empty_table()]:
                count = piece.num_rows
                columns = {place: self._column(piece, self.names[place], stored) for place in wanted}
                yield Batch(self, columns, np.arange(first, first + count), (first + count) / max(total, 1))
                first += count

    def _column(self, piece: Any, name: str, stored: list[str]) -> Any:
        if name in stored:
            return piece.column(name)
        return pa.repeat(pa.scalar(self.constants[name], pa.string()), piece.num_rows)

    def length(self) -> int:
        with _opened(self.path, self._location) as file:
            return file.metadata.num_rows

    def schema(self) -> Any:
        with _opened(self.path, self._location) as file:
            return file.schema_arrow

    def place(self, row: int) -> str:
        return f"{self.path}, row {row}"


@contextmanager
def _opened(path: Path, location: Path) -> Iterator[Any]:
    try:
        # Given a name and not a file, Arrow would take some names for addresses on a network.
        with pa.OSFile(str(location)) as stream:
            yield pq.ParquetFile(stream)
    except (OSError, pa.ArrowException) as error:
        raise FileError(f"Cannot read {path} as Parquet: {str(error).rstrip('.')}.") from None


def parquet_source(path: Path) -> Source:
    """A file, or all those below a folder in the order of their names."""
    files = [path]
    if path.is_dir():
        inside = (file.relative_to(path) for file in path.rglob("*") if is_parquet(file))
        # Writers keep their own notes and unfinished work under such names.
        kept = (file for file in inside if not any(part[0] in "._" and "=" not in part for part in file.parts))
        files = sorted((path / file for file in kept if (path / file).is_file()), key=_natural)
        if not files:
            raise FileError(f"The folder {path} has no Parquet files, whose names end in .parquet.")
    constants = [_partition(file.relative_to(path).parts[:-1]) for file in files]
    with _opened(files[0], files[0]) as file:
        names = file.schema_arrow.names
    if len(set(names)) < len(names):
        raise FileError(f"{files[0]} has two columns called {max(names, key=names.count)!r}.")
    names += [name for name in constants[0] if name not in names]
    parts = [ParquetPart(file, names, own) for file, own in zip(files, constants, strict=True)]
    source = Source(str(path), names, parts)
    source.path = path
    return source


def _natural(path: Path) -> list[Any]:
    """A key that puts part-2 before part-10."""
    return [int(piece) if place % 2 else piece for place, piece in enumerate(re.split(r"([0-9]+)", str(path)))]


def _partition(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return {unquote(name): None if value == _NULL_PARTITION else unquote(value) for name, value in pairs}
