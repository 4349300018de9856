"""Ways to make a batch from a list of samples, for a DataLoader's `batchify_fn`."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy.typing import DTypeLike

from glueball.backends.dtypes import FLOAT32, INT64, DType, as_dtype, dtype_kind, is_float, is_numeric, promote
from glueball.nd.core.asarray import array
from glueball.nd.core.views import expand_dims
from glueball.nd.core.whole_numbers import is_safe, require_kept
from glueball.nd.ops.manipulation.joining import stack
from glueball.nd.ops.primitives.filling import full
from glueball.pyx.array import ndarray
from glueball.pyx.state import current_state
from glueball.train.checks import as_count
from glueball.train.data.narrowing import REMEDY, all_narrowed, narrowed, require_integers_kept


def _as_values(owner: str, sample: Any) -> Any:
    """Unlike in `array`, a list of whole numbers stays whole."""
    if isinstance(sample, ndarray):
        return sample
    values = numpy.asarray(sample)
    if not is_numeric(values.dtype):
        raise TypeError(f"{owner}: a sample must hold numbers, not {values.dtype}; AsList passes anything on")
    return values


def _checked_values(owner: str, sample: Any) -> Any:
    values = _as_values(owner, sample)
    if isinstance(sample, list | tuple) and is_float(values.dtype) and not is_safe(values, FLOAT32):
        require_kept(owner, numpy.array(sample, object), FLOAT32, REMEDY)  # which sees the integers among the floats
    return values


def _as_arrays(owner: str, samples: Sequence[Any], dtype: DType | None = None) -> list[ndarray]:
    if dtype is not None:
        return [array(_as_values(owner, sample), dtype, copy=None) for sample in samples]
    return all_narrowed(owner, [_checked_values(owner, sample) for sample in samples])


def _lists_as_arrays(sample: Any) -> Any:
    if isinstance(sample, list) and not any(isinstance(item, ndarray | numpy.ndarray) for item in sample):
        return _checked_values("Stack", sample)
    return tuple(map(_lists_as_arrays, sample)) if isinstance(sample, tuple) else sample


class Stack:
    """Stacks samples of one shape along a new first axis. Tuples give a list with a batch for each field.

    Unlike in a DataLoader's default, a list of numbers is one sample.
    """

    def __call__(self, data: Sequence[Any]) -> Any:
        return stack_samples([_lists_as_arrays(sample) for sample in data])


class Pad:
    """Stacks arrays or lists, after padding the end of every axis with `val` to the largest size in the batch.

    `round_to` rounds those sizes up to its multiples. Without `val` it pads with 0 and warns, since 0 may be a token.
    """

    def __init__(
        self,
        val: float | None = None,
        dtype: DTypeLike | None = None,
        round_to: int | None = None,
    ) -> None:
        if val is None:
            warnings.warn("Pad: padding with 0; pass val, such as the vocabulary's padding index", stacklevel=2)
        self.__value, self.__dtype = val or 0, None if dtype is None else as_dtype(dtype)
        self.__multiple = 1 if round_to is None else as_count("Pad", "round_to", round_to, 1)

    def __call__(self, data: Sequence[Any]) -> ndarray:
        samples = _as_arrays("Pad", data, self.__dtype)
        if len({x.ndim for x in samples}) != 1:
            raise ValueError(f"Pad: a batch needs samples with equally many axes, not {[x.shape for x in samples]}")
        # An empty list has no dtype of its own, and must not turn token ids into floats.
        dtypes = [x.dtype for x, given in zip(samples, data, strict=True) if x.size or hasattr(given, "dtype")]
        if_all_empty = INT64 if self.__value % 1 == 0 else samples[0].dtype
        dtype = self.__dtype or (promote(dtypes) if dtypes else if_all_empty)
        if dtype.kind in "biu":
            least, most = (0, 1) if dtype.kind == "b" else (numpy.iinfo(dtype).min, numpy.iinfo(dtype).max)
            if not (least <= self.__value <= most and self.__value % 1 == 0):
                raise ValueError(f"Pad: samples of {dtype} cannot hold val={self.__value}; pass a dtype that can")
        require_integers_kept("Pad", [*samples, numpy.asarray(self.__value)], dtype)
        largest = map(max, zip(*(x.shape for x in samples), strict=True))
        shape = [size + -size % self.__multiple for size in largest]
        batch = full((len(samples), *shape), self.__value, dtype, device=samples[0].device)
        for row, x in enumerate(samples):
            batch[(row, *map(slice, x.shape))] = x
        return batch


class Append:
    """A list of the samples as arrays, of any shapes. With `expand` each gets an axis of size 1 at `batch_axis`."""

    def __init__(self, expand: bool = True, batch_axis: int = 0) -> None:
        self.__expand, self.__batch_axis = expand, batch_axis

    def __call__(self, data: Sequence[Any]) -> list[ndarray]:
        samples = [x.copy() for x in _as_arrays("Append", data)]
        return [expand_dims(x, self.__batch_axis) for x in samples] if self.__expand else samples


class Group:
    """Gives each field of the samples to its own function, as in `Group(Pad(0), Stack())`, and returns a tuple."""

    def __init__(self, fn: Callable[..., Any] | Sequence[Callable[..., Any]], *args: Callable[..., Any]) -> None:
        self.__functions = [*fn] if isinstance(fn, Sequence) and not args else [fn, *args]
        for function in self.__functions:
            if not callable(function) or (isinstance(function, type) and function.__module__ == __name__):
                raise TypeError(f"Group takes functions such as Stack(), or one list of them, not {function!r}")

    def __call__(self, data: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
        functions: list[Any] = self.__functions
        rows = [sample if isinstance(sample, tuple | list) else (sample,) for sample in data]
        for row in rows:
            if len(row) != len(functions):
                raise ValueError(f"Group has {len(functions)} function(s), but a sample has {len(row)} field(s)")
        return tuple(function([row[field] for row in rows]) for field, function in enumerate(functions))


class AsList:
    """The samples as they are, in a list. It suits text, within a `Group`."""

    def __call__(self, data: Sequence[Any]) -> list[Any]:
        return list(data)


def stack_samples(samples: Sequence[Any]) -> Any:
    """One array with the samples along its first axis; for tuples or lists, a list of one for each field."""
    if not samples:
        raise ValueError("DataLoader: a batch needs at least one sample")
    fields = {len(x) if isinstance(x, tuple | list) else None for x in samples}
    if len(fields) > 1:
        raise ValueError("DataLoader: the samples of a batch differ in their number of fields; pass a batchify_fn")
    if None not in fields:
        return [stack_samples(field) for field in zip(*samples, strict=True)]
    if all(type(x) is int for x in samples):
        return array(samples, INT64)
    values = [x if isinstance(x, ndarray) else numpy.asarray(x) for x in samples]
    for sample, value in zip(samples, values, strict=True):
        if dtype_kind(value.dtype) not in "biuf":
            raise TypeError(f"DataLoader: cannot stack a {type(sample).__name__} of {value.dtype}; pass a batchify_fn")
        if value.shape != values[0].shape:
            raise ValueError(
                f"DataLoader: cannot stack samples of shapes {values[0].shape} and {value.shape}; "
                "give them one shape with a transform, or pass a batchify_fn"
            )
    if any(isinstance(x, ndarray) for x in values):
        batch = stack(all_narrowed("DataLoader", values))
    else:
        batch = narrowed("DataLoader", numpy.array(values))
    require_integers_kept("DataLoader", values, batch.dtype)
    return batch


def gather(source: Any, indices: Sequence[int]) -> Any:
    """`stack_samples` of these rows in one step, or None if `source` is not a plain sequence or array."""
    if type(source) in (list, tuple, range):
        return stack_samples([source[index] for index in indices])
    rows = numpy.asarray(indices)
    if rows.dtype.kind not in "iu" or rows.ndim != 1:
        return None
    if type(source) in (numpy.ndarray, numpy.memmap) and dtype_kind(source.dtype) in "biuf":
        return narrowed("DataLoader", source[rows], source)
    state = current_state()
    if isinstance(source, ndarray) and not state.recording and state.tracer is None:  # the host would hide it from both
        return array(source._read()[rows], source.dtype, source.device)
    return None
