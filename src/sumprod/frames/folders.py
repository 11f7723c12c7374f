"""A folder of Parquet files that several processes write, and that appears whole or not at all."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sumprod.errors import FileError
from sumprod.formats.storage import temporary_beside

_PART_NAME = re.compile(r"part-[0-9]{5,}\.parquet")


def part_name(number: int) -> str:
    return f"part-{number:05}.parquet"


def names_folder(path: Path) -> bool:
    """Whether a path is that of a folder, or is new and has no suffix."""
    return path.is_dir() or not (path.suffix or path.exists())


@contextmanager
def writing_folder(path: Path) -> Iterator[Path]:
    """Give a hidden folder to write parts in, which takes the path's place only if the block ends without an error."""
    target = Path(os.path.realpath(path))
    with temporary_beside(target) as staging:
        with _naming(path):
            _check_replaceable(path)
            staging.mkdir()
        yield staging
        with _naming(path):
            # A worker that was killed leaves its unfinished file.
            for stray in _strays(staging):
                stray.unlink(missing_ok=True)
            _check_replaceable(path)
            _swap(staging, target)


def _swap(new: Path, target: Path) -> None:
    """Exchange two folders. The old one has a name that is never deleted until the new one is in place."""
    old = new.with_suffix(".old")
    if target.exists():
        shutil.copymode(target, new)
        target.rename(old)
    try:
        new.rename(target)
    finally:
        with suppress(OSError):
            old.rename(target if new.exists() else new)


def _strays(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if not (_PART_NAME.fullmatch(each.name) and each.is_file()))


def _check_replaceable(path: Path) -> None:
    for stray in _strays(path) if path.exists() else ():
        raise FileError(
            f"Cannot write {path}: The folder holds {stray.name!r}, which is no part of an earlier result. "
            "Name a new folder, or an empty one."
        )


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"Cannot write {path}: {error.strerror or error}.") from None
