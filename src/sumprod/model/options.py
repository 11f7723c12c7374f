"""Checks on the options of engines and of fitting."""

import functools
import inspect
import math
import numbers
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from sumprod.errors import QueryError, listing

_BELOW_ONE = math.nextafter(1, 0)


def choice(option: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise QueryError(f"{option} is {value!r}. It must be one of {listing(choices)}.")
    return value


def number(option: str, value: object, least: float, most: float, allowed: str) -> float:
    with suppress(OverflowError):
        if isinstance(value, numbers.Real) and least <= float(value) <= most:
            return float(value)
    raise QueryError(f"{option} is {value!r}. It must be a number {allowed}.")


def fraction(option: str, value: object) -> float:
    return number(option, value, 0, _BELOW_ONE, "from 0 to below 1")


def optional_count(option: str, value: object, least: int) -> int | None:
    return None if value is None else count(option, value, least)


def count(option: str, value: object, least: int) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise QueryError(f"{option} is {value!r}. It must be a whole number from {least} up.")
    return int(value)


def limits(max_iterations: object, tolerance: object) -> tuple[int, float]:
    return count("max_iterations", max_iterations, 1), number("tolerance", tolerance, 0, math.inf, "from 0 up")


def generator(seed: Any) -> "np.random.Generator":
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise QueryError(f"A seed is a whole number from 0 up, or a NumPy generator, not {seed!r}.") from None


def kind_of(model: object, names: Container[str]) -> str | None:
    """The name of a model's nearest class that is sumprod's own and among these. Names spare importing the classes."""
    own = (kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("sumprod."))
    return next((name for name in own if name in names), None)


@functools.cache
def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Reading a signature takes longer than a small query does."""
    return inspect.signature(function).parameters


def keywords_of(function: Callable[..., Any]) -> list[str]:
    """The names of the arguments that have defaults."""
    return [name for name, each in _parameters(function).items() if each.default is not each.empty]


def check_keywords(function: Callable[..., Any], given: Iterable[str], subject: str) -> None:
    """Refuse an option that a function does not take, and list those that it does."""
    for name in given:
        if name not in _parameters(function):
            raise QueryError(f"{subject} has no option {name!r}. Its options are {listing(keywords_of(function))}.")


def checked_precision(value: object) -> str:
    """The name of a type of float, which may be given as NumPy's own."""
    return choice("precision", getattr(value, "__name__", str(value)), ("float64", "float32"))
