"""Keeps whole numbers as they are, or refuses them, where samples become a batch of float32."""

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT32, FLOAT64, DType, is_float
from glueball.nd.core.asarray import array
from glueball.nd.core.whole_numbers import gapless_range, is_safe, require_kept
from glueball.pyx.array import ndarray
from glueball.pyx.state import Setting

REMEDY = "make such data with np.array(..., dtype='float64') or dtype='int64', or with dtype='float32' to round it"
_MOST_REMEMBERED = 1 << 14
_LARGEST_TABLE = 1 << 24


class EarlierBatches:
    """What a pass has met so far, since numbers that would become one need not share a batch."""

    def __init__(self) -> None:
        self._large: NDArray[Any] = numpy.empty(0)
        self._tables: set[int] = set()

    def check(self, owner: str, values: NDArray[Any], table: NDArray[Any] | None) -> None:
        if table is None or table.size > _LARGEST_TABLE:
            is_large = (abs(values) >= gapless_range(FLOAT32)[1]) & (numpy.trunc(values) == values)
            large = numpy.concatenate([self._large, values[is_large]])
            require_kept(owner, large, FLOAT32, REMEDY)
            self._large = large[-_MOST_REMEMBERED:]
        elif id(table) not in self._tables:
            require_kept(owner, table, FLOAT32, REMEDY)
            self._tables.add(id(table))


earlier_batches: ContextVar[EarlierBatches | None] = ContextVar("glueball_earlier_batches", default=None)


def narrowed(owner: str, values: NDArray[Any], table: NDArray[Any] | None = None) -> ndarray:
    """`array(values)`. `table` is the whole of which they are rows, if that is known."""
    if values.dtype.type is not FLOAT64.type:
        return array(values)
    if not is_safe(values, FLOAT32):
        (earlier_batches.get() or EarlierBatches()).check(owner, values, table)
    return array(values, FLOAT32)


def all_narrowed(owner: str, samples: Iterable[ndarray | NDArray[Any]]) -> list[ndarray]:
    """Each as an array, checked as parts of one batch."""
    with Setting(earlier_batches, earlier_batches.get() or EarlierBatches()):
        return [x if isinstance(x, ndarray) else narrowed(owner, x) for x in samples]


def require_integers_kept(owner: str, samples: Iterable[ndarray | NDArray[Any]], dtype: DType) -> None:
    """For samples that get a common dtype, which may be that of floats beside them."""
    if is_float(dtype):
        for x in samples:
            if x.dtype.kind in "iu":
                require_kept(owner, x.asnumpy() if isinstance(x, ndarray) else x, dtype, REMEDY)
