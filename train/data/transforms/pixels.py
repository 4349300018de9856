"""Transforms of an image's dtype, range and colours."""

from collections.abc import Callable, Sequence

import numpy
from numpy.typing import DTypeLike

from glueball.backends.dtypes import FLOAT32, as_dtype, is_float
from glueball.nd.core.asarray import array
from glueball.nd.core.modes import sized_by_values
from glueball.nd.exports import export_own
from glueball.nd.ops.primitives.elementwise import clip, minimum, where
from glueball.nd.ops.random.continuous import normal, uniform
from glueball.pyx.array import ndarray
from glueball.train.data.transforms.base import (
    Transform,
    as_pixels,
    as_real,
    bounded,
    happens,
    require_image,
    seems_channels_first,
)

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
# The principal components of ImageNet's pixels, one a column, and their standard deviations.
_COMPONENTS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))
_DEVIATIONS = (55.46, 4.794, 1.148)


def _white(x: ndarray) -> int:
    if x.dtype.kind == "b":
        return 1
    return 65535 if x.dtype == numpy.uint16 else 255


class Cast(Transform):
    """Converts to `dtype`."""

    def __init__(self, dtype: DTypeLike = "float32") -> None:
        super().__init__()
        self.__dtype = as_dtype(dtype)

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        return x.astype(self.__dtype)


class ToTensor(Transform):
    """Turns (height, width, channels) from 0 to 255 into float32 (channels, height, width) from 0 to 1.

    White is 65535 in uint16, and True in a mask of bools.
    """

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        require_image(self, x)
        if seems_channels_first(x):
            raise ValueError(f"ToTensor: shape {x.shape} seems to have its channels first already; apply it only once")
        return x.transpose((2, 0, 1) if x.ndim == 3 else (0, 3, 1, 2)).astype(FLOAT32) / _white(x)


class Normalize(Transform):
    """`(x - mean) / std` for floating-point (channels, height, width). Each is one number, or one for each channel."""

    def __init__(self, mean: float | Sequence[float] = 0.0, std: float | Sequence[float] = 1.0) -> None:
        super().__init__()
        self.__mean, self.__std = (tuple(numpy.asarray(given, float).ravel().tolist()) for given in (mean, std))
        if 0 in self.__std:
            raise ValueError(f"Normalize: std cannot be 0, but is {std}")

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        require_image(self, x, "channels, height, width")
        if not is_float(x.dtype) or not {len(self.__mean), len(self.__std)} <= {1, x.shape[-3]}:
            raise ValueError(
                f"Normalize: {len(self.__mean)} mean(s) and {len(self.__std)} std(s) need a floating-point image with "
                f"as many channels first, not {x.dtype} of shape {x.shape}; put it after ToTensor"
            )
        return (x - _constant(self.__mean, x)[:, None, None]) / _constant(self.__std, x)[:, None, None]


def _constant(values: object, like: ndarray) -> ndarray:
    return array(values, like.dtype, like.device)


def _grey(x: ndarray) -> ndarray:
    return x if x.shape[-1] == 1 else (x * _constant(_LUMA, x)).sum(-1, keepdims=True)


def _blend(x: ndarray, neutral: ndarray | float, spread: float, draw: ndarray) -> ndarray:
    least = max(0.0, 1 - spread)
    factor = least + (1 + spread - least) * draw
    return x * factor + neutral * (1 - factor)


def _brightness(x: ndarray, spread: float, draw: ndarray) -> ndarray:
    return _blend(x, 0.0, spread, draw)


def _contrast(x: ndarray, spread: float, draw: ndarray) -> ndarray:
    return _blend(x, _grey(x).mean((-3, -2), keepdims=True), spread, draw)


def _saturation(x: ndarray, spread: float, draw: ndarray) -> ndarray:
    return _blend(x, _grey(x), spread, draw)


