"""Numbers of fewer than 8 bits, and 8-bit floats. Arrays hold their values exactly, in wider dtypes."""

import math

import numpy

from glueball.backends.dtypes import FLOAT32, UINT8, DType, is_float
from glueball.formats.from_onnx import library as np
from glueball.formats.from_onnx.values import Tensor

INTEGERS = {"int4": (-8, 7), "uint4": (0, 15), "int2": (-2, 1), "uint2": (0, 3)}
# What a number that is too large becomes, unless it is to saturate. Those with None always do.
FLOATS = {
    "float8_e4m3fn": math.nan,
    "float8_e4m3fnuz": math.nan,
    "float8_e5m2": math.inf,
    "float8_e5m2fnuz": math.nan,
    "float6_e2m3fn": None,
    "float6_e3m2fn": None,
    "float4_e2m1fn": None,
}
POWERS = "float8_e8m0fnu"  # of two, for scales


def is_narrow(dtype: DType | None) -> bool:
    return dtype is not None and dtype.name in (*INTEGERS, *FLOATS, POWERS)


def holder_of(dtype: DType) -> DType:
    if dtype.name in INTEGERS:
        return numpy.dtype("int8") if INTEGERS[dtype.name][0] else UINT8
    return FLOAT32 if is_narrow(dtype) else dtype


def _power_of_two(x: Tensor, saturate: int, round_mode: str) -> Tensor:
    fraction, exponent = np.frexp(x)
    goes_up = fraction > 0.5 if round_mode == "up" else fraction >= (0.75 if round_mode == "nearest" else 1)
    power = np.where(np.isfinite(x) & (x != 0), np.ldexp(np.where(goes_up, 1.0, 0.5), exponent), x)
    inside = np.clip(power, 2.0**-127, 2.0**127)
    return inside if saturate else np.where(inside == power, power, math.nan)


def rounded(x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The values that a cast to this dtype gives."""
    if dtype.name in INTEGERS:
        low, high = INTEGERS[dtype.name]
        if is_float(x.dtype):  # ONNX leaves open what those out of range become
            x = np.where((x > low - 1) & (x < high + 1), x, 0)
        return ((x.astype("int64") - low) % (high - low + 1) + low).astype(holder_of(dtype))
    x = x if x.dtype == "float64" else x.astype(FLOAT32)
    if dtype.name == POWERS:
        return _power_of_two(abs(x), saturate, round_mode).astype(FLOAT32)
    import ml_dtypes

    facts = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    step = np.ldexp(np.ones_like(x), np.maximum(np.frexp(x)[1] - 1, int(facts.minexp)) - int(facts.nmant))
    nearest, largest, overflow = np.rint(x / step) * step, float(facts.max), FLOATS[dtype.name]
    if overflow is None:  # these have no NaN either
        return np.where(np.isnan(x), 0, np.clip(nearest, -largest, largest)).astype(FLOAT32)
    beyond = np.sign(x) * (largest if saturate else overflow)
    return np.where(abs(nearest) > largest, beyond, nearest).astype(FLOAT32)
