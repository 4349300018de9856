"""`mx.io`: the batches and iterators that Module takes."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy

from glueball.backends.device import cpu
from glueball.backends.shapes import Shape
from glueball.compat.legacy.array import NDArray
from glueball.compat.legacy.dialect import plain
from glueball.nd.core import asarray
from glueball.nd.ops.random import discrete
from glueball.pyx.array import ndarray


class _NameAndShape(NamedTuple):
    name: str
    shape: Shape


class DataDesc(_NameAndShape):
    """An input's name and shape, with its dtype and layout as attributes."""

    dtype: Any
    layout: str

    def __new__(cls, name: str, shape: Shape, dtype: Any = numpy.float32, layout: str = "NCHW") -> Self:
        description = super().__new__(cls, name, shape)
        description.dtype, description.layout = dtype, layout
        return description


class DataBatch:
    """Lists of arrays. The last `pad` samples only fill the batch."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        pad: int | None = None,
        index: Any = None,
        bucket_key: Any = None,
        provide_data: Any = None,
        provide_label: Any = None,
    ) -> None:
        if not all(isinstance(arrays, list | tuple | None) for arrays in (data, label)):
            raise TypeError("DataBatch: the data and the labels must be lists of arrays")
        self.data, self.label, self.pad, self.index, self.bucket_key = data, label, pad, index, bucket_key
        self.provide_data, self.provide_label = provide_data, provide_label


class DataIter:
    """The base of iterators over `DataBatch`. A subclass defines `next` and `reset`."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def next(self) -> DataBatch:
        """The next batch; raises StopIteration after the last."""
        raise NotImplementedError(f"{type(self).__name__} must define next")

    def reset(self) -> None:
        """Start again. There is nothing to do unless a subclass keeps its place."""


def _by_name(given: Any, name: str) -> dict[str, ndarray]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        arrays = given if isinstance(given, list | tuple) else [given]
        given = {name if len(arrays) == 1 else f"_{at}_{name}": x for at, x in enumerate(arrays)}
    values = {key: plain(given[key]) for key in sorted(given)}
    return {key: x if isinstance(x, ndarray) else asarray.array(x, "float32") for key, x in values.items()}


class NDArrayIter(DataIter):
    """Batches of arrays' rows. A short last batch is filled from the start ('pad'), or left out ('discard')."""

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
    ) -> None:
        super().__init__(batch_size)
        self._data, self._labels, self._shuffles = _by_name(data, data_name), _by_name(label, label_name), shuffle
        lengths = {len(x) for x in (*self._data.values(), *self._labels.values())}
        if len(lengths) != 1 or batch_size < 1 or last_batch_handle not in ("pad", "discard"):
            raise ValueError(
                f"NDArrayIter: needs arrays of one length, a batch_size above 0 and 'pad' or 'discard'; got the "
                f"lengths {sorted(lengths)}, {batch_size} and {last_batch_handle!r}. A DataLoader can roll over"
            )
        self.num_data = lengths.pop()
        self._end = self.num_data - self.num_data % batch_size if last_batch_handle == "discard" else self.num_data
        self.provide_data, self.provide_label = (
            [DataDesc(name, (batch_size, *x.shape[1:]), x.dtype.type) for name, x in arrays.items()]
            for arrays in (self._data, self._labels)
        )
        self.reset()

    def reset(self) -> None:
        """Start again, in a new order if it shuffles."""
        count, self._start = self.num_data, 0
        self._order = discrete.permutation(count, device=cpu()).asnumpy() if self._shuffles else numpy.arange(count)

    def next(self) -> DataBatch:
        if self._start >= self._end:
            raise StopIteration
        rows = self._order.take(range(self._start, self._start + self.batch_size), mode="wrap")
        self._start += self.batch_size
        data, labels = ([NDArray(x[rows]) for x in arrays.values()] for arrays in (self._data, self._labels))
        return DataBatch(data, labels, max(self._start - self.num_data, 0))
