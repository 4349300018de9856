"""The gated feed-forward block, from Shazeer, "GLU Variants Improve Transformer"."""

from typing import Any

from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.initializer import Initializer
from glueball.blocks.layers.activations import GELU, SiLU
from glueball.blocks.layers.basic import Activation, Dense, Dropout, checked_count
from glueball.blocks.settings import Configured, checked_flag
from glueball.nd.core.asarray import ArrayLike


def as_activation(activation: str | Block) -> Block:
    if isinstance(activation, Block):
        return activation
    if activation == "gelu":
        return GELU()
    return SiLU() if activation == "silu" else Activation(activation)


def token_wise(units: int, inputs: int, use_bias: bool, init: Initializer | str | None) -> Dense:
    return Dense(units, use_bias=use_bias, flatten=False, weight_initializer=init, in_units=inputs)


class GatedFeedForward(Configured, HybridBlock):
    """`contract(activation(gate(x)) * expand(x))` on the last axis, with `hidden_size` units and `dropout` in between.

    The activation is 'silu' for SwiGLU, 'gelu' for GeGLU, a name that `Activation` takes, or a block.
    """

    activation: Block
    dropout: Dropout

    def __init__(
        self,
        units: int,
        hidden_size: int,
        activation: str | Block = "silu",
        dropout: float = 0.0,
        use_bias: bool = False,
        weight_initializer: Initializer | str | None = None,
    ) -> None:
        super().__init__()
        units, hidden_size = checked_count(self, "units", units), checked_count(self, "hidden_size", hidden_size)
        use_bias = checked_flag(self, "use_bias", use_bias)
        self.gate = token_wise(hidden_size, units, use_bias, weight_initializer)
        self.expand = token_wise(hidden_size, units, use_bias, weight_initializer)
        self.activation = as_activation(activation)
        self.dropout = Dropout(dropout)
        self.contract = token_wise(units, hidden_size, use_bias, weight_initializer)

    def forward(self, x: ArrayLike) -> Any:
        gate, hidden = self.gate(x), self.expand(x)
        return self.contract(self.dropout(self.activation(gate) * hidden))
