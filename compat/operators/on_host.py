"""Lets NumPy work out positions and weights inside a graph, for operators that are loops by nature."""

from collections.abc import Callable
from typing import Any, NamedTuple

from glueball.backends.device import cpu
from glueball.backends.dtypes import as_dtype
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core.host_operator import with_arrays
from glueball.nd.core.operator import OPERATORS, Constant, Kind, Operator
from glueball.pyx.array import ndarray


class _Plan(NamedTuple):
    function: Callable[..., Any]
    settings: tuple[Any, ...]
    result: Spec


_PLANNING = Operator(
    "legacy_planning",
    Kind.OPAQUE,
    inputs="*arrays",
    infer=lambda plan, *arrays: plan.result,
    lowering=with_arrays(lambda plan, *arrays: plan.function(*arrays, *plan.settings)),
    gradient=Constant.ZERO,
)
del OPERATORS[_PLANNING.name]  # that table is of the operators that every device has


def planned(
    function: Callable[..., Any], arrays: list[ndarray], settings: tuple[Any, ...], shape: Shape, dtype: Any
) -> ndarray:
    """`function(*arrays, *settings)` on NumPy's arrays, which gives this shape. It has no gradient."""
    on_host = [x.detach().to_device(cpu()) for x in arrays]
    result: ndarray = _PLANNING(*on_host, attrs=_Plan(function, settings, Spec(shape, as_dtype(dtype))))
    return result.to_device(arrays[0].device)
