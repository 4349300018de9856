"""The standard's reductions, running totals and differences."""

from typing import cast

from numpy.typing import DTypeLike

from glueball.backends.shapes import Ints
from glueball.nd.ops.primitives.variants import variant
from glueball.nd.ops.reductions import basic, cumulative, differences
from glueball.pyx.array import ndarray
from glueball.pyx.operation import operation


def _reduce(name: str, x: ndarray, /, *, axis: Ints | None = None, keepdims: bool = False) -> ndarray:
    return cast(ndarray, getattr(basic, name)(x, axis, keepdims=keepdims))


all = variant(_reduce, "all", "Whether every element is non-zero along some axes, by default all.")
any = variant(_reduce, "any", "Whether some element is non-zero along some axes, by default all.")
max = variant(_reduce, "max", "The largest value along some axes, by default all.")
min = variant(_reduce, "min", "The smallest value along some axes, by default all.")
mean = variant(_reduce, "mean", "The average along some axes, by default all.")


@operation
def sum(x: ndarray, /, *, axis: Ints | None = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> ndarray:
    """The sum along some axes, by default all. Integers widen to 64 bits."""
    return basic.sum(x, axis, dtype, keepdims=keepdims)


@operation
def cumulative_sum(
    x: ndarray, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> ndarray:
    """The running sum along an axis, which only a vector may leave out."""
    return cumulative.cumulative_sum(x, axis=axis, dtype=dtype, include_initial=include_initial)


@operation
def prod(x: ndarray, /, *, axis: Ints | None = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> ndarray:
    """The product along some axes, by default all. Integers widen to 64 bits."""
    return basic.prod(x, axis, dtype, keepdims=keepdims)


@operation
def cumulative_prod(
    x: ndarray, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> ndarray:
    """The running product along an axis, which only a vector may leave out."""
    return cumulative.cumulative_prod(x, axis=axis, dtype=dtype, include_initial=include_initial)


@operation
def var(x: ndarray, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False) -> ndarray:
    """The variance, with the count less `correction` as the divisor."""
    return basic.var(x, axis, ddof=correction, keepdims=keepdims)


@operation
def std(x: ndarray, /, *, axis: Ints | None = None, correction: float = 0.0, keepdims: bool = False) -> ndarray:
    """The standard deviation, with the count less `correction` as the divisor."""
    return basic.std(x, axis, ddof=correction, keepdims=keepdims)


@operation
def diff(
    x: ndarray, /, *, axis: int = -1, n: int = 1, prepend: ndarray | None = None, append: ndarray | None = None
) -> ndarray:
    """The differences between neighbours along an axis, taken `n` times."""
    return differences.diff(x, n, axis, prepend, append)
