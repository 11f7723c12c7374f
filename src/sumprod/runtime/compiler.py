"""Compiling kernels with Numba, and keeping the machine code on disk."""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import errors
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

from sumprod.runtime import progress
from sumprod.runtime.kernels import HELPERS

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_registered: set[Callable[..., Any]] = set()


def compile_lazily(function: Callable[..., Any], allocates: bool) -> Any:
    """Make a dispatcher that compiles, or loads from disk, at its first call with each signature."""
    register_helpers()
    # No fastmath: infinities must stay exact, and compiled sums must round as interpreted ones do.
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", _nrt=allocates, no_cfunc_wrapper=True)
    # Numba raises this where no folder is writable. Such an install compiles in each process.
    with suppress(RuntimeError):
        dispatcher._cache = _KernelCache(function)
    return dispatcher


def register_helpers() -> None:
    """Let compiled code call each helper that has been defined so far."""
    for function in list(HELPERS):
        make_callable(function)


def make_callable(function: Callable[..., Any]) -> None:
    """Let compiled code call a Python function."""
    if function not in _registered:
        # Reference counts are atomic, and would cost more than the work of a small helper.
        register_jitable(_nrt=False, error_model="numpy", **HELPERS.get(function, {}))(function)
        _registered.add(function)


def can_compile(function: Callable[..., Any], arguments: tuple[Any, ...]) -> bool:
    """Tell whether a user's function can be called from compiled code with arguments like these."""
    if inspect.isfunction(function):
        make_callable(function)
    try:
        numba.njit(lambda values: function(*values)).compile((numba.typeof(arguments),))
    except (errors.NumbaError, errors.UnsupportedBytecodeError):
        return False
    return True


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


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, which by itself would miss a change to a callee in another file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = source_digest(function)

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
