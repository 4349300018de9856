"""One step of each kind of recurrent net, from the products of its input and of its state.

The gates are cut apart before anything is computed, so that all the rest has one shape and fuses into one kernel.
"""

from collections.abc import Callable

from glueball.nd.ops.nn.unrolling import cut
from glueball.nd.ops.primitives.elementwise import sigmoid, tanh
from glueball.pyx.array import ndarray

Activation = Callable[[ndarray], ndarray]


def _gates(product: ndarray, count: int, axis: int) -> list[ndarray]:
    return cut(product, axis, [product.shape[axis] // count] * count)


def lstm_step(
    from_input: ndarray,
    from_state: ndarray,
    memory: ndarray,
    squash: Activation = tanh,
    gate: Activation = sigmoid,
    axis: int = 1,
    limit: Activation | None = None,
) -> tuple[ndarray, ndarray]:
    """The new hidden state and memory. The gates are input, forget, candidate and output."""
    pairs = zip(_gates(from_input, 4, axis), _gates(from_state, 4, axis), strict=True)
    admit, keep, candidate, show = (x + h for x, h in pairs)
    memory = gate(keep) * memory + gate(admit) * squash(candidate)
    memory = memory if limit is None else limit(memory)
    return gate(show) * squash(memory), memory


def gru_step(
    from_input: ndarray,
    from_state: ndarray,
    hidden: ndarray,
    squash: Activation = tanh,
    gate: Activation = sigmoid,
    axis: int = 1,
) -> ndarray:
    """The gates are reset, update and candidate. The reset applies after the state's product and its bias."""
    (x_reset, x_update, x_new), (h_reset, h_update, h_new) = _gates(from_input, 3, axis), _gates(from_state, 3, axis)
    update = gate(x_update + h_update)
    return (1 - update) * squash(x_new + gate(x_reset + h_reset) * h_new) + update * hidden
