"""Reading and checking the arguments of NumPy's functions."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy
from numpy.typing import NDArray

from glueball.backends.device import Device
from glueball.backends.dtypes import FLOAT64, DType, computing, dtype_kind, is_inexact, promote
from glueball.nd.core.asarray import as_array, as_arrays, holds_arrays
from glueball.nd.core.modes import sized_by_values
from glueball.nd.core.value_checks import exact_in
from glueball.pyx import sizes
from glueball.pyx.array import ndarray

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


def also_spelled(**spellings: str) -> Callable[[Function], Function]:
    """A decorator that accepts each of these keywords for the parameter that it names."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            for other in spellings.keys() & kwargs.keys():
                if spellings[other] in kwargs:
                    raise TypeError(f"{function.__name__}: pass either {spellings[other]} or {other}, not both")
                kwargs[spellings[other]] = kwargs.pop(other)
            return function(*args, **kwargs)

        return cast(Function, wrapper)

    return decorate


def as_int(name: str, what: str, value: Any, least: int | None = None) -> int:
    try:
        number = sizes.index(value)
    except TypeError:
        raise TypeError(f"{name}: {what} must be an integer, not {value!r}") from None
    if least is not None and number < least:
        raise ValueError(f"{name}: {what} must be at least {least}, not {number}")
    return number


def device_among(values: Iterable[object]) -> Device | None:
    """The device of the first array, if there is one."""
    return next((x.device for x in values if isinstance(x, ndarray)), None)


def working_dtype(dtype: DType) -> DType:
    """The dtype to compute in. Integers go to float64, since float32 would round large ones."""
    return computing(dtype) if is_inexact(dtype) else FLOAT64


def for_arithmetic(x: ndarray) -> ndarray:
    return x.astype(working_dtype(x.dtype), copy=False)


def in_common_dtype(values: Sequence[Any]) -> list[ndarray]:
    """Arrays of one dtype, in whose choice Python numbers are weak."""
    weak = (bool, int, float, complex)
    arrays = as_arrays(*(value for value in values if value.__class__ not in weak))
    dtype = promote([*(x.dtype for x in arrays), *(value.__class__ for value in values if value.__class__ in weak)])
    device, remaining = device_among(arrays), iter(arrays)
    given = [
        as_array(value, dtype, device) if value.__class__ in weak else exact_in("conversion", next(remaining), dtype)
        for value in values
    ]
    return [x.astype(dtype, copy=False) for x in given]


def reading(control: Any, function: Callable[..., Result], *args: Any) -> Result:
    """`function(control, *args)`, which reads the values of `control` to lay out its result."""
    return sized_by_values(function, control, *args) if holds_arrays(control) else function(control, *args)


def whole_numbers(name: str, what: str, value: Any) -> NDArray[Any]:
    """The values on the host, as bools or int64. They decide a layout, so those on a GPU are waited for and copied."""
    values = as_array(value)._read() if holds_arrays(value) else numpy.asarray(value)
    if values.dtype.kind == "b":
        return values
    if dtype_kind(values.dtype) in "iuf":
        with numpy.errstate(invalid="ignore"):
            whole = values.astype(numpy.int64)
        if (whole == values).all():
            return whole
    raise TypeError(f"{name}: {what} must be whole numbers that fit int64, not {values}")


def as_factors(name: str, *values: Any) -> list[ndarray]:
    """`as_arrays` for a sum of products, which computes in their common dtype. Integers must survive that."""
    arrays = as_arrays(*values)
    for x in arrays:
        if x.dtype.kind in "iu":
            dtype = promote(each.dtype for each in arrays)
            return [exact_in(name, each, dtype) for each in arrays]
    return arrays


def matrix_shape(name: str, rows: int, columns: int | None) -> tuple[int, int]:
    rows = as_int(name, "the number of rows", rows, 0)
    return rows, rows if columns is None else as_int(name, "the number of columns", columns, 0)
