"""Copies: as they are, in another dtype, or on another device."""

from typing import Any, NamedTuple

from numpy.typing import DTypeLike, NDArray

from glueball.backends.cuda.transfers import Transfer
from glueball.backends.device import Device, chosen_device, cpu
from glueball.backends.dtypes import (
    BOOL,
    FLOAT64,
    as_dtype,
    bfloat16,
    can_cast,
    complex_dtype,
    is_bfloat16,
    is_inexact,
    promote,
    real_dtype,
)
from glueball.backends.shapes import Spec
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.operator import Constant, Elementwise, Kind, Operator
from glueball.pyx.array import allocate, ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.dtypes import DTYPE_NAMES
from glueball.pyx.operation import operation
from glueball.pyx.program import Program

COPY = Elementwise("copy", "cast", lambda kinds, attrs: ([promote(kinds)], promote(kinds)), "x", (lambda g: g,))
# The tape gives every gradient its input's dtype, so this rule has nothing left to do.
CAST = Elementwise("astype", "cast", lambda kinds, dtype: ([promote(kinds)], dtype), "x", (lambda g: g,))
TRUNCATE = Elementwise("cast_to_integer", "cast", lambda kinds, dtype: ([promote(kinds)], dtype), "x", Constant.ZERO)
CONJUGATE: Elementwise = Elementwise(
    "conjugate", "conjugate", lambda kinds, attrs: ([promote(kinds)], promote(kinds)), "x", (lambda g: conjugated(g),)
)
IMAG: Elementwise = Elementwise(
    "imag",
    "imag",
    lambda kinds, attrs: ([promote(kinds)], real_dtype(promote(kinds))),
    "x",
    (lambda g: FROM_PARTS(0, -g),),
)
FROM_PARTS: Elementwise = Elementwise(
    "complex",
    "complex",
    lambda kinds, attrs: ([real_dtype(complex_dtype(promote(kinds)))] * 2, complex_dtype(promote(kinds))),
    "a b",
    (lambda g: g, lambda g: -IMAG(g)),
)


def conjugated(x: ndarray) -> ndarray:
    """`x` itself if it is real."""
    return CONJUGATE(x) if x.dtype.kind == "c" else x


@operation
def astype(
    array: ndarray, dtype: DTypeLike, order: str = "K", casting: str = "unsafe", subok: bool = True, copy: bool = True
) -> ndarray:
    """The values in another dtype. With `copy=False`, an array that has that dtype already is returned itself."""
    target = as_dtype(dtype)
    if order not in ("K", "C"):
        raise NotImplementedError(f"astype: only order='C' or 'K' is supported, not {order!r}")
    if casting != "unsafe" and not can_cast(array.dtype, target, casting):
        raise TypeError(f"astype: casting={casting!r} does not allow {array.dtype} to become {target}")
    if target == BOOL != array.dtype:  # a comparison, so its gradient is zero; a bool could not carry one
        return array != 0
    if target.kind in "iu" and is_inexact(array.dtype):
        return TRUNCATE(array, attrs=target)
    return array if not copy and array.dtype == target else CAST(array, attrs=target)


def to_bfloat16(values: NDArray[Any]) -> NDArray[Any]:
    """Host values, rounded once. Before version 0.7, ml_dtypes may round them to float32 on the way."""
    if is_bfloat16(values.dtype):
        return values
    values = values.real
    is_held = values.dtype.name in DTYPE_NAMES  # unlike long doubles and Python's huge integers
    source = allocate(values.shape, as_dtype(values.dtype) if is_held else FLOAT64, cpu())
    source._fill(values)
    rounded: NDArray[Any] = CAST.execute(source, attrs=bfloat16())[0]._host()
    return rounded


class Move(NamedTuple):
    device: Device
    source: Device


class _Mover(Operator):
    def compile(self, call: Call) -> Program:
        move: Move = call.attrs
        return super().compile(call) if move.device._processor is move.source._processor else Transfer(call.outputs)


MOVE: Operator = _Mover(
    "to_device",
    Kind.OPAQUE,
    infer=lambda move, x: Spec(x.shape, x.dtype),
    lowering=lambda builder, call, x: x,
    gradient=(lambda g, call: to_device(g, call.attrs.source),),
)


@operation
@accepts_ctx
def to_device(array: ndarray, device: Device | None = None) -> ndarray:
    """A copy on `device`, or the array itself if it is there already."""
    if device is None:
        raise TypeError("to_device: needs a device, such as glueball.cpu()")
    device = chosen_device(device)
    return array if device is array.device else MOVE(array, attrs=Move(device, array.device))
