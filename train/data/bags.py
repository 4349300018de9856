"""Makes ids and offsets from ragged samples."""

import bisect
import itertools
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy

from glueball.backends.dtypes import FLOAT32, INT64, is_bfloat16_scalar
from glueball.nd.core.asarray import array
from glueball.pyx.array import ndarray
from glueball.train.data.batchify import stack_samples

_NUMBERS = (int, float, numpy.integer, numpy.floating)


class Bags(NamedTuple):
    """A batch of bags, in the order in which `npx.ksum` and `nn.EmbeddingBag` take them."""

    idx: ndarray
    values: ndarray | None
    segments: ndarray
    groups: ndarray | None


def batch_bags(samples: Sequence[Any]) -> Any:
    """`Bags` from samples that each hold one bag, or a list of equally many bags, which become groups.

    A bag is a list or integer array of ids, a list of (id, weight) tuples, or a dict from ids to weights.
    As a DataLoader's `batchify_fn` it also takes samples that are tuples, and gives a list with a batch for each
    field. Fields that are numbers or float arrays are stacked as usual.
    """
    if isinstance(samples, Mapping) or not isinstance(samples, Sized):
        raise TypeError(f"batch_bags: samples must be a list, not a {type(samples).__name__}")
    if len(samples) == 0:
        raise ValueError("batch_bags: a batch needs at least one sample")
    fields = {len(sample) if isinstance(sample, tuple) else None for sample in samples}
    if len(fields) > 1:
        raise ValueError("batch_bags: the samples differ in their number of fields; write a bag as a list, not a tuple")
    if None not in fields:
        return [_field(field) for field in zip(*samples, strict=True)]
    if not any(map(_has_groups, samples)):
        return _joined(samples, None)
    counts = [len(sample) if _has_groups(sample) else 0 for sample in samples]
    if min(counts) != max(counts):
        raise ValueError(
            f"batch_bags: sample {counts.index(max(counts))} has {max(counts)} groups, but sample "
            f"{counts.index(min(counts))} has {min(counts)}; write an empty group as []"
        )
    return _joined(list(itertools.chain.from_iterable(samples)), counts[0])


def _field(samples: Sequence[Any]) -> Any:
    """Float arrays of several shapes can only be meant as bags, and are refused as such."""
    is_ragged = len({getattr(sample, "shape", ()) for sample in samples}) > 1
    if is_ragged or any(_is_bag(sample) or isinstance(sample, tuple | set) for sample in samples):
        return batch_bags(samples)
    return stack_samples(list(samples))


def _is_bag(value: Any) -> bool:
    if isinstance(value, ndarray | numpy.ndarray):
        return value.ndim > 0 and (value.dtype.kind in "iu" or value.shape == (0,))
    return isinstance(value, list | range | Mapping)


def _has_groups(sample: Any) -> bool:
    if isinstance(sample, ndarray | numpy.ndarray):
        return sample.ndim > 1 and len(sample) > 0
    return isinstance(sample, list) and len(sample) > 0 and _is_bag(sample[0])


def _joined(bags: Sequence[Any], groups_each: int | None) -> Bags:
    ids: list[Any] = []
    weights: list[Any] = []
    ends = []
    for position, bag in enumerate(bags):
        if not _is_bag(bag):
            sample = position // (groups_each or 1)
            raise TypeError(
                f"batch_bags: sample {sample} has {bag!r} for a bag; use a list, an integer array or a dict"
            )
        if isinstance(bag, Mapping):
            bag = list(bag.items())
        elif isinstance(bag, ndarray | numpy.ndarray):
            bag = bag.tolist()
        if bag and isinstance(bag[0], tuple):
            if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in bag):
                raise ValueError(f"batch_bags: a bag of tuples must hold only (id, weight) pairs, not {bag}")
            weights += [1] * (len(ids) - len(weights)) + [weight for _, weight in bag]
            bag = [number for number, _ in bag]
        ids += bag
        ends.append(len(ids))
    segments = ends if groups_each is None else ends[groups_each - 1 :: groups_each]

    def place(entry: int) -> str:
        sample = bisect.bisect_right(segments, entry)
        return f"at position {entry - (segments[sample - 1] if sample else 0)} of sample {sample}"

    return Bags(
        _as_ids(ids, place),
        _as_weights(weights + [1] * (len(ids) - len(weights)), place) if weights else None,
        array(numpy.array(segments, INT64)),
        None if groups_each is None else array(numpy.array(ends, INT64)),
    )


def _number(value: Any) -> Any:
    has_item = isinstance(value, ndarray | numpy.ndarray | numpy.bool_) or is_bfloat16_scalar(value)
    return value.item() if has_item and value.ndim == 0 else value


def _as_ids(ids: list[Any], place: Callable[[int], str]) -> ndarray:
    if not set(map(type, ids)) <= {int}:
        ids = list(map(_number, ids))
        for entry, number in enumerate(ids):
            if isinstance(number, bool) or not isinstance(number, _NUMBERS) or float(number) % 1:
                raise TypeError(
                    f"batch_bags: id {number!r} {place(entry)} is not a whole number; "
                    "a list is a bag of ids, so give dense features as a float array"
                )
        ids = list(map(int, ids))
    try:
        return array(numpy.array(ids, INT64))
    except OverflowError:
        entry = next(entry for entry, number in enumerate(ids) if not -(2**63) <= number < 2**63)
        raise ValueError(
            f"batch_bags: id {ids[entry]} {place(entry)} does not fit int64; take a hash modulo the table's rows"
        ) from None


def _as_weights(weights: list[Any], place: Callable[[int], str]) -> ndarray:
    if not all(issubclass(kind, _NUMBERS) for kind in set(map(type, weights))):
        weights = list(map(_number, weights))
        for entry, weight in enumerate(weights):
            if not isinstance(weight, _NUMBERS):
                raise TypeError(f"batch_bags: weight {weight!r} {place(entry)} is not a real number")
    return array(numpy.array(weights, float), FLOAT32)
