"""Checks on the settings of optimizers and schedules."""

import math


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
