"""Initializers for the parameters of particular layers."""

import numpy

from glueball.blocks.initializer import (
    InitDesc,
    Initializer,
    channels_first_shape,
    create,
    has_channels_last,
    one_of,
    register,
)
from glueball.nd.ops.nn.recurrent import Recurrence
from glueball.nd.ops.primitives.filling import zeros
from glueball.pyx.array import ndarray


@register
class Bilinear(Initializer):
    """The window with which a transposed convolution interpolates linearly, for every pair of channels.

    The shape is taken as (channels, channels, *window), or as the layer's `layout` says. The window should be about
    twice the stride.
    """

    def _init_weight(self, name: str, arr: ndarray) -> None:
        if arr.ndim < 3:
            raise ValueError(f"Bilinear needs a convolution's weight, but '{name}' has shape {arr.shape}")
        window = numpy.ones(())
        for size in channels_first_shape(name, arr)[2:]:
            distances = abs(numpy.arange(size) - (size - 1) / 2)
            window = numpy.multiply.outer(window, 1 - distances / ((size + 1) // 2))
        arr[...] = window[..., None] if has_channels_last(name) else window


@register
class LSTMBias(Initializer):
    """Zeros, but `forget_bias` in the second quarter, which belongs to an LSTM's forget gate."""

    forget_bias: float

    def __init__(self, forget_bias: float = 1.0) -> None:
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: ndarray) -> None:
        if not arr.ndim or len(arr) % 4:
            raise ValueError(f"LSTMBias needs the bias of four gates, but '{name}' has shape {arr.shape}")
        arr[...] = 0
        arr[len(arr) // 4 : len(arr) // 2] = self.forget_bias


@register
class RNNFused(Initializer):
    """Fills one flat vector that holds all of a recurrent net's weights, and after them its biases.

    Both go by layer, then direction, then i2h, h2h and h2r. By default weights are `Uniform()` and biases zero.
    """

    mode: str
    num_layers: int
    state_size: int
    bidirectional: bool
    projection_size: int | None

    def __init__(
        self,
        mode: str,
        num_layers: int,
        state_size: int,
        bidirectional: bool = False,
        projection_size: int | None = None,
        i2h_weight_initializer: Initializer | str | None = None,
        h2h_weight_initializer: Initializer | str | None = None,
        i2h_bias_initializer: Initializer | str | None = None,
        h2h_bias_initializer: Initializer | str | None = None,
        h2r_weight_initializer: Initializer | str | None = None,
    ) -> None:
        self.mode = one_of(self, "mode", mode, "rnn_relu", "rnn_tanh", "lstm", "gru")
        if min(num_layers, state_size) < 1:
            raise ValueError(f"RNNFused: num_layers and state_size must be positive, not {num_layers} and {state_size}")
        self.num_layers, self.state_size = num_layers, state_size
        self.bidirectional, self.projection_size = bidirectional, projection_size
        self.initializers = {
            "i2h_weight": create(i2h_weight_initializer or "uniform"),
            "h2h_weight": create(h2h_weight_initializer or "uniform"),
            "h2r_weight": create(h2r_weight_initializer or "uniform"),
            "i2h_bias": create(i2h_bias_initializer or "zeros"),
            "h2h_bias": create(h2h_bias_initializer or "zeros"),
        }

    def _init_weight(self, name: str, arr: ndarray) -> None:
        sizes = self.state_size, self.num_layers, self.bidirectional, 0, self.projection_size or None
        net = Recurrence("RNNFused", self.mode, *sizes)
        fixed, inputs = net.parameter_count(0), net.inputs_for(arr.size)
        if inputs < 1 or arr.shape != (net.parameter_count(inputs),):
            raise ValueError(
                f"RNNFused needs a vector of {fixed} numbers and {net.parameter_count(1) - fixed} more for each "
                f"input, but '{name}' has shape {arr.shape}"
            )
        start = 0
        for _, kind, shape in net.parts(inputs):
            part = zeros(shape, arr.dtype, device=arr.device)
            self.initializers[kind](InitDesc(kind), part)
            arr[start : start + part.size] = part.reshape(-1)
            start += part.size
