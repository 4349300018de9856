"""Layers that pool images of any size to a given size."""

from collections.abc import Callable
from typing import ClassVar

from glueball.blocks.block import HybridBlock
from glueball.blocks.settings import Configured
from glueball.nd.ops.nn import adaptive_pooling
from glueball.nd.ops.nn.image_sizes import Sizes, has_channels_last, read_sizes
from glueball.nd.ops.primitives.arguments import also_spelled
from glueball.pyx.array import ndarray


class _AdaptivePool(Configured, HybridBlock):
    __glueball_pool__: ClassVar[Callable[..., ndarray]]
    __glueball_channels_first__: ClassVar[str]
    output_size: Sizes
    data_format: str

    @also_spelled(layout="data_format")
    def __init__(self, output_size: Sizes, data_format: str | None = None) -> None:
        super().__init__()
        name, count = type(self).__name__, len(self.__glueball_channels_first__) - 2
        read_sizes(name, "output_size", output_size, count)
        has_channels_last(name, data_format, count)
        self.output_size, self.data_format = output_size, data_format or self.__glueball_channels_first__

    @also_spelled(input="x")
    def forward(self, x: ndarray) -> ndarray:
        return type(self).__glueball_pool__(x, self.output_size, self.data_format)

    def __glueball_settings__(self) -> str:
        unusual = "" if self.data_format == self.__glueball_channels_first__ else f", data_format={self.data_format}"
        return f"output_size={self.output_size}{unusual}"


class AdaptiveAvgPool1D(_AdaptivePool):
    """The mean of each of `output_size` bins. `data_format` is 'NCW' (the default) or 'NWC'."""

    __glueball_pool__, __glueball_channels_first__ = adaptive_pooling.adaptive_avg_pool1d, "NCW"


class AdaptiveAvgPool2D(_AdaptivePool):
    """The mean of each of `output_size` bins. `data_format` is 'NCHW' (the default) or 'NHWC'."""

    __glueball_pool__, __glueball_channels_first__ = adaptive_pooling.adaptive_avg_pool2d, "NCHW"


class AdaptiveAvgPool3D(_AdaptivePool):
    """The mean of each of `output_size` bins. `data_format` is 'NCDHW' (the default) or 'NDHWC'."""

    __glueball_pool__, __glueball_channels_first__ = adaptive_pooling.adaptive_avg_pool3d, "NCDHW"


class AdaptiveMaxPool1D(_AdaptivePool):
    """The maximum of each of `output_size` bins. `data_format` is 'NCW' (the default) or 'NWC'."""

    __glueball_pool__, __glueball_channels_first__ = adaptive_pooling.adaptive_max_pool1d, "NCW"


class AdaptiveMaxPool2D(_AdaptivePool):
    """The maximum of each of `output_size` bins. `data_format` is 'NCHW' (the default) or 'NHWC'."""

    __glueball_pool__, __glueball_channels_first__ = adaptive_pooling.adaptive_max_pool2d, "NCHW"


class AdaptiveMaxPool3D(_AdaptivePool):
    """The maximum of each of `output_size` bins. `data_format` is 'NCDHW' (the default) or 'NDHWC'."""

    __glueball_pool__, __glueball_channels_first__ = adaptive_pooling.adaptive_max_pool3d, "NCDHW"
