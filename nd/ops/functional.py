"""Functions that call a function of the user's on parts of an array."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from glueball.backends.dtypes import BOOL
from glueball.backends.shapes import Ints, as_ints, one_axis
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.views import expand_dims, moveaxis
from glueball.nd.ops.indexing.selecting import as_mask
from glueball.nd.ops.manipulation.joining import stack
from glueball.nd.ops.primitives.filling import ones_like, zeros_like
from glueball.pyx.array import ndarray
from glueball.pyx.state import current_state


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> ndarray:
    """Call a function on each 1-d slice along an axis, whose place the axes of its results take."""
    arr = as_array(arr)
    axis = one_axis("apply_along_axis", axis, arr.ndim)
    slices = moveaxis(arr, axis, -1)
    others = slices.shape[:-1]
    if 0 in others:
        raise ValueError(f"apply_along_axis: shape {arr.shape} has no slices along axis {axis} to call the function on")
    results = stack(
        [as_array(func1d(slices[index], *args, **kwargs), None, arr.device) for index in numpy.ndindex(others)]
    )
    added = range(results.ndim - 1)
    results = results.reshape((*others, *results.shape[1:]))
    moved = moveaxis(results, [len(others) + position for position in added], [axis + position for position in added])
    return moved if moved._contiguous else moved.copy()


def apply_over_axes(func: Callable[[ndarray, int], ArrayLike], a: ArrayLike, axes: Ints) -> ndarray:
    """Call `func(a, axis)` for one axis after another. An axis that it drops comes back with size 1."""
    a = as_array(a)
    for axis in [one_axis("apply_over_axes", axis, a.ndim) for axis in as_ints("apply_over_axes", "axes", axes)]:
        result = as_array(func(a, axis), None, a.device)
        if a.ndim - result.ndim not in (0, 1):
            raise ValueError(
                f"apply_over_axes: the function may drop one axis at most, but made {result.shape} of {a.shape}"
            )
        a = result if result.ndim == a.ndim else expand_dims(result, axis)
    return a


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> ndarray:
    """Where each condition holds, its function of those elements, or its constant; later conditions win.

    One more function serves the elements that meet no condition, which are otherwise zero.
    """
    x = as_array(x)
    is_list = isinstance(condlist, list | tuple) or getattr(condlist, "ndim", 0) > 0
    masks = [as_mask(as_array(mask, None, x.device)) for mask in condlist] if is_list else []
    if not is_list or (x.ndim and masks and masks[0].ndim == 0):  # one condition, not in a list
        masks = [as_mask(as_array(condlist, None, x.device))]
    if len(funclist) - len(masks) not in (0, 1):
        raise ValueError(
            f"piecewise: {len(masks)} conditions need {len(masks)} or {len(masks) + 1} functions, not {len(funclist)}"
        )
    if len(funclist) > len(masks):
        masks.append(~functools.reduce(operator.or_, masks) if masks else ones_like(x, BOOL))
    result = zeros_like(x)
    for mask, function in zip(masks, funclist, strict=True):
        if not callable(function):
            result[mask] = function
            continue
        picked = x[mask]
        # A graph must hold the function even if this call has no element for it.
        is_needed = current_state().tracer is not None or picked.size
        result[mask] = function(picked, *args, **kw) if is_needed else picked
    return result
