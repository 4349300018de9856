"""The layers that only Gluon 1 has, or that it has in another form."""

import sys
from collections.abc import Callable
from typing import Any

from glueball.blocks import symbol_block
from glueball.blocks.layers import containers, normalization
from glueball.blocks.layers.embedding import Embedding
from glueball.compat.gluon.block import Block, HybridBlock
from glueball.compat.gluon.layers import adapted, adopted
from glueball.compat.symbols.block import ImportedBlock
from glueball.compat.symbols.symbol import Group, Symbol
from glueball.train.distributed import batch_norm


def _function_named(owner: Block, function: Any) -> Any:
    found = getattr(sys.modules["mxnet.ndarray"], function) if isinstance(function, str) else function
    if not callable(found):
        raise TypeError(f"{type(owner).__name__}: function must be callable or a name, not {function!r}")
    return found


class Lambda(Block):
    """Calls a function, or the one of `mx.nd` with this name."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        _function_named(self, function)
        self._function = function

    def forward(self, *args: Any) -> Any:
        return _function_named(self, self._function)(*args)


class HybridLambda(HybridBlock):
    """Calls `function(F, x, *args)`, or the function of `F` with this name."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        _function_named(self, function)
        self._function = function

    def hybrid_forward(self, F: Any, x: Any, *args: Any) -> Any:
        return getattr(F, self._function)(x, *args) if isinstance(self._function, str) else self._function(F, x, *args)


class _OperatorSettings(dict[str, Any]):
    """A BatchNorm's settings by the operator's names. Old code changes them to freeze the statistics."""

    _ATTRIBUTES = (
        ("axis", "__glueball_axis__"),
        ("eps", "epsilon"),
        ("momentum", "momentum"),
        ("use_global_stats", "use_global_stats"),
    )

    def __init__(self, layer: Any) -> None:
        settings = {name: getattr(layer, own) for name, own in self._ATTRIBUTES}
        super().__init__(settings, fix_gamma=not layer.__glueball_scale__)
        self._layer = layer

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._layer, dict(self._ATTRIBUTES)[name], value)
        super().__setitem__(name, value)


BatchNorm: Any = adapted(normalization.BatchNorm)
BatchNorm._kwargs = property(_OperatorSettings)
SyncBatchNorm: Any = adapted(batch_norm.SyncBatchNorm)


class GroupNorm(HybridBlock):
    """Normalises each group of channels. `gamma` and `beta` have one value for each group."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._num_groups, self._epsilon = num_groups, normalization.checked_epsilon(self, epsilon)
        self.gamma = self.params.get("gamma", shape=num_groups, init=gamma_initializer, differentiable=scale)
        self.beta = self.params.get("beta", shape=num_groups, init=beta_initializer, differentiable=center)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        result = F.GroupNorm(x, gamma, beta, self._num_groups, self._epsilon)
        return result if hasattr(type(x), "asscalar") else result.as_np_ndarray()


Concurrent, HybridConcurrent = adapted(containers.Concatenate), adapted(containers.HybridConcatenate)


class SparseEmbedding(adapted(Embedding)):  # type: ignore[misc]
    """An Embedding whose gradient is row-sparse."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, sparse_grad=True, **kwargs)


def _symbols(given: Any) -> Any:
    return [given] if isinstance(given, Symbol) else given


class _AnyGraph(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, symbol_block.SymbolBlock)


class SymbolBlock(metaclass=_AnyGraph):
    """Runs the `outputs` of a loaded graph from its `inputs`, sharing those of `params` that have its names."""

    def __new__(cls, outputs: Any, inputs: Any, params: Any = None) -> Any:
        if cls is not SymbolBlock:
            raise TypeError(
                f"{cls.__name__} needs symbols, which blocks do not make; return the inner arrays from forward"
            )
        graph = Group(_symbols(outputs))
        names = [name for symbol in _symbols(inputs) for name in symbol.list_inputs()]
        block = ImportedBlock(graph, names)
        own = block.__glueball_parameters__
        own.update({name: params[name] for name in own if name in (params or ())})
        return _in_version(block)

    @staticmethod
    def imports(*args: Any, **kwargs: Any) -> Any:
        """The block in a `-symbol.json` file and its parameter file, which MXNet or Glueball wrote."""
        return _in_version(symbol_block.SymbolBlock.imports(*args, **kwargs))


def _in_version(block: Any) -> Any:
    return adopted(block, "") if sys.modules["mxnet"].__version__.startswith("1") else block


def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    """The losses times a number, and times weights that broadcast."""
    weighted = loss if sample_weight is None else loss * sample_weight
    return weighted if weight is None else weighted * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    """`x` in the shape of `y`."""
    return x.reshape(y.shape)
