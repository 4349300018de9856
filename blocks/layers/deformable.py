"""Convolutions that learn where to look."""

import math

from glueball.backends.shapes import Ints, per_axis
from glueball.blocks.block import HybridBlock
from glueball.blocks.initializer import Initializer
from glueball.blocks.layers.basic import Activation, checked_count, count_or_unknown
from glueball.blocks.parameter import UNKNOWN, Parameter
from glueball.blocks.settings import Configured
from glueball.nd.core.asarray import as_array
from glueball.nd.ops.nn.convolution import convolution
from glueball.nd.ops.nn.deformable import deformable_convolution, modulated_deformable_convolution
from glueball.nd.ops.primitives.checks import require_image
from glueball.nd.ops.primitives.elementwise import sigmoid
from glueball.pyx.array import ndarray


class _Deformable(Configured, HybridBlock):
    __glueball_numbers_a_tap__: int

    def __init__(
        self,
        channels: int,
        kernel_size: Ints = (1, 1),
        strides: Ints = (1, 1),
        padding: Ints = (0, 0),
        dilation: Ints = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Initializer | str | None = None,
        bias_initializer: Initializer | str | None = "zeros",
        offset_weight_initializer: Initializer | str | None = "zeros",
        offset_bias_initializer: Initializer | str | None = "zeros",
        offset_use_bias: bool = True,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if layout != "NCHW":
            raise ValueError(f"{name}: the layout must be 'NCHW', not {layout!r}")
        self.__window = per_axis(name, "kernel_size", kernel_size, 2, 1)
        self.__strides = per_axis(name, "strides", strides, 2, 1)
        self.__dilation = per_axis(name, "dilation", dilation, 2, 1)
        self.__padding = per_axis(name, "padding", padding, 2, 0)
        self.__channels = checked_count(self, "channels", channels)
        self.__groups = checked_count(self, "groups", groups)
        self.__deformable_groups = checked_count(self, "num_deformable_group", num_deformable_group)
        self.__taps = self.__deformable_groups * math.prod(self.__window)
        inputs = count_or_unknown(self, "in_channels", in_channels)
        offsets = self.__glueball_numbers_a_tap__ * self.__taps
        self.offset_weight = self.__weight("offset", offsets, inputs, offset_weight_initializer)
        self.offset_bias = (
            Parameter("offset_bias", shape=offsets, init=offset_bias_initializer) if offset_use_bias else None
        )
        self.deformable_conv_weight = self.__weight("deformable_conv", channels, inputs, weight_initializer)
        self.deformable_conv_bias = (
            Parameter("deformable_conv_bias", shape=channels, init=bias_initializer) if use_bias else None
        )
        self.act = None if activation is None else Activation(activation)

    def __in_a_group(self, role: str, channels: int) -> int:
        if channels != UNKNOWN and channels % self.__groups:
            raise ValueError(
                f"{type(self).__name__}: {channels} {role} channels do not divide into {self.__groups} groups"
            )
        return UNKNOWN if channels == UNKNOWN else channels // self.__groups

    def __weight(self, role: str, outputs: int, inputs: int, init: Initializer | str | None) -> Parameter:
        self.__in_a_group(role, outputs)
        shape = (outputs, self.__in_a_group("input", inputs), *self.__window)
        return Parameter(f"{role}_weight", shape=shape, init=init, allow_deferred_init=True)

    def infer_shape(self, x: ndarray) -> None:
        x = as_array(x)
        require_image("deformable_convolution", x, 2, channels_last=False)
        rest = (self.__in_a_group("input", x.shape[1]), *self.__window)
        self.offset_weight.shape = (self.__glueball_numbers_a_tap__ * self.__taps, *rest)
        self.deformable_conv_weight.shape = (self.__channels, *rest)

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        offset_bias, bias = (
            None if p is None else p.data(x.device) for p in (self.offset_bias, self.deformable_conv_bias)
        )
        settings = self.__window, self.__strides, self.__dilation, self.__padding, None, self.__groups
        learned = convolution(x, self.offset_weight.data(x.device), offset_bias, *settings)
        rest = self.deformable_conv_weight.data(x.device), bias, *settings, self.__deformable_groups
        if self.__glueball_numbers_a_tap__ == 2:
            y = deformable_convolution(x, learned, *rest)
        else:
            offset, mask = learned[:, : 2 * self.__taps], 2 * sigmoid(learned[:, 2 * self.__taps :])
            y = modulated_deformable_convolution(x, offset, mask, *rest)
        return y if self.act is None else self.act(y)

    def __glueball_settings__(self) -> str:
        return f"{self.__channels}, kernel_size={self.__window}, strides={self.__strides}, padding={self.__padding}"


class DeformableConvolution(_Deformable):
    """A `Conv2D` whose taps are moved by offsets, which a second convolution computes from the same input.

    Each of `num_deformable_group` groups of input channels has its own offsets. They start at zero.
    """

    __glueball_numbers_a_tap__ = 2


class ModulatedDeformableConvolution(_Deformable):
    """A `DeformableConvolution` that also computes a factor between 0 and 2 for each tap, which starts at 1."""

    __glueball_numbers_a_tap__ = 3
