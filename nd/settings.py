"""Switches that Gluon 2 programs call. NumPy semantics are always on."""

from typing import TypeVar

from glueball.backends.cuda import runtime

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


def waitall() -> None:
    """Return once all computations have finished, which on the CPU they always have."""
    runtime.wait_for_all()


def set_tf32(enabled: bool) -> bool:
    """Let a GPU round the operands of float32 products and convolutions to 10 bits, which is faster; it starts off.

    Returns the previous setting.
    """
    previous, runtime.allows_tf32 = runtime.allows_tf32, bool(enabled)
    return previous
