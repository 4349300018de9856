"""Pooling layers. The public classes differ only in their defaults and, as in Gluon, their order of arguments."""

from glueball.backends.shapes import Ints, per_axis
from glueball.blocks.block import HybridBlock
from glueball.blocks.layers.layouts import CHANNELS_FIRST, for_layout
from glueball.blocks.settings import Configured, checked_flag
from glueball.nd.exports import export_own
from glueball.nd.ops.nn.pooling import pooling
from glueball.nd.ops.primitives.checks import is_channels_last
from glueball.pyx.array import ndarray


class _Pool(Configured, HybridBlock):
    """Pools whole images, unless it is a `_WindowPool`."""

    __glueball_spatial_axes__: int
    __glueball_pool_type__: str

    def __init__(self, layout: str = CHANNELS_FIRST) -> None:
        super().__init__()
        is_channels_last(type(self).__name__, layout, self.__glueball_spatial_axes__)
        self.__glueball_layout__ = layout

    def forward(self, x: ndarray) -> ndarray:
        return pooling(x, pool_type=self.__glueball_pool_type__, global_pool=True, layout=self.__glueball_layout__)


class _WindowPool(_Pool):
    def __init__(
        self,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        layout: str = CHANNELS_FIRST,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(layout)
        name, count = type(self).__name__, self.__glueball_spatial_axes__
        self.__window = per_axis(name, "pool_size", pool_size, count, 1)
        self.__strides = self.__window if strides is None else per_axis(name, "strides", strides, count, 1)
        self.__padding = per_axis(name, "padding", padding, count, 0)
        self.__convention = "full" if checked_flag(self, "ceil_mode", ceil_mode) else "valid"
        self.__counts_padding = checked_flag(self, "count_include_pad", count_include_pad)

    def forward(self, x: ndarray) -> ndarray:
        settings = self.__window, self.__strides, self.__padding, self.__glueball_pool_type__, self.__convention
        return pooling(x, *settings, count_include_pad=self.__counts_padding, layout=self.__glueball_layout__)

    def __glueball_settings__(self) -> str:
        return f"pool_size={self.__window}, strides={self.__strides}, padding={self.__padding}"


class _MaxPool(_WindowPool):
    __glueball_pool_type__ = "max"

    def __init__(
        self,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Ints = 0,
        layout: str = CHANNELS_FIRST,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout)


class _AvgPool(_WindowPool):
    __glueball_pool_type__ = "avg"


class _GlobalMaxPool(_Pool):
    __glueball_pool_type__ = "max"


class _GlobalAvgPool(_Pool):
    __glueball_pool_type__ = "avg"


@for_layout("NCW")
class MaxPool1D(_MaxPool):
    """`MaxPool2D` for (batch, channels, width)."""


@for_layout("NCHW", pool_size=(2, 2))
class MaxPool2D(_MaxPool):
    """The largest value in each window of (batch, channels, height, width). `strides` defaults to `pool_size`.

    With `ceil_mode`, a last window that overhangs is kept.
    """


@for_layout("NCDHW")
class MaxPool3D(_MaxPool):
    """`MaxPool2D` for (batch, channels, depth, height, width)."""

    def __init__(
        self,
        pool_size: Ints = (2, 2, 2),
        strides: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode)


@for_layout("NCW")
class AvgPool1D(_AvgPool):
    """`AvgPool2D` for (batch, channels, width)."""

    def __init__(
        self,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Ints = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout, count_include_pad)


@for_layout("NCHW", pool_size=(2, 2))
class AvgPool2D(_AvgPool):
    """The mean of each window of (batch, channels, height, width). `strides` defaults to `pool_size`.

    With `ceil_mode`, a last window that overhangs is kept. Padding counts as zeros if `count_include_pad`.
    """


@for_layout("NCDHW", pool_size=(2, 2, 2))
class AvgPool3D(_AvgPool):
    """`AvgPool2D` for (batch, channels, depth, height, width)."""


@for_layout("NCW")
class GlobalMaxPool1D(_GlobalMaxPool):
    """The largest value in each channel: (batch, channels, width) gives (batch, channels, 1)."""


@for_layout("NCHW")
class GlobalMaxPool2D(_GlobalMaxPool):
    """The largest value in each channel: (batch, channels, height, width) gives (batch, channels, 1, 1)."""


@for_layout("NCDHW")
class GlobalMaxPool3D(_GlobalMaxPool):
    """The largest value in each channel: (batch, channels, depth, height, width) gives (batch, channels, 1, 1, 1)."""


@for_layout("NCW")
class GlobalAvgPool1D(_GlobalAvgPool):
    """The mean of each channel: (batch, channels, width) gives (batch, channels, 1)."""


@for_layout("NCHW")
class GlobalAvgPool2D(_GlobalAvgPool):
    """The mean of each channel: (batch, channels, height, width) gives (batch, channels, 1, 1)."""


@for_layout("NCDHW")
class GlobalAvgPool3D(_GlobalAvgPool):
    """The mean of each channel: (batch, channels, depth, height, width) gives (batch, channels, 1, 1, 1)."""


export_own(globals())
