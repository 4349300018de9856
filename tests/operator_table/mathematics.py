"""Entries for the elementwise functions beyond arithmetic."""

import numpy

from glueball import np
from operator_table.entry import ALL, FLOATS, INTEGERS, NUMBERS, Operand, Refusal, entry

SOME = (*FLOATS, "int8", "uint8", "int64", "bool")
SOME_NUMBERS = SOME[:-1]
POSITIVE = (0.25, 5)


def like_numpy(function, *operands, dtypes=SOME, **settings):
    return entry(function, getattr(numpy, function.__name__), *operands, dtypes=dtypes, **settings)


def unary(function, domain=(-3, 3), **settings):
    return like_numpy(function, Operand((3, 7), *domain), **settings)


def binary(function, first=(-3, 3), second=(-3, 3), **settings):
    return like_numpy(function, Operand((3, 5), *first), Operand((5,), *second), **settings)


def _astype(x, dtype):
    return x.astype(dtype)


def _with_gaps(f, x):
    return f(x + numpy.array([0, numpy.nan, numpy.inf, -numpy.inf]).astype(x.dtype), nan=1, posinf=2, neginf=-3)


def _with_zeros(f, a, b):
    return f(a * (abs(a) > 1), b)


ENTRIES = [
    *map(unary, (np.sinh, np.cosh, np.arctan, np.arcsinh, np.exp2, np.deg2rad, np.rad2deg, np.sinc, np.i0)),
    *(unary(f, (-0.9, 0.9), dtypes=SOME_NUMBERS) for f in (np.arcsin, np.arccos, np.arctanh, np.tan)),
    *(unary(f, POSITIVE) for f in (np.log2, np.log10, np.cbrt)),
    unary(np.arccosh, (1.25, 5), dtypes=SOME_NUMBERS),
    *(unary(f, exact=True) for f in (np.fabs, np.trunc, np.signbit, np.isposinf, np.isneginf, np.isreal, np.iscomplex)),
    *(like_numpy(f, shape, dtypes=FLOATS) for f in (np.sinc, np.i0, np.modf, np.nan_to_num) for shape in [(), (0, 2)]),
    unary(np.modf, exact=True),
    unary(np.frexp, dtypes=FLOATS, call=lambda f, x: f(x)[0], exact=True),
    unary(np.frexp, call=lambda f, x: f(x)[1], label="exponent"),
    unary(np.spacing, dtypes=("float64",), exact=True),
    unary(np.bitwise_count, (-99, 99), dtypes=(*INTEGERS, "bool")),
    *(
        unary(np.round, (-99, 99), options={"decimals": n}, dtypes=("float64", "float32", "int8", "uint64"))
        for n in (0, 1, -1)
    ),
    like_numpy(np.nan_to_num, (3, 4), call=_with_gaps, dtypes=FLOATS, exact=True),
    *map(binary, (np.hypot, np.arctan2, np.logaddexp, np.logaddexp2)),
    *(binary(f, exact=True) for f in (np.fmax, np.fmin, np.copysign)),
    binary(np.heaviside, call=_with_zeros, dtypes=FLOATS),
    *(binary(f, (-9, 9), (1, 4), dtypes=SOME_NUMBERS) for f in (np.fmod, np.divmod)),
    binary(np.float_power, POSITIVE, result="float64"),
    binary(np.nextafter, dtypes=("float64",), exact=True),
    entry(np.ldexp, lambda a, b: a * 2.0**b, (3, 5), Operand((5,), dtype="int32"), dtypes=SOME, exact=True),
    entry(np.ldexp, lambda a, b: a * 2**b, (3, 5), (5,), label="float"),
    *(binary(f, (-11, 11), (-11, 11), dtypes=INTEGERS) for f in (np.gcd, np.lcm)),
    *(binary(f, (-15, 15), (0, 3), dtypes=INTEGERS) for f in (np.left_shift, np.right_shift)),
    binary(np.isclose, options={"rtol": 0.5, "atol": 1}),
    entry(np.astype, _astype, (3, 5), call=lambda f, x: f(x, "float64"), dtypes=ALL, result="float64", exact=True),
    like_numpy(
        np.clip,
        (4, 5),
        call=lambda f, x: f(x, 1, 2) if f is numpy.clip else f(x, min=1, max=2),
        label="min,max",
        dtypes=NUMBERS,
    ),
]

REFUSALS = [
    Refusal(lambda: np.gcd(np.ones(2), 2), TypeError, "gcd: not defined for float32"),
    Refusal(lambda: np.hypot(np.ones(2), 1j), TypeError, "hypot: not defined for float32 and a Python complex"),
    *(
        Refusal(lambda f=f: f(np.array([1j])), TypeError, f"{f.__name__}: not defined for complex64")
        for f in (np.i0, np.modf, np.frexp, np.isposinf, np.trunc, np.fabs, np.signbit)
    ),
    Refusal(lambda: np.ldexp(1, np.array([1j])), TypeError, "ldexp: not defined for complex64"),
    Refusal(lambda: np.round(np.ones(2), 1.5), TypeError, "round: decimals .* 1.5"),
    Refusal(lambda: np.round(), TypeError, "round: takes one array"),
    Refusal(lambda: np.modf(np.ones(2), out=np.ones(2)), TypeError, "modf: .* tuple"),
    Refusal(lambda: np.clip(np.ones(2), 0, min=0), TypeError, "clip: a bound is given twice"),
    Refusal(lambda: np.isclose(np.ones(2), np.ones(3)), ValueError, r"isclose: shapes \(2,\) and \(3,\)"),
    Refusal(lambda: np.nan_to_num(np.ones(2), nan=np.ones((3, 2))), ValueError, r"nan_to_num: .*\(2,\)"),
    Refusal(lambda: np.result_type(), ValueError, "result_type: needs"),
]

# These give Python values, or a dtype that depends on values: see test_mathematics.py and test_complex.py.
TESTED_ELSEWHERE = [
    *(np.allclose, np.array_equal, np.array_equiv, np.iscomplexobj, np.isrealobj, np.real_if_close, np.isscalar),
    *(np.can_cast, np.finfo, np.iinfo, np.min_scalar_type, np.promote_types, np.result_type, np.isdtype, np.issubdtype),
    *(np.shape, np.size, np.ndim),
]
