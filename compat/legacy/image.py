"""`mx.image`: reading, resizing and cutting images of the shape (height, width, channels)."""

import io
import math
import os
from typing import Any

import numpy

from glueball.backends.device import cpu
from glueball.compat.conventions.data import resized_as_in_opencv
from glueball.compat.legacy.bridge import bridged, in_dialect
from glueball.nd.core.asarray import array, as_array
from glueball.nd.ops import padding
from glueball.nd.ops.random import continuous, discrete
from glueball.pyx.array import ndarray
from glueball.train.data.image_decoding import decoded_pixels

Size = tuple[int, int]  # width and height
Box = tuple[int, int, int, int]  # left, top, width and height

_BILINEAR, _BICUBIC, _AREA, _FITTING, _RANDOM = 1, 2, 3, 9, 10
_ATTEMPTS = 10


def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True) -> Any:
    """The uint8 image in a file's bytes; grey if `flag` is 0."""
    content = buf if isinstance(buf, bytes | bytearray) else numpy.asarray(buf, "uint8").tobytes()
    return _image(io.BytesIO(content), "in these bytes", flag, to_rgb)


def imread(filename: str | os.PathLike[str], flag: int = 1, to_rgb: bool = True) -> Any:
    """The uint8 image in a file; grey if `flag` is 0."""
    with open(filename, "rb") as file:
        return _image(file, os.fspath(filename), flag, to_rgb)


def _image(file: Any, name: str, flag: int, to_rgb: bool) -> Any:
    return in_dialect(array(decoded_pixels(file, name, flag)[..., :: 1 if to_rgb else -1], device=cpu()))


def _uniform(low: float, high: float) -> float:
    return float(continuous.uniform(low, high, dtype="float64", device=cpu()))


def _below(count: int) -> int:
    return int(discrete.randint(count, device=cpu()))


def _get_interp_method(interp: int, sizes: tuple[int, ...] = ()) -> int:
    """OpenCV's number. 9 chooses by `sizes`, the old height and width and the new ones, and 10 at random."""
    if interp == _FITTING and sizes:
        changes = {numpy.sign(new - old) for old, new in zip(sizes[:2], sizes[2:], strict=True)}
        if changes == {1}:
            return _BICUBIC
        return _AREA if changes == {-1} else _BILINEAR
    if interp not in (*range(5), _FITTING, _RANDOM):
        raise ValueError(f"interp must be from 0 to 4, or 9 or 10, not {interp!r}")
    if interp == _RANDOM:
        return _below(5)
    return _BICUBIC if interp == _FITTING else interp


@bridged
def imresize(src: ndarray, w: int, h: int, interp: int = 1) -> ndarray:
    """The image with this width and height."""
    return resized_as_in_opencv(as_array(src), h, w, _get_interp_method(interp, (*src.shape[:2], h, w)))


def resize_short(src: Any, size: int, interp: int = 2) -> Any:
    """The image scaled so that its shorter side has this length."""
    height, width = src.shape[:2]
    return imresize(src, size * width // min(height, width), size * height // min(height, width), interp)


def scale_down(src_size: Size, size: Size) -> Size:
    """`size`, shrunk in proportion until it fits within `src_size`."""
    width, height = map(float, size)
    if height > src_size[1]:
        width, height = width * src_size[1] / height, src_size[1]
    if width > src_size[0]:
        width, height = src_size[0], height * src_size[0] / width
    return int(width), int(height)


def fixed_crop(src: Any, x0: int, y0: int, w: int, h: int, size: Size | None = None, interp: int = 2) -> Any:
    """A part of the image, resized to `size` if that is given."""
    part = src[y0 : y0 + h, x0 : x0 + w]
    return part if size is None else imresize(part, *size, interp)


def _cropped(src: Any, box: Box, size: Size, interp: int) -> tuple[Any, Box]:
    return fixed_crop(src, *box, size, interp), box


def _somewhere(src: Any, width: int, height: int) -> Box:
    return _below(src.shape[1] - width + 1), _below(src.shape[0] - height + 1), width, height


def center_crop(src: Any, size: Size, interp: int = 2) -> tuple[Any, Box]:
    """The middle of the image in this size, and where it was."""
    width, height = scale_down(src.shape[1::-1], size)
    return _cropped(src, ((src.shape[1] - width) // 2, (src.shape[0] - height) // 2, width, height), size, interp)


def random_crop(src: Any, size: Size, interp: int = 2) -> tuple[Any, Box]:
    """A random part of the image in this size, and where it was."""
    return _cropped(src, _somewhere(src, *scale_down(src.shape[1::-1], size)), size, interp)


def random_size_crop(src: Any, size: Size, area: Any, ratio: tuple[float, float], interp: int = 2) -> tuple[Any, Box]:
    """A part with a random share of the area and a random ratio of its sides, resized, and where it was."""
    least, most = area if isinstance(area, tuple | list) else (area, 1)
    for _ in range(_ATTEMPTS):
        pixels = _uniform(least, most) * src.shape[0] * src.shape[1]
        aspect = math.exp(_uniform(*map(math.log, ratio)))
        width, height = round((pixels * aspect) ** 0.5), round((pixels / aspect) ** 0.5)
        if 0 < width <= src.shape[1] and 0 < height <= src.shape[0]:
            return _cropped(src, _somewhere(src, width, height), size, interp)
    return center_crop(src, size, interp)


@bridged
def color_normalize(src: ndarray, mean: Any, std: Any = None) -> ndarray:
    """`(src - mean) / std`, without either if it is None."""
    centred = src if mean is None else src - as_array(mean, src.dtype, src.device)
    return centred if std is None else centred / as_array(std, src.dtype, src.device)


@bridged
def copyMakeBorder(
    src: ndarray, top: int, bot: int, left: int, right: int, type: int = 0, value: float = 0, values: Any = None
) -> ndarray:
    """The image with a border of OpenCV's type: `value` or a colour in `values`, the edge, its mirror image, the far
    side, or the mirror image without the edge.
    """
    modes: Any = ("constant", "edge", "symmetric", "wrap", "reflect")
    if type not in range(len(modes)):
        raise ValueError(f"copyMakeBorder: type must be from 0 to 4, not {type!r}")
    padded = padding.pad(src, ((top, bot), (left, right), (0, 0)), modes[type])
    if type == 0:
        padded[...] = value if values is None else values
        padded[top : top + src.shape[0], left : left + src.shape[1]] = src
    return padded
