"""Bounds the norm of a set of gradients."""

import itertools
import math
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.builder import run_now
from glueball.backends.device import current_device
from glueball.backends.dtypes import FLOAT32, FLOAT64, is_16_bit_float, is_float
from glueball.backends.interface import backend_of
from glueball.backends.lowering.embedding import contiguous
from glueball.nd.autograd.row_sparse import RowSparse
from glueball.nd.core.asarray import from_host
from glueball.nd.core.modes import stop_tracing, unrecorded
from glueball.nd.core.versions import announce_write
from glueball.nd.core.writes import require_writable, store
from glueball.pyx.array import allocate, ndarray
from glueball.train.amp import refuse_scaled
from glueball.train.loss_scaling import float32_gradient_of, stored_values

_NAME = "clip_global_norm"
# Takes any float64 whose square is too large or too small to where it is neither, and changes none of its digits.
_RESCUE = 2.0**600


def clip_global_norm(arrays: Iterable[ndarray | RowSparse], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the gradients in place so that their joint 2-norm is at most `max_norm`, and return the norm they had.

    That is a float or, without `check_isfinite`, an array of one element. An infinity or NaN among the gradients
    leaves them all as they are, with a warning if `check_isfinite`. A gradient that is listed twice counts once.
    """
    return clipped(arrays, max_norm, check_isfinite, allows_loss_scale=False)


def clipped(
    arrays: Iterable[ndarray | RowSparse], max_norm: float, check_isfinite: bool, allows_loss_scale: bool
) -> Any:
    stop_tracing("it clips gradients")
    if not hasattr(max_norm, "__float__"):
        raise TypeError(f"{_NAME}: max_norm must be a number, not {max_norm!r}")
    max_norm = float(max_norm)  # a NumPy scalar would take the arithmetic to its own precision
    if not max_norm >= 0:
        raise ValueError(f"{_NAME}: max_norm must not be negative, but is {max_norm}")
    targets = _distinct_values(arrays)
    if not allows_loss_scale:
        refuse_scaled(_NAME, targets)
    in_float32 = {
        at: found for at, x in enumerate(targets) if is_16_bit_float(x.dtype) and (found := float32_gradient_of(x))
    }
    for at, found in in_float32.items():
        targets[at] = found.values
    with unrecorded():
        values = list(map(contiguous, targets))
        unit, norm = 1.0, _norm(values, 1.0)
        if (norm == math.inf or norm < 1e-140) and any(x.dtype == FLOAT64 for x in values):
            unit = _RESCUE if norm < 1 else 1 / _RESCUE
            norm = _norm(values, unit)
        if not math.isfinite(norm):
            if check_isfinite:
                warnings.warn(f"{_NAME}: the gradients hold an infinity or NaN, and were not clipped", stacklevel=3)
        elif norm / unit > max_norm:
            for target, array in zip(targets, values, strict=True):
                announce_write(array, _NAME)
                for factor in _factors(max_norm, norm, unit):
                    scaling = backend_of(array.device).kernels.Scaling(array.dtype, False, array.size, factor)
                    run_now(_NAME, scaling, [array], written=[0])
                if array is not target:
                    store(target, array, _NAME)
            for found in in_float32.values():
                found.round(_NAME)
    if check_isfinite:
        return norm / unit
    dtype = FLOAT64 if any(x.dtype == FLOAT64 for x in values) else FLOAT32
    return from_host(numpy.array([norm / unit]), dtype, values[0].device if values else current_device())


def _factors(max_norm: float, norm: float, unit: float) -> list[float]:
    """Their product takes `norm / unit` to `max_norm`. There are two if it is too small for a float64."""
    if (factor := max_norm / (norm / unit)) >= sys.float_info.min:
        return [factor]
    return [math.sqrt(max_norm) / math.sqrt(norm) * math.sqrt(unit)] * 2


def _distinct_values(arrays: Iterable[ndarray | RowSparse]) -> list[ndarray]:
    found: dict[int, ndarray] = {}
    by_storage: dict[int, list[int]] = {}
    for position, given in enumerate([arrays] if isinstance(arrays, ndarray | RowSparse) else arrays):
        values = stored_values(given)
        if not isinstance(values, ndarray) or not is_float(values.dtype):
            shown = f"an array of {values.dtype}" if isinstance(values, ndarray) else f"a {type(given).__name__}"
            raise TypeError(f"{_NAME}: item {position} is {shown}; pass float gradients, as in [p.grad() for p in ...]")
        require_writable(values)
        found[position] = values
        by_storage.setdefault(id(values._storage), []).append(position)
    for positions in by_storage.values():
        if len(positions) > 1:
            for repeat in _repeats({position: found[position]._footprint() for position in positions}):
                del found[repeat]
    return list(found.values())


def _repeats(views: dict[int, NDArray[Any]]) -> set[int]:
    """The positions of views that are an earlier one again. Any other overlap would be scaled twice."""
    repeats = set()
    for (position, view), (later, other) in itertools.combinations(views.items(), 2):
        if numpy.shares_memory(view, other):
            if view.__array_interface__ != other.__array_interface__:
                raise ValueError(f"{_NAME}: items {position} and {later} overlap in memory; list each gradient once")
            repeats.add(later)
    return repeats


def _norm(arrays: Sequence[ndarray], unit: float) -> float:
    sums = [allocate((), FLOAT64, array.device) for array in arrays]
    for array, squares in zip(arrays, sums, strict=True):
        run_now(_NAME, backend_of(array.device).kernels.Scaling(array.dtype, True, array.size, unit), [array, squares])
    return math.sqrt(sum(map(float, sums)))
