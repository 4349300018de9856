"""Checks on numeric settings."""

import math
import operator


def not_negative(owner: object, name: str, value: float) -> float:
    try:
        if 0 <= value < math.inf:
            return value
    except TypeError:
        raise TypeError(f"{type(owner).__name__}: {name} must be a number, not {value!r}") from None
    raise ValueError(f"{type(owner).__name__}: {name} must be finite and not negative, but is {value}")


def fraction(owner: object, name: str, value: float) -> float:
    if not_negative(owner, name, value) >= 1:
        raise ValueError(f"{type(owner).__name__}: {name} must be at least 0 and below 1, not {value}")
    return value


def as_count(owner: str, name: str, value: int, least: int = 0) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{owner}: {name} must be an integer, not {value!r}") from None
    if count < least:
        raise ValueError(f"{owner}: {name} must be at least {least}, not {count}")
    return count


def optional_count(owner: object, name: str, value: int | None) -> int | None:
    return None if value is None else as_count(type(owner).__name__, name, value, 1)
