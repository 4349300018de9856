"""The operator of a dense layer."""

import math
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core.asarray import ArrayLike, as_arrays
from glueball.nd.core.autocast import narrowed
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.ops.linalg.matmul import MATMUL, lower_matmul, stacked_rows
from glueball.nd.ops.primitives.checks import common_float
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.operation import operation


def _infer_linear(attrs: None, x: ndarray, weight: ndarray, bias: ndarray | None = None) -> Spec:
    dtype = common_float("fully_connected", input=x, weight=weight, bias=bias)
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(
            f"fully_connected: {len(weight)} units need a bias of shape {weight.shape[:1]}, not {bias.shape}"
        )
    return Spec((*x.shape[:-1], weight.shape[0]), dtype)


def _lower_linear(
    builder: Builder, call: Call, x: Buffer, weight: Buffer, bias: Buffer | None = None, **epilogue: Any
) -> Buffer:
    return lower_matmul(builder, call, x, weight.transposed((1, 0)), bias, **epilogue)


LINEAR = Operator(
    "fully_connected",
    Kind.OPAQUE,
    inputs="x weight bias",
    infer=_infer_linear,
    takes_epilogue=True,
    channel_axis=lambda call: call.outputs[0].ndim - 1,
    lowering=_lower_linear,
    gradient=(
        lambda g, weight: MATMUL(g, weight),
        lambda g, x: MATMUL(stacked_rows(g).T, stacked_rows(x)),
        lambda g: g.sum(range(g.ndim - 1)),
    ),
)


def feature_rows(x: ndarray, weight_shape: Shape, flatten: bool) -> ndarray:
    """The input with the features that such a weight takes along its last axis."""
    if x.ndim == 0:
        raise ValueError("fully_connected: the input must have a batch axis, but its shape is ()")
    features = math.prod(x.shape[1:]) if flatten else x.shape[-1]
    if features != weight_shape[1]:
        raise ValueError(
            f"fully_connected: an input of shape {x.shape} has {features} features for each sample, but the weight "
            f"of shape {weight_shape} takes {weight_shape[1]}"
        )
    return x.reshape(x.shape[0], features) if flatten and x.ndim != 2 else x


@operation
def fully_connected(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    num_hidden: int | None = None,
    no_bias: bool | None = None,
    flatten: bool = True,
) -> ndarray:
    """`x @ weight.T + bias`, over all axes of `x` but the first if `flatten`, or else over the last.

    `num_hidden`, if given, must be the number of rows of `weight`. `no_bias=True` leaves the bias out.
    """
    x, weight, *rest = as_arrays(x, weight) if bias is None or no_bias else as_arrays(x, weight, bias)
    if weight.ndim != 2 or num_hidden not in (None, weight.shape[0]):
        raise ValueError(
            f"fully_connected: the weight must have shape ({num_hidden or 'units'}, inputs), not {weight.shape}"
        )
    x, weight, *rest = narrowed(feature_rows(x, weight.shape, flatten), weight, *rest)
    return LINEAR(x[None], weight, *rest)[0] if x.ndim == 1 else LINEAR(x, weight, *rest)
