"""Batch normalisation."""

import functools
import math
from typing import NamedTuple

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT16, FLOAT32, FLOAT64, computing
from glueball.backends.lowering.batch_norm import backward, forward
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.lowering.expressions import Expression, apply
from glueball.backends.lowering.prologue import NO_PROLOGUE
from glueball.backends.shapes import Spec, one_axis
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.modes import is_recording, is_training, unrecorded
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.core.views import expand_dims
from glueball.nd.core.writes import assign
from glueball.nd.ops.nn.layer_norm import require_channel_vectors
from glueball.nd.ops.primitives.elementwise import isfinite, where
from glueball.nd.ops.primitives.filling import zeros_like
from glueball.nd.ops.primitives.variants import with_defaults
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


class BatchNorm(NamedTuple):
    axis: int
    epsilon: float
    momentum: float
    training: bool


def _infer(spec: BatchNorm, x: ndarray, gamma: ndarray, beta: ndarray, mean: ndarray, variance: ndarray) -> list[Spec]:
    require_channel_vectors("batch_norm", x, spec.axis, gamma=gamma, beta=beta, running_mean=mean, running_var=variance)
    channels, running = gamma.shape, Spec(gamma.shape, gamma.dtype)
    return [Spec(x.shape, x.dtype), Spec(channels, FLOAT64), Spec(channels, computing(gamma.dtype)), running, running]


def _channel_scale(builder: Builder, call: Call, gamma: Buffer, variance: Buffer) -> Buffer:
    """On the running statistics. A graph keeps it for as long as the two vectors stay the same."""
    return builder.packed_jointly((gamma, variance), _scale, call.attrs.epsilon)


def _scale(builder: Builder, gamma: Buffer, variance: Buffer, epsilon: float) -> Buffer:
    gain, spread = (Expression.of(builder, vector).in_double() for vector in (gamma, variance))
    return (gain / apply("sqrt", spread + epsilon)).astype(FLOAT32).stored()


def _lower(builder: Builder, call: Call, x: Buffer, *vectors: Buffer, epilogue: Epilogue = NO_EPILOGUE) -> list[Buffer]:
    # Not sooner, since an export traces training for batches of any size.
    if call.attrs.training and math.prod(size for axis, size in enumerate(x.shape) if axis != call.attrs.axis) == 1:
        raise ValueError(
            f"batch_norm: training needs more than one value for each channel, but the input has shape {x.shape}; use "
            "larger batches (last_batch='discard' drops a short one), use_global_stats=True or prediction mode"
        )
    return forward(builder, call, x, *vectors, epilogue=epilogue)


BATCH_NORM_GRADIENT = Operator(
    "batch_norm_gradient",
    Kind.OPAQUE,
    inputs="y x gamma mean scale",
    outputs="x_gradient gamma_gradient beta_gradient",
    infer=lambda spec, y, x, gamma, mean, scale: [Spec(x.shape, x.dtype), *[Spec(gamma.shape, gamma.dtype)] * 2],
    lowering=functools.partial(backward, prologue=NO_PROLOGUE),
    gradient=None,
)


def _gradient(
    cotangents: list[ndarray | None],
    x: ndarray,
    gamma: ndarray,
    mean: ndarray,
    scale: ndarray,
    call: Call,
    needs: list[bool],
) -> list[ndarray | None]:
    g = cotangents[0]
    if g is None or cotangents[1] is not None or cotangents[2] is not None or is_recording():
        return _composed_gradient(cotangents, x, gamma, mean, scale, call.attrs)
    gradients = BATCH_NORM_GRADIENT.all_outputs(g, x, gamma, mean, scale, attrs=call.attrs)
    if call.attrs.training or not any(needs[3:]):
        return [*gradients, None, None]
    return [*gradients, -gamma * scale * gradients[2], -0.5 * gamma * scale * scale * gradients[1]]


