"""Reads a data set in batches."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence, Sized
from typing import Any

from glueball.backends.device import cpu_pinned
from glueball.blocks import stray_settings
from glueball.nd.core.tape_exits import carries_gradient
from glueball.pyx.array import ndarray
from glueball.pyx.pytree import map_arrays
from glueball.pyx.state import Setting, current_state
from glueball.train.checks import as_count
from glueball.train.data.batchify import stack_samples
from glueball.train.data.dataset import ArrayDataset, Dataset, whole_batch
from glueball.train.data.narrowing import EarlierBatches, earlier_batches
from glueball.train.data.position import Pass, Resumable
from glueball.train.data.sampler import BatchSampler, RandomSampler, SequentialSampler

_STRAYS = dict.fromkeys(
    ("batch_size", "shuffle", "sampler", "batch_sampler", "last_batch", "drop_last", "batchify_fn", "num_workers"),
    "make a new DataLoader",
)


class DataLoader(Resumable):
    """Iterates over batches: one array, or for samples that are tuples or lists, a list of one for each field.

    Arrays keep their dtypes, except that NumPy's float64 and Python floats become float32. Python ints become int64.
    Where that would lose whole numbers, it is an error. `batchify_fn` replaces the stacking, and is given the samples.

    The order is sequential, shuffled (following `random.seed`) or that of `sampler`; `last_batch` is as in
    `BatchSampler`, by default 'keep'. A `batch_sampler` of lists of indices replaces all of these and `batch_size`.

    `num_workers` processes, or with `thread_pool` threads, load up to `prefetch` batches ahead (by default two each),
    and end with the loop. Each batch has random numbers of its own, which follow `random.seed` and not the number of
    workers; in processes that covers every NumPy and Python generator. Waiting `timeout` seconds for a batch is an
    error; None waits for ever.

    `pin_memory` puts batches on `cpu_pinned(pin_device_id)`.
    """

    def __init__(
        self,
        dataset: Dataset | Sequence[Any],
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Iterable[int] | None = None,
        last_batch: str | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float | None = 120,
    ) -> None:
        self.__num_workers, self.__thread_pool = as_count("DataLoader", "num_workers", num_workers), thread_pool
        self.__prefetch = 2 * num_workers if prefetch is None else as_count("DataLoader", "prefetch", prefetch)
        if timeout is not None and not timeout > 0:
            raise ValueError(f"DataLoader: timeout must be above 0 seconds, or None to wait for ever, not {timeout}")
        self.__timeout = None if timeout == math.inf else timeout
        self.__pinned = cpu_pinned(pin_device_id) if pin_memory else None
        if batch_sampler is None:
            batch_sampler = _batch_sampler(dataset, batch_size, shuffle, sampler, last_batch)
        elif shuffle or any(given is not None for given in (batch_size, sampler, last_batch)):
            raise ValueError("DataLoader: batch_size, shuffle, sampler and last_batch cannot go with a batch_sampler")
        self.__glueball_dataset__, self.__glueball_batchify_fn__ = dataset, batchify_fn
        self.__glueball_batch_sampler__: Any = batch_sampler

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _STRAYS:
            stray_settings.refuse(self, name, _STRAYS)
        super().__setattr__(name, value)

    def __iter__(self) -> Iterator[Any]:
        with self.__glueball_passing__() as current, contextlib.closing(self.__batches(current)) as batches:
            for batch in current.delivering(batches):
                yield batch if self.__pinned is None else map_arrays(lambda x: x.to_device(self.__pinned), batch)

    def __batches(self, current: Pass) -> Generator[Any, None, None]:
        load = functools.partial(_load, self.__glueball_dataset__, self.__glueball_batchify_fn__, EarlierBatches())
        all_indices = current.items(self.__glueball_batch_sampler__, are_indices=True)
        if not self.__num_workers:
            for indices in all_indices:
                yield load(indices)
            return
        from glueball.train.data import workers  # which imports multiprocessing

        if current_state().recording and isinstance(data := self.__glueball_dataset__, ArrayDataset):
            map_arrays(_require_constant, data.__glueball_columns__)
        pool = workers.Threads(load) if self.__thread_pool else workers.Processes(load, self.__timeout)
        with contextlib.closing(pool):
            yield from workers.in_order(pool, all_indices, current, self.__num_workers, self.__prefetch, self.__timeout)

    def __glueball_description__(self) -> dict[str, int | None]:
        samples = None
        with contextlib.suppress(TypeError, NotImplementedError):
            samples = len(self.__glueball_dataset__)
        return {
            "number of samples": samples,
            "batch size": getattr(self.__glueball_batch_sampler__, "__glueball_batch_size__", None),
        }

    def __len__(self) -> int:
        return len(self.__glueball_batch_sampler__)


def _batch_sampler(
    dataset: Sized, batch_size: int | None, shuffle: bool, sampler: Iterable[int] | None, last_batch: str | None
) -> BatchSampler:
    if batch_size is None:
        raise ValueError("DataLoader: give a batch_size or a batch_sampler")
    if sampler is None:
        sampler = RandomSampler(len(dataset)) if shuffle else SequentialSampler(len(dataset))
    elif shuffle:
        raise ValueError("DataLoader: the sampler sets the order, so shuffle cannot be given with it")
    size = as_count("DataLoader", "batch_size", batch_size, 1)
    return BatchSampler(sampler, size, "keep" if last_batch is None else last_batch)


def _load(
    dataset: Any, batchify_fn: Callable[[list[Any]], Any] | None, earlier: EarlierBatches, indices: list[int]
) -> Any:
    with Setting(earlier_batches, earlier):
        if batchify_fn is None and (batch := whole_batch(dataset, indices)) is not None:
            return batch
        return (stack_samples if batchify_fn is None else batchify_fn)([dataset[index] for index in indices])


def _require_constant(x: ndarray) -> None:
    if carries_gradient(x):
        raise TypeError(
            "DataLoader: workers record nothing, and would lose the gradient of the data set's arrays; pass "
            "num_workers=0 to keep it, or detach them"
        )
