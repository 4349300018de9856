"""Arrays as text. NumPy's print options apply."""

from typing import Any

import numpy

from glueball.backends.device import cpu
from glueball.backends.dtypes import BOOL, FLOAT32, for_numpy
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.pyx.array import ndarray


def array2string(a: ArrayLike, *args: Any, **options: Any) -> str:
    """The values as text, with the options of `numpy.array2string`."""
    return numpy.array2string(for_numpy(as_array(a)._read()), *args, **options)


def array_str(
    a: ArrayLike, max_line_width: int | None = None, precision: int | None = None, suppress_small: bool | None = None
) -> str:
    """What `str` gives: the values, and the device if that is a GPU."""
    a = as_array(a)
    suffix = f" @{a.device}" if a.device.device_type == "gpu" else ""
    return numpy.array_str(for_numpy(a._read()), max_line_width, precision, suppress_small) + suffix


def array_repr(
    arr: ArrayLike, max_line_width: int | None = None, precision: int | None = None, suppress_small: bool | None = None
) -> str:
    """What `repr` gives: the values, and the dtype and device unless they are the default ones."""
    arr = as_array(arr)
    notes = [array2string(arr, max_line_width, precision, suppress_small, separator=", ", prefix="array(")]
    if arr.size == 0 and arr.ndim > 1:
        notes.append(f"shape={arr.shape}")
    if arr.dtype not in (FLOAT32, BOOL):
        notes.append(f"dtype={arr.dtype}")
    if arr.device is not cpu():
        notes.append(f"device={arr.device}")
    return f"array({', '.join(notes)})"


def formatted(self: ndarray, specification: str) -> str:
    if not specification:
        return str(self)
    if self.ndim:
        raise TypeError(f"only a 0-d array takes a format such as {specification!r}, not one of shape {self.shape}")
    return format(for_numpy(self._read())[()], specification)
