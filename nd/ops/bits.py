"""Counting bits, and packing them into bytes. `&`, `|` and the shifts are in `primitives/elementwise.py`."""

from typing import Any, NamedTuple

import numpy

from glueball.backends.dtypes import (
    UINT8,
)
from glueball.backends.shapes import Spec
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Constant
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.elementwise import (
    ZERO,
    as_numeric,
    unary,
)
from glueball.nd.ops.primitives.take import with_axis
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


class Packing(NamedTuple):
    axis: int
    size: int  # of the result along the axis
    bitorder: Any


def _infer(packing: Packing, x: ndarray) -> Spec:
    return Spec((*x.shape[: packing.axis], packing.size, *x.shape[packing.axis + 1 :]), UINT8)


PACK = HostOperator(
    "packbits",
    lambda packing, x: numpy.packbits(x, packing.axis, bitorder=packing.bitorder),
    infer=_infer,
    gradient=Constant.ZERO,
)
UNPACK = HostOperator(
    "unpackbits",
    # Given no bytes, NumPy leaves its result unset.
    lambda packing, x: numpy.unpackbits(x, packing.axis, packing.size, packing.bitorder) if x.size else 0,
    infer=_infer,
    gradient=Constant.ZERO,
)


def _packing(name: str, axis: int, size: int, bitorder: str) -> Packing:
    if bitorder not in ("big", "little"):
        raise ValueError(f"{name}: bitorder must be 'big' or 'little', not {bitorder!r}")
    return Packing(axis, size, bitorder)


@operation
def packbits(a: ArrayLike, axis: int | None = None, bitorder: str = "big") -> ndarray:
    """Whether each element is non-zero, eight to a uint8, along an axis or by default in the flattened array."""
    a, axis = with_axis("packbits", a, axis)
    if a.dtype.kind not in "biu":
        raise TypeError(f"packbits: takes bools or integers, not {a.dtype}; compare with 0 first")
    return PACK(a, attrs=_packing("packbits", axis, (a.shape[axis] + 7) // 8, bitorder))


@operation
def unpackbits(a: ArrayLike, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> ndarray:
    """The bits of uint8 elements. `count` is how many to give along the axis or, if negative, to leave off."""
    a, axis = with_axis("unpackbits", a, axis)
    if a.dtype != UINT8:
        raise TypeError(f"unpackbits: takes uint8, not {a.dtype}; cast with astype")
    bits = 8 * a.shape[axis]
    size = bits if count is None else as_int("unpackbits", "count", count, -bits)
    return UNPACK(a, attrs=_packing("unpackbits", axis, size if size >= 0 else bits + size, bitorder))


bitwise_count = unary(
    "bitwise_count",
    lambda kinds, attrs: (as_numeric(kinds, attrs)[0], numpy.dtype("uint8")),
    ZERO,
    "The number of one bits in the magnitude of each integer, as uint8.",
)
