"""Pooling to a given size, in one to three dimensions.

Along an axis of n inputs and m outputs, bin i runs from floor(i * n / m) up to, not including, ceil((i + 1) * n / m).
"""

from typing import NamedTuple, Protocol

from glueball.backends.lowering import resampling
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core.asarray import ArrayLike, as_array
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.ops.nn.image_sizes import Sizes, has_channels_last, new_space, read_sizes, space_of, with_space
from glueball.nd.ops.nn.pooling import at_winners
from glueball.nd.ops.primitives.arguments import also_spelled, reading
from glueball.nd.ops.primitives.checks import common_float
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


class Bins(NamedTuple):
    """The sizes of the spatial axes before and after pooling."""

    inputs: Shape
    outputs: Shape
    channels_last: bool

    def pooled(self, x: ndarray) -> Spec:
        return Spec(with_space(x.shape, self.outputs, self.channels_last), x.dtype)

    def unpooled(self, y: ndarray) -> Spec:
        return Spec(with_space(y.shape, self.inputs, self.channels_last), y.dtype)


ADAPTIVE_AVG_POOL: Operator = Operator(
    "adaptive_avg_pool",
    Kind.OPAQUE,
    infer=Bins.pooled,
    lowering=lambda builder, call, x: resampling.bin_means(builder, x, call.outputs[0].shape, call.attrs.channels_last),
    gradient=(lambda g, call: _AVG_GRADIENT(g, attrs=call.attrs),),
)
_AVG_GRADIENT: Operator = Operator(
    "adaptive_avg_pool_gradient",
    Kind.OPAQUE,
    infer=Bins.unpooled,
    lowering=lambda builder, call, y: resampling.spread_over_bins(
        builder, y, call.outputs[0].shape, call.attrs.channels_last
    ),
    gradient=(lambda g, call: ADAPTIVE_AVG_POOL(g, attrs=call.attrs),),
)
_MAX_GRADIENT = Operator(
    "adaptive_max_pool_gradient",
    Kind.OPAQUE,
    inputs="y winners",
    infer=lambda bins, y, winners: bins.unpooled(y),
    lowering=lambda builder, call, y, winners: resampling.spread_to_winners(
        builder, y, winners, call.outputs[0].shape, call.attrs.channels_last
    ),
    gradient=lambda g, winners, call: [at_winners(g, winners, call.attrs.channels_last), None],
)
ADAPTIVE_MAX_POOL = Operator(
    "adaptive_max_pool",
    Kind.OPAQUE,
    outputs="out winners",
    infer=lambda bins, x: [bins.pooled(x), Spec(bins.pooled(x).shape, resampling.winner_dtype(x.dtype))],
    lowering=lambda builder, call, x: resampling.bin_maxima(
        builder, x, call.outputs[0].shape, call.attrs.channels_last
    ),
    gradient=(lambda g, winners, call: _MAX_GRADIENT(g, winners, attrs=call.attrs),),
)


def _pool(output_size: Sizes, x: ndarray, kind: str, count: int, data_format: str) -> ndarray:
    name = f"adaptive_{kind}_pool{count}d"
    channels_last = has_channels_last(name, data_format, count)
    space = space_of(name, x, count, channels_last)
    common_float(name, input=x)
    bins = Bins(space, new_space(name, space, read_sizes(name, "output_size", output_size, count)), channels_last)
    return ADAPTIVE_MAX_POOL.all_outputs(x, attrs=bins)[0] if kind == "max" else ADAPTIVE_AVG_POOL(x, attrs=bins)


class _AdaptivePool(Protocol):
    def __call__(self, x: ArrayLike, output_size: Sizes, data_format: str = ...) -> ndarray: ...


def _adaptive_pool(kind: str, layout: str) -> _AdaptivePool:
    count = len(layout) - 2

    def function(x: ArrayLike, output_size: Sizes, data_format: str = layout) -> ndarray:
        return reading(output_size, _pool, as_array(x), kind, count, data_format)

    function.__name__ = function.__qualname__ = f"adaptive_{kind}_pool{count}d"
    statistic = "maximum" if kind == "max" else "mean"
    space = ", ".join(["depth", "height", "width"][-count:])
    function.__doc__ = (
        f"The {statistic} of each of `output_size` bins of (batch, channels, {space}), or of 'N{layout[2:]}C'.\n\n"
        "`output_size` is one number or one for each axis, where None keeps an axis as it is."
    )
    return operation(also_spelled(input="x", layout="data_format")(function))


adaptive_avg_pool1d = _adaptive_pool("avg", "NCW")
adaptive_avg_pool2d = _adaptive_pool("avg", "NCHW")
adaptive_avg_pool3d = _adaptive_pool("avg", "NCDHW")
adaptive_max_pool1d = _adaptive_pool("max", "NCW")
adaptive_max_pool2d = _adaptive_pool("max", "NCHW")
adaptive_max_pool3d = _adaptive_pool("max", "NCDHW")
