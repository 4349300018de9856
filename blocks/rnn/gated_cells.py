"""The cells that have weights."""

from types import SimpleNamespace
from typing import Any

from glueball.backends.lowering.cells import CELLS
from glueball.backends.shapes import Shape
from glueball.blocks.block import Block
from glueball.blocks.layers.basic import Activation, checked_count, count_or_unknown
from glueball.blocks.parameter import UNKNOWN, Parameter
from glueball.blocks.rnn.cell import Arrays, HybridRecurrentCell
from glueball.blocks.rnn.states import Init, StateInfo, listed
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.autocast import autocast_dtype, matched
from glueball.nd.ops.nn.fully_connected import fully_connected
from glueball.nd.ops.nn.unrolling import cell_step
from glueball.nd.ops.primitives.checks import common_float
from glueball.pyx.array import ndarray


class WeightedCell(HybridRecurrentCell):
    """Transforms the input and the first state, and combines the two as an Elman cell does, or through gates."""

    __glueball_mode__ = "rnn_tanh"  # in CELLS
    __glueball_layout__ = "NC"

    def __init__(
        self,
        state_shapes: list[Shape],
        weight_shapes: tuple[Shape, Shape],
        inits: tuple[Init, Init, Init, Init],
        activation: str | Block,
        recurrent_activation: str | Block = "sigmoid",
    ) -> None:
        super().__init__()
        if numbers := [given for given in (*inits, activation) if isinstance(given, int)]:
            raise ValueError(
                f"{type(self).__name__}: {numbers[0]} is neither an initializer nor an activation; the hidden size "
                "comes first, and input_size is passed by name"
            )
        self.__glueball_state_shapes__ = state_shapes
        biases = weight_shapes[0][:1]
        self.i2h_weight = Parameter("i2h_weight", shape=weight_shapes[0], init=inits[0], allow_deferred_init=True)
        self.h2h_weight = Parameter("h2h_weight", shape=weight_shapes[1], init=inits[1])
        self.i2h_bias = Parameter("i2h_bias", shape=biases, init=inits[2])
        self.h2h_bias = Parameter("h2h_bias", shape=biases, init=inits[3])
        self.__activation, self.__recurrent_activation = (
            given if isinstance(given, Block) else Activation(given) for given in (activation, recurrent_activation)
        )

    def __glueball_path_of_child__(self, name: str) -> str:
        return f"{name.removeprefix('_WeightedCell_')}."  # files have an activation's parameters under '_activation'

    def state_info(self, batch_size: int = 0) -> StateInfo:
        return [
            {"shape": (batch_size, *shape), "__layout__": self.__glueball_layout__}
            for shape in self.__glueball_state_shapes__
        ]

    def forward(self, inputs: ArrayLike, states: Any) -> tuple[ndarray, Arrays]:
        """The step's output, and the list of new states."""
        x = self.__glueball_batch__(inputs)
        states = listed(states, x)
        wanted = [(len(x), *shape) for shape in self.__glueball_state_shapes__]
        if (given := [state.shape for state in states]) != wanted:
            raise ValueError(f"a batch of {len(x)} needs states of the shapes {wanted}, not {given}; use begin_state")
        if autocast_dtype() is None:
            common_float("the cell", input=x, state=states[0], memory=states[-1])
        from_input = self.__glueball_transform__(x, self.i2h_weight.data(x.device), self.i2h_bias.data(x.device), 0)
        from_state = self.__glueball_transform__(
            states[0], self.h2h_weight.data(x.device), self.h2h_bias.data(x.device), 1
        )
        new = list(map(matched, self.__glueball_combine__(from_input, from_state, states), states))
        return new[0], new

    def __glueball_batch__(self, inputs: ArrayLike) -> ndarray:
        x = as_array(inputs)
        if x.ndim != len(self.__glueball_layout__):
            raise ValueError(
                f"one step has the axes {self.__glueball_layout__}, not shape {x.shape}; for a sequence, use unroll"
            )
        return x

    def __glueball_transform__(self, x: ndarray, weight: ndarray, bias: ndarray, side: int) -> ndarray:
        """`side` is 0 for the input and 1 for the state."""
        return fully_connected(x, weight, bias)

    def __glueball_combine__(self, from_input: ndarray, from_state: ndarray, states: Arrays) -> Arrays:
        xp = SimpleNamespace(tanh=self.__activation, sigmoid=self.__recurrent_activation)
        axis = self.__glueball_layout__.index("C")
        return cell_step(self.__glueball_mode__, from_input, from_state, states, xp, axis)

    def __glueball_settings__(self) -> str:
        rows, *rest = self.i2h_weight.shape or ()
        return f"{rest[self.__glueball_layout__.index('C') - 1]} -> {rows}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.__glueball_settings__()})"


