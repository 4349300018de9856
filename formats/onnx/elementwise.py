"""Converters of the elementwise operators."""

import functools
import math
from collections.abc import Callable
from typing import Any

from glueball.backends.dtypes import BOOL, FLOAT16, FLOAT32, is_float
from glueball.formats.onnx import composed
from glueball.formats.onnx.writer import CONVERTERS, Tensor, Type, UnsupportedError, Writer
from glueball.nd.core.operator import Elementwise, operator_named

_SAME = {"multiply": "Mul", "divide": "Div", "maximum": "Max", "minimum": "Min"}
_SAME |= {"float_power": "Pow", "negative": "Neg", "absolute": "Abs", "fabs": "Abs", "rint": "Round"}
_SAME |= {"less_equal": "LessOrEqual", "greater_equal": "GreaterOrEqual"}
_SAME |= {name: name.title() for name in ["sqrt", "exp", "log", "erf", "sign", "sinh", "cosh"]}
_SAME |= {name: name.title() for name in ["equal", "less", "greater", "where"]}
_SAME |= {f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_LOGIC = {f"{family}_{name}": name.title() for family in ("bitwise", "logical") for name in ("and", "or", "xor")}
_LOGIC |= {"invert": "Not", "logical_not": "Not"}

# Each takes the dtype that it computes in, and the operands in that dtype. These round at most once.
_SIMPLE: dict[str, Callable[..., str]] = {
    "add": composed.add,
    "subtract": composed.subtract,
    "copy": lambda w, dtype, x: x,
    "astype": lambda w, dtype, x: x,
    "cast_to_integer": lambda w, dtype, x: x,
    "square": lambda w, dtype, x: w("Mul", x, x),
    "not_equal": lambda w, dtype, a, b: w("Not", w("Equal", a, b)),
    "relu": lambda w, dtype, x: w("Relu", x) if is_float(dtype) else w("Max", x, w.constant(0, dtype)),
    "floor": lambda w, dtype, x: w("Floor", x) if is_float(dtype) else x,
    "ceil": lambda w, dtype, x: w("Ceil", x) if is_float(dtype) else x,
    "trunc": composed.trunc,
    "isinf": lambda w, dtype, x: w("Equal", w("Abs", x), w.constant(math.inf, dtype)),
    "isfinite": lambda w, dtype, x: w("Less", w("Abs", x), w.constant(math.inf, dtype)),
}
# These round several times, so they compute float16 in float32.
_COMPOSED: dict[str, Callable[..., str]] = {
    "remainder": composed.remainder,
    "floor_divide": composed.floor_divide,
    "fmod": composed.fmod,
    "power": composed.power,
    "expm1": composed.expm1,
    "log1p": composed.log1p,
    "logaddexp": composed.logaddexp,
    "softplus": composed.softplus,
    "sigmoid": composed.sigmoid,
    "tanh": composed.tanh,
    "sin": composed.sin,
    "cos": composed.cos,
    "tan": composed.tan,
    "exp2": lambda w, dtype, x: w("Pow", w.constant(2, dtype), x),
    "log2": lambda w, dtype, x: w("Div", w("Log", x), w.constant(math.log(2), dtype)),
    "log10": lambda w, dtype, x: w("Div", w("Log", x), w.constant(math.log(10), dtype)),
    "deg2rad": lambda w, dtype, x: w("Mul", x, w.constant(math.pi / 180, dtype)),
    "rad2deg": lambda w, dtype, x: w("Mul", x, w.constant(180 / math.pi, dtype)),
}


def _convert(name: str, w: Writer, attrs: Any, out: Type, *inputs: Tensor) -> str:
    op = operator_named(name)
    assert isinstance(op, Elementwise)
    dtypes = list(op.dtypes([x.dtype for x in inputs], attrs)[0])
    if name != "where" and len(set(dtypes)) > 1:
        raise UnsupportedError(f"mixes {' and '.join(map(str, dtypes))}; cast them to one dtype")
    operands, dtype = list(map(w.cast, inputs, dtypes)), dtypes[-1]
    if name in _LOGIC:
        result = w(_LOGIC[name] if dtype == BOOL else f"Bitwise{_LOGIC[name]}", *operands)
    elif name in _SAME:
        result = w(_SAME[name], *operands)
    elif name in _SIMPLE:
        result = _SIMPLE[name](w, dtype, *operands)
    else:
        dtype = FLOAT32 if dtype == FLOAT16 else dtype
        result = _COMPOSED[name](w, dtype, *(w.cast(x, dtype) for x in operands))
    return w.cast(result, out.dtype)


CONVERTERS.update({name: functools.partial(_convert, name) for name in (*_SAME, *_LOGIC, *_SIMPLE, *_COMPOSED)})
