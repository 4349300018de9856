"""Data sets: sequences of samples, and new ones made from them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

from glueball.train.checks import as_count
from glueball.train.data.batchify import gather
from glueball.train.data.sampler import FilterSampler


class Dataset:
    """The base of data sets. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __glueball_gather__(self, indices: Sequence[int]) -> Any:
        """What stacking these samples would give, or None if there is no quicker way than that."""
        return None

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """A data set of `fn(sample)`, or of `fn(*sample)` for tuples.

        `fn` runs whenever a sample is read, or if `lazy` is False, once for each sample now.
        """
        transformed = _Transformed(self, fn)
        return transformed if lazy else _with_classes_of(self, SimpleDataset(list(transformed)))

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> "Dataset":
        """`transform` for the first field of each sample alone, such as an image without its label."""
        return self.transform(_OnFirst(fn), lazy)

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """The samples for which `fn(sample)` is true."""
        return self.sample(FilterSampler(fn, self))

    def take(self, count: int | None) -> "Dataset":
        """The first `count` samples, or all if there are fewer or `count` is None."""
        return _Selection(self, range(len(self))[: None if count is None else as_count("take", "count", count)])

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """One of `num_shards` consecutive parts. The first parts are one sample longer if they cannot be equal."""
        size, rest = divmod(len(self), as_count("shard", "num_shards", num_shards, 1))
        if as_count("shard", "index", index) >= num_shards:
            raise ValueError(f"shard: index must be below num_shards, which is {num_shards}, not {index}")
        start, stop = (part * size + min(part, rest) for part in (index, index + 1))
        return _Selection(self, range(start, stop))

    def sample(self, sampler: Iterable[int]) -> "Dataset":
        """The samples at the indices that one pass over `sampler` gives."""
        return _Selection(self, list(sampler))


def _with_classes_of(source: Any, derived: Any) -> Dataset:
    """The names of the classes go with the labels, so that `fit` can compare them."""
    if hasattr(source, "synsets"):
        derived.synsets = source.synsets
    return cast(Dataset, derived)


def whole_batch(dataset: Any, indices: Sequence[int]) -> Any:
    """The data set's quick way to a batch, unless a subclass has changed what its samples are."""
    for cls in type(dataset).__mro__:
        if "__getitem__" in vars(cls):
            own_gather = vars(cls).get("__glueball_gather__")
            return None if own_gather is None else own_gather(dataset, indices)
    return None


class SimpleDataset(Dataset):
    """A data set of the items of a list, an array or anything else with a length and indexing."""

    def __init__(self, data: Any) -> None:
        self.__data = data

    def __getitem__(self, idx: Any) -> Any:
        return self.__data[idx]

    def __len__(self) -> int:
        return len(self.__data)

    def __glueball_gather__(self, indices: Sequence[int]) -> Any:
        return _gather_from(self.__data, indices)


class ArrayDataset(Dataset):
    """Arrays, lists or data sets of one length, side by side. A sample is a tuple, or with one of them its item."""

    def __init__(self, *args: Any) -> None:
        if not args:
            raise ValueError("ArrayDataset needs at least one array")
        lengths = [len(column) for column in args]
        if len(set(lengths)) > 1:
            raise ValueError(f"ArrayDataset: the arrays must have one length, but have {lengths}")
        self.__glueball_columns__ = args

    def __getitem__(self, idx: Any) -> Any:
        columns = self.__glueball_columns__
        return columns[0][idx] if len(columns) == 1 else tuple(column[idx] for column in columns)

    def __len__(self) -> int:
        return len(self.__glueball_columns__[0])

    def __glueball_gather__(self, indices: Sequence[int]) -> Any:
        fields = [_gather_from(column, indices) for column in self.__glueball_columns__]
        if any(field is None for field in fields):
            return None
        return fields[0] if len(fields) == 1 else fields


def _gather_from(source: Any, indices: Sequence[int]) -> Any:
    return whole_batch(source, indices) if isinstance(source, Dataset) else gather(source, indices)


class _Selection(Dataset):
    def __init__(self, dataset: Dataset, indices: Sequence[int]) -> None:
        self.__dataset, self.__indices = dataset, indices
        _with_classes_of(dataset, self)

    def __getitem__(self, idx: Any) -> Any:
        return self.__dataset[self.__indices[idx]]

    def __len__(self) -> int:
        return len(self.__indices)

    def __glueball_gather__(self, indices: Sequence[int]) -> Any:
        return whole_batch(self.__dataset, [self.__indices[index] for index in indices])


class _Transformed(Dataset):
    def __init__(self, dataset: Dataset, fn: Callable[..., Any]) -> None:
        self.__dataset, self.__fn = dataset, fn
        _with_classes_of(dataset, self)

    def __getitem__(self, idx: Any) -> Any:
        sample = self.__dataset[idx]
        return self.__fn(*sample) if isinstance(sample, tuple) else self.__fn(sample)

    def __len__(self) -> int:
        return len(self.__dataset)


class _OnFirst:
    """A class, because a closure could not be pickled."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self.__fn = fn

    def __call__(self, first: Any, *rest: Any) -> Any:
        return (self.__fn(first), *rest) if rest else self.__fn(first)