def _composed_gradient(
    cotangents: list[ndarray | None], x: ndarray, gamma: ndarray, mean: ndarray, scale: ndarray, spec: BatchNorm
) -> list[ndarray | None]:
    """The kernel's result in operators that can be differentiated again, which also sends `mean` and `scale` some."""
    g, mean_gradient, scale_gradient = (0 if each is None else each for each in cotangents)
    others = [axis for axis in range(x.ndim) if axis != spec.axis]

    def spread(vector: ndarray) -> ndarray:
        return expand_dims(vector, others)

    centred = x - spread(mean)
    full = g + zeros_like(centred)
    total, moment = full.sum(others), (full * centred).sum(others)
    for_mean = mean_gradient - gamma * scale * total
    for_variance = -0.5 * scale * scale * scale * (scale_gradient + gamma * moment)
    for_x = full * spread(gamma * scale)
    if not spec.training:
        return [for_x, moment * scale, total, for_mean, for_variance]
    count = math.prod(x.shape[axis] for axis in others)
    return [for_x + (spread(for_mean) + 2 * centred * spread(for_variance)) / count, moment * scale, total, None, None]


BATCH_NORM = Operator(
    "batch_norm",
    Kind.OPAQUE,
    inputs="x gamma beta running_mean running_var",
    outputs="out mean scale new_running_mean new_running_var",
    infer=_infer,
    lowering=_lower,
    gradient=_gradient,
    differentiable=3,
    takes_epilogue=True,
    channel_axis=lambda call: None if call.attrs.training else call.attrs.axis,
    channel_scale=_channel_scale,
)


@operation
def batch_norm(
    x: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike,
    running_mean: ndarray,
    running_var: ndarray,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = False,
    use_global_stats: bool = False,
    *,
    axis: int = 1,
    cudnn_off: bool = False,
) -> ndarray:
    """`(x - mean) / sqrt(variance + eps) * gamma + beta` for each channel along `axis`.

    In training mode, unless `use_global_stats`, the mean and the biased variance are the batch's, and the running
    ones move toward them, keeping the share `momentum` of their old value. Otherwise the running ones are used.
    `fix_gamma` takes gamma to be 1. `cudnn_off` changes nothing.
    """
    x, gamma, beta = as_arrays(x, gamma, beta)
    if not (eps >= 0 and 0 <= momentum <= 1):
        raise ValueError(f"batch_norm: eps must be at least 0 and momentum from 0 to 1, not {eps} and {momentum}")
    training = is_training() and not use_global_stats
    spec = BatchNorm(one_axis("batch_norm", axis, x.ndim), float(eps), float(momentum), training)
    if fix_gamma:
        gamma = where(False, gamma, 1)  # keeps gamma on the tape, with a gradient of zero
    out, _, _, new_mean, new_variance = BATCH_NORM.all_outputs(x, gamma, beta, running_mean, running_var, attrs=spec)
    if training:
        _store_statistics(running_mean, running_var, new_mean, new_variance)
    return out


def update_statistics(x: ndarray, mean: ndarray, variance: ndarray, new_mean: ndarray, new_variance: ndarray) -> None:
    """For statistics that do not come from the operator, which has the same rule."""
    with unrecorded():
        if x.dtype == FLOAT16:  # which overflows now and then, and must not spoil them for good
            is_sound = isfinite(new_variance)
            new_mean, new_variance = where(is_sound, new_mean, mean), where(is_sound, new_variance, variance)
    _store_statistics(mean, variance, new_mean, new_variance)


def _store_statistics(mean: ndarray, variance: ndarray, new_mean: ndarray, new_variance: ndarray) -> None:
    with unrecorded():
        assign(mean, new_mean, "batch_norm's update of its running mean")
        assign(variance, new_variance, "batch_norm's update of its running variance")


# Stored graphs and old programs call this for its default.
batch_norm_fixing_gamma = operation(
    with_defaults(batch_norm, "batch_norm_fixing_gamma", batch_norm.__doc__, fix_gamma=True)
)
