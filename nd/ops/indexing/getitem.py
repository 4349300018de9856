"""Reading and assigning with any key. A key with index arrays or masks is a basic view and a selection from it."""

from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import BOOL, INT64, as_dtype, dtype_kind
from glueball.backends.lowering.indexing import Picked
from glueball.backends.shapes import Shape
from glueball.nd.core import views, writes
from glueball.nd.core.asarray import as_array, from_host, holds_arrays
from glueball.nd.core.modes import sized_by_values
from glueball.nd.core.operator import Update
from glueball.nd.core.tape import Selection
from glueball.nd.ops.indexing.shuffling import refuse_foreign_shuffle
from glueball.nd.ops.primitives import gather
from glueball.pyx.array import ndarray
from glueball.pyx.indexing import getitem, parse_index
from glueball.pyx.operation import operation
from glueball.pyx.sizes import happens_to_equal
from glueball.pyx.state import current_state

_WHAT = "an assignment"
# Filling passes over the whole array, which pays unless each element of the mask stands for this many.
_ELEMENTS_WORTH_LOCATING = 16


class _Index(NamedTuple):
    """An index array, or a mask over `axis` and the axes after it."""

    array: ndarray | NDArray[Any]
    axis: int  # of the view
    shown_axis: int
    is_in_range: bool  # known for sure

    @property
    def is_mask(self) -> bool:
        return bool(self.array.dtype == BOOL)


class _Key(NamedTuple):
    view: ndarray
    indices: list[_Index]
    position: int  # of the index arrays' axes in the result

    @property
    def only_mask(self) -> ndarray | NDArray[Any] | None:
        return self.indices[0].array if len(self.indices) == 1 and self.indices[0].is_mask else None

    @property
    def whole_mask(self) -> ndarray | None:
        mask = self.only_mask
        return mask if isinstance(mask, ndarray) and mask.ndim == self.view.ndim else None

    @property
    def cannot_be_traced(self) -> bool:
        has_mask = any(index.is_mask and isinstance(index.array, ndarray) for index in self.indices)
        return has_mask and current_state().tracer is not None

    def located(self) -> tuple[Picked, list[ndarray]]:
        """With each mask turned into index arrays."""
        axes: list[int] = []
        shown_axes: list[int] = []
        arrays: list[ndarray] = []
        for index in self.indices:
            if isinstance(index.array, numpy.ndarray):
                parts = [from_host(part, INT64, self.view.device) for part in index.array.nonzero()]
            else:
                parts = gather.true_positions(index.array) if index.is_mask else [index.array]
            axes += range(index.axis, index.axis + len(parts))
            shown_axes += range(index.shown_axis, index.shown_axis + len(parts))
            arrays += parts
        is_in_range = all(index.is_in_range for index in self.indices)
        return Picked(tuple(axes), self.position, tuple(shown_axes), is_in_range), arrays


def _as_entry(entry: Any, array: ndarray) -> Any:
    """An entry of a key as an array, if it is no basic one. In a trace a host mask stays one: its count is fixed."""
    if isinstance(entry, ndarray) or holds_arrays(entry):
        index = as_array(entry, None, array.device).to_device(array.device)
        if index.dtype == BOOL and (tracer := current_state().tracer) is not None and tracer.is_constant(index):
            return index._read().copy()
    elif isinstance(entry, bool | numpy.bool_ | list | tuple | range) or (
        hasattr(entry, "__array__") and not isinstance(entry, numpy.generic)
    ):
        try:
            values = numpy.asarray(entry)
        except ValueError:
            raise IndexError("the lists in an index must be equally long, and hold only integers or bools") from None
        if dtype_kind(values.dtype) not in "biuf":
            raise IndexError(f"an index array must hold bools or whole numbers that fit 64 bits, not {values.dtype}")
        if values.dtype == BOOL and current_state().tracer is not None:
            return values
        index = from_host(values, as_dtype(values.dtype), array.device)
    else:
        return entry
    if index.dtype.kind == "c":
        raise IndexError(f"an index array must hold bools or whole numbers, not {index.dtype}")
    return index


def _is_array(entry: Any) -> bool:
    return isinstance(entry, ndarray | numpy.ndarray)


