"""Switches that Gluon 2 programs call. NumPy semantics are always on."""

from typing import TypeVar

Decorated = TypeVar("Decorated")


def set_np(shape: bool = True, array: bool = True, dtype: bool = False) -> None:
    """Changes nothing: NumPy semantics are always on, and the default dtype is always float32."""
    if dtype:
        raise NotImplementedError("set_np: the default dtype is always float32; pass dtype='float64' where you need it")


def reset_np() -> None:
    """Changes nothing: NumPy semantics are always on."""


def is_np_array() -> bool:
    """Always true."""
    return True


def is_np_shape() -> bool:
    """Always true."""
    return True


def use_np(func: Decorated) -> Decorated:
    """A decorator that returns its function or class as it is."""
    return func
