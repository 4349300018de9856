"""Makes batches of arrays from samples."""

from collections.abc import Sequence
from typing import Any

import numpy

from glueball.backends.dtypes import INT64
from glueball.nd.core.asarray import array
from glueball.nd.ops.manipulation.joining import stack
from glueball.pyx.array import ndarray
from glueball.pyx.state import current_state
from glueball.train.data.narrowing import all_narrowed, narrowed, require_integers_kept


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
        if value.dtype.kind not in "biuf":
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
    if type(source) in (numpy.ndarray, numpy.memmap) and source.dtype.kind in "biuf":
        return narrowed("DataLoader", source[rows], source)
    state = current_state()
    if isinstance(source, ndarray) and not state.recording and state.tracer is None:  # the host would hide it from both
        return array(source._read()[rows], source.dtype, source.device)
    return None
