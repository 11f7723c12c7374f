"""Compiling kernels with Numba."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import errors
from numba.extending import register_jitable

from sumprod.runtime.cache import KernelCache
from sumprod.runtime.kernels import HELPERS

_registered: set[Callable[..., Any]] = set()


def compile_lazily(function: Callable[..., Any], allocates: bool) -> Any:
    """Make a dispatcher that compiles, or loads from disk, at its first call with each signature."""
    register_helpers()
    # No fastmath: infinities must stay exact, and compiled sums must round as interpreted ones do.
    dispatcher = numba.njit(function, nogil=True, error_model="numpy", _nrt=allocates, no_cfunc_wrapper=True)
    # Numba raises this where no folder is writable. Such an install compiles in each process.
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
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
