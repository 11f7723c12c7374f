"""Checks on the options of the engines that iterate."""

import math
import numbers

from sumprod.errors import QueryError, listing

_BELOW_ONE = math.nextafter(1, 0)


def choice(option: str, value: object, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise QueryError(f"{option} is {value!r}. It must be one of {listing(choices)}.")
    return value


def number(option: str, value: object, least: float, most: float, allowed: str) -> float:
    if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        raise QueryError(f"{option} is {value!r}. It must be a number {allowed}.")
    return float(value)


def fraction(option: str, value: object) -> float:
    return number(option, value, 0, _BELOW_ONE, "from 0 to below 1")


def optional_count(option: str, value: object, least: int) -> int | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise QueryError(f"{option} is {value!r}. It must be a whole number from {least} up.")
    return int(value)
