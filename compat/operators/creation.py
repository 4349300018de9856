"""Operators that make arrays from numbers."""

from collections.abc import Callable
from typing import Any

import numpy

from glueball.backends.device import Device
from glueball.compat.operators.table import listed, operator
from glueball.nd.core import asarray
from glueball.nd.ops.npx import shapes
from glueball.nd.ops.primitives import filling
from glueball.pyx.array import ndarray


def device_of(ctx: Any) -> Device | None:
    """A graph names the device that it was made on, but runs on that of its inputs."""
    return None if isinstance(ctx, str) else ctx


@operator("full")
def _full(shape: Any, val: float, ctx: Any = None, dtype: Any = None) -> ndarray:
    return filling.full(listed(shape), val, dtype or "float32", device=device_of(ctx))


def _filled_with(value: float) -> Callable[..., ndarray]:
    def filled(shape: Any, ctx: Any = None, dtype: Any = None, stype: str | None = None, **notes: Any) -> ndarray:
        if stype not in (None, "default") or not notes.keys() <= {"__layout__"}:
            raise TypeError(f"arrays are dense, and made from a shape, ctx and dtype alone; got {stype=} and {notes}")
        return _full(shape, value, ctx, dtype)

    return filled


operator("zeros empty _zeros _npi_zeros")(_filled_with(0))
operator("ones _ones _npi_ones")(_filled_with(1))
operator("_full")(lambda shape, value, ctx=None, dtype=None: _full(shape, value, ctx, dtype))
operator("zeros_like")(lambda data: filling.zeros_like(data))
operator("ones_like")(lambda data: filling.ones_like(data))
operator("_contrib_arange_like _npx_arange_like")(
    lambda data, start=0, step=1, repeat=1, ctx=None, axis=None: shapes.arange_like(
        data, start, step, repeat, device_of(ctx), axis
    )
)


@operator("arange _arange")
def _arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool | None = None,
    ctx: Any = None,
    dtype: Any = None,
) -> ndarray:
    if infer_range and stop is None:
        raise NotImplementedError("arange: infer_range is not supported; use contrib.arange_like")
    low, high = (0, start) if stop is None else (start, stop)
    return asarray.array(numpy.arange(low, high, step, dtype=float).repeat(repeat), dtype or "float32", device_of(ctx))


@operator("linspace")
def _linspace(
    start: float, stop: float, num: int, endpoint: bool = True, ctx: Any = None, dtype: Any = None
) -> ndarray:
    return asarray.array(numpy.linspace(start, stop, num, bool(endpoint)), dtype or "float32", device_of(ctx))


@operator("eye _eye")
def _eye(N: int, M: int = 0, k: int = 0, ctx: Any = None, dtype: Any = None) -> ndarray:
    return asarray.array(numpy.eye(N, M or N, k), dtype or "float32", device_of(ctx))
