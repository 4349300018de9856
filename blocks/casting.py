"""Checks that a parameter's values survive a change of dtype."""

from typing import Any

import numpy

from glueball.backends.dtypes import DType, can_cast, is_float, is_inexact, is_numeric, known_to_numpy


def require_representable(subject: str, values: Any, dtype: DType) -> None:
    """Floats may be rounded to other floats. Nothing may overflow, or lose a fraction or an imaginary part.

    `values` is NumPy's array or Glueball's.
    """
    if not is_numeric(values.dtype) or can_cast(values.dtype, dtype):
        return
    values = values.astype(known_to_numpy(values.dtype), copy=False)
    with numpy.errstate(all="ignore"):
        converted = (values if dtype.kind == "c" else values.real).astype(dtype)
        is_lost = numpy.isinf(converted) & numpy.isfinite(values) if is_inexact(dtype) else converted != values
    if values.dtype.kind == "c" and is_float(dtype):
        is_lost |= values.imag != 0
    if is_lost.any():
        raise ValueError(f"{subject} holds {values[is_lost][0]}, which {dtype} cannot; use a dtype that can hold it")
