"""The operators of neural networks."""

import functools
import math
from collections.abc import Callable
from typing import Any

from glueball.backends.shapes import Shape
from glueball.compat.operators.table import listed, operator
from glueball.nd.ops.manipulation import tiling
from glueball.nd.ops.nn import (
    activations,
    batch_norm,
    convolution,
    ctc,
    deformable,
    embedding,
    fully_connected,
    layer_norm,
    pooling,
    rectifiers,
    recurrent,
    softmax,
)
from glueball.nd.ops.nn.recurrent import Recurrence
from glueball.nd.ops.npx import indexing
from glueball.nd.ops.primitives import elementwise
from glueball.pyx.array import ndarray


def _dense_shapes(given: Any) -> dict[str, Shape]:
    inputs = math.prod(given.data.shape[1:]) if given.flatten else given.data.shape[-1]
    return {"weight": (given.num_hidden, inputs), "bias": (given.num_hidden,)}


@operator("FullyConnected _npx_fully_connected", _dense_shapes)
def _fully_connected(
    data: ndarray,
    weight: ndarray,
    bias: ndarray | None = None,
    num_hidden: int | None = None,
    no_bias: bool = False,
    flatten: bool = True,
) -> ndarray:
    return fully_connected.fully_connected(data, weight, None if no_bias else bias, num_hidden, flatten=bool(flatten))


