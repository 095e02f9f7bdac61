"""Checks of the values that callers pass."""

import operator
from typing import SupportsIndex

from .errors import InvalidArgumentError

_FOREVER = 2**63 - 1


def unsigned(what: str, value: SupportsIndex, bits: int = 64) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{what} must be an integer, not {type(value).__name__}") from None
    if number < 0 or number >> bits:
        raise InvalidArgumentError(f"{what} must be from 0 to 2**{bits} - 1, not {number}")
    return number


def optional_unsigned(what: str, value: SupportsIndex | None) -> int | None:
    return None if value is None else unsigned(what, value)


def text(what: str, value: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    return value


def nanoseconds(what: str, seconds: float | None) -> int:
    """None stands for no limit."""
    if seconds is None:
        return _FOREVER
    if not seconds >= 0:
        raise InvalidArgumentError(f"{what} must be None or at least 0 seconds, not {seconds}")
    return int(min(float(seconds) * 1e9, _FOREVER))
