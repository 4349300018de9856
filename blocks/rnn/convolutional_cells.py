"""Cells for sequences of signals, images and volumes, which convolve where the others multiply."""

from glueball.backends.lowering.cells import CELLS
from glueball.backends.shapes import Ints, Shape, as_ints, per_axis
from glueball.blocks.block import Block
from glueball.blocks.layers.basic import checked_count
from glueball.blocks.rnn.gated_cells import WeightedCell
from glueball.blocks.rnn.states import Init
from glueball.nd.exports import export_own
from glueball.nd.ops.nn.convolution import convolution, convolved_sizes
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
        self.__glueball_layout__ = layout = conv_layout or f"NC{self.__glueball_space__}"
        channels_last = is_channels_last(name, layout, count)
        hidden = checked_count(self, "hidden_channels", hidden_channels)
        i2h_window = per_axis(name, "i2h_kernel", i2h_kernel, count, 1)
        h2h_window = per_axis(name, "h2h_kernel", h2h_kernel, count, 1)
        if not all(size % 2 for size in h2h_window):
            raise ValueError(f"{name}: h2h_kernel must be odd, so that the state keeps its size, not {h2h_kernel}")
        i2h_dilate = per_axis(name, "i2h_dilate", i2h_dilate, count, 1)
        h2h_dilate = per_axis(name, "h2h_dilate", h2h_dilate, count, 1)
        i2h_pad = per_axis(name, "i2h_pad", i2h_pad, count, 0)
        h2h_pad = tuple(gap * (size // 2) for gap, size in zip(h2h_dilate, h2h_window, strict=True))
        self.__dilations, self.__paddings = (i2h_dilate, h2h_dilate), (i2h_pad, h2h_pad)

        self.__input_shape = shape = as_ints(name, "input_shape", input_shape)
        if len(shape) != count + 1 or min(shape) < 1:
            raise ValueError(f"{name}: input_shape must give the sizes of {layout[1:]}, not {input_shape}")
        channels, space = (shape[-1], shape[:-1]) if channels_last else (shape[0], shape[1:])
        space = convolved_sizes(space, i2h_window, (1,) * count, i2h_pad, i2h_dilate)
        if min(space) < 1:
            raise ValueError(f"{name}: i2h_kernel {i2h_kernel} does not fit input_shape {shape}; add i2h_pad")

        def placed(depth: int, sizes: Shape) -> Shape:
            return (*sizes, depth) if channels_last else (depth, *sizes)

        cell = CELLS[self.__glueball_mode__]
        rows = cell.gates * hidden
        weights = (rows, *placed(channels, i2h_window)), (rows, *placed(hidden, h2h_window))
        inits = (i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__([placed(hidden, space)] * cell.states, weights, inits, activation)

    def __glueball_transform__(self, x: ndarray, weight: ndarray, bias: ndarray, side: int) -> ndarray:
        if side == 0 and x.shape[1:] != self.__input_shape:
            raise ValueError(f"input_shape is {self.__input_shape}, but the samples have shape {x.shape[1:]}")
        dilation, padding = self.__dilations[side], self.__paddings[side]
        return convolution(x, weight, bias, dilate=dilation, pad=padding, layout=self.__glueball_layout__)


class Conv1DRNNCell(_ConvolutionalCell):
    """An `RNNCell` of convolutions. `input_shape` is (channels, width), or follows `conv_layout`."""

    __glueball_space__ = "W"


class Conv1DLSTMCell(_ConvolutionalCell):
    """An `LSTMCell` of convolutions. `input_shape` is (channels, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_mode__ = "W", "lstm"


class Conv1DGRUCell(_ConvolutionalCell):
    """A `GRUCell` of convolutions. `input_shape` is (channels, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_mode__ = "W", "gru"


class Conv2DRNNCell(_ConvolutionalCell):
    """An `RNNCell` of convolutions. `input_shape` is (channels, height, width), or follows `conv_layout`."""

    __glueball_space__ = "HW"


class Conv2DLSTMCell(_ConvolutionalCell):
    """An `LSTMCell` of convolutions. `input_shape` is (channels, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_mode__ = "HW", "lstm"


class Conv2DGRUCell(_ConvolutionalCell):
    """A `GRUCell` of convolutions. `input_shape` is (channels, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_mode__ = "HW", "gru"


class Conv3DRNNCell(_ConvolutionalCell):
    """An `RNNCell` of convolutions. `input_shape` is (channels, depth, height, width), or follows `conv_layout`."""

    __glueball_space__ = "DHW"


class Conv3DLSTMCell(_ConvolutionalCell):
    """An `LSTMCell` of convolutions. `input_shape` is (channels, depth, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_mode__ = "DHW", "lstm"


class Conv3DGRUCell(_ConvolutionalCell):
    """A `GRUCell` of convolutions. `input_shape` is (channels, depth, height, width), or follows `conv_layout`."""

    __glueball_space__, __glueball_mode__ = "DHW", "gru"


export_own(globals())
