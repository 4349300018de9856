"""The standard's reductions, running totals and differences."""

from numpy.typing import DTypeLike

from glueball.backends.shapes import Ints
from glueball.nd.exports import export_own
from glueball.nd.ops.primitives.variants import General, variant
from glueball.nd.ops.reductions import basic, cumulative, differences
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _reduce(general: General, x: ndarray, /, *, axis: Ints | None = None, keepdims: bool = False) -> ndarray:
    return general(x, axis, keepdims=keepdims)


all = variant(_reduce, basic.all, "Whether every element is non-zero along some axes, by default all.")
any = variant(_reduce, basic.any, "Whether some element is non-zero along some axes, by default all.")
max = variant(_reduce, basic.max, "The largest value along some axes, by default all.")
min = variant(_reduce, basic.min, "The smallest value along some axes, by default all.")
count_nonzero = variant(_reduce, basic.count_nonzero)
mean = variant(_reduce, basic.mean, "The average along some axes, by default all.")


def _accumulate(
    general: General, x: ndarray, /, *, axis: Ints | None = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> ndarray:
    return general(x, axis, dtype, keepdims=keepdims)


sum = variant(_accumulate, basic.sum, "The sum along some axes, by default all. Integers widen to 64 bits.")
prod = variant(_accumulate, basic.prod, "The product along some axes, by default all. Integers widen to 64 bits.")


@operation
def cumulative_sum(
    x: ndarray, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> ndarray:
    """The running sum along an axis, which only a vector may leave out."""
    return cumulative.cumulative_sum(x, axis=axis, dtype=dtype, include_initial=include_initial)


@operation
def cumulative_prod(
    x: ndarray, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> ndarray:
    """The running product along an axis, which only a vector may leave out."""
    return cumulative.cumulative_prod(x, axis=axis, dtype=dtype, include_initial=include_initial)


def _spread(
    general: General, x: ndarray, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False
) -> ndarray:
    return general(x, axis, ddof=correction, keepdims=keepdims)


var = variant(_spread, basic.var, "The variance, with the count less `correction` as the divisor.")
std = variant(_spread, basic.std, "The standard deviation, with the count less `correction` as the divisor.")


@operation
def diff(
    x: ndarray, /, *, axis: int = -1, n: int = 1, prepend: ndarray | None = None, append: ndarray | None = None
) -> ndarray:
    """The differences between neighbours along an axis, taken `n` times."""
    return differences.diff(x, n, axis, prepend, append)


export_own(globals())
