"""The layers that transformers are stacks of."""

from typing import Any

from numpy.typing import DTypeLike

from glueball.backends.device import Device
from glueball.blocks.block import Block, HybridBlock
from glueball.blocks.initializer import Initializer
from glueball.blocks.layers.activations import GELU
from glueball.blocks.layers.attention import MultiHeadAttention, as_tokens, may_hide_padding
from glueball.blocks.layers.basic import Activation, Dense, Dropout, checked_count
from glueball.blocks.layers.normalization import LayerNorm
from glueball.blocks.settings import Configured, checked_flag
from glueball.nd.core.asarray import ArrayLike
from glueball.nd.core.ctx import accepts_ctx
from glueball.nd.ops.nn.attention import cleaned, spoiled
from glueball.nd.ops.nn.key_value_cache import KeyValueCache
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


@operation
def _with_residual(x: ndarray, branch: ndarray) -> ndarray:
    if x.shape != branch.shape:
        raise ValueError(f"the input must have as many features as units, {branch.shape[-1]}, not shape {x.shape}")
    return x + branch


class _Layer(Configured, HybridBlock):
    pre_norm: bool
    activation: Block
    dropout: Dropout
    __glueball_is_decoder__: bool

    def __init__(
        self,
        units: int,
        num_heads: int,
        hidden_size: int,
        dropout: float = 0.1,
        activation: str | Block = "relu",
        pre_norm: bool = False,
        causal: bool | None = None,
        epsilon: float = 1e-5,
        weight_initializer: Initializer | str | None = None,
    ) -> None:
        super().__init__()
        self.pre_norm = checked_flag(self, "pre_norm", pre_norm)
        init = weight_initializer
        causal = self.__glueball_is_decoder__ if causal is None else causal
        self.attention = MultiHeadAttention(units, num_heads, dropout, causal, weight_initializer=init)
        self.attention_norm = LayerNorm(epsilon=epsilon, in_channels=units)
        if self.__glueball_is_decoder__:
            self.cross_attention = MultiHeadAttention(units, num_heads, dropout, weight_initializer=init)
            self.cross_attention_norm = LayerNorm(epsilon=epsilon, in_channels=units)
        hidden_size = checked_count(self, "hidden_size", hidden_size)
        self.expand = Dense(hidden_size, flatten=False, weight_initializer=init, in_units=units)
        if not isinstance(activation, Block):
            activation = GELU() if activation == "gelu" else Activation(activation)
        self.activation = activation
        self.contract = Dense(units, flatten=False, weight_initializer=init, in_units=hidden_size)
        self.feed_forward_norm = LayerNorm(epsilon=epsilon, in_channels=units)
        self.dropout = Dropout(dropout)

    @accepts_ctx
    def begin_cache(
        self,
        batch_size: int,
        capacity: int | None = None,
        device: Device | None = None,
        *,
        dtype: DTypeLike | None = None,
        per_sample: bool = False,
    ) -> KeyValueCache:
        """An empty cache for the self-attention, as from `MultiHeadAttention.begin_cache`."""
        return self.attention.begin_cache(batch_size, capacity, device, dtype=dtype, per_sample=per_sample)

    def __glueball_settings__(self) -> str:
        return "pre_norm" if self.pre_norm else ""


def _entering(layer: _Layer, norm: LayerNorm, x: ndarray) -> Any:
    return norm(x) if layer.pre_norm else x


def _added(layer: _Layer, norm: LayerNorm, x: ndarray, branch: ndarray) -> Any:
    total = _with_residual(x, layer.dropout(branch))
    return total if layer.pre_norm else norm(total)


def _self_attended(
    layer: _Layer, inputs: ArrayLike, mask: ArrayLike | None, lengths: ArrayLike | None, cache: KeyValueCache | None
) -> tuple[ndarray, ndarray | None, KeyValueCache | None]:
    """Where there may be padding the result is finite, and comes with the tokens that must be NaN in the end."""
    x, is_bad = as_tokens("input", inputs), None
    if may_hide_padding(layer.attention.causal, mask, lengths, cache):
        x, is_bad = cleaned(x)
    tokens = _entering(layer, layer.attention_norm, x)
    result = layer.attention(tokens if is_bad is None else spoiled(tokens, is_bad), None, None, mask, lengths, cache)
    branch, cache = (result, None) if cache is None else result
    if is_bad is not None:
        branch, is_bad = cleaned(branch)
    return _added(layer, layer.attention_norm, x, branch), is_bad, cache


def _finished(layer: _Layer, x: ndarray, is_bad: ndarray | None, cache: KeyValueCache | None) -> Any:
    hidden = layer.dropout(layer.activation(layer.expand(_entering(layer, layer.feed_forward_norm, x))))
    output = _added(layer, layer.feed_forward_norm, x, layer.contract(hidden))
    if is_bad is not None:
        output = spoiled(output, is_bad)
    return output if cache is None else (output, cache)


class TransformerEncoderLayer(_Layer):
    """Self-attention, then two Dense layers with `hidden_size` units between them, each with a residual connection.

    LayerNorm follows each sum or, with `pre_norm`, starts each branch. The activation is 'gelu', a name that
    `Activation` takes, or a block. With `causal=True` this is a layer of a model such as GPT.
    """

    __glueball_is_decoder__ = False

    def forward(
        self,
        x: ArrayLike,
        mask: ArrayLike | None = None,
        valid_length: ArrayLike | None = None,
        cache: KeyValueCache | None = None,
    ) -> Any:
        """`x` and the result are (batch, tokens, units). The rest is as in `MultiHeadAttention`."""
        return _finished(self, *_self_attended(self, x, mask, valid_length, cache))


class TransformerDecoderLayer(_Layer):
    """A `TransformerEncoderLayer` that also attends to an encoder's output, and is causal unless `causal=False`."""

    __glueball_is_decoder__ = True

    def forward(
        self,
        x: ArrayLike,
        memory: ArrayLike | KeyValueCache,
        mask: ArrayLike | None = None,
        valid_length: ArrayLike | None = None,
        memory_mask: ArrayLike | None = None,
        memory_length: ArrayLike | None = None,
        cache: KeyValueCache | None = None,
    ) -> Any:
        """`memory` is the encoder's output or, to spare each step that work, `cross_attention.project` of it."""
        if memory is None:
            raise TypeError("the memory is None; without an encoder, use TransformerEncoderLayer with causal=True")
        x, is_bad, cache = _self_attended(self, x, mask, valid_length, cache)
        norm = self.cross_attention_norm
        branch = self.cross_attention(_entering(self, norm, x), memory, None, memory_mask, memory_length)
        return _finished(self, _added(self, norm, x, branch), is_bad, cache)
