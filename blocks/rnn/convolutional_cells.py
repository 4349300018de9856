"""Cells for sequences of signals, images and volumes, which convolve where the others multiply."""

from glueball.backends.shapes import Ints, as_ints, per_axis
from glueball.blocks.block import Block
from glueball.blocks.layers.basic import checked_count
from glueball.blocks.rnn.gated_cells import WeightedCell
from glueball.blocks.rnn.states import Init
from glueball.nd.ops.nn.convolution import convolution
from glueball.nd.ops.primitives.checks import is_channels_last
from glueball.pyx.array import ndarray


class _ConvolutionalCell(WeightedCell):
    __glueball_space__: str

    def __init__(
        self,
        input_shape: Ints,
        hidden_channels: int,
        i2h_kernel: Ints,
        h2h_kernel: Ints,
        i2h_pad: Ints = 0,
        i2h_dilate: Ints = 1,
        h2h_dilate: Ints = 1,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        conv_layout: str | None = None,
        activation: str | Block = "tanh",
    ) -> None:
        name, count = type(self).__name__, len(self.__glueball_space__)
        self.__glueball_layout__ = conv_layout or f"NC{self.__glueball_space__}"
        last, hidden = (
            is_channels_last(name, self.__glueball_layout__, count),
            checked_count(self, "hidden_channels", hidden_channels),
        )
        kernels = per_axis(name, "i2h_kernel", i2h_kernel, count, 1), per_axis(name, "h2h_kernel", h2h_kernel, count, 1)
        if not all(length % 2 for length in kernels[1]):
            raise ValueError(f"{name}: h2h_kernel must be odd, so that the state keeps its size, not {h2h_kernel}")
        self.__dilations = (
            per_axis(name, "i2h_dilate", i2h_dilate, count, 1),
            per_axis(name, "h2h_dilate", h2h_dilate, count, 1),
        )
        spans = [
            [d * (k - 1) for d, k in zip(*pair, strict=True)] for pair in zip(self.__dilations, kernels, strict=True)
        ]
        self.__paddings = per_axis(name, "i2h_pad", i2h_pad, count, 0), tuple(span // 2 for span in spans[1])

        self.__input_shape = shape = as_ints(name, "input_shape", input_shape)
        if len(shape) != count + 1 or min(shape) < 1:
            raise ValueError(
                f"{name}: input_shape must give the lengths of {self.__glueball_layout__[1:]}, not {input_shape}"
            )
        channels, *space = (shape[-1], *shape[:-1]) if last else shape
        space = [n + 2 * pad - span for n, pad, span in zip(space, self.__paddings[0], spans[0], strict=True)]
        if min(space) < 1:
            raise ValueError(f"{name}: i2h_kernel {i2h_kernel} does not fit input_shape {shape}; add i2h_pad")

        def placed(depth: int, *lengths: int) -> tuple[int, ...]:
            return (*lengths, depth) if last else (depth, *lengths)

        rows = self.__glueball_gates__ * hidden
        super().__init__(
            [placed(hidden, *space)] * (2 if self.__glueball_gates__ == 4 else 1),
            ((rows, *placed(channels, *kernels[0])), (rows, *placed(hidden, *kernels[1]))),
            (i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer),
            activation,
        )

    def __glueball_transform__(self, x: ndarray, weight: ndarray, bias: ndarray, side: int) -> ndarray:
        if side == 0 and x.shape[1:] != self.__input_shape:
            raise ValueError(f"input_shape is {self.__input_shape}, but the samples have shape {x.shape[1:]}")
        dilation, padding = self.__dilations[side], self.__paddings[side]
        return convolution(x, weight, bias, dilate=dilation, pad=padding, layout=self.__glueball_layout__)


class Conv1DRNNCell(_ConvolutionalCell):
    """An `RNNCell` of convolutions. `input_shape` is (channels, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_gates__ = "W", 1


class Conv1DLSTMCell(_ConvolutionalCell):
    """An `LSTMCell` of convolutions. `input_shape` is (channels, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_gates__ = "W", 4


class Conv1DGRUCell(_ConvolutionalCell):
    """A `GRUCell` of convolutions. `input_shape` is (channels, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_gates__ = "W", 3


class Conv2DRNNCell(_ConvolutionalCell):
    """An `RNNCell` of convolutions. `input_shape` is (channels, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_gates__ = "HW", 1


class Conv2DLSTMCell(_ConvolutionalCell):
    """An `LSTMCell` of convolutions. `input_shape` is (channels, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_gates__ = "HW", 4


class Conv2DGRUCell(_ConvolutionalCell):
    """A `GRUCell` of convolutions. `input_shape` is (channels, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_gates__ = "HW", 3


class Conv3DRNNCell(_ConvolutionalCell):
    """An `RNNCell` of convolutions. `input_shape` is (channels, depth, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_gates__ = "DHW", 1


class Conv3DLSTMCell(_ConvolutionalCell):
    """An `LSTMCell` of convolutions. `input_shape` is (channels, depth, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_gates__ = "DHW", 4


class Conv3DGRUCell(_ConvolutionalCell):
    """A `GRUCell` of convolutions. `input_shape` is (channels, depth, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_gates__ = "DHW", 3
