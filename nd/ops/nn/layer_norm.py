"""Normalisation by each sample's own statistics: layer, group, instance and RMS.

Along the last axis, layer and RMS norm have a fused operator. Otherwise a graph makes one pass for each statistic,
which stores nothing of the input's size, and one more for the result.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, overload

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT32, FLOAT64, computing, is_16_bit_float
from glueball.backends.interface import backend_of
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.reduction import reduce
from glueball.backends.shapes import Shape, Spec, as_ints, one_axis
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.modes import is_recording, is_training
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.core.tape import sum_to
from glueball.nd.ops.nn.fused import composed_gradients, runs_fused
from glueball.nd.ops.primitives.checks import common_float
from glueball.nd.ops.primitives.elementwise import sqrt, square
from glueball.nd.ops.reductions.basic import mean
from glueball.pyx import kernels
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


def require_channel_vectors(name: str, x: ndarray, axis: int, **vectors: ndarray) -> None:
    if common_float(name, **vectors) != FLOAT32 or not is_16_bit_float(x.dtype):  # they may be wider than 16 bits
        common_float(name, input=x, **vectors)
    for role, vector in vectors.items():
        if vector.shape != (x.shape[axis],):
            raise ValueError(
                f"{name}: an input of shape {x.shape} has {x.shape[axis]} channels (axis {axis}), "
                f"but {role} has shape {vector.shape}"
            )


def _check(name: str, x: ndarray, axis: int, eps: float, **vectors: ndarray) -> None:
    require_channel_vectors(name, x, axis, **vectors)
    if not eps >= 0:
        raise ValueError(f"{name}: eps must be at least 0, not {eps}")


def _require_several(name: str, x: ndarray, count: int, unit: str) -> None:
    if is_training() and count == 1:
        raise ValueError(
            f"{name}: an input of shape {x.shape} has one value for each {unit}, so the result would be beta whatever "
            "the input; normalise over more values"
        )


def _along(vector: ndarray, axis: int, ndim: int) -> ndarray:
    return vector if axis == ndim - 1 else vector.reshape(vector.size, *[1] * (ndim - 1 - axis))


def _widened(x: ndarray) -> ndarray:
    return x.astype(computing(x.dtype), copy=False)


def _as_operand(x: ndarray) -> ndarray:
    return x.astype(backend_of(x.device).operand_dtype(x.dtype), copy=False)


def _normalized(x: ndarray, axes: Shape, eps: float, gamma: ndarray, beta: ndarray | int) -> list[ndarray]:
    """The result, the mean and `sqrt(variance + eps)`.

    The mean is split into a rounded pivot and a small rest, so that a large one costs no precision. The formulas hold
    for any pivot, which is therefore a constant to autograd.
    """
    wide = _widened(x)
    centre = mean(wide, axes, FLOAT64, keepdims=True)
    pivot = centre.detach().astype(wide.dtype, copy=False)
    rest = (centre - pivot).astype(wide.dtype, copy=False)
    # The difference is reversed here, or a graph would store it for the next line.
    deviation = sqrt(mean(square(pivot - wide), axes, keepdims=True) - square(rest) + eps)
    out = (wide - pivot - rest) * (1 / deviation) * gamma + beta
    return [out.astype(x.dtype, copy=False), centre, deviation]


def _scaled(x: ndarray, axis: int, eps: float, gamma: ndarray) -> ndarray:
    return x * (1 / sqrt(mean(square(x), axis, keepdims=True) + eps)) * gamma


class RowNorm(NamedTuple):
    eps: float
    centred: bool  # or else it is RMS norm, which has no beta

    @property
    def vectors(self) -> int:
        return 2 if self.centred else 1

    @property
    def statistics(self) -> int:
        return 3 if self.centred else 1  # as in the kernel


def _row_kernel(x: Buffer, spec: RowNorm, backward: bool) -> kernels.LayerNorm:
    return kernels.LayerNorm(x.dtype, backward, spec.centred, x.size // x.shape[-1], x.shape[-1], spec.eps)


def _lower_rows(builder: Builder, call: Call, *operands: Buffer) -> list[Buffer]:
    results = [builder.new(out.shape, out.dtype) for out in call.outputs]
    builder.run(_row_kernel(operands[0], call.attrs, False), [pointwise.dense(builder, x) for x in operands], results)
    return results


def _lower_rows_gradient(builder: Builder, call: Call, g: Buffer, *operands: Buffer) -> list[Buffer]:
    size, vectors = g.shape[-1], call.attrs.vectors
    chunks = math.ceil(g.size // size / kernels.LAYER_NORM_ROWS)
    out = builder.new(g.shape, g.dtype)
    terms = builder.new((chunks, vectors, size), g.dtype)  # of the gradients of gamma and beta
    builder.run(_row_kernel(g, call.attrs, True), [pointwise.dense(builder, x) for x in (g, *operands)], [out, terms])
    sums = pointwise.cast(builder, reduce(builder, "sum", terms, [0]), g.dtype)
    return [out, *(sums.sliced(0, row, 1).reshaped((size,)) for row in range(vectors))]


def _rows_gradient(g: ndarray, x: ndarray, gamma: ndarray, statistics: ndarray, call: Call) -> Sequence[ndarray | None]:
    if not is_recording():
        return LAYER_NORM_GRADIENT.all_outputs(g, x, gamma, statistics, attrs=call.attrs)
    axis, eps = x.ndim - 1, call.attrs.eps
    if not call.attrs.centred:
        return composed_gradients(lambda x, gamma: [_scaled(_widened(x), axis, eps, gamma)], [x, gamma], [_widened(g)])
    gradients = composed_gradients(lambda x, gamma: _normalized(x, (axis,), eps, gamma, 0)[:1], [x, gamma], [g])
    return [*gradients, sum_to(_widened(g), gamma.shape)]


LAYER_NORM = Operator(
    "layer_norm",
    Kind.OPAQUE,
    inputs="x gamma beta",
    outputs="out statistics",
    infer=lambda spec, x, *_: [Spec(x.shape, x.dtype), Spec((*x.shape[:-1], spec.statistics), computing(x.dtype))],
    lowering=_lower_rows,
    gradient=_rows_gradient,
)
LAYER_NORM_GRADIENT = Operator(
    "layer_norm_gradient",
    Kind.OPAQUE,
    infer=lambda spec, g, x, gamma, _: [Spec(each.shape, each.dtype) for each in (x, *[gamma] * spec.vectors)],
    lowering=_lower_rows_gradient,
    gradient=None,
)


@overload
def layer_norm(
    data: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike,
    axis: int = -1,
    eps: float = 1e-5,
    output_mean_var: Literal[False] = False,
) -> ndarray: ...
@overload
def layer_norm(
    data: ArrayLike, gamma: ArrayLike, beta: ArrayLike, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = ...
) -> ndarray | list[ndarray]: ...
@operation
def layer_norm(
    data: ArrayLike, gamma: ArrayLike, beta: ArrayLike, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = False
) -> ndarray | list[ndarray]:
    """`(data - mean) / sqrt(variance + eps) * gamma + beta`, with the mean and the biased variance along `axis`.

    With `output_mean_var` the result is a list that also has the mean and `sqrt(variance + eps)`, with `axis` kept.
    """
    x, gamma, beta = as_arrays(data, gamma, beta)
    axis = one_axis("layer_norm", axis, x.ndim)
    _check("layer_norm", x, axis, eps, gamma=gamma, beta=beta)
    if axis == x.ndim - 1 and not output_mean_var and runs_fused("layer_norm", x):
        out, _ = LAYER_NORM.all_outputs(*map(_as_operand, (x, gamma, beta)), attrs=RowNorm(float(eps), centred=True))
        return out.astype(x.dtype, copy=False)
    results = _normalized(x, (axis,), eps, _along(gamma, axis, x.ndim), _along(beta, axis, x.ndim))
    return [result.astype(x.dtype, copy=False) for result in results] if output_mean_var else results[0]


@overload
def group_norm(
    data: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike,
    num_groups: int = 1,
    eps: float = 1e-3,
    output_mean_var: Literal[False] = False,
) -> ndarray: ...
@overload
def group_norm(
    data: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike,
    num_groups: int = 1,
    eps: float = 1e-3,
    output_mean_var: bool = ...,
) -> ndarray | list[ndarray]: ...
@operation
def group_norm(
    data: ArrayLike,
    gamma: ArrayLike,
    beta: ArrayLike,
    num_groups: int = 1,
    eps: float = 1e-3,
    output_mean_var: bool = False,
) -> ndarray | list[ndarray]:
    """Normalises each group of channels in each sample of (batch, channels, ...), then scales and shifts each channel.

    With `output_mean_var` the result is a list that also has the mean and `sqrt(variance + eps)` as (batch, groups).
    """
    x, gamma, beta = as_arrays(data, gamma, beta)
    if x.ndim < 2:
        raise ValueError(f"group_norm: the input must have the axes (batch, channels, ...), but its shape is {x.shape}")
    _check("group_norm", x, 1, eps, gamma=gamma, beta=beta)
    (groups,) = as_ints("group_norm", "num_groups", num_groups)
    batch, channels, *space = x.shape
    if groups < 1 or channels % groups:
        raise ValueError(f"group_norm: the {channels} channels of shape {x.shape} do not divide into {groups} groups")
    split = (groups, channels // groups)
    _require_several("group_norm", x, split[1] * math.prod(space), "group of a sample")
    grouped = x.reshape(batch, *split, math.prod(space))
    out, *statistics = _normalized(grouped, (2, 3), eps, gamma.reshape(*split, 1), beta.reshape(*split, 1))
    if not output_mean_var:
        return out.reshape(x.shape)
    return [out.reshape(x.shape), *(each.astype(x.dtype, copy=False).reshape(batch, groups) for each in statistics)]


@operation
def instance_norm(data: ArrayLike, gamma: ArrayLike, beta: ArrayLike, eps: float = 1e-3, *, axis: int = 1) -> ndarray:
    """Normalises each channel along `axis` in each sample over the other axes, then scales and shifts it."""
    x, gamma, beta = as_arrays(data, gamma, beta)
    if x.ndim < 3 or (axis := one_axis("instance_norm", axis, x.ndim)) == 0:
        raise ValueError(
            "instance_norm: the input needs a batch axis first, a channel axis and at least one more, "
            f"but its shape is {x.shape} and the channels are on axis {axis}"
        )
    _check("instance_norm", x, axis, eps, gamma=gamma, beta=beta)
    space = tuple(other for other in range(1, x.ndim) if other != axis)
    _require_several("instance_norm", x, math.prod(x.shape[other] for other in space), "channel of a sample")
    return _normalized(x, space, eps, _along(gamma, axis, x.ndim), _along(beta, axis, x.ndim))[0]


@operation
def rms_norm(
    data: ArrayLike, gamma: ArrayLike, beta: ArrayLike | None = None, axis: int = -1, eps: float = 1e-6
) -> ndarray:
    """`data / sqrt(mean(data**2) + eps) * gamma`, with the mean along `axis`, plus `beta` if it is given."""
    x, *vectors = as_arrays(data, gamma) if beta is None else as_arrays(data, gamma, beta)
    axis = one_axis("rms_norm", axis, x.ndim)
    _check("rms_norm", x, axis, eps, **dict(zip(("gamma", "beta"), vectors, strict=False)))
    if axis == x.ndim - 1 and runs_fused("layer_norm", x):
        operands = map(_as_operand if beta is None else _widened, (x, vectors[0]))  # so that it is rounded only once
        out, _ = LAYER_NORM.all_outputs(*operands, attrs=RowNorm(float(eps), centred=False))
    else:
        out = _scaled(_widened(x), axis, eps, _along(vectors[0], axis, x.ndim))
    return (out if beta is None else out + _along(vectors[1], axis, x.ndim)).astype(x.dtype, copy=False)
