"""Elementwise operators. A result keeps the dtype of its operands, even that of a comparison or a division."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy

from glueball.backends.dtypes import is_bfloat16_scalar, is_float
from glueball.compat.operators.table import operator, public_functions
from glueball.nd.autograd.function import Function
from glueball.nd.ops.indexing import selecting
from glueball.nd.ops.math import exponents, rounding
from glueball.nd.ops.nn import rectifiers
from glueball.nd.ops.npx import aliases
from glueball.nd.ops.primitives import elementwise
from glueball.pyx.array import ndarray
from glueball.pyx.sizes import Size

Binary: TypeAlias = Callable[[Any, Any], ndarray]


def _divide(a: Any, b: Any) -> ndarray:
    """Integers are divided as in C."""
    if any(isinstance(x, ndarray) and is_float(x.dtype) for x in (a, b)):
        return elementwise.divide(a, b)
    return elementwise.floor_divide(a - rounding.fmod(a, b), b)


def _round(x: ndarray) -> ndarray:
    whole = rounding.trunc(x)
    return selecting.where(abs(x - whole) >= 0.5, whole + elementwise.sign(x), whole)


def _rint(x: ndarray) -> ndarray:
    below = elementwise.floor(x)
    return selecting.where(x - below <= 0.5, below, elementwise.ceil(x))


def _array_first(function: Binary) -> Binary:
    """At a tie with a number, the array gets the gradient, on whichever side it is."""
    return lambda a, b: function(a, b) if isinstance(a, ndarray) else function(b, a)


_UNARY: dict[str, Callable[[Any], ndarray]] = {
    **public_functions("np", "abs ceil floor logical_not negative sign cbrt sqrt square"),
    **public_functions("np", "exp expm1 log log10 log1p log2"),
    **public_functions("np", "sin cos tan arcsin arccos arctan degrees radians"),
    **public_functions("np", "sinh cosh tanh arcsinh arccosh arctanh"),
    **public_functions("npx", "erf erfinv gamma gammaln relu sigmoid softsign"),
    "fix trunc": rounding.trunc,
    "identity _copy": lambda x: x,
    "rcbrt": lambda x: 1 / exponents.cbrt(x),
    "reciprocal": lambda x: 1 / x,
    "rint": _rint,
    "round": _round,
    "rsqrt": lambda x: 1 / elementwise.sqrt(x),
    "stop_gradient BlockGrad": aliases.stop_gradient,
    "_contrib_div_sqrt_dim": lambda x: x / x.shape[-1] ** 0.5,
    "_contrib_isfinite": elementwise.isfinite,
    "_contrib_isinf": elementwise.isinf,
    "_contrib_isnan": elementwise.isnan,
    "_contrib_round_ste": aliases.round_ste,
    "_contrib_sign_ste": aliases.sign_ste,
}
BINARY: dict[str, Binary] = {
    **public_functions("np", "mod power hypot"),
    **public_functions("np", "equal not_equal greater greater_equal logical_and logical_or logical_xor"),
    "plus": elementwise.add,
    "minus": elementwise.subtract,
    "mul": elementwise.multiply,
    "div": _divide,
    "maximum": _array_first(elementwise.maximum),
    "minimum": _array_first(elementwise.minimum),
    "lesser": elementwise.less,
    "lesser_equal": elementwise.less_equal,
}
_OTHER_NAMES = {
    "plus": "broadcast_add add elemwise_add _add _grad_add",
    "minus": "broadcast_sub subtract elemwise_sub _sub",
    "mul": "multiply elemwise_mul",
    "div": "divide true_divide elemwise_div",
    "mod": "modulo",
}


def _as_operand(x: Any, other: Any) -> Any:
    """A number takes the dtype of the array beside it."""
    if isinstance(x, ndarray) or not isinstance(other, ndarray):
        return x
    if type(x) is Size:  # which `float` and `int` would fix
        return cast(Any, x) * 1.0 if is_float(other.dtype) else math.trunc(x)
    if not (isinstance(x, int | float | numpy.number | numpy.bool_) or is_bfloat16_scalar(x)):
        raise TypeError(f"a legacy array goes with another or with a number, not a {type(x).__name__}; use nd.array")
    return float(x) if is_float(other.dtype) else int(x)


def combined(function: Binary, lhs: Any, rhs: Any) -> Any:
    result = function(_as_operand(lhs, rhs), _as_operand(rhs, lhs))
    dtypes = {x.dtype for x in (lhs, rhs) if isinstance(x, ndarray)}
    if len(dtypes) > 1:
        raise ValueError(f"legacy operands need one dtype, not {lhs.dtype} and {rhs.dtype}; cast with astype")
    return result.astype(dtypes.pop(), copy=False) if dtypes else result.item()


def _register_unary(names: str, function: Callable[[Any], ndarray]) -> None:
    @operator(names)
    def unary(data: ndarray) -> ndarray:
        return function(data).astype(data.dtype, copy=False)


def _same_shapes(given: Any) -> dict[str, Any]:
    return {name: x.shape for name, x in (("lhs", given.rhs), ("rhs", given.lhs)) if isinstance(x, ndarray)}


def _register_binary(name: str, function: Binary) -> None:
    camel, others = name.title().replace("_", ""), _OTHER_NAMES.get(name, name).split()

    def binary(lhs: Any, rhs: Any) -> Any:
        return combined(function, lhs, rhs)

    for each in (f"broadcast_{name}", f"_{name}", f"_{camel}", *others):
        operator(each, _same_shapes if each.startswith(("elemwise", "_")) else None)(binary)

    @operator(f"_{name}_scalar _{camel}Scalar")
    def with_scalar(data: ndarray, scalar: float, is_int: bool = False) -> Any:
        return combined(function, data, scalar)

    @operator(f"_r{name}_scalar _R{camel}Scalar")
    def after_scalar(data: ndarray, scalar: float, is_int: bool = False) -> Any:
        return combined(function, scalar, data)


for _names, _function in _UNARY.items():
    _register_unary(_names, _function)
for _name, _binary in BINARY.items():
    _register_binary(_name, _binary)
operator("add_n ElementWiseSum")(lambda *args: aliases.add_n(*args))
operator("Cast cast amp_cast")(lambda data, dtype: data.astype(dtype))
operator("smooth_l1")(lambda data, scalar=1.0: rectifiers.smooth_l1(data, scalar))
operator("hard_sigmoid")(lambda data, alpha=0.2, beta=0.5: elementwise.clip(data * alpha + beta, 0, 1))


@operator("clip _npi_clip")
def _clip(data: ndarray, a_min: float | None = None, a_max: float | None = None) -> ndarray:
    return elementwise.clip(data, *(None if bound is None else _as_operand(bound, data) for bound in (a_min, a_max)))


@operator("amp_multicast")
def _common_dtype(*data: ndarray, num_outputs: int, cast_narrow: bool = False) -> list[ndarray]:
    dtype = (min if cast_narrow else max)((x.dtype for x in data), key=lambda dtype: dtype.itemsize)
    return [x.astype(dtype) for x in data]


@operator("where")
def _where(condition: ndarray, x: ndarray, y: ndarray) -> ndarray:
    over_rows = condition.ndim == 1 and x.ndim > 1
    if x.shape != y.shape or condition.shape != (x.shape[:1] if over_rows else x.shape):
        raise ValueError(
            f"where: x and y need one shape, and the condition that shape or one value for each row, but they have "
            f"{x.shape}, {y.shape} and {condition.shape}"
        )
    return selecting.where((condition.reshape(-1, *[1] * (x.ndim - 1)) if over_rows else condition) != 0, x, y)


class _ScaledGradient(Function):
    def __init__(self, factor: float) -> None:
        self.factor = factor

    def forward(self, x: ndarray) -> ndarray:
        return x

    def backward(self, cotangent: ndarray) -> ndarray:
        return cotangent * self.factor


operator("_contrib_gradientmultiplier")(lambda data, scalar=1.0: _ScaledGradient(scalar)(data))
