"""Convolution layers and their transposes. The public classes differ only in their defaults."""

from typing import Any, NamedTuple

from glueball.backends.shapes import Ints, Shape, per_axis
from glueball.blocks.initializer import Described, Initializer
from glueball.blocks.layers.basic import Affine, checked_count, count_or_unknown
from glueball.blocks.layers.layouts import CHANNELS_FIRST, for_layout
from glueball.blocks.parameter import UNKNOWN, Parameter
from glueball.blocks.replicas import Devices
from glueball.nd.core.asarray import as_array
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.exports import export_own
from glueball.nd.ops.nn.convolution import checked_output_padding, convolution, deconvolution
from glueball.nd.ops.primitives.checks import is_channels_last, require_image
from glueball.pyx.array import ndarray


def _refuse_pytorchs_order(name: str, args: tuple[Any, ...]) -> None:
    """(inputs, outputs, kernel) reads as (outputs, kernel, stride), which runs on any image that is large enough.

    A true kernel is seldom large, even and far wider than its stride all at once.
    """
    match args:
        case [int(first), int(second), int(third), *_] if 0 < third <= 7:
            if second >= 16 and second % 2 == 0 and second > 4 * third:
                raise ValueError(
                    f"{name}: the arguments are (channels, kernel_size, strides), so the kernel would be {second} "
                    f"wide; write {name}({second}, {third}, in_channels={first}), or pass kernel_size by name"
                )


class _Geometry(NamedTuple):
    strides: Shape
    dilation: Shape
    padding: Shape
    groups: int
    layout: str
    output_padding: Shape = ()


class _ChannelsLastWeight(Parameter):
    """Its initializer could not tell the window from the channels by the shape alone."""

    @accepts_ctx
    def initialize(
        self,
        init: Initializer | str | None = None,
        device: Devices = None,
        default_init: Initializer | str | None = None,
        force_reinit: bool = False,
    ) -> None:
        chosen = Described(init or self.init or default_init or "uniform", channels="last")
        super().initialize(chosen, device, None, force_reinit)


class _Convolution(Affine):
    __glueball_spatial_axes__: int
    __glueball_is_transposed__ = False

    def __init__(
        self,
        channels: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        layout: str = CHANNELS_FIRST,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Initializer | str | None = None,
        bias_initializer: Initializer | str | None = "zeros",
        in_channels: int = 0,
    ) -> None:
        name, count = type(self).__name__, self.__glueball_spatial_axes__
        self.__window = per_axis(name, "kernel_size", kernel_size, count, 1)
        self.__glueball_geometry__ = _Geometry(
            per_axis(name, "strides", strides, count, 1),
            per_axis(name, "dilation", dilation, count, 1),
            per_axis(name, "padding", padding, count, 0),
            checked_count(self, "groups", groups),
            layout,
        )
        self.__channels_last = is_channels_last(name, layout, count)
        self.__channels = checked_count(self, "channels", channels)
        shape = self.__weight_shape(count_or_unknown(self, "in_channels", in_channels))
        kind = _ChannelsLastWeight if self.__channels_last else Parameter
        weight = kind("weight", shape=shape, init=weight_initializer, allow_deferred_init=True)
        super().__init__(weight, self.__channels, use_bias, bias_initializer, activation)

    def __weight_shape(self, in_channels: int) -> Shape:
        groups = self.__glueball_geometry__.groups
        for role, count in (("output", self.__channels), ("input", in_channels)):
            if count != UNKNOWN and count % groups:
                raise ValueError(f"{count} {role} channels of a convolution do not divide into {groups} groups")
        whole, grouped = self.__channels, in_channels  # the weight has all of the first, and one group of the second
        if self.__glueball_is_transposed__:
            whole, grouped = grouped, whole
        part = UNKNOWN if grouped == UNKNOWN else grouped // groups
        return (whole, *self.__window, part) if self.__channels_last else (whole, part, *self.__window)

    def infer_shape(self, x: ndarray) -> None:
        x = as_array(x)
        require_image("convolution", x, self.__glueball_spatial_axes__, self.__channels_last)
        self.weight.shape = self.__weight_shape(x.shape[-1 if self.__channels_last else 1])

    def __glueball_transform__(self, x: ndarray, weight: ndarray, bias: ndarray | None) -> ndarray:
        strides, dilation, padding, groups, layout, _ = self.__glueball_geometry__
        return convolution(x, weight, bias, None, strides, dilation, padding, None, groups, layout=layout)

    def __glueball_settings__(self) -> str:
        strides, dilation, padding, groups, layout, output_padding = self.__glueball_geometry__
        settings = {
            "strides": (strides, max(strides) > 1),
            "padding": (padding, any(padding)),
            "output_padding": (output_padding, any(output_padding)),
            "dilation": (dilation, max(dilation) > 1),
            "groups": (groups, groups > 1),
            "layout": (layout, self.__channels_last),
        }
        unusual = "".join(f", {name}={value}" for name, (value, is_unusual) in settings.items() if is_unusual)
        shape = self.weight.shape or ()
        grouped = max(shape[-1 if self.__channels_last else 1] * groups, UNKNOWN)
        inputs = shape[0] if self.__glueball_is_transposed__ else grouped
        return f"{inputs} -> {self.__channels}, kernel_size={self.__window}{unusual}"