def _axes_taken(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return entry.ndim if _is_array(entry) and entry.dtype == BOOL else 1


def _split(array: ndarray, key: Any) -> _Key:
    given = key if isinstance(key, tuple) else (key,)
    entries = [_as_entry(entry, array) for entry in given]
    shape, taken = array.shape, sum(map(_axes_taken, entries))
    if taken > array.ndim:
        raise IndexError(f"{taken} indices are too many for an array of shape {shape}")
    basic: list[Any] = []
    indices: list[_Index] = []
    picking: list[tuple[int, int]] = []  # beside index arrays, integers pick too: their entry and the view's axis
    axis = view_axis = 0
    for number, entry in enumerate(entries):
        consumed = array.ndim - taken if entry is ... else _axes_taken(entry)
        if not (entry is None or entry is ... or isinstance(entry, slice)):
            picking.append((number, view_axis))
        if not _is_array(entry):
            basic.append(entry)
            if entry is ...:
                view_axis += consumed
            elif entry is None or isinstance(entry, slice):
                view_axis += 1
        else:
            if entry.dtype == BOOL:
                _require_mask_fits(entry.shape, shape, axis)
            is_in_range = entry.dtype == BOOL or _is_traced_and_within(given[number], shape[axis])
            indices.append(_Index(entry if consumed else entry.reshape(1), view_axis, axis, is_in_range))
            basic += [slice(None)] * consumed or [None]
            view_axis += consumed or 1
        axis += consumed
    are_adjacent = picking[-1][0] - picking[0][0] == len(picking) - 1
    is_whole = all(isinstance(entry, slice) and entry.start is entry.stop is entry.step is None for entry in basic)
    view = array if is_whole else views.INDEX(array, attrs=parse_index(array, tuple(basic)))
    return _Key(view, indices, picking[0][1] if are_adjacent else 0)


def _is_traced_and_within(entry: Any, size: int) -> bool:
    """For integers on the host, which a tracer can see."""
    if current_state().tracer is None or holds_arrays(entry):
        return False
    values = numpy.asarray(entry)
    return values.dtype.kind in "iu" and -size <= int(values.min(initial=0)) and int(values.max(initial=0)) < size


def _require_mask_fits(mask: Shape, shape: Shape, axis: int) -> None:
    if mask != shape[axis : axis + len(mask)]:
        raise IndexError(
            f"a mask of shape {mask} does not fit an array of shape {shape} from axis {axis} on; "
            f"it must have shape {shape[axis : axis + len(mask)]}"
        )


def read_advanced(array: ndarray, key: Any) -> ndarray:
    parts = _split(array, key)
    if parts.cannot_be_traced:
        return sized_by_values(getitem, array, key)
    if (mask := parts.whole_mask) is not None:
        return gather.MASK_SELECT(parts.view, mask, attrs=gather.count_true(mask))
    picked, indices = parts.located()
    return gather.GATHER(parts.view, *indices, attrs=picked)


@operation
def setitem(array: ndarray, key: Any, value: Any) -> None:
    index = parse_index(array, key)
    if index is None:
        return _assign_advanced(array, key, value)
    target = views.INDEX(array, attrs=index)
    is_own_view = isinstance(value, ndarray) and value._parent is array
    # `x[i] += 1` ends by assigning the view that it has already changed.
    is_no_op = is_own_view and value._same_elements(target)
    if is_own_view and not is_no_op and type(key) is int:
        refuse_foreign_shuffle()
    if (
        not is_no_op
        or array._read_only
        or writes.is_tape_root(value)
        or not writes.are_both_on_tape_or_off(value, target)
    ):
        writes.assign(target, value)


@operation
def add_at(array: ndarray, key: Any, value: Any) -> None:
    """`array[key] += value`, where a place that is named several times gets all its values."""
    if parse_index(array, key) is not None:
        array[key] += value
    elif (parts := _split(array, key)).cannot_be_traced:
        sized_by_values(add_at, array, key, value)
    else:
        _scatter(gather.SCATTER_ADD, parts, value)


def _assign_advanced(array: ndarray, key: Any, value: Any) -> None:
    parts, given = _split(array, key), as_array(value, array.dtype, array.device)
    if _fills(parts, given):
        _fill(parts, given)
    elif parts.cannot_be_traced:
        sized_by_values(setitem, array, key, given)
    elif (mask := parts.whole_mask) is not None:
        count = gather.count_true(mask)
        _update(parts.view, given, (count,), Selection(gather.MASK_ASSIGN, count, [mask]))
    else:
        _scatter(gather.SCATTER, parts, given)


def _fills(parts: _Key, value: ndarray) -> bool:
    """Whether all that a mask picks gets the same value, so that nothing depends on how much that is."""
    mask, state = parts.only_mask, current_state()
    if mask is None:
        return False
    from_end = parts.view.ndim - mask.ndim + 1 - parts.position
    is_repeated = value.ndim < from_end or happens_to_equal(value.shape[-from_end], 1)
    is_followed = state.recording or state.tracer is not None
    return is_repeated and (is_followed or parts.view.size < _ELEMENTS_WORTH_LOCATING * mask.size)


def _fill(parts: _Key, value: ndarray) -> None:
    view, start = parts.view, parts.indices[0].axis
    mask = as_array(parts.indices[0].array, None, view.device)
    shape = Picked(tuple(range(start, start + mask.ndim)), parts.position, ()).result_shape(view.shape, (1,))
    value = writes.value_for(view, value, shape)
    sizes = [*[1] * (len(shape) - value.ndim), *value.shape]
    del sizes[parts.position]
    sizes[start:start] = [1] * mask.ndim
    spread = mask.reshape(*mask.shape, *[1] * (view.ndim - start - mask.ndim))
    _update(view, value.reshape(sizes), view.shape, Selection(gather.MASK_FILL, None, [spread]))


def _scatter(update: Update, parts: _Key, value: Any) -> None:
    picked, indices = parts.located()
    shape = picked.result_shape(parts.view.shape, gather.common_shape(*indices))
    _update(parts.view, value, shape, Selection(update, picked, indices))


def _update(view: ndarray, value: Any, shape: Shape, selection: Selection) -> None:
    writes.write(view, writes.fitted(writes.value_for(view, value, shape), view, shape), _WHAT, selection)
