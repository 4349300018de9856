"""The NumPy operators that graphs of MXNet 2 hold."""

from collections.abc import Callable
from typing import Any

from glueball.compat.operators.table import listed, operator, public_functions
from glueball.nd.core import views
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.manipulation import joining
from glueball.nd.ops.nn import activations
from glueball.nd.ops.npx import shapes
from glueball.pyx.array import ndarray

_ARITHMETIC = "add subtract multiply true_divide floor_divide mod power maximum minimum matmul dot"
_COMPARISONS = "equal not_equal greater greater_equal less less_equal"
_UNARY = "absolute copy cos exp log negative sin sqrt square tanh"


def _register_binary(name: str, function: Callable[[Any, Any], ndarray]) -> None:
    def number(scalar: float, is_int: bool) -> float:
        return int(scalar) if is_int and scalar % 1 == 0 else float(scalar)

    operator(f"_npi_{name} _np_{name}")(lambda lhs, rhs: function(lhs, rhs))
    operator(f"_npi_{name}_scalar")(lambda data, scalar, is_int=False: function(data, number(scalar, is_int)))
    operator(f"_npi_r{name}_scalar")(lambda data, scalar, is_int=False: function(number(scalar, is_int), data))


def _register_unary(name: str, function: Callable[[Any], ndarray]) -> None:
    operator(f"_npi_{name} _np_{name}")(lambda x: function(x))


def _register_reduction(name: str, function: Callable[..., Any]) -> None:
    @operator(f"_npi_{name} _np_{name}")
    def reduce(a: ndarray, axis: Any = None, dtype: Any = None, keepdims: bool = False, initial: None = None) -> Any:
        if initial is not None:
            raise NotImplementedError(f"{name}: an initial value is not supported")
        return function(a.astype(dtype or a.dtype, copy=False), axis, keepdims=bool(keepdims))


for _name, _binary in public_functions("np", f"{_ARITHMETIC} {_COMPARISONS}").items():
    _register_binary(_name, _binary)
for _name, _unary in public_functions("np", _UNARY).items():
    _register_unary(_name, _unary)
for _name, _reduction in public_functions("np", "sum mean max min").items():
    _register_reduction(_name, _reduction)
operator("_npx_relu")(lambda data: activations.relu(data))
operator("_npx_sigmoid")(lambda data: activations.sigmoid(data))
operator("_npi_where")(lambda condition, x, y: selecting.where(condition, x, y))
operator("_npi_concatenate")(lambda *data, axis=0, dim=None: joining.concatenate(data, axis if dim is None else dim))
operator("_npi_reshape _np_reshape")(lambda a, newshape, order="C": views.reshape(a, newshape, order))
operator("_npx_reshape")(
    lambda a, newshape, reverse=False, order="C": shapes.reshape(a, newshape, bool(reverse), order)
)
operator("_npi_squeeze _np_squeeze")(lambda a, axis=None: views.squeeze(a, axis))
operator("_npi_transpose _np_transpose")(lambda a, axes=None: views.transpose(a, listed(axes) or None))
