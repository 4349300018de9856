"""Gives any of Glueball's layers, losses, cells and transforms the behaviour of Gluon 1."""

import re
from typing import TYPE_CHECKING, Any, TypeVar

from glueball.blocks import block as core
from glueball.blocks.layers import containers
from glueball.blocks.parameter import UNKNOWN
from glueball.compat.gluon.block import Block, HybridBlock
from glueball.compat.gluon.classes import finder_of, once_for_each
from glueball.compat.gluon.parameter import ParameterDict, adapted_parameter
from glueball.compat.legacy.bridge import in_dialect, serves_legacy, serving, through_core
from glueball.compat.legacy.dialect import plain
from glueball.graph.guards.purity import is_layer_code

Some = TypeVar("Some", bound=core.Block)

# The start of a default prefix, where that is not the class's name.
_HINTS = {r"Conv\dD(Transpose)?": "conv", r"\w*Pool\dD": "pool", "LSTMCell": "lstm", "GRUCell": "gru", "RNNCell": "rnn"}

if TYPE_CHECKING:
    _Mixin = Block
else:
    _Mixin = object  # since the old Block has to come after Glueball's class


class _Given:
    """Stands for a parameter whose array a subclass has replaced."""

    def __init__(self, array: Any) -> None:
        self._array = plain(array)

    def data(self, device: object = None) -> Any:
        return self._array


class Layer(_Mixin):
    """Comes before one of Glueball's classes among the bases, and after the user's."""

    def __init__(
        self, *args: Any, prefix: str | None = None, params: ParameterDict | None = None, **kwargs: Any
    ) -> None:
        if args and self._core_class in (containers.Sequential, containers.HybridSequential):
            prefix, params, args = args[0], (*args, params)[1], ()
        self._take_name(prefix, params)
        with self.name_scope(), serving(False):
            super().__init__(*plain(args), **plain(kwargs))
            self._adopt_members()

    _core_class: type[core.Block]

    def _alias(self) -> str:
        name = self._core_class.__name__
        return next((hint for kind, hint in _HINTS.items() if re.fullmatch(kind, name)), type(self).__name__.lower())

    def _adopt_members(self) -> None:
        for attribute, parameter in list(self.__glueball_parameters__.items()):
            name = self._params.prefix + parameter.name
            parameter.__class__, parameter.__glueball_name__ = adapted_parameter(type(parameter)), name
            if (shared := self._params._existing(name)) is not None:
                shared.shape = parameter.__glueball_shape__ or (UNKNOWN,)
                setattr(self, attribute, shared)
            self._params.setdefault(name, parameter)
        for child in self.__glueball_children__.values():
            adopted(child)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if getattr(type(self), "hybrid_forward", Layer.hybrid_forward) is not Layer.hybrid_forward:
            return HybridBlock.forward(self, *args, **kwargs)  # type: ignore[arg-type]
        return Layer._own_forward(self, *args, **kwargs)

    def _own_forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._core_class.forward is core.Block.forward:
            raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward or forward")
        return through_core(super().forward, *args, **kwargs)

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        """The layer's result with these arrays in place of its parameters, which follow its inputs."""
        names = [name for name in self.__glueball_parameters__ if name not in kwargs]
        inputs = 2 if hasattr(self, "state_info") else 1  # a cell also takes its states
        count = inputs if names else len(args)
        given = dict(zip(names, args[count:], strict=False))
        given |= {name: kwargs.pop(name) for name in self.__glueball_parameters__ if name in kwargs}
        with_given = object.__new__(type(self))
        vars(with_given).update(vars(self), **{name: None if x is None else _Given(x) for name, x in given.items()})
        return Layer._own_forward(with_given, *args[:count], **kwargs)

    def infer_shape(self, *args: Any) -> None:
        through_core(super().infer_shape, *args)


class _Recurrent:
    def begin_state(self, batch_size: int = 0, func: Any = None, **kwargs: Any) -> Any:
        """The states before the first step: `func(shape=shape, **kwargs)` for each, by default zeros."""
        caller, own = serves_legacy.get(), getattr(super(), "begin_state")  # noqa: B009
        options = {} if func is None else {"func": lambda **settings: plain(func(**settings))}
        with serving(bool(caller)):
            states = plain(own(batch_size, **options, **kwargs))
        return in_dialect(states) if caller is None else states

    def unroll(self, *args: Any, **kwargs: Any) -> Any:
        """Run a cell over a sequence. Returns the outputs and the final states."""
        return through_core(getattr(super(), "unroll"), *args, **kwargs)  # noqa: B009


@once_for_each
def adapted(kind: Any) -> Any:
    """A subclass that also derives from the adapted classes of its bases, so that `isinstance` works."""
    if kind in (core.Block, core.HybridBlock):
        return HybridBlock if kind is core.HybridBlock else Block
    bases = [base for base in kind.__bases__ if issubclass(base, core.Block)]
    parents = [adapted(base) for base in bases if base not in (core.Block, core.HybridBlock)]
    becomes_recurrent = "begin_state" in vars(kind) and not any(issubclass(x, _Recurrent) for x in parents)
    recurrent = [_Recurrent] if becomes_recurrent else []
    root = HybridBlock if issubclass(kind, core.HybridBlock) else Block
    members = {"__module__": __name__, "__doc__": kind.__doc__, "_core_class": kind}
    return type(kind.__name__, (*recurrent, *(parents or [Layer]), kind, root), members)


def adopted(block: Some, prefix: str | None = None) -> Some:
    """The same block, which Glueball's own code has made, with its whole tree adapted."""
    if not isinstance(block, Block) and is_layer_code(type(block).__module__):
        block.__class__ = adapted(type(block))
        layer: Any = block
        layer._take_name(prefix, None)
        with layer.name_scope(), serving(False):
            layer._adopt_members()
    return block


__getattr__ = finder_of(core.Block, adapted)
