"""How much memory there is, and sizes as people write them."""

import functools
import math
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

from sumprod.errors import QueryError, TooLargeError

_PREFIXES = "kmgtpe"
# Windows has no call in the standard library that tells.
_ASSUMED_MEMORY = 8 * 10**9


@functools.cache
def usable_memory() -> int:
    """The bytes that this process may use: the least of the machine's, its container's and its own limit."""
    if sys.platform == "win32":
        return _ASSUMED_MEMORY
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for path in _control_group_limits():
        with suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limit for limit in limits if limit > 0)


def _control_group_limits() -> list[Path]:
    """The files that may limit memory. A group is bound by each group above it too."""
    groups = [Path()]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups += [group, *group.parents]
    root = Path("/sys/fs/cgroup")
    return [
        path
        for group in set(groups)
        for path in (root / group / "memory.max", root / "memory" / group / "memory.limit_in_bytes")
    ]


def memory_limit(setting: float | str | None) -> float:
    """Read a `max_memory` option as bytes. None is half of `usable_memory`.

    >>> memory_limit("2GB"), memory_limit("1.5 MiB")
    (2000000000.0, 1572864.0)
    """
    if setting is None:
        return usable_memory() / 2
    match = re.fullmatch(rf"(inf|\d*\.?\d+(?:e[+-]?\d+)?) *(?:([{_PREFIXES}])(i)?)?b?", str(setting).strip().lower())
    if not match or float(match[1]) == 0:
        raise QueryError(f"max_memory is {setting!r}. Give a number of bytes, or a size such as '2GB'.")
    power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
    return float(match[1]) * (1024 if match[3] else 1000) ** power


def describe_bytes(count: float) -> str:
    """Write a number of bytes for people.

    >>> describe_bytes(1_234_567)
    '1.23 MB'
    """
    if not 999.5 <= count < 1e21:
        return f"{count:.3g} bytes"
    power = min(int(math.log10(count / 0.9995)) // 3, len(_PREFIXES))
    return f"{count / 1000**power:.3g} {_PREFIXES[power - 1].upper()}B"


def check_room(size: float, max_memory: float | None, purpose: str, advice: str = "") -> None:
    """Refuse work that would pass `max_memory`, before any of it is allocated. None is for work with no such option."""
    limit, name = (memory_limit(None), "the limit") if max_memory is None else (max_memory, "max_memory")
    if size > limit:
        raise TooLargeError(
            f"{describe_bytes(size)} of memory is needed for {purpose}, but {name} is "
            f"{describe_bytes(limit)}. {advice}".strip()
        )
