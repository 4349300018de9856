"""The dtypes in which ONNX's operators both are defined and run on onnxruntime's CPU provider."""

from typing import NamedTuple

import numpy

from glueball.backends.dtypes import BOOL, FLOAT16, FLOAT32, INT32, INT64, UINT64, DType, is_bfloat16, is_float


class Kernels(NamedTuple):
    """`operands` are the positions of the inputs that have the dtype. `compares` means that their signs matter."""

    dtypes: frozenset[DType]
    operands: tuple[int, ...]
    compares: bool


def _for(kinds: str, dtypes: str, operands: tuple[int, ...] = (0,), compares: bool = False) -> dict[str, Kernels]:
    return dict.fromkeys(kinds.split(), Kernels(frozenset(map(numpy.dtype, dtypes.split())), operands, compares))


_SINGLE = "float16 float32"  # onnxruntime itself computes float16 in float32
_USUAL = f"{_SINGLE} float64 int32 int64"
_NUMBERS = f"{_USUAL} int8 int16 uint8 uint16 uint32 uint64"

# An operator that is not listed runs in every dtype that a converter gives it.
KERNELS = {
    **_for("Acos Acosh Asin Asinh Atan Atanh Cosh Erf Sinh Softplus Tan", _SINGLE),
    **_for("AveragePool Conv ConvTranspose GlobalAveragePool", _SINGLE),
    **_for("Abs", _NUMBERS),
    **_for("Sign", _NUMBERS.removeprefix("float16")),  # whose kernel loses a NaN
    **_for("Add Sub Mul Div Mod Less LessOrEqual Greater GreaterOrEqual", _NUMBERS, (0, 1)),
    **_for("Max Min", f"{_USUAL} uint32 uint64", (0, 1)),
    **_for("Neg CumSum ReduceSum ReduceProd", _USUAL),
    **_for("ArgMax ArgMin ReduceMax ReduceMin TopK", _USUAL, compares=True),
    **_for("MatMul", _USUAL, (0, 1)),
    **_for("Where", f"{_USUAL} uint8", (1, 2)),
    **_for("ScatterElements", "float32 float64 int32 int64", (0, 2)),
}

# The dtypes of the first results that do not have their operands'.
RESULTS = {
    **dict.fromkeys(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN"], BOOL),
    **dict.fromkeys(["ArgMax", "ArgMin", "NonZero", "Shape", "Size"], INT64),
}


def held_as(dtype: DType) -> DType:
    """onnxruntime has next to no kernels for bfloat16. So inside a model it is float32, rounded after each operator."""
    return FLOAT32 if is_bfloat16(dtype) else dtype


def widened(dtype: DType) -> DType:
    """One that has more kernels and loses nothing. For uint64 it has the same bits, and wraps around alike."""
    if is_float(dtype):
        return FLOAT32 if dtype == FLOAT16 else dtype
    return INT32 if dtype.itemsize < 4 else INT64


def needs_offset(kernels: Kernels, dtype: DType) -> bool:
    """Whether the top bit has to be flipped for the widened values to keep their order."""
    return kernels.compares and dtype == UINT64
