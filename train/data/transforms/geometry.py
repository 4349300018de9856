"""Transforms that resize, crop, flip and rotate. Sizes are given as (width, height)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy

from glueball.backends.dtypes import FLOAT64, INT64, is_float
from glueball.nd.core.asarray import array
from glueball.nd.core.modes import sized_by_values
from glueball.nd.ops import padding
from glueball.nd.ops.primitives.elementwise import clip, cos, floor, sin, where
from glueball.nd.ops.primitives.filling import arange
from glueball.nd.ops.random.continuous import uniform
from glueball.pyx.array import ndarray
from glueball.train.checks import as_count
from glueball.train.data.transforms.base import (
    Transform,
    as_pixels,
    as_real,
    bounded,
    happens,
    require_channels_last,
    require_image,
)
from glueball.train.data.transforms.resampling import METHODS, resized

Size: TypeAlias = int | Sequence[int]
_ATTEMPTS = 10


class Target(NamedTuple):
    height: int
    width: int
    interpolation: int
    resize: Callable[[ndarray, int, int, int], ndarray]

    def filled_with(self, x: ndarray) -> ndarray:
        return self.resize(x, self.height, self.width, self.interpolation)


class _Resizing(Transform):
    __glueball_resize__ = staticmethod(resized)

    def __init__(self, size: Size, interpolation: int = 1) -> None:
        super().__init__()
        name = type(self).__name__
        sides: Any = size if numpy.ndim(size) else (size, size)
        if len(sides) != 2:
            raise ValueError(f"{name}: size must be one number or (width, height), not {size!r}")
        width, height = (as_count(name, "size", side, 1) for side in sides)
        if interpolation not in range(len(METHODS)):
            choices = ", ".join(f"{number} ({method})" for number, method in enumerate(METHODS))
            raise ValueError(f"{name}: interpolation must be one of {choices}, not {interpolation!r}")
        self.__glueball_target__ = Target(height, width, int(interpolation), self.__glueball_resize__)


class Resize(_Resizing):
    """Resizes to `size`. With `keep_ratio`, a single number is the length of the shorter side.

    `interpolation` is 0 (nearest), 1 (bilinear), 2 (bicubic), 3 (area) or 4 (Lanczos). All but nearest, which suits
    masks, are antialiased.
    """

    def __init__(self, size: Size, keep_ratio: bool = False, interpolation: int = 1) -> None:
        super().__init__(size, interpolation)
        if keep_ratio and numpy.ndim(size):
            raise ValueError(f"Resize: with keep_ratio, size must be one number for the shorter side, not {size!r}")
        self.__keeps_ratio = keep_ratio

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        require_channels_last(self, x)
        target = self.__glueball_target__
        if self.__keeps_ratio:
            height, width = (side * target.width // min(x.shape[-3:-1]) for side in x.shape[-3:-1])
            target = target._replace(height=height, width=width)
        return target.filled_with(x)


class CropResize(_Resizing):
    """Crops the box whose top left pixel is in column `x` and row `y`, and resizes it if `size` is given."""

    def __init__(
        self, x: int, y: int, width: int, height: int, size: Size | None = None, interpolation: int | None = None
    ) -> None:
        left, top = as_count("CropResize", "x", x), as_count("CropResize", "y", y)
        box = as_count("CropResize", "width", width, 1), as_count("CropResize", "height", height, 1)
        super().__init__(box if size is None else size, 1 if interpolation is None else interpolation)
        self.__edges = top, top + box[1], left, left + box[0]

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        require_channels_last(self, x)
        top, bottom, left, right = self.__edges
        if bottom > x.shape[-3] or right > x.shape[-2]:
            raise ValueError(f"CropResize: the box needs {bottom} rows and {right} columns, but the shape is {x.shape}")
        return self.__glueball_target__.filled_with(x[..., top:bottom, left:right, :])


def _fitted(x: ndarray, height: int, width: int) -> tuple[int, int]:
    """The box, shrunk in proportion if the image is smaller."""
    rows, columns = x.shape[-3:-1]
    if rows * width < columns * height:
        return (rows, max(1, width * rows // height)) if rows < height else (height, width)
    return (max(1, height * columns // width), columns) if columns < width else (height, width)


def _centre(x: ndarray, height: int, width: int) -> ndarray:
    top, left = (x.shape[-3] - height) // 2, (x.shape[-2] - width) // 2
    return x[..., top : top + height, left : left + width, :]


def _placed(x: ndarray, height: int, width: int, down: float, across: float) -> ndarray:
    top, left = int(down * (x.shape[-3] - height + 1)), int(across * (x.shape[-2] - width + 1))
    return x[..., top : top + height, left : left + width, :]


class CenterCrop(_Resizing):
    """Crops the middle. From a smaller image it crops the largest box of that aspect ratio, and enlarges it."""

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        require_channels_last(self, x)
        target = self.__glueball_target__
        return target.filled_with(_centre(x, *_fitted(x, target.height, target.width)))


class RandomCrop(_Resizing):
    """`CenterCrop` at a random place, after padding with `pad_value`.

    `pad` is one width for all four sides, or the widths before and after each of (height, width, channels), with or
    without a batch axis in front, in pairs or flat.
    """

    def __init__(self, size: Size, pad: Any = None, pad_value: float = 0, interpolation: int = 1) -> None:
        super().__init__(size, interpolation)
        widths = [as_count("RandomCrop", "pad", n) for n in numpy.ravel(0 if pad is None else pad).tolist()]
        if len(widths) in (1, 2):
            widths = [*(widths * 4)[:4], 0, 0]
        if len(widths) not in (6, 8) or any(widths[:-6]) or any(widths[-2:]):
            raise ValueError(f"RandomCrop: pad must be a number or ((top, bottom), (left, right), (0, 0)), not {pad!r}")
        self.__pad, self.__pad_value = (tuple(widths[-6:-4]), tuple(widths[-4:-2]), (0, 0)), pad_value

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        require_channels_last(self, x)
        if any(map(any, self.__pad)):
            x = padding.pad(x, ((0, 0), *self.__pad)[-x.ndim :], constant_values=self.__pad_value)
        return sized_by_values(_random_crop, x, uniform(size=2, device=x.device), self.__glueball_target__)


def _random_crop(x: ndarray, draws: ndarray, target: Target) -> ndarray:
    down, across = draws.tolist()
    return target.filled_with(_placed(x, *_fitted(x, target.height, target.width), down, across))


class RandomResizedCrop(_Resizing):
    """Crops a random box and resizes it to `size`.

    The box's share of the area is uniform within `scale`, and its width over its height is log-uniform within `ratio`.
    If ten such boxes do not fit, it takes the largest one in the middle that has an allowed ratio.
    """

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: int = 1,
    ) -> None:
        super().__init__(size, interpolation)
        for name, given in (("scale", scale), ("ratio", ratio)):
            if numpy.shape(given) != (2,) or not 0 < given[0] <= given[1] < math.inf:
                raise ValueError(f"RandomResizedCrop: {name} must be (least, most), both above 0, not {given!r}")
        self.__ranges = tuple(map(float, scale)), tuple(map(float, ratio))

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        require_channels_last(self, x)
        return sized_by_values(
            _random_box, x, uniform(size=(_ATTEMPTS, 4), device=x.device), self.__ranges, self.__glueball_target__
        )


def _random_box(x: ndarray, draws: ndarray, ranges: tuple[Sequence[float], Sequence[float]], target: Target) -> ndarray:
    rows, columns = x.shape[-3:-1]
    (least, most), (narrowest, widest) = ranges
    for share, slant, down, across in draws.tolist():
        area = rows * columns * (least + (most - least) * share)
        ratio = narrowest * (widest / narrowest) ** slant
        height, width = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < height <= rows and 0 < width <= columns:
            return target.filled_with(_placed(x, height, width, down, across))
    height, width = min(rows, round(columns / narrowest)), min(columns, round(rows * widest))
    return target.filled_with(_centre(x, max(1, height), max(1, width)))


class RandomFlipLeftRight(Transform):
    """Reverses the columns with probability `p`."""

    p: float

    __glueball_axes_after__ = 1

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = bounded(self, "p", p, 0, 1)

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        require_channels_last(self, x)
        reversing = (..., slice(None, None, -1), *[slice(None)] * self.__glueball_axes_after__)
        return where(happens(self.p, x), x[reversing], x)


class RandomFlipTopBottom(RandomFlipLeftRight):
    """Reverses the rows with probability `p`."""

    __glueball_axes_after__ = 2


class _Rotating(Transform):
    def __init__(self, zoom_in: bool, zoom_out: bool) -> None:
        super().__init__()
        if zoom_in and zoom_out:
            raise ValueError(f"{type(self).__name__}: zoom_in and zoom_out exclude each other; choose one")
        self.__zoom_in, self.__zoom_out = zoom_in, zoom_out

    def __glueball_rotated__(self, x: ndarray, degrees: ndarray) -> ndarray:
        require_image(self, x, "channels, height, width")
        if not is_float(x.dtype):
            raise TypeError(f"{type(self).__name__} takes floating-point images, not {x.dtype}; put it after ToTensor")
        if x.shape[-1] in (1, 3) and x.shape[-3] > 4:
            raise ValueError(
                f"{type(self).__name__} takes (channels, height, width), but shape {x.shape} seems to have its "
                "channels last; put it after ToTensor"
            )
        height, width = x.shape[-2:]
        real = as_real(x)
        cosine, sine = cos(degrees * (math.pi / 180)), sin(degrees * (math.pi / 180))
        if self.__zoom_in or self.__zoom_out:
            growth = abs(cosine) + abs(sine) * max(height / width, width / height)
            cosine, sine = (cosine / growth, sine / growth) if self.__zoom_in else (cosine * growth, sine * growth)
        down = arange(height, dtype=FLOAT64, device=x.device)[:, None] - (height - 1) / 2
        across = arange(width, dtype=FLOAT64, device=x.device) - (width - 1) / 2
        rows = _neighbours(down * cosine + across * sine + (height - 1) / 2, height)
        columns = _neighbours(across * cosine - down * sine + (width - 1) / 2, width)
        corners = [real[..., i, j] * (a * b).astype(real.dtype) for i, a in rows for j, b in columns]
        return as_pixels(sum(corners[1:], corners[0]), x.dtype)


def _neighbours(positions: ndarray, size: int) -> list[tuple[ndarray, ndarray]]:
    """The pixels on both sides of each position, and their weights, which are zero outside the image."""
    pairs = []
    for place in (floor(positions), floor(positions) + 1):
        inside = clip(place, 0, size - 1)
        pairs.append((inside.astype(INT64), (1 - abs(positions - place)) * (inside == place)))
    return pairs


class Rotate(_Rotating):
    """Turns floating-point (channels, height, width) anticlockwise about its middle, filling corners with zeros.

    `zoom_in` enlarges it until there is nothing to fill, and `zoom_out` shrinks it until nothing is cut off.
    """

    def __init__(self, rotation_degrees: float, zoom_in: bool = False, zoom_out: bool = False) -> None:
        super().__init__(zoom_in, zoom_out)
        self.__degrees = bounded(self, "rotation_degrees", rotation_degrees, -math.inf)

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        return self.__glueball_rotated__(x, array(self.__degrees, FLOAT64, x.device))


class RandomRotation(_Rotating):
    """With probability `rotate_with_proba`, `Rotate` by an angle within `angle_limits`, in degrees."""

    def __init__(
        self,
        angle_limits: Sequence[float],
        zoom_in: bool = False,
        zoom_out: bool = False,
        rotate_with_proba: float = 1.0,
    ) -> None:
        super().__init__(zoom_in, zoom_out)
        if numpy.shape(angle_limits) != (2,) or not -math.inf < angle_limits[0] <= angle_limits[1] < math.inf:
            raise ValueError(f"RandomRotation: angle_limits must be (least, most), not {angle_limits!r}")
        self.__limits = float(angle_limits[0]), float(angle_limits[1])
        self.__chance = bounded(self, "rotate_with_proba", rotate_with_proba, 0, 1)

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        return self.__glueball_rotated__(x, uniform(*self.__limits, (), FLOAT64, x.device) * happens(self.__chance, x))
