"""Reductions and orderings."""

from collections.abc import Callable
from typing import Any

from glueball.backends.shapes import distinct_axes
from glueball.compat.operators.table import listed, operator, with_an_axis
from glueball.nd.ops import sorting
from glueball.nd.ops.npx import aliases, indexing
from glueball.nd.ops.reductions import basic, cumulative, nan
from glueball.pyx.array import ndarray

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum sum_axis": basic.sum,
    "mean": basic.mean,
    "prod": basic.prod,
    "max max_axis": basic.max,
    "min min_axis": basic.min,
    "nansum": nan.nansum,
    "nanprod": nan.nanprod,
}


def _register_reduction(names: str, function: Callable[..., Any]) -> None:
    @operator(names)
    def reduce(data: ndarray, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> ndarray:
        axes = distinct_axes(names.split()[0], listed(axis), data.ndim)
        if exclude and axes:
            axes = tuple(other for other in range(data.ndim) if other not in axes)
        result = function(data, axes if listed(axis) else None, keepdims=bool(keepdims))
        return with_an_axis(result.astype(data.dtype, copy=False))


def _register_position(name: str, function: Callable[..., Any]) -> None:
    @operator(name)
    def position(data: ndarray, axis: int | None = None, keepdims: bool = False) -> ndarray:
        return with_an_axis(function(data, axis, keepdims=bool(keepdims)).astype(data.dtype))


for _names, _function in _REDUCTIONS.items():
    _register_reduction(_names, _function)
_register_position("argmax", basic.argmax)
_register_position("argmin", basic.argmin)
operator("argmax_channel")(lambda data: data.argmax(1).astype(data.dtype))


@operator("norm")
def _norm(data: ndarray, ord: int = 2, axis: Any = None, out_dtype: Any = None, keepdims: bool = False) -> ndarray:
    return with_an_axis(aliases.norm(data, ord, listed(axis) or None, out_dtype, bool(keepdims)))


@operator("moments")
def _moments(data: ndarray, axes: Any = None, keepdims: bool = False) -> list[ndarray]:
    return [with_an_axis(f(data, listed(axes) or None, keepdims=bool(keepdims))) for f in (basic.mean, basic.var)]


@operator("cumsum _np_cumsum _npi_cumsum")
def _cumsum(a: ndarray, axis: int | None = None, dtype: Any = None) -> ndarray:
    return cumulative.cumsum(a, axis, dtype or a.dtype)


@operator("sort")
def _sort(data: ndarray, axis: int | None = -1, is_ascend: bool = True) -> ndarray:
    return sorting.sort(data, axis, not is_ascend)


@operator("argsort")
def _argsort(data: ndarray, axis: int | None = -1, is_ascend: bool = True, dtype: Any = "float32") -> ndarray:
    return sorting.argsort(data, axis, not is_ascend, stable=True).astype(dtype)


operator("topk")(indexing.topk_as_floats)
