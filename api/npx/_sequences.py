"""Operators for ids, logits and sequences."""

from glueball.nd.ops.nn.ctc import ctc_loss as ctc_loss
from glueball.nd.ops.nn.embedding import embedding as embedding, ksum as ksum, ksum_grad as ksum_grad
from glueball.nd.ops.nn.recurrent import rnn as rnn
from glueball.nd.ops.nn.sequences import (
    batch_dot as batch_dot,
    sequence_last as sequence_last,
    sequence_mask as sequence_mask,
    sequence_reverse as sequence_reverse,
)
from glueball.nd.ops.nn.softmax import (
    log_softmax as log_softmax,
    masked_log_softmax as masked_log_softmax,
    masked_softmax as masked_softmax,
    softmax as softmax,
)
from glueball.nd.ops.npx.indexing import (
    gather_nd as gather_nd,
    index_add as index_add,
    index_update as index_update,
    nonzero as nonzero,
    one_hot as one_hot,
    pick as pick,
    scatter_nd as scatter_nd,
    topk as topk,
)
from glueball.nd.ops.npx.shapes import (
    arange_like as arange_like,
    broadcast_like as broadcast_like,
    reshape as reshape,
    reshape_like as reshape_like,
    shape_array as shape_array,
    slice as slice,
    slice_channel as slice_channel,
    slice_like as slice_like,
)