def _filter_shapes(given: Any, is_transposed: bool = False) -> dict[str, Shape]:
    is_last = str(given.layout).endswith("C")
    inputs, window = given.data.shape[-1 if is_last else 1], listed(given.kernel)
    first, second = (inputs, given.num_filter) if is_transposed else (given.num_filter, inputs)
    rest = (*window, second // given.num_group) if is_last else (second // given.num_group, *window)
    return {"weight": (first, *rest), "bias": (given.num_filter,)}


def _taking_empty_settings(function: Callable[..., ndarray]) -> Callable[..., ndarray]:
    """MXNet writes `()` for a setting's default, and for that of `target_shape` also zeros."""

    def given(value: Any) -> Any:
        return None if isinstance(value, tuple | list) and not value else value

    @functools.wraps(function)
    def call(*args: Any, **settings: Any) -> ndarray:
        if not any(listed(settings.get("target_shape"))):
            settings.pop("target_shape", None)
        return function(*map(given, args), **{name: given(value) for name, value in settings.items()})

    return call


operator("Convolution Convolution_v1 _npx_convolution", _filter_shapes)(_taking_empty_settings(convolution.convolution))
operator("_contrib_DeformableConvolution", _filter_shapes)(_taking_empty_settings(deformable.deformable_convolution))
operator("Deconvolution _npx_deconvolution", lambda given: _filter_shapes(given, is_transposed=True))(
    _taking_empty_settings(functools.partial(convolution.deconvolution, no_bias=True))
)


@operator("Pooling Pooling_v1 _npx_pooling")
def _pooling(
    data: ndarray,
    kernel: Any = (),
    pool_type: str = "max",
    global_pool: bool = False,
    pooling_convention: str = "valid",
    stride: Any = (),
    pad: Any = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
    output_size: None = None,
) -> ndarray:
    if output_size is not None:
        raise NotImplementedError("Pooling: output_size is not supported; use contrib.AdaptiveAvgPooling2D")
    options: Any = {"p_value": p_value, "count_include_pad": count_include_pad, "layout": layout}
    settings: Any = (
        *(listed(each) or None for each in (kernel, stride, pad)),
        pool_type,
        pooling_convention,
        global_pool,
    )
    return pooling.pooling(data, *settings, **options)


def _channel_shapes(given: Any) -> dict[str, Shape]:
    shape = (given.data.shape[getattr(given, "axis", 1)],)
    return {name: shape for name in ("gamma", "beta", "moving_mean", "moving_var") if hasattr(given, name)}


@operator(
    "BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm _npx_batch_norm",
    _channel_shapes,
    states="moving_mean moving_var",
)
def _batch_norm(
    data: ndarray,
    gamma: ndarray,
    beta: ndarray,
    moving_mean: ndarray,
    moving_var: ndarray,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    axis: int = 1,
    ndev: int = 1,
    key: str = "",
) -> ndarray:
    """A graph that was trained on `ndev` devices runs on one."""
    if output_mean_var:
        raise NotImplementedError("BatchNorm: output_mean_var is not supported; use moments")
    vectors = (gamma, beta, moving_mean, moving_var)
    return batch_norm.batch_norm(data, *vectors, eps, momentum, bool(fix_gamma), bool(use_global_stats), axis=axis)


operator("LayerNorm _npx_layer_norm", _channel_shapes)(layer_norm.layer_norm)
operator("InstanceNorm", _channel_shapes)(
    lambda data, gamma, beta, eps=1e-3: layer_norm.instance_norm(data, gamma, beta, eps)
)


@operator("GroupNorm", lambda given: dict.fromkeys(("gamma", "beta"), (given.num_groups,)))
def _group_norm(
    data: ndarray, gamma: ndarray, beta: ndarray, num_groups: int = 1, eps: float = 1e-5, output_mean_var: bool = False
) -> Any:
    """Version 1 has a gamma and a beta for each group, and version 2 for each channel."""
    gamma, beta = (tiling.repeat(x, data.shape[1] // len(x)) for x in (gamma, beta))
    return layer_norm.group_norm(data, gamma, beta, num_groups, eps, bool(output_mean_var))


@operator("L2Normalization")
def _l2_normalization(data: ndarray, eps: float = 1e-10, mode: str = "instance") -> ndarray:
    axes = {"instance": range(1, data.ndim), "channel": [1], "spatial": range(2, data.ndim)}
    if mode not in axes:
        raise ValueError(f"L2Normalization: mode must be 'instance', 'channel' or 'spatial', not {mode!r}")
    return data / elementwise.sqrt(elementwise.square(data).sum(tuple(axes[mode]), keepdims=True) + eps)


@operator("LRN")
def _local_response_norm(
    data: ndarray, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2, nsize: int = 5
) -> ndarray:
    nearby = pooling.pooling(elementwise.square(data)[:, None], (nsize, 1, 1), 1, (nsize // 2, 0, 0), "sum")[:, 0]
    return data * (knorm + alpha / nsize * nearby) ** -beta


operator("Activation _npx_activation")(lambda data, act_type: activations.activation(data, act_type))
operator("LeakyReLU _npx_leaky_relu", lambda given: {"gamma": given.data.shape[1:2]})(rectifiers.leaky_relu)


@operator("Dropout _npx_dropout")
def _dropout(data: ndarray, p: float = 0.5, mode: str = "training", axes: Any = ()) -> ndarray:
    return activations.dropout(data, p, mode, listed(axes))


@operator("Embedding _npx_embedding", lambda given: {"weight": (given.input_dim, given.output_dim)})
def _embedding(
    data: ndarray,
    weight: ndarray,
    input_dim: int | None = None,
    output_dim: int | None = None,
    dtype: Any = None,
    sparse_grad: bool = False,
) -> ndarray:
    return embedding.embedding(data, weight, input_dim, output_dim, None, bool(sparse_grad))


operator("softmax _npx_softmax")(
    lambda data, length=None, axis=-1, temperature=None, dtype=None, use_length=False: softmax.softmax(
        data, length, axis, temperature, bool(use_length), dtype
    )
)
operator("log_softmax _npx_log_softmax")(
    lambda data, axis=-1, temperature=None, dtype=None, use_length=False: softmax.log_softmax(
        data, axis, None, temperature, bool(use_length), dtype
    )
)
operator("softmin")(lambda data, axis=-1, temperature=None: softmax.softmax(-data, None, axis, temperature))
operator("CTCLoss ctc_loss _contrib_CTCLoss _contrib_ctc_loss")(ctc.ctc_loss)


@operator("softmax_cross_entropy")
def _cross_entropy(data: ndarray, label: ndarray) -> ndarray:
    return -indexing.pick_clipped(softmax.log_softmax(data), label).sum().reshape(1)


def _recurrent_shapes(given: Any) -> dict[str, Shape]:
    sizes = (given.state_size, given.num_layers, bool(given.bidirectional))
    net = Recurrence("RNN", given.mode, *sizes, 0, given.projection_size)
    return {"parameters": (net.parameter_count(given.data.shape[2]),)}


@operator("RNN _npx_rnn", _recurrent_shapes)
def _rnn(
    data: ndarray,
    parameters: ndarray,
    state: ndarray,
    state_cell: ndarray | None = None,
    sequence_length: ndarray | None = None,
    state_size: int = 0,
    num_layers: int = 0,
    bidirectional: bool = False,
    mode: str = "",
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> Any:
    if use_sequence_length and mode != "lstm" and sequence_length is None:  # a graph's inputs have no gaps
        state_cell, sequence_length = None, state_cell
    arrays: Any = (data, parameters, state, state_cell, sequence_length)
    net: Any = (mode, state_size, num_layers, bool(bidirectional), bool(state_outputs), p, bool(use_sequence_length))
    rest: Any = (projection_size, lstm_state_clip_min, lstm_state_clip_max, bool(lstm_state_clip_nan))
    return recurrent.rnn(*arrays, *net, *rest)
