"""Making arrays from host data and from other arrays."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import Device, chosen_device, current_device
from glueball.backends.dtypes import (
    BOOL,
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    DType,
    as_dtype,
    dtype_kind,
    is_bfloat16,
    is_bfloat16_scalar,
    is_float,
    is_inexact,
    is_numeric,
    real_dtype,
)
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core import cuda_interface, foreign_memory
from glueball.nd.core.conversion import to_bfloat16, to_device
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.core.operator import OPERATORS, Constant, Kind, Operator
from glueball.nd.core.size_values import from_size, is_held
from glueball.nd.core.value_checks import exact_in
from glueball.nd.core.whole_numbers import CHOOSE_DTYPE, CONVERT_FIRST, holds_all, is_safe, require_kept
from glueball.pyx import sizes
from glueball.pyx.array import allocate, ndarray
from glueball.pyx.dtypes import weak_type
from glueball.pyx.operation import operation
from glueball.pyx.state import current_state
from glueball.pyx.symbolic_layout import tracing

ArrayLike: TypeAlias = ndarray | NDArray[Any] | numpy.generic | complex | Sequence[Any]


class Literal(NamedTuple):
    """Host values as an operator's attributes."""

    shape: Shape
    dtype: DType
    data: bytes
    device: Device

    def values(self) -> NDArray[Any]:
        return numpy.frombuffer(self.data, self.dtype).reshape(self.shape)


# What host data becomes in a graph.
CONSTANT = Operator(
    "constant",
    Kind.OPAQUE,
    inputs="",
    infer=lambda literal: Spec(literal.shape, literal.dtype),
    lowering=lambda builder, call: builder.constant(call.attrs.values()),
    gradient=Constant.ZERO,
)


def from_host(values: NDArray[Any], dtype: DType, device: Device) -> ndarray:
    result = allocate(values.shape, dtype, device)
    if values.dtype is dtype:
        result._fill(values)
    elif is_bfloat16(dtype):
        result._fill(to_bfloat16(values))
    else:
        with numpy.errstate(over="ignore", invalid="ignore"):
            result._fill(values.real if values.dtype.kind == "c" and dtype_kind(dtype) in "iuf" else values)
    return _as_constant(result)


def number_like(number: complex, like: ndarray) -> ndarray:
    """A 0-d array with the dtype and device of `like`."""
    result = allocate((), like.dtype, like.device)
    result._fill(to_bfloat16(numpy.asarray(number)) if is_bfloat16(like.dtype) else number)
    return _as_constant(result)


def _as_constant(result: ndarray) -> ndarray:
    tracer = current_state().tracer
    if tracer is not None:
        tracer.constant(result)
    return result


def _is_real(x: object) -> bool:
    return isinstance(x, numbers.Real) or is_bfloat16_scalar(x)


def _host_values(data: Any, dtype: DType | None) -> NDArray[Any]:
    is_host = isinstance(data, numpy.ndarray | numpy.generic)
    try:
        values = numpy.asarray(data if is_host else _without_arrays(data))
    except ValueError:
        if not hasattr(data, "_fields"):
            raise
        fields = ", ".join(data._fields)
        raise TypeError(f"cannot make an array from {type(data).__name__}; pass one of its fields: {fields}") from None
    is_huge_integer = values.dtype == object and all(map(_is_real, values.flat))
    if not is_numeric(values.dtype) and not is_huge_integer:
        raise TypeError(f"cannot make an array from {type(data).__name__} of {values.dtype}; it must hold numbers")
    require_imaginary_parts_kept(values.dtype, dtype)
    if dtype is not None and dtype.kind in "iu" and not is_host:
        return numpy.asarray(_without_arrays(data), dtype)  # refuses a number that does not fit
    return values.astype(FLOAT64) if is_huge_integer else values


def host_dtype(data: Any) -> DType:
    """The dtype that NumPy finds for some data."""
    return data.dtype if isinstance(data, ndarray) else _host_values(data, None).dtype


def require_imaginary_parts_kept(source: DType, dtype: DType | None) -> None:
    if dtype is not None and dtype_kind(dtype) in "iuf" and source.kind == "c":
        raise TypeError(
            f"cannot make an array of {dtype} from complex numbers; use a complex dtype, or their real part"
        )


def _without_arrays(data: Any) -> Any:
    """NumPy would read a 0-d array in a list through `float`, and lose its dtype and precision."""
    if isinstance(data, ndarray):
        return numpy.zeros(data.shape, data.dtype) if _is_followed() or data._storage.on_gpu else data._read()
    if type(data) is sizes.Size:
        return sizes.example(data)
    return list(map(_without_arrays, data)) if _may_hold_arrays(data) else data


def _may_hold_arrays(data: Any) -> bool:
    return isinstance(data, list | tuple) and not set(map(type, data)) <= {int, float, bool, complex}


def holds_arrays(data: Any) -> bool:
    return isinstance(data, ndarray) or (_may_hold_arrays(data) and any(map(holds_arrays, data)))


