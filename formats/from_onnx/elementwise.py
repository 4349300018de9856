"""Arithmetic, logic and activations. ONNX's own definitions serve for the rarer activations."""

import functools
from collections.abc import Callable
from typing import Any, Literal

from glueball.backends.dtypes import is_float
from glueball.formats.from_onnx import library as np
from glueball.formats.from_onnx.table import rule, rules
from glueball.formats.from_onnx.values import Known, Tensor, as_tensor, widened

rules(Abs=np.absolute, Neg=np.negative, Sign=np.sign, Reciprocal=np.reciprocal, Sqrt=np.sqrt)
rules(Floor=np.floor, Ceil=np.ceil, Round=np.rint, Exp=np.exp, Log=np.log, Expm1=np.expm1, Log1p=np.log1p, Erf=np.erf)
rules(Sin=np.sin, Cos=np.cos, Tan=np.tan, Asin=np.arcsin, Acos=np.arccos, Atan=np.arctan)
rules(Sinh=np.sinh, Cosh=np.cosh, Tanh=np.tanh, Asinh=np.arcsinh, Acosh=np.arccosh, Atanh=np.arctanh)
rules(Not=np.logical_not, And=np.logical_and, Or=np.logical_or, Xor=np.logical_xor, IsNaN=np.isnan, Where=np.where)
rules(BitwiseNot=np.invert, BitwiseAnd=np.bitwise_and, BitwiseOr=np.bitwise_or, BitwiseXor=np.bitwise_xor)
rules(Equal=np.equal, Less=np.less, LessOrEqual=np.less_equal, Greater=np.greater, GreaterOrEqual=np.greater_equal)
rules(
    Min=lambda *terms: functools.reduce(np.minimum, terms),
    Max=lambda *terms: functools.reduce(np.maximum, terms),
    Sum=lambda *terms: functools.reduce(np.add, terms),
    Mean=lambda *terms: functools.reduce(np.add, terms) / len(terms),
    Mod=lambda a, b, fmod=0: np.fmod(a, b) if fmod else a % b,
    Relu=lambda x: np.relu(x) if is_float(x.dtype) else np.maximum(x, 0),
    Sigmoid=np.sigmoid,
    Softsign=np.softsign,
    Softplus=lambda x: np.activation(x, "softrelu"),
    Mish=lambda x: np.activation(x, "mish"),
    LeakyRelu=lambda x, alpha=0.01: np.leaky_relu(x, slope=alpha),
    PRelu=lambda x, slope: np.where(x < 0, x * slope, x),
    Elu=lambda x, alpha=1.0: np.leaky_relu(x, act_type="elu", slope=alpha),
    Selu=lambda x, alpha=1.67326319, gamma=1.05070102: gamma * np.leaky_relu(x, act_type="elu", slope=alpha),
    HardSigmoid=lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    HardSwish=lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    ThresholdedRelu=lambda x, alpha=1.0: np.where(x > alpha, x, 0),
)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round toward zero."""
    is_whole = all(hasattr(x, "dtype") and x.dtype.kind in "iu" for x in (a, b))
    return (a - np.fmod(a, b)) // b if is_whole else a / b


def _is_number(x: Tensor, other: Tensor) -> bool:
    return isinstance(x, Known) and not x.shape and not isinstance(other, Known) and is_float(other.dtype)


def _arithmetic(function: Callable[..., Any], a: Tensor, b: Tensor) -> Tensor:
    """A constant goes in as a Python number, as the patterns of fused operators expect."""
    left = a.items[0] if _is_number(a, b) and a.dtype == b.dtype else as_tensor(a)
    right = b.items[0] if _is_number(b, a) else as_tensor(b)
    return function(left, right).astype(a.dtype, copy=False)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Pow": np.power,
}
for _name, _function in _ARITHMETIC.items():
    rule(_name, takes_known=True)(functools.partial(_arithmetic, _function))


@rule("IsInf")
def is_infinite(x: Tensor, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


@rule("BitShift")
def shift(x: Tensor, count: Tensor, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << count if direction == "LEFT" else x >> count


@rule("Clip")
def clip(x: Tensor, min: Tensor = None, max: Tensor = None) -> Tensor:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@rule("Gelu")
def gelu(x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return np.leaky_relu(widened(x), act_type="gelu" if approximate == "none" else "gelu_tanh").astype(
        x.dtype, copy=False
    )
