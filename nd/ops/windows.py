"""Window functions."""

from typing import Any

import numpy
from numpy.typing import DTypeLike, NDArray

from glueball.backends.device import Device, chosen_device
from glueball.backends.dtypes import as_dtype, is_inexact
from glueball.nd.core.asarray import from_host
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.ops.primitives.arguments import as_int
from glueball.nd.ops.primitives.variants import variant
from glueball.pyx.array import ndarray


def _as_window(name: str, values: NDArray[Any], dtype: DTypeLike | None, device: Device | None) -> ndarray:
    wanted = as_dtype(dtype)
    if not is_inexact(wanted):
        raise TypeError(f"{name}: a window needs a floating dtype, not {wanted}")
    return from_host(values, wanted, chosen_device(device))


def _window(name: str, M: int, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    return _as_window(name, getattr(numpy, name)(as_int(name, "M", M)), dtype, device)


bartlett = variant(_window, "bartlett", "The triangular window of M points, float32 by default.", accepts_ctx)

blackman = variant(_window, "blackman", "The Blackman window of M points, float32 by default.", accepts_ctx)

hamming = variant(_window, "hamming", "The Hamming window of M points, float32 by default.", accepts_ctx)

hanning = variant(_window, "hanning", "The Hann window of M points, float32 by default.", accepts_ctx)


@accepts_ctx
def kaiser(M: int, beta: float, dtype: DTypeLike | None = None, device: Device | None = None) -> ndarray:
    """The Kaiser window of M points, float32 by default. A larger `beta`, which is a number, narrows it."""
    if isinstance(beta, ndarray):
        raise TypeError("kaiser: beta must be a number, and takes no gradient; pass float(beta)")
    return _as_window("kaiser", numpy.kaiser(as_int("kaiser", "M", M), beta), dtype, device)
