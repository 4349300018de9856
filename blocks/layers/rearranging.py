"""Layers that move or repeat pixels."""

from glueball.backends.shapes import Ints, as_ints, per_axis
from glueball.blocks.block import HybridBlock
from glueball.blocks.settings import Configured
from glueball.nd.core.asarray import as_array
from glueball.nd.ops.npx.batches import pad, pixel_shuffle
from glueball.nd.ops.primitives.checks import require_image
from glueball.pyx.array import ndarray


class ReflectionPad2D(Configured, HybridBlock):
    """Gives (batch, channels, height, width) margins that mirror the image about its edges.

    `padding` is one width for all four, or eight as in `npx.pad`: `(0, 0, 0, 0, top, bottom, left, right)`.
    """

    def __init__(self, padding: Ints = 0) -> None:
        super().__init__()
        widths = as_ints("ReflectionPad2D", "padding", padding)
        self.__widths = (0,) * 4 + widths * 4 if len(widths) == 1 else widths
        if len(self.__widths) != 8 or any(self.__widths[:4]) or min(self.__widths) < 0:
            raise ValueError(
                "ReflectionPad2D: padding must be one width or (0, 0, 0, 0, top, bottom, left, right), none of them "
                f"negative, not {padding!r}"
            )

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        require_image("pad", x, 2, channels_last=False)
        return pad(x, "reflect", self.__widths)

    def __glueball_settings__(self) -> str:
        return str(self.__widths)


class _PixelShuffle(Configured, HybridBlock):
    __glueball_spatial_axes__: int

    def __init__(self, factor: Ints) -> None:
        super().__init__()
        self.__factors = per_axis(type(self).__name__, "factor", factor, self.__glueball_spatial_axes__, 1)

    def forward(self, x: ndarray) -> ndarray:
        return pixel_shuffle(x, self.__factors)

    def __glueball_settings__(self) -> str:
        return str(self.__factors)


class PixelShuffle1D(_PixelShuffle):
    """Upsamples (batch, channels * f, width) to (batch, channels, width * f), where f is `factor`."""

    __glueball_spatial_axes__ = 1


class PixelShuffle2D(_PixelShuffle):
    """Upsamples (batch, channels * f1 * f2, height, width) to (batch, channels, height * f1, width * f2).

    `factor` is (f1, f2), or one integer for both.
    """

    __glueball_spatial_axes__ = 2


class PixelShuffle3D(_PixelShuffle):
    """Like `PixelShuffle2D`, for (batch, channels, depth, height, width) and three factors."""

    __glueball_spatial_axes__ = 3
