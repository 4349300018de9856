"""Indexing with masks that have no values, by index arrays whose length is made up."""

from collections.abc import Callable, Sequence
from typing import Any

from glueball.backends.dtypes import BOOL
from glueball.nd.core.asarray import as_array, holds_arrays
from glueball.nd.ops.indexing.getitem import add_at, setitem
from glueball.nd.ops.primitives import gather
from glueball.pyx.array import ndarray
from glueball.pyx.indexing import getitem


def by_positions(function: Callable[..., Any], args: Sequence[Any], count: Callable[[ndarray, Any], Any]) -> Any:
    """What the function gives, or NotImplemented if it is about no mask.

    `count(mask, likely)` says how many elements a mask picks, given a number that suits the call.
    """
    if function is gather.true_positions:
        return gather.first_positions(args[0], count(args[0], args[0].size))
    if function not in (getitem, setitem, add_at):
        return NotImplemented
    array, key, *values = args
    entries = [as_array(x) if holds_arrays(x) else x for x in (key if isinstance(key, tuple) else (key,))]
    indices = []
    for entry in entries:
        if not (isinstance(entry, ndarray) and entry.dtype == BOOL):
            indices.append(entry)
        elif not entry.ndim:
            return NotImplemented
        else:
            likely = _rows_given(array, entries, values[0]) if values else None
            indices += gather.first_positions(entry, count(entry, entry.size if likely is None else likely))
    return function(array, tuple(indices), *values)


def _rows_given(array: ndarray, entries: Sequence[Any], value: Any) -> Any:
    """How many values an assignment through one mask brings, if it has an axis for them."""
    *before, mask = entries
    if not isinstance(mask, ndarray) or not all(x is ... or isinstance(x, slice) for x in before):
        return None
    from_end = 1 if any(x is ... for x in before) else array.ndim - len(before) - mask.ndim + 1
    return value.shape[-from_end] if getattr(value, "ndim", 0) >= from_end else None
