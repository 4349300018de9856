"""Orders in which to visit a data set."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy

from glueball.nd.core.seed import host_generator
from glueball.nd.exports import export_own
from glueball.train.checks import as_count
from glueball.train.distributed.world import if_several


class Sampler:
    """The base of samplers. A subclass yields indices from `__iter__` and counts them in `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")

    def __len__(self) -> int:
        # `list` asks for the length as a hint, and carries on only after this class of error.
        raise TypeError(f"{type(self).__name__} has no length; define __len__")


class SequentialSampler(Sampler):
    """`length` consecutive indices, beginning at `start`."""

    def __init__(self, length: int, start: int = 0) -> None:
        self.__indices = range(start, start + as_count("SequentialSampler", "length", length))

    def __iter__(self) -> Iterator[int]:
        return iter(self.__indices)

    def __len__(self) -> int:
        return len(self.__indices)


class RandomSampler(Sampler):
    """Each index below `length` once, in a new order on every pass. The orders follow `random.seed`."""

    def __init__(self, length: int) -> None:
        self.__length = as_count("RandomSampler", "length", length)

    def __iter__(self) -> Iterator[int]:
        order: list[int] = host_generator().permutation(self.__length).tolist()
        return iter(order)

    def __len__(self) -> int:
        return self.__length


class ShardedSampler(Sampler):
    """This rank's share of the indices below `length`. The ranks' batches together are one process's larger batch.

    With `shuffle`, each pass has a new order, which follows `seed` alone so that all ranks have the same. Where the
    ranks do not divide `length`, `remainder` says what to do: 'pad' with the first indices again, 'discard' the last
    ones, or 'keep' shares that differ by one. Training needs equally many batches on all ranks, but evaluation must
    count no sample twice. So by default an `Estimator` pads to train and keeps to evaluate, and other loops pad only
    with `shuffle`.
    """

    def __init__(self, length: int, shuffle: bool = True, remainder: str | None = None, seed: int = 0) -> None:
        if remainder not in (None, "pad", "discard", "keep"):
            raise ValueError(f"ShardedSampler: remainder must be 'pad', 'discard' or 'keep', not {remainder!r}")
        self.__length = as_count("ShardedSampler", "length", length)
        self.__seed, self.__shuffle = as_count("ShardedSampler", "seed", seed), shuffle
        self.__remainder, self.__glueball_default_remainder__ = remainder, "pad" if shuffle else "keep"
        self.__rank, self.__glueball_size__ = (world.rank, world.size) if (world := if_several()) else (0, 1)
        self.__glueball_passes__ = 0

    def __total(self) -> int:
        length, size = self.__length, self.__glueball_size__
        changes = {"pad": -length % size, "discard": -(length % size), "keep": 0}
        return length + changes[self.__remainder or self.__glueball_default_remainder__]

    def __iter__(self) -> Iterator[int]:
        generator = numpy.random.default_rng([self.__seed, self.__glueball_passes__])
        self.__glueball_passes__ += 1
        order = generator.permutation(self.__length) if self.__shuffle else numpy.arange(self.__length)
        share: list[int] = numpy.resize(order, self.__total())[self.__rank :: self.__glueball_size__].tolist()
        return iter(share)

    def __len__(self) -> int:
        return len(range(self.__rank, self.__total(), self.__glueball_size__))


class FilterSampler(Sampler):
    """The indices of the samples for which `fn(sample)` is true. Each sample is read once, now."""

    def __init__(self, fn: Callable[[Any], Any], dataset: Any) -> None:
        self.__indices = [index for index in range(len(dataset)) if fn(dataset[index])]

    def __iter__(self) -> Iterator[int]:
        return iter(self.__indices)

    def __len__(self) -> int:
        return len(self.__indices)


class IntervalSampler(Sampler):
    """Every `interval`th index below `length`, from 0. With `rollover` it starts again from 1, 2 and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        self.__length = as_count("IntervalSampler", "length", length)
        self.__interval = as_count("IntervalSampler", "interval", interval, 1)
        self.__starts = range(min(length, interval) if rollover else 1)

    def __iter__(self) -> Iterator[int]:
        return (index for start in self.__starts for index in range(start, self.__length, self.__interval))

    def __len__(self) -> int:
        return sum(len(range(start, self.__length, self.__interval)) for start in self.__starts)


class BatchSampler(Sampler):
    """Groups a sampler's indices into lists of `batch_size`.

    `last_batch` says what becomes of a shorter last one: 'keep' it, 'discard' it, or 'rollover' into the next pass.
    """

    def __init__(self, sampler: Sampler | Iterable[int], batch_size: int, last_batch: str = "keep") -> None:
        if last_batch not in ("keep", "discard", "rollover"):
            raise ValueError(f"last_batch must be 'keep', 'discard' or 'rollover', not {last_batch!r}")
        self.__glueball_sampler__: Any = sampler
        self.__glueball_batch_size__ = as_count("BatchSampler", "batch_size", batch_size, 1)
        self.__last_batch = last_batch
        self.__glueball_left_over__: list[int] = []

    def __iter__(self) -> Iterator[list[int]]:
        batch, self.__glueball_left_over__ = self.__glueball_left_over__, []
        for index in self.__glueball_sampler__:
            batch.append(index)
            if len(batch) == self.__glueball_batch_size__:
                yield batch
                batch = []
        if self.__last_batch == "rollover":
            self.__glueball_left_over__ = batch
        elif self.__last_batch == "keep" and batch:
            yield batch

    def __len__(self) -> int:
        samples = len(self.__glueball_left_over__) + len(self.__glueball_sampler__)
        whole, rest = divmod(samples, self.__glueball_batch_size__)
        return whole + 1 if rest and self.__last_batch == "keep" else whole


export_own(globals())
