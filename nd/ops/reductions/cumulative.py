"""Running sums and products."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.dtypes import FLOAT64, DType, as_dtype, is_inexact, promote
from glueball.backends.shapes import Spec, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.autocast import widened_if_mixed
from glueball.nd.core.host_operator import HostOperator
from glueball.nd.core.operator import Operator, Rule
from glueball.nd.core.views import along
from glueball.nd.core.writes import into
from glueball.nd.ops.manipulation.axes import flip
from glueball.nd.ops.manipulation.joining import concatenate
from glueball.nd.ops.primitives.elementwise import isinf, where
from glueball.nd.ops.primitives.filling import full
from glueball.nd.ops.primitives.take import with_axis
from glueball.nd.ops.primitives.variants import variant
from glueball.nd.ops.reductions.basic import accumulator_dtype, dtype_for
from glueball.nd.ops.reductions.nan import without_nan
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call


class _Scan(NamedTuple):
    axis: int
    dtype: DType


def _preceded(x: ndarray, first: int, axis: int) -> ndarray:
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return concatenate([full(shape, first, x.dtype, device=x.device), x], axis)


def _previous(x: ndarray, first: int, axis: int) -> ndarray:
    """The element before each."""
    return _preceded(x, first, axis)[along(axis, slice(-1))]


def _solve_recurrence(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """Along the first axis. Two neighbouring steps make one step of the same form, which halves the size."""
    if len(b) < 2:
        return b
    paired = len(b) // 2 * 2
    h = b.copy(order="K")
    h[1::2] = _solve_recurrence(a[1::2] * a[:paired:2], _scaled(a[1::2], b[:paired:2]) + b[1::2])
    h[2::2] += _scaled(a[2::2], h[1:-1:2])
    return h


def _scaled(factor: NDArray[Any], value: NDArray[Any]) -> NDArray[Any]:
    """Zero stays zero, since merged factors may overflow where single steps would not."""
    return numpy.where(value == 0, 0, factor * value)


def _carried_back(g: ndarray, factors: ndarray, axis: int) -> ndarray:
    """`s[i] = g[i] + factors[i + 1] * s[i + 1]`"""
    return flip(_RECURRENCE(_previous(flip(factors, axis), 0, axis), flip(g, axis), attrs=axis), axis)


def _recurrence_gradient(g: ndarray, a: ndarray, out: ndarray, call: Call) -> list[ndarray]:
    carried = _carried_back(g, a, call.attrs)
    return [carried * _previous(out, 0, call.attrs), carried]


# h[i] = a[i] * h[i - 1] + b[i]. Its gradient is of the same form and divides by nothing, so zeros do no harm.
_RECURRENCE: Operator = HostOperator(
    "linear_recurrence",
    lambda axis, a, b: _solve_recurrence(a.swapaxes(0, axis), b.swapaxes(0, axis)).swapaxes(0, axis),
    inputs="a b",
    infer=lambda axis, a, b: Spec(b.shape, b.dtype),
    gradient=_recurrence_gradient,
)


def _cumsum_gradient(g: ndarray, call: Call) -> ndarray:
    return flip(_CUMSUM(flip(g, call.attrs.axis), attrs=call.attrs), call.attrs.axis)


def _cumprod_gradient(g: ndarray, x: ndarray, call: Call) -> ndarray:
    axis, wide = call.attrs.axis, promote([x.dtype, FLOAT64])
    x = x.astype(wide, copy=False)
    before = _CUMPROD(_previous(x, 1, axis), attrs=_Scan(axis, wide))
    after = _carried_back(g.astype(wide, copy=False), x, axis)
    return before * where((before == 0) & isinf(after), 0, after)


def _scan(name: str, function: Callable[..., NDArray[Any]], gradient: Rule) -> Operator:
    def compute(scan: _Scan, x: NDArray[Any]) -> NDArray[Any]:
        wide = x.astype(promote([scan.dtype, FLOAT64]) if is_inexact(scan.dtype) else scan.dtype)
        return function(wide, scan.axis, wide.dtype, out=wide)

    return HostOperator(name, compute, infer=lambda scan, x: Spec(x.shape, scan.dtype), gradient=(gradient,))


_CUMSUM: Operator = _scan("cumsum", numpy.cumsum, _cumsum_gradient)
_CUMPROD: Operator = _scan("cumprod", numpy.cumprod, _cumprod_gradient)


def _neutral(name: str) -> int:
    return 0 if name.endswith("sum") else 1


def _scanned(name: str, a: ndarray, axis: int | None, dtype: DTypeLike | None) -> ndarray:
    a, axis = with_axis(name, a, axis)
    wanted = accumulator_dtype(a.dtype) if dtype is None else as_dtype(dtype)
    a = a if dtype is None else a.astype(wanted, copy=False)
    op = _CUMSUM if name.endswith("sum") else _CUMPROD
    return op(a, attrs=_Scan(axis, wanted))


def _running(
    name: str, a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None, out: ndarray | None = None
) -> ndarray:
    a = widened_if_mixed(as_array(a))
    if name.startswith("nan"):
        a = without_nan(a, _neutral(name))
    return into(out, _scanned(name, a, axis, dtype_for(out, a, dtype)))


cumsum = variant(
    _running, "cumsum", "The running sum along an axis, by default of the flattened array. Floats add up in float64."
)
cumprod = variant(_running, "cumprod", "The running product along an axis, by default of the flattened array.")
nancumsum = variant(_running, "nancumsum", "`cumsum`, with NaN counted as 0.")
nancumprod = variant(_running, "nancumprod", "`cumprod`, with NaN counted as 1.")


def _cumulative(
    name: str,
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: ndarray | None = None,
    include_initial: bool = False,
) -> ndarray:
    x = as_array(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{name}: needs an axis for an array of shape {x.shape}")
    result = _scanned(name, x, axis, dtype_for(out, x, dtype))
    if include_initial:
        result = _preceded(result, _neutral(name), one_axis(name, axis or 0, result.ndim))
    return into(out, result)


cumulative_sum = variant(
    _cumulative,
    "cumulative_sum",
    "The running sum along an axis, which only a vector need not name. `include_initial` starts it with 0.",
)
cumulative_prod = variant(
    _cumulative,
    "cumulative_prod",
    "The running product along an axis, which only a vector need not name. `include_initial` starts it with 1.",
)