class _DenseCell(WeightedCell):
    __glueball_projection_size__: int | None = None

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        input_size: int = 0,
        activation: str | Block = "tanh",
        recurrent_activation: str | Block = "sigmoid",
    ) -> None:
        hidden = checked_count(self, "hidden_size", hidden_size)
        cell = CELLS[self.__glueball_mode__]
        output, rows = self.__glueball_projection_size__ or hidden, cell.gates * hidden
        weights = (rows, count_or_unknown(self, "input_size", input_size)), (rows, output)
        states: list[Shape] = [(output,), (hidden,)]
        inits = (i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(states[: cell.states], weights, inits, activation, recurrent_activation)

    def infer_shape(self, *args: Any) -> None:
        """Also takes Gluon 2's (position in a stack, sample input, is_bidirectional), though no such call is needed."""
        if not isinstance(args[0], int):
            self.i2h_weight.shape = (UNKNOWN, self.__glueball_batch__(args[0]).shape[1])
        elif args[0] == 0:
            self.i2h_weight.shape = (UNKNOWN, args[1].shape[-1])


class RNNCell(_DenseCell):
    """`h = activation(x @ i2h_weight.T + i2h_bias + h @ h2h_weight.T + h2h_bias)`; the activation may be a block."""

    def __init__(
        self,
        hidden_size: int,
        activation: str | Block = "tanh",
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        input_size: int = 0,
    ) -> None:
        inits = (i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        super().__init__(hidden_size, *inits, input_size, activation)


class LSTMCell(_DenseCell):
    """One step of an LSTM. The states are output and memory; the weights' rows go input, forget, candidate, output."""

    __glueball_mode__ = "lstm"


class GRUCell(_DenseCell):
    """One step of a GRU. The weights' rows go reset, update, candidate; the reset applies after `h2h_bias`."""

    __glueball_mode__ = "gru"


class LSTMPCell(_DenseCell):
    """An `LSTMCell` whose output, which is also its first state, is mapped to `projection_size` by `h2r_weight`."""

    __glueball_mode__ = "lstm"

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Init = None,
        h2h_weight_initializer: Init = None,
        h2r_weight_initializer: Init = None,
        i2h_bias_initializer: Init = "zeros",
        h2h_bias_initializer: Init = "zeros",
        input_size: int = 0,
    ) -> None:
        inits = (i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer)
        self.__glueball_projection_size__ = size = checked_count(self, "projection_size", projection_size)
        super().__init__(hidden_size, *inits, input_size)
        self.h2r_weight = Parameter("h2r_weight", shape=(size, hidden_size), init=h2r_weight_initializer)

    def __glueball_combine__(self, from_input: ndarray, from_state: ndarray, states: Arrays) -> Arrays:
        hidden, memory = super().__glueball_combine__(from_input, from_state, states)
        return [fully_connected(hidden, self.h2r_weight.data(hidden.device)), memory]

    def __glueball_settings__(self) -> str:
        return f"{super().__glueball_settings__()} -> {self.__glueball_state_shapes__[0][0]}"
