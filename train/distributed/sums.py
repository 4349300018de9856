"""Sums of arrays over all ranks."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.device import Device
from glueball.backends.dtypes import INT64, DType, computing
from glueball.backends.lowering.embedding import contiguous, joined_now
from glueball.backends.shapes import Shape
from glueball.nd.autograd.row_sparse import RowSparse, summed
from glueball.nd.core.asarray import from_host
from glueball.pyx.array import ndarray
from glueball.train.distributed.gpu_links import GpuSum, Link, link_of
from glueball.train.distributed.world import BUCKET_BYTES, World


def described(value: ndarray | RowSparse) -> str:
    return _described(isinstance(value, RowSparse), value.dtype, value.shape, value.device.device_type == "gpu")


@functools.lru_cache(1024)  # every step asks again, and NumPy is slow to name a dtype
def _described(is_sparse: bool, dtype: DType, shape: Shape, on_gpu: bool) -> str:
    return f"{'row-sparse ' if is_sparse else ''}{dtype}{list(shape)}{' on a GPU' if on_gpu else ''}"


def in_buckets(values: Sequence[Any]) -> list[list[int]]:
    """The positions of the dense ones, in groups that share a device and a computing dtype."""
    buckets: list[list[int]] = []
    filling: dict[Any, tuple[list[int], int]] = {}
    for position, value in enumerate(values):
        if isinstance(value, ndarray):
            key = value.device, computing(value.dtype)
            bucket, nbytes = filling.get(key, ([], BUCKET_BYTES))
            if nbytes + value.nbytes >= BUCKET_BYTES:
                buckets.append(bucket := [])
                nbytes = 0
            bucket.append(position)
            filling[key] = bucket, nbytes + value.nbytes
    return buckets


class Bucket:
    """A copy of some arrays, end to end and in their computing dtype, to be summed in place."""

    def __init__(self, values: Sequence[ndarray], link: Link | None) -> None:
        parts = [contiguous(value, computing(value.dtype)).reshape(-1) for value in values]
        self._vector, self._shapes = joined_now(parts), [value.shape for value in values]
        self.on_gpu = None if link is None else GpuSum(link, self._vector)
        self.host = self._vector._host() if self.on_gpu is None else self.on_gpu.host  # for MPI, unless NCCL sums it
        self.is_summed = False

    def add_up(
        self, over_mpi: Callable[[NDArray[Any]], None], wait_until: Callable[[Callable[[], bool]], None]
    ) -> None:
        _add_up([self], lambda vectors: over_mpi(*vectors), wait_until)
        if self.host is not None:
            wait_until(self.is_idle)

    def rejoin(self) -> None:
        if self.on_gpu is not None:
            self.on_gpu.rejoin()

    def is_idle(self) -> bool:
        return self.on_gpu is None or self.on_gpu.is_idle()

    def parts(self) -> list[ndarray]:
        bounds = itertools.pairwise([0, *itertools.accumulate(map(math.prod, self._shapes))])
        return [self._vector[slice(*pair)].reshape(shape) for pair, shape in zip(bounds, self._shapes, strict=True)]


def _add_up(
    buckets: Sequence[Bucket],
    over_mpi: Callable[[list[NDArray[Any]]], None],
    wait_until: Callable[[Callable[[], bool]], None],
) -> None:
    """A GPU may still be at it afterwards."""
    on_gpus = [bucket.on_gpu for bucket in buckets if bucket.on_gpu is not None]
    for each in on_gpus:
        each.start()
    if staged := [each for each in on_gpus if each.host is not None]:
        wait_until(lambda: all(each.is_idle() for each in staged))
    if vectors := [bucket.host for bucket in buckets if bucket.host is not None]:
        over_mpi(vectors)
    for each in staged:
        each.finish()
    for bucket in buckets:
        bucket.is_summed = True


def links_for(world: World, values: Iterable[ndarray | RowSparse]) -> dict[Device, Link]:
    devices = dict.fromkeys(value.device for value in values if isinstance(value, ndarray) and value._storage.on_gpu)
    return {device: link_of(world, device) for device in devices}


def dense_over_ranks(world: World, groups: Sequence[Sequence[ndarray]], links: Mapping[Device, Link]) -> list[Bucket]:
    """A bucket with the sums of each group. With `links`, settle before and `wait_for` them after."""
    buckets = [Bucket(group, links.get(group[0].device)) for group in groups]
    _add_up(buckets, world.add_up, world.wait_until)
    for bucket in buckets:
        bucket.rejoin()
    return buckets


def wait_for(world: World, buckets: Collection[Bucket]) -> None:
    """Before any other wait for their GPUs, since NCCL has no deadline of its own."""
    world.wait_until(lambda: all(bucket.is_idle() for bucket in buckets))


def over_ranks(world: World, value: ndarray) -> ndarray:
    """The sum, in new memory and in its computing dtype. The ranks must have agreed on what the value is."""
    if links := links_for(world, [value]):
        world.settle()
    buckets = dense_over_ranks(world, [[value]], links)
    wait_for(world, buckets)
    return buckets[0].parts()[0]


def rows_over_ranks(world: World, own: RowSparse) -> RowSparse:
    """Only the stored rows travel. All ranks add them in one order, and so get the same bits."""
    row_bytes, parts = math.prod(own.shape[1:]) * own.dtype.itemsize, []
    for data in world.gather(own.indices.asnumpy().tobytes() + own.values.asnumpy().tobytes()):
        count = len(data) // (INT64.itemsize + row_bytes)
        indices = numpy.frombuffer(data, INT64, count)
        rows = numpy.frombuffer(data, own.dtype, offset=indices.nbytes).reshape(count, *own.shape[1:])
        arrays = from_host(indices, INT64, own.device), from_host(rows, own.dtype, own.device)
        parts.append(RowSparse._unchecked(*arrays, own.shape))
    return summed(parts)
