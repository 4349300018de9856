"""Elementwise functions that ONNX lacks, or that onnxruntime gets wrong for some values, in operators that it has.

Each takes the writer, the dtype that it computes in, and the operands in that dtype.
"""

import math
from fractions import Fraction

from glueball.backends.dtypes import FLOAT64, DType, is_float
from glueball.formats.onnx.writer import Writer

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
_MOST_HALF_TURNS = 2**26


def _parts_of_pi() -> list[float]:
    """Of so few bits that their products with a number of quarter turns are exact (Cody and Waite)."""
    cuts = [Fraction(math.floor(_PI * 2**bits), 2**bits) for bits in (23, 48, 73, 98)]
    return [float(after - before) for before, after in zip([Fraction(0), *cuts], [*cuts, _PI], strict=True)]


def add(w: Writer, dtype: DType, a: str, b: str) -> str:
    """onnxruntime drops an `Add` or `Sub` of a constant that is zero in float32, as in `log(x + 1e-300)`."""
    return w("Sum" if dtype == FLOAT64 else "Add", a, b)


def subtract(w: Writer, dtype: DType, a: str, b: str) -> str:
    return add(w, dtype, a, w("Neg", b)) if dtype == FLOAT64 else w("Sub", a, b)


def _truncated_division(w: Writer, dtype: DType, a: str, b: str) -> tuple[str, str]:
    """The quotient and the remainder. Integers give 0 for a divisor of 0, as they do in NumPy."""
    if is_float(dtype):
        rest = w("Mod", a, b, fmod=1)
        return w("Round", w("Div", w("Sub", a, rest), b)), rest
    # The processor traps on a divisor of 0, and on -1 under the least integer. For both, the product is the quotient.
    traps = w("Equal", b, w.constant(0, dtype))
    if dtype.kind == "i":
        traps = w("Or", traps, w("Equal", b, w.constant(-1, dtype)))
    divisor = w("Where", traps, w.constant(1, dtype), b)
    quotient = w("Where", traps, w("Mul", a, b), w("Div", a, divisor))
    # Not from the division itself, since onnxruntime would turn `1 / b * b` into `b / b`.
    return quotient, w("Where", traps, w.constant(0, dtype), w("Sub", a, w("Mul", quotient, divisor)))


def _is_rounded_up(w: Writer, dtype: DType, rest: str, b: str) -> str:
    zero = w.constant(0, dtype)
    return w("And", w("Not", w("Equal", rest, zero)), w("Xor", w("Less", rest, zero), w("Less", b, zero)))


def fmod(w: Writer, dtype: DType, a: str, b: str) -> str:
    return _truncated_division(w, dtype, a, b)[1]


def remainder(w: Writer, dtype: DType, a: str, b: str) -> str:
    rest = fmod(w, dtype, a, b)
    return w("Where", _is_rounded_up(w, dtype, rest, b), w("Add", rest, b), rest)


def floor_divide(w: Writer, dtype: DType, a: str, b: str) -> str:
    quotient, rest = _truncated_division(w, dtype, a, b)
    floored = w("Sub", quotient, w.cast(_is_rounded_up(w, dtype, rest, b), dtype))
    return w("Where", w("Equal", b, w.constant(0, dtype)), w("Div", a, b), floored) if is_float(dtype) else floored


def power(w: Writer, dtype: DType, base: str, exponent: str) -> str:
    """Integers go by repeated squaring, since onnxruntime's `Pow` rounds them to float64."""
    if is_float(dtype):
        return w("Pow", base, exponent)
    known = w.constants.get(exponent)
    bits = 8 * dtype.itemsize if known is None else int(known.max(initial=1)).bit_length()
    result = one = w.constant(1, dtype)
    for _ in range(bits):
        is_odd = w("Equal", w("BitwiseAnd", exponent, one), one)
        result = w("Mul", result, w("Where", is_odd, base, one))
        base, exponent = w("Mul", base, base), w("Div", exponent, w.constant(2, dtype))
    return result


def expm1(w: Writer, dtype: DType, x: str) -> str:
    """Kahan's way: the rounding of the exponential cancels."""
    one, grown = w.constant(1, dtype), w("Exp", x)
    plain = w("Sub", grown, one)
    near = w("Where", w("Equal", grown, one), x, w("Mul", plain, w("Div", x, w("Log", grown))))
    return w("Where", w("Less", w("Abs", x), one), near, plain)


def log1p(w: Writer, dtype: DType, x: str) -> str:
    one = w.constant(1, dtype)
    total = w("Add", x, one)
    plain = w("Log", total)
    near = w("Where", w("Equal", total, one), x, w("Mul", plain, w("Div", x, w("Sub", total, one))))
    return w("Where", w("Less", w("Abs", x), one), near, plain)


def logaddexp(w: Writer, dtype: DType, a: str, b: str) -> str:
    gap = w("Where", w("Equal", a, b), w.constant(0, dtype), w("Abs", w("Sub", a, b)))
    return w("Add", w("Max", a, b), log1p(w, dtype, w("Exp", w("Neg", gap))))


def softplus(w: Writer, dtype: DType, x: str) -> str:
    """For float64, onnxruntime's own is the plain formula, which overflows."""
    return logaddexp(w, dtype, x, w.constant(0, dtype)) if dtype == FLOAT64 else w("Softplus", x)


def sigmoid(w: Writer, dtype: DType, x: str) -> str:
    """onnxruntime's own has only a small absolute error, so it is zero or worse below -17."""
    one, small = w.constant(1, dtype), w("Exp", w("Neg", w("Abs", x)))
    return w("Div", w("Where", w("Less", x, w.constant(0, dtype)), small, one), w("Add", small, one))


def tanh(w: Writer, dtype: DType, x: str) -> str:
    """onnxruntime's own strays past 1, which would make `log(1 - tanh(x) ** 2)` NaN."""
    return w("Clip", w("Tanh", x), w.constant(-1, dtype), w.constant(1, dtype))


def _wave(w: Writer, kind: str, x: str, phase: float) -> str:
    """`sin(x + phase * pi)` in float64, where onnxruntime's own loses its digits near the zeros."""
    half_turns = w("Round", w("Add", w("Div", x, w.constant(math.pi, FLOAT64)), w.constant(phase, FLOAT64)))
    rest, multiple = x, w("Sub", half_turns, w.constant(phase, FLOAT64))
    for part in _parts_of_pi():
        rest = w("Sub", rest, w("Mul", multiple, w.constant(part, FLOAT64)))
    is_even = w("Equal", w("Mod", half_turns, w.constant(2, FLOAT64), fmod=1), w.constant(0, FLOAT64))
    near = w("Sin", w("Where", is_even, rest, w("Neg", rest)))
    return w("Where", w("Less", w("Abs", half_turns), w.constant(_MOST_HALF_TURNS, FLOAT64)), near, w(kind, x))


def sin(w: Writer, dtype: DType, x: str) -> str:
    return _wave(w, "Sin", x, 0) if dtype == FLOAT64 else w("Sin", x)


def cos(w: Writer, dtype: DType, x: str) -> str:
    return _wave(w, "Cos", x, 0.5) if dtype == FLOAT64 else w("Cos", x)


def tan(w: Writer, dtype: DType, x: str) -> str:
    return w("Div", sin(w, dtype, x), cos(w, dtype, x)) if dtype == FLOAT64 else w("Tan", x)


def trunc(w: Writer, dtype: DType, x: str) -> str:
    return w("Where", w("Less", x, w.constant(0, dtype)), w("Ceil", x), w("Floor", x)) if is_float(dtype) else x
