"""Kernels: functions over arrays that run compiled or, for tiny jobs, as the Python they are.

Loading Numba takes longer than a small query does, so nothing here imports it until the
interpreted work of the process has passed a budget.
"""

import functools
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, Literal, ParamSpec, TypeVar

import numpy as np

from sumprod.errors import QueryError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

# Work is in nanoseconds of compiled time. The interpreter is some 300 times slower, so this
# budget costs about as much as loading Numba would.
_INTERPRETED_BUDGET = 600_000
_UNCACHED_BUDGET = 10_000_000
# Charging each call the first moves a loop of tiny queries to compiled code within a few rounds. The second is about
# what a call really costs.
_LEAST_CHARGE_IN_LOOPS, _LEAST_CHARGE = 30_000, 2_000

# The compiler's options for each function that kernels may call.
HELPERS: dict[Callable[..., Any], dict[str, bool]] = {}


class _Policy:
    mode = os.environ.get("SUMPROD_JIT", "auto").lower()
    spent = 0.0
    least_charge = _LEAST_CHARGE_IN_LOOPS


def expect_one_job() -> None:
    """Say that this process ends after one job, so that compiled code must repay its loading within that."""
    _Policy.least_charge = _LEAST_CHARGE


def is_on_budget() -> bool:
    """Whether kernels are still interpreted. A job that may stop early should then ask for a little at a time."""
    return _Policy.mode == "auto" and _Policy.spent <= _INTERPRETED_BUDGET


class Choice:
    """A kernel argument whose attributes, numbers and functions alike, are fixed at compile time.

    A kernel is compiled once for each choice that it meets. Only choices that the package
    itself defines have a `cache_name`, since nothing could tell when a user's functions change.
    """

    cache_name: str | None = None
    work_done = 0.0

    @functools.cached_property
    def compiles(self) -> bool:
        """Whether Numba can compile this choice's functions."""
        from sumprod.runtime.compiler import can_compile

        return all(can_compile(function, arguments) for function, arguments in self._trial_calls())

    def _trial_calls(self) -> list[tuple[Callable[..., Any], tuple[Any, ...]]]:
        """Each function that kernels call, with arguments of the types that they pass."""
        return []

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from sumprod.runtime.choices import type_of

        return type_of(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_numba_type_", "compiles")}


class Kernel(Generic[Arguments, Result]):
    """A function that Python calls as `function.sized(work)(arguments)`."""

    def __init__(self, function: Callable[Arguments, Result], allocates: bool) -> None:
        self.function = function
        self.allocates = allocates
        self.__doc__ = function.__doc__

    def sized(self, work: float, choice: Choice | None = None) -> Callable[Arguments, Result]:
        """Choose how to run a job of about `work` nanoseconds in compiled code.

        A user's `choice` is compiled afresh in each process, so it has a larger budget of its own.
        """
        if choice is not None and choice.cache_name is None and _Policy.mode != "off":
            choice.work_done += work
            is_due = _Policy.mode == "on" or choice.work_done > _UNCACHED_BUDGET
            return self.compiled if is_due and choice.compiles else self.interpreted
        if _Policy.mode == "auto":
            _Policy.spent += work if work > _Policy.least_charge else _Policy.least_charge
            return self.compiled if _Policy.spent > _INTERPRETED_BUDGET else self.interpreted
        if _Policy.mode not in ("on", "off"):
            raise QueryError(f"SUMPROD_JIT is {_Policy.mode!r}. It must be 'auto', 'on' or 'off'.")
        return self.compiled if _Policy.mode == "on" else self.interpreted

    @functools.cached_property
    def compiled(self) -> Callable[Arguments, Result]:
        from sumprod.runtime.compiler import compile_lazily

        return compile_lazily(self.function, self.allocates)

    def interpreted(self, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        # Compiled arithmetic does not warn either.
        with np.errstate(all="ignore"):
            return self.function(*arguments, **keywords)


def kernel(function: Callable[Arguments, Result]) -> Kernel[Arguments, Result]:
    """Mark an entry point that makes no arrays, and so needs no reference counts."""
    return Kernel(function, allocates=False)


def allocating_kernel(function: Callable[Arguments, Result]) -> Kernel[Arguments, Result]:
    """Mark an entry point that makes arrays."""
    return Kernel(function, allocates=True)


def helper(function: Function) -> Function:
    """Let kernels call a function. It must make no arrays, and stays callable from Python."""
    HELPERS[function] = {}
    return function


def inline(function: Function) -> Function:
    """Mark a `helper` that is so small or so hot that it must be merged into its callers."""
    HELPERS[function] = {"forceinline": True}
    return function


@inline
def wide(number: Any) -> int:
    """A 64-bit integer. A helper is compiled again for each width of integer, and each literal, that it is given."""
    return np.int64(number)  # type: ignore[return-value]


# An unsigned index needs no test for wrapping round, which would stop loops from vectorising.
at = np.uint64


@contextmanager
def jit_mode(mode: Literal["auto", "on", "off"]) -> Iterator[None]:
    """Compile every kernel ("on") or none ("off") within a block, as `SUMPROD_JIT` does."""
    before, _Policy.mode = _Policy.mode, mode
    try:
        yield
    finally:
        _Policy.mode = before
