"""Recurrent layers, which take whole sequences."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import DTypeLike

from glueball.blocks.block import HybridBlock
from glueball.blocks.layer_initializers import RNNFused
from glueball.blocks.layers.basic import count_or_unknown
from glueball.blocks.layers.normalization import changed_settings
from glueball.blocks.parameter import UNKNOWN, Parameter
from glueball.blocks.replicas import Devices
from glueball.blocks.rnn.states import Init, Stateful, StateInfo, listed
from glueball.blocks.settings import checking_positional
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.ops.nn.recurrent import Recurrence, run_layer
from glueball.pyx.array import ndarray


def _refuse_pytorchs_order(name: str, args: tuple[Any, ...]) -> None:
    """(inputs, hidden size) reads as (hidden size, layers), which makes a stack too deep to train."""
    match args:
        case [first, int(second), *_] if second >= 16:
            raise ValueError(
                f"{name}: the arguments are (hidden_size, num_layers), so there would be {second} layers; write "
                f"{name}({second}, input_size={first}), or pass num_layers by name"
            )


class _FlatParameter(Parameter):
    """An initializer meets each matrix on its own, so that it can tell inputs from outputs."""

    def __init__(self, net: Recurrence, size: int, dtype: DTypeLike, initializers: Mapping[str, Init]) -> None:
        super().__init__("rnn_param", shape=(size,), dtype=dtype, allow_deferred_init=True)
        self.__glueball_net__, self.__initializers = net, initializers

    @accepts_ctx
    def initialize(
        self, init: Init = None, device: Devices = None, default_init: Init = None, force_reinit: bool = False
    ) -> None:
        net = self.__glueball_net__
        parts = {f"{name}_initializer": own or default_init for name, own in self.__initializers.items()}
        by_part = RNNFused(net.mode, net.num_layers, net.hidden_size, net.bidirectional, net.projection_size, **parts)
        super().initialize(init, device, by_part, force_reinit)


class _Layer(Stateful, HybridBlock):
    __glueball_allows_idle_dropout__ = False

    def __init__(
        self, net: Recurrence, layout: str, input_size: int, dtype: DTypeLike, needs_lengths: bool, *inits: Init
    ) -> None:
        super().__init__()
        if layout not in ("TNC", "NTC"):
            raise ValueError(f"{net.name}: the layout must be 'TNC' or 'NTC', not {layout!r}")
        if net.dropout and net.num_layers == 1 and not self.__glueball_allows_idle_dropout__:
            raise ValueError(
                f"{net.name}: dropout={net.dropout} applies between layers, and there is only one; leave it out, or "
                "put nn.Dropout after the layer"
            )
        self.__net, self.__layout, self.__needs_lengths = net, layout, needs_lengths
        inputs = count_or_unknown(self, "input_size", input_size)
        parts = dict(zip(("i2h_weight", "h2h_weight", "i2h_bias", "h2h_bias", "h2r_weight"), inits, strict=False))
        size = UNKNOWN if inputs == UNKNOWN else net.parameter_count(inputs)
        self.rnn_param: Parameter = _FlatParameter(net, size, dtype, parts)

    def state_info(self, batch_size: int = 0) -> StateInfo:
        shapes = self.__net.state_shapes(batch_size)
        return [{"shape": shape, "__layout__": "LNC", "dtype": self.rnn_param.dtype.name} for shape in shapes]

    def __sequences(self, inputs: ArrayLike) -> ndarray:
        x = as_array(inputs)
        if x.ndim != 3:
            raise ValueError(f"the input must have the three axes {self.__layout}, but its shape is {x.shape}")
        return x

    def infer_shape(self, inputs: ArrayLike, *rest: Any) -> None:
        self.rnn_param.shape = (self.__net.parameter_count(self.__sequences(inputs).shape[2]),)

    def forward(self, inputs: ArrayLike, states: Any = None, sequence_length: ArrayLike | None = None) -> Any:
        """The outputs of all steps or, if `states` are given, those and the list of final states.

        Past a sample's `sequence_length` its outputs are zero and its states stand still.
        """
        x = self.__sequences(inputs)
        if self.__needs_lengths and sequence_length is None:
            raise ValueError("use_sequence_length is set, so pass sequence_length")
        given = None if states is None else listed(states, x)
        output, *finals = run_layer(self.__net, self.__layout, x, self.rnn_param.data(x.device), given, sequence_length)
        return output if states is None else (output, finals)

    def __glueball_settings__(self) -> str:
        net = self.__net
        (size,) = self.rnn_param.__glueball_shape__ or ()
        inputs = size if size == UNKNOWN else net.inputs_for(size)
        projection = f" -> {net.projection_size}" if net.projection_size else ""
        changed = changed_settings(num_layers=(net.num_layers, 1), dropout=(net.dropout, 0))
        directions = ", bidirectional" if net.bidirectional else ""
        return f"{inputs} -> {net.hidden_size}{projection}, {self.__layout}{changed}{directions}"


class RNN(_Layer):
    """Elman layers: `h = activation(x @ i2h_weight.T + i2h_bias + h @ h2h_weight.T + h2h_bias)`.

    The activation is 'relu' or 'tanh'. The other arguments are those of `LSTM`, and there is one state.
    """

    @checking_positional(_refuse_pytorchs_order)
    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        input_size: int = 0,
        dtype: DTypeLike = "float32",
        *,
        use_sequence_length: bool = False,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise ValueError(f"RNN: the activation must be 'relu' or 'tanh', not {activation!r}; RNNCell takes any")
        net = Recurrence("RNN", f"rnn_{activation}", hidden_size, num_layers, bidirectional, dropout)
        inits = (i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(net, layout, input_size, dtype, use_sequence_length, *inits)


class LSTM(_Layer):
    """Long short-term memory, with `dropout` between the layers. `layout` orders the steps (T) and the batch (N).

    The two states, output and memory, have the shape (layers * directions, batch, size). `projection_size` maps each
    step's output to that size. The memory is clipped to `state_clip_min` and `state_clip_max`, and with
    `state_clip_nan` a NaN there becomes the minimum. All weights lie in the one parameter `rnn_param`.
    """

    @checking_positional(_refuse_pytorchs_order)
    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        projection_size: int | None = None,
        h2r_weight_initializer: Init = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: DTypeLike = "float32",
        *,
        use_sequence_length: bool = False,
    ) -> None:
        if state_clip_nan and state_clip_min is None:
            raise ValueError("LSTM: state_clip_nan turns NaN into state_clip_min, so pass that and state_clip_max too")
        clipping = (state_clip_min, state_clip_max, state_clip_nan)
        net = Recurrence("LSTM", "lstm", hidden_size, num_layers, bidirectional, dropout, projection_size, *clipping)
        inits = (i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(net, layout, input_size, dtype, use_sequence_length, *inits, h2r_weight_initializer)


class GRU(_Layer):
    """Gated recurrent units. The arguments are those of `LSTM`, and there is one state."""

    @checking_positional(_refuse_pytorchs_order)
    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        dtype: DTypeLike = "float32",
        *,
        use_sequence_length: bool = False,
    ) -> None:
        net = Recurrence("GRU", "gru", hidden_size, num_layers, bidirectional, dropout)
        inits = (i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(net, layout, input_size, dtype, use_sequence_length, *inits)
