"""Dense, and the layers without parameters."""

import math
from typing import Any

from numpy.typing import DTypeLike

from glueball.backends.shapes import Ints
from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.initializer import Initializer
from glueball.blocks.layers.adapter import Adapter
from glueball.blocks.layers.quantized_weight import QuantizedWeight, precision_of
from glueball.blocks.parameter import UNKNOWN, Parameter
from glueball.blocks.settings import Configured, checked_flag
from glueball.nd.core.asarray import as_array
from glueball.nd.ops.nn.activations import activation_named, dropout
from glueball.nd.ops.nn.fully_connected import fully_connected
from glueball.nd.ops.npx.batches import batch_flatten
from glueball.nd.ops.primitives.arguments import as_int
from glueball.pyx.array import ndarray


def checked_count(layer: HybridBlock, name: str, count: int) -> int:
    return as_int(type(layer).__name__, name, count, 1)


def checked_fraction(layer: Block, name: str, value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{type(layer).__name__}: {name} must be from 0 to 1, not {value!r}")
    return value


def count_or_unknown(layer: HybridBlock, name: str, count: int) -> int:
    """Layers spell an input size that the first call will tell as 0."""
    return UNKNOWN if count in (0, UNKNOWN) else checked_count(layer, name, count)


class Activation(Configured, HybridBlock):
    """Applies the function that `activation` names; see `npx.activation`."""

    activation: str

    def __init__(self, activation: str) -> None:
        super().__init__()
        activation_named(activation)
        self.activation = activation

    def forward(self, x: ndarray) -> ndarray:
        return activation_named(self.activation)(x)

    def __glueball_settings__(self) -> str:
        return self.activation


class Affine(Configured, HybridBlock):
    """What Dense and the convolutions share: a weight, maybe a bias, and maybe an activation."""

    def __init__(
        self, weight: Parameter, outputs: int, use_bias: bool, bias_init: Initializer | str | None, act: str | None
    ) -> None:
        super().__init__()
        use_bias = checked_flag(self, "use_bias", use_bias)
        self.weight = weight
        self.bias = Parameter("bias", shape=outputs, dtype=weight.dtype, init=bias_init) if use_bias else None
        self.act = None if act is None else Activation(act)

    def forward(self, x: ndarray) -> ndarray:
        x = as_array(x)
        weight = self.weight if isinstance(self.weight, QuantizedWeight) else self.weight.data(x.device)
        bias = None if self.bias is None else self.bias.data(x.device)
        out = self.__glueball_transform__(x, weight, bias)
        return out if self.act is None else self.act(out)

    def __glueball_transform__(self, x: ndarray, weight: Any, bias: ndarray | None) -> ndarray:
        """Only a Dense layer's weight may be quantized."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__glueball_settings__()}{'' if self.act is None else f', {self.act}'})"


class Dense(Affine):
    """`activation(x @ weight.T + bias)` with `units` outputs.

    With `flatten`, all axes but the first are the features; otherwise only the last is. If `in_units` is 0, the
    first call tells their number.
    """

    __glueball_adapter__: Adapter | None = None

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: DTypeLike = "float32",
        weight_initializer: Initializer | str | None = None,
        bias_initializer: Initializer | str | None = "zeros",
        in_units: int = 0,
    ) -> None:
        if isinstance(activation, int):
            raise ValueError(
                f"{type(self).__name__}: the second argument is the activation, not {activation}; for {units} inputs, "
                f"write Dense({activation}, in_units={units})"
            )
        shape = (checked_count(self, "units", units), count_or_unknown(self, "in_units", in_units))
        weight = Parameter("weight", shape=shape, dtype=dtype, init=weight_initializer, allow_deferred_init=True)
        super().__init__(weight, shape[0], use_bias, bias_initializer, activation)
        self.__flatten = checked_flag(self, "flatten", flatten)

    def infer_shape(self, x: ndarray) -> None:
        shape = as_array(x).shape
        if not shape:
            raise ValueError("the input must have a batch axis, but its shape is ()")
        self.weight.shape = (UNKNOWN, math.prod(shape[1:]) if self.__flatten else shape[-1])

    def __glueball_transform__(self, x: ndarray, weight: ndarray | QuantizedWeight, bias: ndarray | None) -> ndarray:
        if isinstance(weight, QuantizedWeight):
            out = weight.multiply(x, bias, self.__flatten)
        else:
            out = fully_connected(x, weight, bias, flatten=self.__flatten)
        if self.__glueball_adapter__ is not None:
            out = out + self.__glueball_adapter__(x, self.__flatten)
        return out

    def __glueball_path_of_child__(self, name: str) -> str:
        return "lora." if name == "__glueball_adapter__" else super().__glueball_path_of_child__(name)

    def __glueball_settings__(self) -> str:
        units, inputs = self.weight.shape or ()
        adapter = "" if self.__glueball_adapter__ is None else f", LoRA of rank {self.__glueball_adapter__.rank}"
        return f"{inputs} -> {units}{precision_of(self.weight)}{adapter}"


class Dropout(Configured, HybridBlock):
    """In training mode, zeroes each element with probability `rate`, and scales the others to keep the mean.

    One draw is shared along each of `axes`.
    """

    rate: float
    axes: Ints

    def __init__(self, rate: float, axes: Ints = ()) -> None:
        super().__init__()
        self.rate = checked_fraction(self, "rate", rate)
        if isinstance(axes, bool):
            raise TypeError(f"Dropout: the second argument is the axes that share a draw, not {axes}; leave it out")
        self.axes = axes

    def forward(self, x: ndarray) -> ndarray:
        return dropout(x, self.rate, axes=self.axes)

    def __glueball_settings__(self) -> str:
        return f"{self.rate}, axes={self.axes}" if self.axes else str(self.rate)


class Flatten(HybridBlock):
    """Merges all axes but the first."""

    def forward(self, x: ndarray) -> ndarray:
        return batch_flatten(x)


class Identity(HybridBlock):
    """Returns its input; a branch of a `Concatenate` that changes nothing."""

    def forward(self, x: Any) -> Any:
        return x
