"""Pooling layers. The public classes differ only in their defaults and, as in Gluon, their order of arguments."""

from glueball.backends.shapes import Ints, per_axis
from glueball.blocks.block import HybridBlock
from glueball.blocks.settings import Configured, checked_flag
from glueball.nd.ops.nn.pooling import pooling
from glueball.nd.ops.primitives.checks import is_channels_last
from glueball.pyx.array import ndarray


class _Pool(Configured, HybridBlock):
    __glueball_spatial_axes__: int
    __glueball_pool_type__: str

    def __init__(self, layout: str) -> None:
        super().__init__()
        is_channels_last(type(self).__name__, layout, self.__glueball_spatial_axes__)
        self.__glueball_layout__ = layout


class _WindowPool(_Pool):
    def __init__(
        self,
        pool_size: Ints,
        strides: Ints | None,
        padding: Ints,
        layout: str,
        ceil_mode: bool,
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


class _GlobalPool(_Pool):
    def forward(self, x: ndarray) -> ndarray:
        return pooling(x, pool_type=self.__glueball_pool_type__, global_pool=True, layout=self.__glueball_layout__)


class MaxPool1D(_WindowPool):
    """The largest value in each window of (batch, channels, width). `strides` defaults to `pool_size`.

    With `ceil_mode`, a last window that overhangs is kept.
    """

    __glueball_spatial_axes__, __glueball_pool_type__ = 1, "max"

    def __init__(
        self,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Ints = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode)


class MaxPool2D(_WindowPool):
    """The largest value in each window of (batch, channels, height, width). `strides` defaults to `pool_size`.

    With `ceil_mode`, a last window that overhangs is kept.
    """

    __glueball_spatial_axes__, __glueball_pool_type__ = 2, "max"

    def __init__(
        self,
        pool_size: Ints = (2, 2),
        strides: Ints | None = None,
        padding: Ints = 0,
        layout: str = "NCHW",
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode)


class MaxPool3D(_WindowPool):
    """The largest value in each window of (batch, channels, depth, height, width). `strides` defaults to `pool_size`.

    With `ceil_mode`, a last window that overhangs is kept.
    """

    __glueball_spatial_axes__, __glueball_pool_type__ = 3, "max"

    def __init__(
        self,
        pool_size: Ints = (2, 2, 2),
        strides: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode)


class AvgPool1D(_WindowPool):
    """The mean of each window of (batch, channels, width). `strides` defaults to `pool_size`.

    With `ceil_mode`, a last window that overhangs is kept. Padding counts as zeros if `count_include_pad`.
    """

    __glueball_spatial_axes__, __glueball_pool_type__ = 1, "avg"

    def __init__(
        self,
        pool_size: Ints = 2,
        strides: Ints | None = None,
        padding: Ints = 0,
        layout: str = "NCW",
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode, count_include_pad)


class AvgPool2D(_WindowPool):
    """The mean of each window of (batch, channels, height, width). `strides` defaults to `pool_size`.

    With `ceil_mode`, a last window that overhangs is kept. Padding counts as zeros if `count_include_pad`.
    """

    __glueball_spatial_axes__, __glueball_pool_type__ = 2, "avg"

    def __init__(
        self,
        pool_size: Ints = (2, 2),
        strides: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        layout: str = "NCHW",
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode, count_include_pad)


class AvgPool3D(_WindowPool):
    """The mean of each window of (batch, channels, depth, height, width). `strides` defaults to `pool_size`.

    With `ceil_mode`, a last window that overhangs is kept. Padding counts as zeros if `count_include_pad`.
    """

    __glueball_spatial_axes__, __glueball_pool_type__ = 3, "avg"

    def __init__(
        self,
        pool_size: Ints = (2, 2, 2),
        strides: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        layout: str = "NCDHW",
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode, count_include_pad)


class GlobalMaxPool1D(_GlobalPool):
    """The largest value in each channel: (batch, channels, width) gives (batch, channels, 1)."""

    __glueball_spatial_axes__, __glueball_pool_type__ = 1, "max"

    def __init__(self, layout: str = "NCW") -> None:
        super().__init__(layout)


class GlobalMaxPool2D(_GlobalPool):
    """The largest value in each channel: (batch, channels, height, width) gives (batch, channels, 1, 1)."""

    __glueball_spatial_axes__, __glueball_pool_type__ = 2, "max"

    def __init__(self, layout: str = "NCHW") -> None:
        super().__init__(layout)


class GlobalMaxPool3D(_GlobalPool):
    """The largest value in each channel: (batch, channels, depth, height, width) gives (batch, channels, 1, 1, 1)."""

    __glueball_spatial_axes__, __glueball_pool_type__ = 3, "max"

    def __init__(self, layout: str = "NCDHW") -> None:
        super().__init__(layout)


class GlobalAvgPool1D(_GlobalPool):
    """The mean of each channel: (batch, channels, width) gives (batch, channels, 1)."""

    __glueball_spatial_axes__, __glueball_pool_type__ = 1, "avg"

    def __init__(self, layout: str = "NCW") -> None:
        super().__init__(layout)


class GlobalAvgPool2D(_GlobalPool):
    """The mean of each channel: (batch, channels, height, width) gives (batch, channels, 1, 1)."""

    __glueball_spatial_axes__, __glueball_pool_type__ = 2, "avg"

    def __init__(self, layout: str = "NCHW") -> None:
        super().__init__(layout)


class GlobalAvgPool3D(_GlobalPool):
    """The mean of each channel: (batch, channels, depth, height, width) gives (batch, channels, 1, 1, 1)."""

    __glueball_spatial_axes__, __glueball_pool_type__ = 3, "avg"

    def __init__(self, layout: str = "NCDHW") -> None:
        super().__init__(layout)
