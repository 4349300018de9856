"""Resizes images with their channels last, as Pillow does."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT64, INT64
from glueball.nd.core.asarray import array
from glueball.nd.ops.nn.interpolation import interpolate
from glueball.pyx.array import ndarray
from glueball.train.data.transforms.base import as_pixels, as_real

METHODS = ("nearest", "bilinear", "bicubic", "area", "lanczos")  # by OpenCV's numbers

# From the old and the new size of an axis, a row for each output: the inputs that it blends, and their weights.
TapRule: TypeAlias = Callable[[int, int], tuple[NDArray[Any], NDArray[Any]]]


def resized(x: ndarray, height: int, width: int, interpolation: int) -> ndarray:
    method = METHODS[interpolation]
    if x.shape[-3:-1] == (height, width):
        return x.copy()
    if x.ndim == 3:
        return resized(x[None], height, width, interpolation)[0]
    if method == "nearest":
        return x[:, _nearest(x.shape[1], height)][:, :, _nearest(x.shape[2], width)]
    is_wide = x.dtype.kind in "iu" and x.dtype.itemsize >= 4
    real = x.astype(FLOAT64) if is_wide else as_real(x)
    if method == "area":
        return as_pixels(blended(real, height, width, _area_taps), x.dtype)
    return as_pixels(interpolate(real, (height, width), mode=method, data_format="NHWC", antialias=True), x.dtype)


def _nearest(old: int, new: int) -> NDArray[Any]:
    """The input under each output's centre. Adding up the steps settles a tie between two as Pillow does."""
    steps = numpy.full(new, old / new)
    steps[0] /= 2
    return steps.cumsum().astype(INT64)


def blended(images: ndarray, height: int, width: int, taps: TapRule) -> ndarray:
    """Beyond the border the edge repeats."""
    for size in (height, width):
        places, weights = taps(images.shape[1], size)
        taken = images[:, array(places.clip(0, images.shape[1] - 1), INT64, images.device)]
        shares = array(weights / weights.sum(1, keepdims=True), images.dtype, images.device)
        images = (taken * shares[..., None, None]).sum(2).swapaxes(1, 2)
    return images


def _area_taps(old: int, new: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each input counts by how much of it the output covers. Positions are in units of `1 / new` inputs."""
    starts = numpy.arange(new)[:, None] * old
    places = starts // new + numpy.arange(math.ceil(old / new) + 1)
    return places, (numpy.minimum((places + 1) * new, starts + old) - numpy.maximum(places * new, starts)).clip(0)
