"""Checks that a parameter's values survive a change of dtype."""

from typing import Any

import numpy

from glueball.backends.dtypes import DType


def require_representable(subject: str, values: Any, dtype: DType) -> None:
    """Floats may be rounded to other floats. Nothing may overflow, or lose a fraction or an imaginary part.

    `values` is NumPy's array or Glueball's.
    """
    if values.dtype.kind not in "biufc" or numpy.can_cast(values.dtype, dtype):
        return
    with numpy.errstate(all="ignore"):
        converted = (values if dtype.kind == "c" else values.real).astype(dtype)
        is_lost = numpy.isinf(converted) & numpy.isfinite(values) if dtype.kind in "fc" else converted != values
    if values.dtype.kind == "c" and dtype.kind == "f":
        is_lost |= values.imag != 0
    if is_lost.any():
        raise ValueError(f"{subject} holds {values[is_lost][0]}, which {dtype} cannot; use a dtype that can hold it")
