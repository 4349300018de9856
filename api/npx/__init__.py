"""Operators for neural networks, and other things that NumPy lacks."""

from glueball.backends.device import cpu as cpu, cpu_pinned as cpu_pinned, current_device as current_device, gpu as gpu
from glueball.graph.runtime.control_flow import cond as cond, foreach as foreach, while_loop as while_loop
from glueball.nd.core.seed import seed as seed
from glueball.nd.devices import (
    gpu_memory_info as gpu_memory_info,
    num_gpus as num_gpus,
    set_tf32 as set_tf32,
    waitall as waitall,
)
from glueball.nd.exports import export_all as _export_all
from glueball.nd.files.limits import set_file_limits as set_file_limits
from glueball.nd.files.numpy_io import load as load, save as save, save_safetensors as save_safetensors, savez as savez
from glueball.nd.interop.dlpack import (
    from_dlpack as from_dlpack,
    from_numpy as from_numpy,
    to_dlpack_for_read as to_dlpack_for_read,
    to_dlpack_for_write as to_dlpack_for_write,
)
from glueball.nd.ops.indexing.strided_slice import strided_slice as strided_slice
from glueball.nd.ops.math.gamma import digamma as digamma, gamma as gamma, gammaln as gammaln
from glueball.nd.ops.math.special import erfinv as erfinv
from glueball.nd.ops.nn.activations import (
    activation as activation,
    dropout as dropout,
    erf as erf,
    relu as relu,
    sigmoid as sigmoid,
    softsign as softsign,
)
from glueball.nd.ops.nn.adaptive_pooling import (
    adaptive_avg_pool1d as adaptive_avg_pool1d,
    adaptive_avg_pool2d as adaptive_avg_pool2d,
    adaptive_avg_pool3d as adaptive_avg_pool3d,
    adaptive_max_pool1d as adaptive_max_pool1d,
    adaptive_max_pool2d as adaptive_max_pool2d,
    adaptive_max_pool3d as adaptive_max_pool3d,
)
from glueball.nd.ops.nn.attention import scaled_dot_product_attention as scaled_dot_product_attention
from glueball.nd.ops.nn.batch_norm import batch_norm as batch_norm
from glueball.nd.ops.nn.convolution import convolution as convolution, deconvolution as deconvolution
from glueball.nd.ops.nn.ctc import ctc_loss as ctc_loss
from glueball.nd.ops.nn.deformable import (
    deformable_convolution as deformable_convolution,
    modulated_deformable_convolution as modulated_deformable_convolution,
)
from glueball.nd.ops.nn.embedding import embedding as embedding, ksum as ksum, ksum_grad as ksum_grad
from glueball.nd.ops.nn.fully_connected import fully_connected as fully_connected
from glueball.nd.ops.nn.interpolation import interpolate as interpolate
from glueball.nd.ops.nn.layer_norm import (
    group_norm as group_norm,
    instance_norm as instance_norm,
    layer_norm as layer_norm,
    rms_norm as rms_norm,
)
from glueball.nd.ops.nn.packed_tokens import pack_tokens as pack_tokens, unpack_tokens as unpack_tokens
from glueball.nd.ops.nn.pooling import pooling as pooling
from glueball.nd.ops.nn.rectifiers import leaky_relu as leaky_relu, smooth_l1 as smooth_l1
from glueball.nd.ops.nn.recurrent import rnn as rnn
from glueball.nd.ops.nn.rotary import rotary_embedding as rotary_embedding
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
from glueball.nd.ops.npx.aliases import (
    add_n as add_n,
    cast as cast,
    constraint_check as constraint_check,
    norm as norm,
    round_ste as round_ste,
    sign_ste as sign_ste,
    stop_gradient as stop_gradient,
)
from glueball.nd.ops.npx.batches import batch_flatten as batch_flatten, pad as pad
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
from glueball.nd.settings import (
    is_np_array as is_np_array,
    is_np_shape as is_np_shape,
    reset_np as reset_np,
    set_np as set_np,
    use_np as use_np,
)

_export_all(globals())