class _Transposed(_Convolution):
    __glueball_is_transposed__ = True

    def __init__(
        self,
        channels: int,
        kernel_size: Ints,
        strides: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        layout: str = CHANNELS_FIRST,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Initializer | str | None = None,
        bias_initializer: Initializer | str | None = "zeros",
        in_channels: int = 0,
    ) -> None:
        rest = activation, use_bias, weight_initializer, bias_initializer, in_channels
        super().__init__(channels, kernel_size, strides, padding, dilation, groups, layout, *rest)
        geometry = self.__glueball_geometry__
        extra = checked_output_padding(type(self).__name__, "output_padding", output_padding, geometry.strides)
        self.__glueball_geometry__ = geometry._replace(output_padding=extra)

    def __glueball_transform__(self, x: ndarray, weight: ndarray, bias: ndarray | None) -> ndarray:
        strides, dilation, padding, groups, layout, extra = self.__glueball_geometry__
        return deconvolution(x, weight, bias, None, strides, dilation, padding, extra, num_group=groups, layout=layout)


@for_layout("NCW")
class Conv1D(_Convolution):
    """`Conv2D` for (batch, channels, width), or with `layout='NWC'` for the channels last."""


@for_layout("NCHW", _refuse_pytorchs_order, strides=(1, 1), padding=(0, 0), dilation=(1, 1))
class Conv2D(_Convolution):
    """Convolves (batch, channels, height, width) with `channels` filters, adds a bias and applies `activation`.

    With `layout='NHWC'` the channels come last, in the weight too. If `in_channels` is 0, the first call tells it.
    """


@for_layout("NCDHW", _refuse_pytorchs_order, strides=(1, 1, 1), padding=(0, 0, 0), dilation=(1, 1, 1))
class Conv3D(_Convolution):
    """`Conv2D` for (batch, channels, depth, height, width), or with `layout='NDHWC'` for the channels last."""


@for_layout("NCW")
class Conv1DTranspose(_Transposed):
    """The transpose of `Conv1D`, with the arguments of `Conv2DTranspose`."""


@for_layout("NCHW", _refuse_pytorchs_order, strides=(1, 1), padding=(0, 0), output_padding=(0, 0), dilation=(1, 1))
class Conv2DTranspose(_Transposed):
    """The transpose of `Conv2D`, which upsamples by `strides`; `npx.deconvolution` gives the output's size.

    `output_padding`, which is less than the stride, lengthens the output at its far end.
    """


@for_layout(
    "NCDHW", _refuse_pytorchs_order, strides=(1, 1, 1), padding=(0, 0, 0), output_padding=(0, 0, 0), dilation=(1, 1, 1)
)
class Conv3DTranspose(_Transposed):
    """The transpose of `Conv3D`, with the arguments of `Conv2DTranspose`."""


export_own(globals())
