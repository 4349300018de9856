"""Lets NumPy work out positions and weights inside a graph, for operators that are loops by nature."""

from collections.abc import Callable
from typing import Any, NamedTuple

from glueball.backends.device import cpu
from glueball.backends.dtypes import as_dtype
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core.host_operator import with_arrays
from glueball.nd.core.operator import OPERATORS, Constant, Kind, Operator
from glueball.pyx.array import ndarray


class _HostCall(NamedTuple):
    function: Callable[..., Any]
    settings: tuple[Any, ...]
    result: Spec


_ON_HOST = Operator(
    "legacy_on_host",
    Kind.OPAQUE,
    inputs="*arrays",
    infer=lambda call, *arrays: call.result,
    lowering=with_arrays(lambda call, *arrays: call.function(*arrays, *call.settings)),
    gradient=Constant.ZERO,
)
del OPERATORS[_ON_HOST.name]  # that table is of the operators that every device has


def computed_on_host(
    function: Callable[..., Any], arrays: list[ndarray], settings: tuple[Any, ...], shape: Shape, dtype: Any
) -> ndarray:
    """`function(*arrays, *settings)` on NumPy's arrays, which gives this shape. It has no gradient."""
    on_host = [x.detach().to_device(cpu()) for x in arrays]
    result: ndarray = _ON_HOST(*on_host, attrs=_HostCall(function, settings, Spec(shape, as_dtype(dtype))))
    return result.to_device(arrays[0].device)
