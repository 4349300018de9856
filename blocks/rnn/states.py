"""What recurrent layers and cells share: their first states and their types."""

from collections.abc import Callable
from typing import Any

from glueball.blocks.block import Block
from glueball.blocks.initializer import Initializer
from glueball.blocks.settings import Configured
from glueball.nd.core.asarray import as_array
from glueball.nd.ops.primitives.filling import zeros
from glueball.pyx.array import ndarray

Init = Initializer | str | None
StateInfo = list[dict[str, Any]]


class Stateful(Configured, Block):
    def state_info(self, batch_size: int = 0) -> StateInfo:
        """The 'shape' and '__layout__' of each state."""
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    def begin_state(self, batch_size: int = 0, func: Callable[..., ndarray] = zeros, **kwargs: Any) -> list[ndarray]:
        """The states before the first step: `func(shape=shape, **kwargs)` for each, by default zeros.

        Unless `kwargs` say otherwise, they get the dtype of the parameters, and their device if they have one.
        """
        states = [func(shape=info["shape"], **kwargs) for info in self.state_info(batch_size)]
        parameter = next(
            (x for _, block in self.__glueball_walk__() for x in block.__glueball_parameters__.values()), None
        )
        if parameter is None:
            return states
        if "dtype" not in kwargs:
            states = [state.astype(parameter.dtype, copy=False) for state in states]
        if kwargs.keys().isdisjoint(("device", "ctx")) and len(parameter.__glueball_devices__) == 1:
            states = [state.to_device(parameter.__glueball_devices__[0]) for state in states]
        return states


def listed(states: Any, like: ndarray) -> list[ndarray]:
    """A single state need not be in a list."""
    return [as_array(x, like.dtype, like.device) for x in (states if isinstance(states, list | tuple) else [states])]
