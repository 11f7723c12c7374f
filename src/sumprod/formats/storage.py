"""Between text and files, plain or gzipped: reads of limited size, and writes that are all or nothing."""

import io
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sumprod.errors import FileError, TooLargeError
from sumprod.formats.source import Source
from sumprod.runtime.memory import describe_bytes

PathLike = str | os.PathLike[str]

MAX_BYTES = 1_000_000_000
# Real models shrink up to 60-fold, and gzip allows 1,000-fold. Below the floor any ratio is harmless.
MAX_EXPANSION = 200
EXPANSION_FLOOR = 32_000_000
_BLOCK, _PIECES_AT_ONCE = 1 << 18, 64
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*?encoding\s*=\s*["']([\w.-]+)""", re.IGNORECASE)

_unfinished: set[Path] = set()


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise FileError(f"A file is given by its path, not by a {type(path).__name__}.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises for a name such as "~old.bif")


def is_gzipped(path: Path) -> bool:
    return path.name.lower().endswith(".gz")


def load(path: Path) -> Source:
    """Read a text file, with each kind of line end made a newline."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            content = _unpack(file, size, path) if is_gzipped(path) else _take(file, size, MAX_BYTES)
    except (OSError, ValueError) as error:
        raise FileError(f"Cannot read {path}: {_reason(error)}.") from None
    if content is None:
        raise TooLargeError(f"{path} is larger than {describe_bytes(MAX_BYTES)}, the limit for a file.")
    try:
        text = _decode(content)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FileError(
            f"{path}, line {line}: The file is not UTF-8 text, nor in an encoding that it declares. Save it as "
            "UTF-8 or, if it is gzipped, end its name with .gz."
        ) from None
    except (LookupError, UnicodeError):
        raise FileError(
            f"{path}, line 1: The encoding that the file declares is not known. Save it as UTF-8."
        ) from None
    return Source(str(path), text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text)


def _decode(content: bytearray) -> str:
    """Text is UTF-8, unless it is XML and declares another encoding, as GeNIe's files do."""
    declared = _XML_ENCODING.match(content)
    return content.decode(declared[1].decode() if declared else "utf-8-sig")


def _take(file: io.BufferedIOBase, least_size: int, limit: int) -> bytearray | None:
    """All that is left of a stream, or None as soon as that is known to pass the limit."""
    content = bytearray()
    while max(least_size, len(content)) <= limit:
        block = file.read1(_BLOCK)
        if not block:
            return content
        content += block
    return None


def _unpack(file: BinaryIO, size: int, path: Path) -> bytearray | None:
    import gzip
    import zlib

    limit = min(max(EXPANSION_FLOOR, MAX_EXPANSION * size), MAX_BYTES)
    try:
        with gzip.GzipFile(fileobj=file) as unpacked:
            content = _take(unpacked, 0, limit)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise FileError(f"{path} is damaged or is not gzipped: {error}.") from None
    if content is None and limit < MAX_BYTES:
        raise TooLargeError(
            f"{path} expands from {describe_bytes(size)} to more than {describe_bytes(limit)}, the limit for "
            "a gzipped file of its size. If it is a real model, unpack it first."
        )
    return content


def save(path: Path, pieces: Iterable[str]) -> None:
    """Write text as UTF-8. Until the last piece is written, a file of that name stays as it was."""
    with writing(path) as file:
        if is_gzipped(path):
            import gzip

            # With no name or time in its header, the same text gives the same bytes.
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
                packed.writelines(_encoded(pieces))
        else:
            file.writelines(_encoded(pieces))


def _encoded(pieces: Iterable[str]) -> Iterator[bytes]:
    """Pieces may be single lines, and a write costs far more than one of those."""
    rest = iter(pieces)
    while batch := list(itertools.islice(rest, _PIECES_AT_ONCE)):
        yield "".join(batch).encode()


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the path's place only if the block ends without an error."""
    try:
        with _replacing(path) as file:
            yield file
    except (OSError, UnicodeEncodeError) as error:
        raise FileError(f"Cannot write {path}: {_reason(error)}.") from None


class _Writer(io.BufferedWriter):
    """A file that hides its descriptor. Pillow and NumPy would write to that, and miss that a disk filled part way."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    mode = path.stat().st_mode if path.exists() else None
    if mode is not None and not stat.S_ISREG(mode):
        # A pipe or a device must be written to, not replaced.
        with _Writer(io.FileIO(path, "w")) as file:
            yield file
        return
    if mode is not None and not os.access(path, os.W_OK):
        raise PermissionError("The file is read-only")
    target = Path(os.path.realpath(path))
    with temporary_beside(target) as temporary:
        with io.FileIO(temporary, "x") as raw, _Writer(raw) as file:
            if mode is not None:
                temporary.chmod(stat.S_IMODE(mode))
            yield file
            file.flush()
            os.fsync(raw.fileno())
        temporary.replace(target)


@contextmanager
def temporary_beside(target: Path) -> Iterator[Path]:
    """A hidden name for a file or a folder. What has it is deleted when the block ends, or on Ctrl-C."""
    temporary = target.with_name(f".sumprod-{os.urandom(8).hex()}.tmp")
    _unfinished.add(temporary)
    try:
        yield temporary
    finally:
        _discard(temporary)


def discard_unfinished() -> None:
    """Delete what is half written, for a process that is about to exit without unwinding."""
    for temporary in list(_unfinished):
        _discard(temporary)


def _discard(temporary: Path) -> None:
    closed = temporary.with_suffix(".closed")
    with suppress(OSError):
        if temporary.is_dir():
            # Under a new name, a task that is still running cannot add to it.
            temporary.rename(closed)
        else:
            temporary.unlink()
    if os.path.lexists(closed):
        import shutil

        shutil.rmtree(closed, ignore_errors=True)
    _unfinished.discard(temporary)


def check_not_input(output: Path, read: Path) -> None:
    """Refuse to replace a file that is being read, under any of its names."""
    with suppress(OSError):
        if output.is_file() and output.samefile(read):
            raise FileError(f"Cannot write {output}, since that would replace the input {read}. Name another file.")


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
