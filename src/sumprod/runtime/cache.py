"""Keeping machine code on disk, and never loading any that is stale or damaged."""

import hashlib
import inspect
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

from sumprod.runtime import progress

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def source_digest(*functions: Callable[..., Any]) -> str:
    """Hash all that a kernel's code depends on: the files of its callees, and its constants."""
    files = {Path(__file__).with_name(name) for name in ("choices.py", "compiler.py", "kernels.py", "vector_types.py")}
    constants = set()
    pending, seen = list(functions), set(functions)
    while pending:
        caller = pending.pop()
        files.add(Path(caller.__code__.co_filename))
        for name in caller.__code__.co_names:
            value = caller.__globals__.get(name)
            for each in value if isinstance(value, tuple) else [value]:
                if inspect.isfunction(each) and each not in seen:
                    seen.add(each)
                    pending.append(each)
            if not callable(value) and not inspect.ismodule(value):
                constants.add(_ADDRESS.sub("", f"{name}={value!r}"))
    sources = b"".join(path.read_bytes() for path in sorted(files))
    return hashlib.sha256(sources + repr(sorted(constants)).encode()).hexdigest()


class _SealedFiles(IndexDataCacheFile):  # type: ignore[misc]
    """Numba's files, with a hash of each one's code and of the source that it came from.

    Numba would run damaged code. It also writes its index first, so after a failed write it would run older code.
    """

    def _seal(self, code: bytes) -> bytes:
        return hashlib.sha256(self._source_stamp.encode() + code).digest()

    def _save_data(self, name: str, data: Any) -> None:
        code = self._dump(data)
        super()._save_data(name, (self._seal(code), code))

    def _load_data(self, name: str) -> Any:
        seal, code = super()._load_data(name)
        return pickle.loads(code) if seal == self._seal(code) else None


class KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, which by itself would miss a change to a callee in another file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _SealedFiles(self._cache_path, self._impl.filename_base, source_digest(function))

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            loaded = super().load_overload(signature, context)
        except Exception:
            # A damaged file fails in many ways, and each means the same: compile again.
            loaded = None
            with suppress(OSError):
                self.flush()
        # Two processes that saved at once can leave one's code under the other's signature.
        if loaded is not None and tuple(loaded.signature.args) == tuple(signature):
            return loaded
        progress.report(progress.COMPILING)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if all(getattr(argument, "cacheable", True) for argument in signature):
            with suppress(OSError):
                super().save_overload(signature, compiled)
