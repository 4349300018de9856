"""Operators for ids, logits and sequences."""

from glueball.nd.ops.nn.ctc import ctc_loss
from glueball.nd.ops.nn.embedding import embedding, ksum, ksum_grad
from glueball.nd.ops.nn.recurrent import rnn
from glueball.nd.ops.nn.sequences import batch_dot, sequence_last, sequence_mask, sequence_reverse
from glueball.nd.ops.nn.softmax import log_softmax, masked_log_softmax, masked_softmax, softmax
from glueball.nd.ops.npx.indexing import gather_nd, index_add, index_update, nonzero, one_hot, pick, scatter_nd, topk
from glueball.nd.ops.npx.shapes import (
    arange_like,
    broadcast_like,
    reshape,
    reshape_like,
    shape_array,
    slice,
    slice_channel,
    slice_like,
)

__all__ = [
    "arange_like",
    "batch_dot",
    "broadcast_like",
    "ctc_loss",
    "embedding",
    "gather_nd",
    "index_add",
    "index_update",
    "ksum",
    "ksum_grad",
    "log_softmax",
    "masked_log_softmax",
    "masked_softmax",
    "nonzero",
    "one_hot",
    "pick",
    "reshape",
    "reshape_like",
    "rnn",
    "scatter_nd",
    "sequence_last",
    "sequence_mask",
    "sequence_reverse",
    "shape_array",
    "slice",
    "slice_channel",
    "slice_like",
    "softmax",
    "topk",
]
