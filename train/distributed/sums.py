"""Sums of arrays over all ranks."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.device import cpu
from glueball.backends.dtypes import INT64, DType, computing
from glueball.backends.lowering.embedding import contiguous, joined_now
from glueball.backends.shapes import Shape
from glueball.nd.autograd.row_sparse import RowSparse, summed
from glueball.nd.core.asarray import from_host
from glueball.pyx.array import ndarray
from glueball.train.distributed import nccl
from glueball.train.distributed.world import BUCKET_BYTES, World


def described(value: ndarray | RowSparse) -> str:
    return _described(isinstance(value, RowSparse), value.dtype, value.shape, value.device.device_type == "gpu")


@functools.lru_cache(1024)  # every step asks again, and NumPy is slow to name a dtype
def _described(is_sparse: bool, dtype: DType, shape: Shape, on_gpu: bool) -> str:
    return f"{'row-sparse ' if is_sparse else ''}{dtype}{list(shape)}{' on a GPU' if on_gpu else ''}"


def _buckets(values: Sequence[Any]) -> list[list[int]]:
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


def over_ranks(world: World, values: Sequence[Any]) -> list[Any]:
    """The sums, in new memory and in their computing dtypes. The ranks must have agreed on what the values are."""
    buckets, sums = _buckets(values), list(values)
    vectors: list[ndarray] = []

    def in_main_memory() -> Iterator[NDArray[Any]]:
        for bucket in buckets:
            parts = [values[at].astype(computing(values[at].dtype), copy=False) for at in bucket]
            vector = joined_now([contiguous(part).reshape(-1) for part in parts])
            if vector._storage.on_gpu and nccl.add_up(world, vector):
                vectors.append(vector)
            else:
                vectors.append(vector.to_device(cpu()))
                yield vectors[-1]._host()

    world.add_up(in_main_memory())
    for bucket, vector in zip(buckets, vectors, strict=True):
        start, vector = 0, vector.to_device(values[bucket[0]].device)
        for at in bucket:
            sums[at] = vector[start : start + values[at].size].reshape(values[at].shape)
            start += values[at].size
    return [_rows_over_ranks(world, value) if isinstance(value, RowSparse) else value for value in sums]


def _rows_over_ranks(world: World, own: RowSparse) -> RowSparse:
    """Only the stored rows travel. All ranks add them in one order, and so get the same bits."""
    row_bytes, parts = math.prod(own.shape[1:]) * own.dtype.itemsize, []
    for data in world.gather(own.indices.asnumpy().tobytes() + own.values.asnumpy().tobytes()):
        count = len(data) // (INT64.itemsize + row_bytes)
        indices = numpy.frombuffer(data, INT64, count)
        rows = numpy.frombuffer(data, own.dtype, offset=indices.nbytes).reshape(count, *own.shape[1:])
        arrays = from_host(indices, INT64, own.device), from_host(rows, own.dtype, own.device)
        parts.append(RowSparse._unchecked(*arrays, own.shape))
    return summed(parts)
