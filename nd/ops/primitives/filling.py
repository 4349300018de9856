"""New arrays that are filled with a pattern."""

import numbers

import numpy
from numpy.typing import DTypeLike

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import COMPLEX64, FLOAT32, INT64, as_dtype
from glueball.backends.shapes import Ints, Spec, as_ints, broadcasts_to
from glueball.nd.core.asarray import (
    ArrayLike,
    array,
    as_array,
    from_host,
    require_imaginary_parts_kept,
    require_known_order,
)
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.core.size_values import counted
from glueball.nd.core.tape import sum_to
from glueball.nd.core.tape_exits import require_no_gradient
from glueball.nd.core.value_checks import exact_in
from glueball.nd.core.whole_numbers import require_kept
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx import sizes
from glueball.pyx.array import allocate, ndarray
from glueball.pyx.operation import operation
from glueball.pyx.state import current_state

# A writable array that repeats its input. Inside a graph it takes no memory.
FILL = Operator(
    "fill",
    Kind.OPAQUE,
    infer=lambda shape, x: Spec(shape, x.dtype),
    lowering=lambda builder, call, x: x.broadcast(call.attrs),
    gradient=(lambda g, call: sum_to(g, call.inputs[0].shape),),
)
FILL.repeats = True


@operation
@accepts_ctx
def full(
    shape: Ints, fill_value: ArrayLike, dtype: DTypeLike | None = None, order: str = "C", device: Device | None = None
) -> ndarray:
    """An array filled with a value, which may be an array that broadcasts. Numbers give float32 by default."""
    if order != "C":
        raise NotImplementedError(f"only order='C' is supported, not {order!r}")
    shape, value = as_ints("full", "the shape", shape), array(fill_value, dtype, device)
    if not broadcasts_to(value.shape, shape):
        raise ValueError(f"full: a fill value of shape {value.shape} does not broadcast to {shape}")
    return FILL(value, attrs=shape)


@accepts_ctx
def zeros(shape: Ints, dtype: DTypeLike | None = None, order: str = "C", device: Device | None = None) -> ndarray:
    """An array of zeros, float32 by default."""
    return full(shape, 0, as_dtype(dtype), order, device)


@accepts_ctx
def ones(shape: Ints, dtype: DTypeLike | None = None, order: str = "C", device: Device | None = None) -> ndarray:
    """An array of ones, float32 by default."""
    return full(shape, 1, as_dtype(dtype), order, device)


@accepts_ctx
def empty(shape: Ints, dtype: DTypeLike | None = None, order: str = "C", device: Device | None = None) -> ndarray:
    """An array of unspecified values, float32 by default."""
    if order != "C" or current_state().tracer is not None:
        return zeros(shape, dtype, order, device)
    return allocate(as_ints("empty", "the shape", shape), as_dtype(dtype), chosen_device(device))


@operation
@accepts_ctx
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    device: Device | None = None,
    *,
    shape: Ints | None = None,
) -> ndarray:
    """`full` with, by default, the shape, dtype and device of `a`."""
    a = as_array(a)
    require_known_order("full_like", order)
    wanted, place = as_dtype(dtype, a.dtype), chosen_device(device, a.device)
    if dtype is None and not (type(fill_value) is int and fill_value in (0, 1)):  # those fit every dtype
        fill_value = exact_in("full_like", as_array(fill_value, wanted, place), wanted)
    return full(a.shape if shape is None else shape, fill_value, wanted, "C", place)


def _filled_like(
    name: str,
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "C",
    device: Device | None = None,
    *,
    shape: Ints | None = None,
) -> ndarray:
    return full_like(a, 0 if name == "zeros_like" else 1, dtype, order, device, shape=shape)


zeros_like = operation(variant(_filled_like, "zeros_like", "`full_like` with zeros.", accepts_ctx))
ones_like = operation(variant(_filled_like, "ones_like", "`full_like` with ones.", accepts_ctx))


@operation
@accepts_ctx
def empty_like(
    prototype: ArrayLike,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    order: str = "C",
    subok: bool = False,
    shape: Ints | None = None,
) -> ndarray:
    """Unspecified values with, by default, the shape, dtype and device of `prototype`."""
    a = as_array(prototype)
    require_known_order("empty_like", order)
    return empty(a.shape if shape is None else shape, as_dtype(dtype, a.dtype), "C", chosen_device(device, a.device))


@operation
@accepts_ctx
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
) -> ndarray:
    """Values from `start` up to but not including `stop`, float32 or complex64 by default. One argument is the stop."""
    if step == 0:
        raise ValueError("arange: the step cannot be zero")
    bounds = (0, start, step) if stop is None else (start, stop, step)
    for bound in bounds:
        if isinstance(bound, ndarray):
            require_no_gradient(bound, "arange", "item()")
    plain = [x.item() if isinstance(x, ndarray | numpy.complexfloating) else x for x in bounds]
    if sizes.symbols_of(plain) is not None:
        result = counted(plain[0], plain[1], plain[2], as_dtype(dtype), chosen_device(device))
        if result is not None:
            return result
    plain = sizes.fixed(plain)
    default = COMPLEX64 if any(map(numpy.iscomplexobj, plain)) else FLOAT32
    wanted = as_dtype(dtype, default)
    require_imaginary_parts_kept(default, wanted)
    # Left to itself, NumPy counts in float64 from 2**63 on.
    is_whole = wanted.kind in "iu" and all(isinstance(x, numbers.Integral) for x in plain)
    values = numpy.arange(*plain, dtype=wanted if is_whole else None)
    if dtype is None:
        require_kept("arange", values, wanted)
    return from_host(values, wanted, chosen_device(device))


@accepts_ctx
def identity(n: int, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """The n by n identity matrix, float32 by default."""
    positions = arange(as_int("identity", "n", n, 0), dtype=INT64, device=device)
    return array(positions[:, None] == positions, as_dtype(dtype), device)
