"""The NumPy operators that graphs of MXNet 2 hold."""

from collections.abc import Callable
from typing import Any

from glueball.compat.operators.table import listed, operator
from glueball.nd.core import views
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.linalg import matmul
from glueball.nd.ops.manipulation import joining, tiling
from glueball.nd.ops.nn import activations
from glueball.nd.ops.npx import shapes
from glueball.nd.ops.primitives import elementwise
from glueball.nd.ops.reductions import basic
from glueball.pyx.array import ndarray

_BINARY: dict[str, Callable[[Any, Any], ndarray]] = {
    "add": elementwise.add,
    "subtract": elementwise.subtract,
    "multiply": elementwise.multiply,
    "true_divide": elementwise.divide,
    "floor_divide": elementwise.floor_divide,
    "mod": elementwise.remainder,
    "power": elementwise.power,
    "maximum": elementwise.maximum,
    "minimum": elementwise.minimum,
    "equal": elementwise.equal,
    "not_equal": elementwise.not_equal,
    "greater": elementwise.greater,
    "greater_equal": elementwise.greater_equal,
    "less": elementwise.less,
    "less_equal": elementwise.less_equal,
    "matmul": matmul.matmul,
    "dot": matmul.dot,
}
_UNARY: dict[str, Callable[[Any], ndarray]] = {
    "absolute": elementwise.absolute,
    "copy": tiling.copy,
    "cos": elementwise.cos,
    "exp": elementwise.exp,
    "log": elementwise.log,
    "negative": elementwise.negative,
    "sin": elementwise.sin,
    "sqrt": elementwise.sqrt,
    "square": elementwise.square,
    "tanh": elementwise.tanh,
}
_REDUCTIONS: dict[str, Any] = {
    "sum": basic.sum,
    "mean": basic.mean,
    "max": basic.max,
    "min": basic.min,
}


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


for _name, _binary in _BINARY.items():
    _register_binary(_name, _binary)
for _name, _unary in _UNARY.items():
    _register_unary(_name, _unary)
for _name, _reduction in _REDUCTIONS.items():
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