def _gpu_in(data: Any) -> Device | None:
    """That of the first array in nested lists that is on one."""
    if isinstance(data, ndarray):
        return data.device if data._storage.on_gpu else None
    return next(filter(None, map(_gpu_in, data)), None) if _may_hold_arrays(data) else None


def _is_followed() -> bool:
    """Whether the tape or a tracer would lose track of arrays that were read on the host."""
    state = current_state()
    return state.recording or state.tracer is not None


def _converted(data: Any, values: NDArray[Any], dtype: DType, device: Device, checker: str = "") -> ndarray:
    """`values` is `data` as the host sees it, with zeros for the arrays in it that are followed or on a GPU, and
    the example's value for a Size.

    In the name of a `checker`, those arrays must keep their integers.
    """
    if isinstance(data, ndarray):
        if checker and data.dtype != dtype:
            data = exact_in(checker, data, dtype)
        return to_device(data.astype(dtype, copy=False), device)
    has_sizes = bool(tracing) and sizes.symbols_of(data) is not None
    if has_sizes and type(data) is sizes.Size:
        result = from_size(data, dtype, device) if is_held(data, dtype) else None
        return from_host(numpy.array(sizes.fixed(data)), dtype, device) if result is None else result
    if not (has_sizes or (holds_arrays(data) if _is_followed() else _gpu_in(data))):
        return from_host(values, dtype, device)
    rows = [_converted(item, values[row, ...], dtype, device, checker)[None] for row, item in enumerate(data)]
    return OPERATORS["concatenate"](*rows, attrs=0)  # by name, since its module builds on this one


@operation
@accepts_ctx
def array(
    object: Any,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    ndmin: int = 0,
) -> ndarray:
    """A new array with these values, and with leading axes of size 1 if it needs them to have `ndmin`.

    Python numbers, lists of them and host float64 become float32, and complex ones complex64. Bools and all other
    dtypes are kept. With `copy=None` a fitting array is returned itself, and with `copy=False` only that is allowed.

    Without `dtype`, an integer that float32 cannot hold is a ValueError, and so are different whole floats that would
    become one.
    """
    require_known_order("array", order)
    if isinstance(object, ndarray):
        result = _from_array("array", object, dtype, chosen_device(device, object.device), copy, order)
    else:
        _require_copy_allowed("array", copy, f"a {type(object).__name__}")
        if cuda_interface.is_foreign_gpu_array(object):
            result = _from_foreign_gpu(object, dtype, device, _single_precision)
        else:
            result = _from_data(object, dtype, chosen_device(device, _gpu_in(object)))
    return result if result.ndim >= ndmin else result[(None,) * (ndmin - result.ndim)]


def require_known_order(name: str, order: str | None) -> None:
    if order not in (None, "C", "K"):
        raise NotImplementedError(f"{name}: only order='C' or 'K' is supported, not {order!r}")


def _require_copy_allowed(name: str, copy: bool | None, source: str) -> None:
    if copy is not None and not copy:
        raise ValueError(f"{name}: {source} has to be copied, which copy=False forbids; pass copy=None to allow it")


def _from_array(
    name: str, x: ndarray, dtype: DTypeLike | None, device: Device, copy: bool | None, order: str | None
) -> ndarray:
    wanted = as_dtype(dtype, x.dtype)
    require_imaginary_parts_kept(x.dtype, wanted)
    if not copy and wanted == x.dtype and device is x.device and (order != "C" or x._contiguous):
        return x
    _require_copy_allowed(name, copy, "an array with another dtype, device or order")
    return to_device(x.astype(wanted, copy=device is x.device), device)


def _from_foreign_gpu(
    source: Any,
    dtype: DTypeLike | None,
    device: Device | None,
    default_dtype: Callable[[DType], DType] = as_dtype,
) -> ndarray:
    """A copy of another library's array, by default on its GPU."""
    x = foreign_memory.copy_on_gpu(cuda_interface.opened(source))
    wanted = as_dtype(dtype, default_dtype(x.dtype))
    if dtype is None and wanted != x.dtype and x.size:
        require_kept("array", x._fetch(), wanted)
    return _from_array("array", x, wanted, chosen_device(device, x.device), None, None)


def _from_data(object: Any, dtype: DTypeLike | None, device: Device) -> ndarray:
    if dtype is not None:
        wanted = as_dtype(dtype)
        return _converted(object, _host_values(object, wanted), wanted, device)
    values = _host_values(object, None)
    if hasattr(object, "__array__"):
        wanted = _single_precision(values.dtype)
    else:
        wanted = {"b": BOOL, "c": COMPLEX64}.get(dtype_kind(values.dtype), FLOAT32)
    return _kept("array", CHOOSE_DTYPE, object, values, wanted, device)


def _single_precision(dtype: DType) -> DType:
    if dtype.kind == "c":
        return COMPLEX64
    return FLOAT32 if is_float(dtype) and dtype.itemsize > 4 else as_dtype(dtype)