def _hue(x: ndarray, spread: float, draw: ndarray) -> ndarray:
    """Turns each pixel round the colour hexagon, so its largest and smallest values stay."""
    if x.shape[-1] == 1:
        return x
    red, green, blue = x[..., 0:1], x[..., 1:2], x[..., 2:3]
    largest = x.max(-1, keepdims=True)
    chroma = largest - x.min(-1, keepdims=True)
    along = where(
        largest == red, green - blue, where(largest == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    sixths = along / where(chroma == 0, 1, chroma) + 6 * spread * (2 * draw - 1)
    place = (sixths + _constant((5, 3, 1), x)) % 6
    return largest - chroma * clip(minimum(place, 4 - place), 0, 1)


_Adjustment = tuple[Callable[[ndarray, float, ndarray], ndarray], float]


def _adjusted(x: ndarray, adjustment: _Adjustment, draw: ndarray) -> ndarray:
    function, spread = adjustment
    return as_pixels(function(as_real(x), spread, draw), x.dtype)


def _in_drawn_order(x: ndarray, draws: ndarray, adjustments: tuple[_Adjustment, ...]) -> ndarray:
    for position in numpy.argsort(draws[0].tolist()).tolist():
        x = _adjusted(x, adjustments[position], draws[1, position, ...])
    return x


def _require_colours(owner: Transform, x: ndarray, counts: tuple[int, ...] = (1, 3)) -> None:
    require_image(owner, x)
    if x.shape[-1] not in counts:
        raise ValueError(
            f"{type(owner).__name__} takes an image with {' or '.join(map(str, counts))} channels last, not shape "
            f"{x.shape}; it belongs before ToTensor"
        )


class RandomColorJitter(Transform):
    """`RandomBrightness`, `RandomContrast`, `RandomSaturation` and `RandomHue`, in a random order."""

    def __init__(self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0) -> None:
        super().__init__()
        given = {_brightness: brightness, _contrast: contrast, _saturation: saturation, _hue: hue}
        spreads = {function: bounded(self, function.__name__[1:], value) for function, value in given.items()}
        self.__adjustments = tuple((function, spread) for function, spread in spreads.items() if spread)

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        _require_colours(self, x)
        if not self.__adjustments:
            return x
        draws = uniform(size=(2, len(self.__adjustments)), device=x.device)
        if len(self.__adjustments) == 1:
            return _adjusted(x, self.__adjustments[0], draws[1, 0, ...])
        return sized_by_values(_in_drawn_order, x, draws, self.__adjustments)


class RandomBrightness(RandomColorJitter):
    """Multiplies by a factor from `max(0, 1 - brightness)` to `1 + brightness`."""

    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)


class RandomContrast(RandomColorJitter):
    """Scales the distance from the image's mean grey by a factor from `max(0, 1 - contrast)` to `1 + contrast`."""

    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)


class RandomSaturation(RandomColorJitter):
    """Scales each pixel's distance from its grey by a factor from `max(0, 1 - saturation)` to `1 + saturation`."""

    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)


class RandomHue(RandomColorJitter):
    """Turns the hue by up to `hue` whole turns, either way."""

    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)


class RandomLighting(Transform):
    """AlexNet's noise for values from 0 to 255: adds one colour, along ImageNet's principal components.

    `alpha` is the standard deviation of each component's multiple.
    """

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.__alpha = bounded(self, "alpha", alpha)

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        _require_colours(self, x, (3,))
        real = as_real(x)
        amounts = normal(0, self.__alpha, 3, device=x.device) * _constant(_DEVIATIONS, real) * (_white(x) / 255)
        return as_pixels(real + (_constant(_COMPONENTS, real) * amounts).sum(-1), x.dtype)


class RandomGray(Transform):
    """With probability `p`, gives every channel the pixel's grey. The result is always floats from 0 to 255."""

    p: float

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = bounded(self, "p", p, 0, 1)

    def __glueball_transform__(self, x: ndarray) -> ndarray:
        _require_colours(self, x)
        real = as_real(x) if _white(x) == 255 else as_real(x) * (255 / _white(x))
        return where(happens(self.p, x), _grey(real), real)


export_own(globals())
