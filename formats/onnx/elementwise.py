"""Converters of the elementwise operators."""

import functools
import math
from collections.abc import Callable
from typing import Any

from glueball.backends.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from glueball.formats.onnx.writer import CONVERTERS, Tensor, Type, UnsupportedError, Writer
from glueball.nd.core.operator import Elementwise, operator_named

_SAME = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min"}
_SAME |= {"power": "Pow", "float_power": "Pow", "negative": "Neg", "absolute": "Abs", "fabs": "Abs", "rint": "Round"}
_SAME |= {"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}
_SAME |= {name: name.title() for name in ["sqrt", "exp", "log", "erf", "relu", "sigmoid", "softplus", "sign"]}
_SAME |= {name: name.title() for name in ["equal", "less", "greater"]}
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _SAME |= {_name: _name.title(), f"arc{_name}": f"A{_name}"}
_LOGIC = {f"{family}_{name}": name.title() for family in ("bitwise", "logical") for name in ("and", "or", "xor")}
_LOGIC |= {"invert": "Not", "logical_not": "Not"}


def _truncated_remainder(w: Writer, dtype: DType, a: str, b: str) -> tuple[str, str]:
    """With whether the floored one differs from it."""
    rest, zero = w("Mod", a, b, fmod=1), w.constant(0, dtype)
    return rest, w("And", w("Not", w("Equal", rest, zero)), w("Xor", w("Less", rest, zero), w("Less", b, zero)))


def _remainder(w: Writer, dtype: DType, a: str, b: str) -> str:
    if dtype.kind != "f":
        return w("Mod", a, b)
    rest, differs = _truncated_remainder(w, dtype, a, b)
    return w("Where", differs, w("Add", rest, b), rest)


def _floor_divide(w: Writer, dtype: DType, a: str, b: str) -> str:
    if dtype.kind != "f":
        return w("Div", w("Sub", a, w("Mod", a, b)), b)
    rest, differs = _truncated_remainder(w, dtype, a, b)
    quotient = w("Sub", w("Round", w("Div", w("Sub", a, rest), b)), w.cast(differs, dtype))
    return w("Where", w("Equal", b, w.constant(0, dtype)), w("Div", a, b), quotient)


def _expm1(w: Writer, dtype: DType, x: str) -> str:
    """Kahan's way: the rounding of the exponential cancels."""
    one, power = w.constant(1, dtype), w("Exp", x)
    plain = w("Sub", power, one)
    near = w("Where", w("Equal", power, one), x, w("Mul", plain, w("Div", x, w("Log", power))))
    return w("Where", w("Less", w("Abs", x), one), near, plain)


def _log1p(w: Writer, dtype: DType, x: str) -> str:
    one = w.constant(1, dtype)
    total = w("Add", x, one)
    plain = w("Log", total)
    near = w("Where", w("Equal", total, one), x, w("Mul", plain, w("Div", x, w("Sub", total, one))))
    return w("Where", w("Less", w("Abs", x), one), near, plain)


def _logaddexp(w: Writer, dtype: DType, a: str, b: str) -> str:
    gap = w("Where", w("Equal", a, b), w.constant(0, dtype), w("Abs", w("Sub", a, b)))
    return w("Add", w("Max", a, b), _log1p(w, dtype, w("Exp", w("Neg", gap))))


def _trunc(w: Writer, dtype: DType, x: str) -> str:
    return w("Where", w("Less", x, w.constant(0, dtype)), w("Ceil", x), w("Floor", x)) if dtype.kind == "f" else x


# Each takes the dtype that it computes in, and the operands in that dtype.
_COMPOSED: dict[str, Callable[..., str]] = {
    "copy": lambda w, dtype, x: x,
    "astype": lambda w, dtype, x: x,
    "cast_to_integer": lambda w, dtype, x: x,
    "square": lambda w, dtype, x: w("Mul", x, x),
    "not_equal": lambda w, dtype, a, b: w("Not", w("Equal", a, b)),
    "floor": lambda w, dtype, x: w("Floor", x) if dtype.kind == "f" else x,
    "ceil": lambda w, dtype, x: w("Ceil", x) if dtype.kind == "f" else x,
    "trunc": _trunc,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "fmod": lambda w, dtype, a, b: w("Mod", a, b, fmod=1),
    "expm1": _expm1,
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "exp2": lambda w, dtype, x: w("Pow", w.constant(2, dtype), x),
    "log2": lambda w, dtype, x: w("Div", w("Log", x), w.constant(math.log(2), dtype)),
    "log10": lambda w, dtype, x: w("Div", w("Log", x), w.constant(math.log(10), dtype)),
    "deg2rad": lambda w, dtype, x: w("Mul", x, w.constant(math.pi / 180, dtype)),
    "rad2deg": lambda w, dtype, x: w("Mul", x, w.constant(180 / math.pi, dtype)),
    "isinf": lambda w, dtype, x: w("Equal", w("Abs", x), w.constant(math.inf, dtype)),
    "isfinite": lambda w, dtype, x: w("Less", w("Abs", x), w.constant(math.inf, dtype)),
    "where": lambda w, dtype, condition, x, y: w.where(condition, x, y, dtype),
}


def _convert(name: str, w: Writer, attrs: Any, out: Type, *inputs: Tensor) -> str:
    op = operator_named(name)
    assert isinstance(op, Elementwise)
    dtypes = list(op.dtypes([x.dtype for x in inputs], attrs)[0])
    if name != "where" and len(set(dtypes)) > 1:
        raise UnsupportedError(f"mixes {' and '.join(map(str, dtypes))}; cast them to one dtype")
    operands, dtype = list(map(w.cast, inputs, dtypes)), dtypes[-1]
    if name in _LOGIC:
        return w(_LOGIC[name] if dtype == BOOL else f"Bitwise{_LOGIC[name]}", *operands)
    if dtype == BOOL and name in _SAME:  # ONNX has no arithmetic on bools
        operands, dtype = [w.cast(x, INT32, BOOL) for x in operands], INT32
    if name in ("relu", "power") and dtype.kind != "f":  # ONNX has these for few integers
        operands, dtype = [w.cast(x, INT64, dtype) for x in operands], INT64
    if name == "relu" and dtype.kind != "f":
        result = operands[0] if out.dtype.kind == "u" else w("Max", w.constant(0), *operands)
    elif name == "tan" and dtype == FLOAT64:  # which onnxruntime lacks
        result = w("Div", w("Sin", *operands), w("Cos", *operands))
    elif name == "negative" and dtype.kind == "u":
        result = w("Sub", w.constant(0, dtype), *operands)
    else:
        result = w(_SAME[name], *operands) if name in _SAME else _COMPOSED[name](w, dtype, *operands)
    is_test = name.startswith(("is", "less", "greater")) or name.endswith("equal")
    return w.cast(result, out.dtype, BOOL if is_test else dtype)


CONVERTERS.update({name: functools.partial(_convert, name) for name in (*_SAME, *_LOGIC, *_COMPOSED)})
