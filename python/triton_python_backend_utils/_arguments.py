"""Checks of a model's arguments, so that a mistake is raised on the line that made it."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, TypeVar

T = TypeVar("T")


def wrong_type(what: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{what} must be {expected}, not {type(value).__name__}")


def text(what: str, value: object) -> str:
    """Bytes count too, because that is what a string tensor holds."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="replace")
    raise wrong_type(what, "a str", value)


def integer(what: str, value: Any, lowest: int, limit: int) -> int:
    if type(value) is int and lowest <= value < limit:
        return value
    if not hasattr(value, "__index__"):
        raise wrong_type(what, "an int", value)
    number = int(operator.index(value))
    if not lowest <= number < limit:
        raise TypeError(f"{what} must be from {lowest} to {limit - 1}, not {number}")
    return number


def real(what: str, value: Any) -> float:
    if isinstance(value, (str, bytes)) or not hasattr(value, "__float__"):
        raise wrong_type(what, "a number", value)
    return float(value)


def listed(what: str, values: Iterable[T]) -> list[T]:
    if type(values) is list:
        return values.copy()
    if isinstance(values, (str, bytes)) or not isinstance(values, Iterable):
        raise wrong_type(what, "a list", values)
    return list(values)


def instance(what: str, value: T, kind: type) -> T:
    if not isinstance(value, kind):
        raise wrong_type(what, f"a {kind.__name__}", value)
    return value