def _kept(name: str, remedy: str, data: Any, values: NDArray[Any], dtype: DType, device: Device) -> ndarray:
    """`_converted`, for a dtype that the user did not choose."""
    if not is_safe(values, dtype):
        # Beside floats, or beyond 64 bits, `values` has lost which numbers were integers.
        is_mixed = is_inexact(values.dtype) and not hasattr(data, "__array__")
        require_kept(name, numpy.asarray(_without_arrays(data), object) if is_mixed else values, dtype, remedy)
    return _converted(data, values, dtype, device, name)


@operation
@accepts_ctx
def asarray(
    obj: Any,
    dtype: DTypeLike | None = None,
    device: Device | None = None,
    copy: bool | None = None,
    *,
    order: str | None = None,
) -> ndarray:
    """`obj` itself if it is a fitting array already, or else a copy.

    Unlike `array`, it keeps every host dtype and makes Python ints int64. Python floats become float32.
    `copy=True` always copies, and `copy=False` raises ValueError rather than copy.
    """
    require_known_order("asarray", order)
    if isinstance(obj, ndarray):
        return _from_array("asarray", obj, dtype, chosen_device(device, obj.device), copy, order)
    _require_copy_allowed("asarray", copy, f"a {type(obj).__name__}")
    if cuda_interface.is_foreign_gpu_array(obj):
        return _from_foreign_gpu(obj, dtype, device)
    place = chosen_device(device, _gpu_in(obj))
    return _as_it_is("asarray", CHOOSE_DTYPE, obj, place) if dtype is None else _from_data(obj, dtype, place)


@operation
def ascontiguousarray(a: Any, dtype: DTypeLike | None = None) -> ndarray:
    """`asarray` whose result is C-contiguous and has at least one axis."""
    return array(asarray(a, dtype, order="C"), copy=None, ndmin=1)


def as_array(value: Any, dtype: DType | None = None, device: Device | None = None) -> ndarray:
    """An array as it is. Anything else is converted, to `dtype` and on `device` if they are given.

    The dtype is the library's choice, not the user's, so whole numbers must survive it.
    """
    if isinstance(value, ndarray):
        return value
    if dtype is not None and is_float(dtype) and (type(value) is float or (type(value) is int and abs(value) <= 256)):
        return from_host(numpy.array(value), dtype, device or current_device())  # as in `x[i] = 0`: nothing to check
    if cuda_interface.is_foreign_gpu_array(value):
        return _from_foreign_gpu(value, dtype, device)
    device = device or _gpu_in(value) or current_device()
    if dtype is None:
        return _as_it_is("conversion", CONVERT_FIRST, value, device)
    return _kept("conversion", CONVERT_FIRST, value, _host_values(value, dtype), dtype, device)


def _as_it_is(name: str, remedy: str, data: Any, device: Device) -> ndarray:
    values = _host_values(data, None)
    dtype = as_dtype(values.dtype) if hasattr(data, "__array__") else _single_precision(values.dtype)
    return _kept(name, remedy, data, values, dtype, device)


def as_arrays(*values: Any) -> list[ndarray]:
    """Host data goes to the device of the arrays beside it, and Python floats take their precision."""
    arrays = [value for value in values if isinstance(value, ndarray)]
    if len(arrays) == len(values):
        return arrays
    device = arrays[0].device if arrays else None
    is_double = any(real_dtype(x.dtype) == FLOAT64 for x in arrays)

    def dtype_for(value: Any) -> DType | None:
        if not (is_double and isinstance(value, list | tuple | float | complex)):
            return None
        return COMPLEX128 if _host_values(value, None).dtype.kind == "c" else FLOAT64

    return [as_array(value, dtype_for(value), device) for value in values]


def _require_fit_for_integers(name: str, operands: Sequence[Any]) -> None:
    """Beside an array of integers, a whole float in a list stands for one of them."""
    dtypes = [x.dtype for x in operands if isinstance(x, ndarray)]
    if FLOAT64 in map(real_dtype, dtypes) or all(is_inexact(x) or holds_all(FLOAT32, x) for x in dtypes):
        return
    for operand in operands:
        if isinstance(operand, list | tuple) and (values := _host_values(operand, None)).dtype == FLOAT64:
            require_kept(name, values[abs(values) < 2.0**64], FLOAT32, CONVERT_FIRST, as_written=True)


def as_operands(name: str, operands: Sequence[Any]) -> tuple[Any, ...]:
    """The operands of an elementwise operator: numbers stay as they are."""
    is_number = [weak_type(x) is not None for x in operands]
    try:
        arrays = iter(as_arrays(*(x for x, skip in zip(operands, is_number, strict=True) if not skip)))
    except TypeError as error:
        raise TypeError(f"{name}: {error}") from None
    _require_fit_for_integers(name, operands)
    return tuple(x if skip else next(arrays) for x, skip in zip(operands, is_number, strict=True))
