"""Blocks, their parameters, and training."""

from typing import TYPE_CHECKING

from glueball.nd.core import on_demand as _on_demand

if TYPE_CHECKING:
    from glueball.blocks.block import Block, HybridBlock
    from glueball.blocks.composite import Composite
    from glueball.blocks.parameter import Constant, DeferredInitializationError, Parameter
    from glueball.blocks.symbol_block import SymbolBlock
    from glueball.gluon import contrib, data, loss, metric, model_zoo, nn, rnn, utils
    from glueball.graph.runtime.options import HybridizeError, HybridizeWarning
    from glueball.train.trainer import Trainer
else:
    __getattr__, __dir__ = _on_demand.attribute_functions(
        __name__,
        Block="glueball.blocks.block:Block",
        Composite="glueball.blocks.composite:Composite",
        Constant="glueball.blocks.parameter:Constant",
        DeferredInitializationError="glueball.blocks.parameter:DeferredInitializationError",
        HybridBlock="glueball.blocks.block:HybridBlock",
        HybridizeError="glueball.graph.runtime.options:HybridizeError",
        HybridizeWarning="glueball.graph.runtime.options:HybridizeWarning",
        Parameter="glueball.blocks.parameter:Parameter",
        SymbolBlock="glueball.blocks.symbol_block:SymbolBlock",
        Trainer="glueball.train.trainer:Trainer",
    )

__all__ = [
    "Block",
    "Composite",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "HybridizeError",
    "HybridizeWarning",
    "Parameter",
    "SymbolBlock",
    "Trainer",
    "contrib",
    "data",
    "loss",
    "metric",
    "model_zoo",
    "nn",
    "rnn",
    "utils",
]
