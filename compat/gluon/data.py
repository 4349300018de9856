"""Data sets and the loader of Gluon 1, which give the kind of array that is in use."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from glueball.backends.device import cpu
from glueball.compat.gluon.classes import finder_of, once_for_each
from glueball.compat.legacy.bridge import in_dialect
from glueball.compat.legacy.dialect import Legacy, plain
from glueball.nd.core.asarray import array
from glueball.pyx.array import ndarray
from glueball.train.data import dataset, loader
from glueball.train.data.batchify import stack_samples


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """Stacks samples, or each field of tuples. NumPy's arrays and Python's numbers keep NumPy's dtypes."""
    if isinstance(data[0], tuple):
        return [default_batchify_fn(field) for field in zip(*data, strict=True)]
    if isinstance(data[0], Legacy | ndarray):
        return in_dialect(stack_samples(plain(list(data))))
    values = numpy.asarray(data)
    return in_dialect(array(values, values.dtype, cpu()))


class DataLoader(loader.DataLoader):
    """Iterates over batches, by default those of `default_batchify_fn`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.__glueball_batchify_fn__ = self.__glueball_batchify_fn__ or default_batchify_fn


class ArrayDataset(dataset.ArrayDataset):
    """Arrays side by side. The items of a vector are numbers."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*(x.asnumpy() if isinstance(x, Legacy | ndarray) and x.ndim == 1 else x for x in args))  # type: ignore[union-attr]


class _InDialect:
    """Comes before a data set of images, which then shows its `transform` and its user the same kind of array."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.__own_transform: Callable[..., Any] | None = vars(self).get("__glueball_transform__")
        self.__glueball_transform__ = None

    def __getitem__(self, idx: Any) -> Any:
        sample = in_dialect(getattr(super(), "__getitem__")(idx))  # noqa: B009
        return sample if self.__own_transform is None else self.__own_transform(*sample)


@once_for_each
def adapted_dataset(kind: Any) -> type:
    return type(kind.__name__, (_InDialect, kind), {"__module__": __name__, "__doc__": kind.__doc__})


__getattr__ = finder_of(dataset.Dataset, adapted_dataset)


class _MultiWorkerIter:
    """GluonCV derives from this as it is imported. Glueball's loader has no such class to extend."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            f"{type(self).__name__} extends MXNet's private loader; use a DataLoader's batchify_fn"
        )
