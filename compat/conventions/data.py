"""MXNet's conventions for image transforms: it resizes as OpenCV does, without antialiasing."""

from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import INT64
from glueball.nd.ops.nn.interpolation import interpolate
from glueball.pyx.array import ndarray
from glueball.train.data.transforms import geometry
from glueball.train.data.transforms.base import as_pixels, as_real
from glueball.train.data.transforms.resampling import METHODS, blended, resized


def resized_as_in_opencv(x: ndarray, height: int, width: int, interpolation: int) -> ndarray:
    method = METHODS[interpolation]
    if method == "area" or x.shape[-3:-1] == (height, width):
        return resized(x, height, width, interpolation)
    if x.ndim == 3:
        return resized_as_in_opencv(x[None], height, width, interpolation)[0]
    if method == "nearest":
        return interpolate(x, (height, width), data_format="NHWC")
    if method == "lanczos":
        return as_pixels(blended(as_real(x), height, width, _lanczos_taps), x.dtype)
    return as_pixels(interpolate(as_real(x), (height, width), mode=method, data_format="NHWC"), x.dtype)


def _lanczos_taps(old: int, new: int) -> tuple[NDArray[Any], NDArray[Any]]:
    centres = (numpy.arange(new)[:, None] + 0.5) * old / new - 0.5
    places = numpy.floor(centres).astype(INT64) + numpy.arange(-3, 5)
    return places, numpy.sinc(places - centres) * numpy.sinc((places - centres) / 4)


class _AsInOpenCV:
    __glueball_resize__ = staticmethod(resized_as_in_opencv)


class Resize(_AsInOpenCV, geometry.Resize):
    """Resizes to `size`. With `keep_ratio`, a single number is the length of the shorter side."""

    def __init__(self, size: geometry.Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__(size, keep_ratio and not numpy.ndim(size), interpolation)


class CropResize(_AsInOpenCV, geometry.CropResize):
    """Crops a box, and resizes it if `size` is given."""


class CenterCrop(_AsInOpenCV, geometry.CenterCrop):
    """Crops the middle."""


class RandomCrop(_AsInOpenCV, geometry.RandomCrop):
    """Crops at a random place."""


class RandomResizedCrop(_AsInOpenCV, geometry.RandomResizedCrop):
    """Crops a random box and resizes it to `size`."""


MEMBERS: dict[str, dict[str, Any]] = {
    "gluon.data.vision.transforms": {
        kind.__name__: kind for kind in (Resize, CropResize, CenterCrop, RandomCrop, RandomResizedCrop)
    }
}
