"""The one index parser.

A parsed index has an item for each axis of the array and each new axis: an int, a (start, count, step) triple
or None. A key with index arrays or masks is taken apart by `nd/ops/indexing/getitem.py`, which has its basic part
parsed here.
"""

from cpython.number cimport PyIndex_Check
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport int64_t

from glueball.pyx.array cimport MAX_DIMS, hooks, indexer, ndarray, new_view, tracing
from glueball.pyx.dtypes cimport WEAK_BOOL, number_code
from glueball.pyx.state cimport State, current_state, interceptor_of, tracer_of

import numpy

from glueball.pyx import sizes
from glueball.pyx.kernels import range_error
from glueball.pyx.symbolic_layout import position_in, slice_in


cdef extern from "Python.h":
    ctypedef struct PySliceObject:
        void* start
        void* stop
        void* step


cdef enum:
    INTEGER, SLICE, NEW_AXIS

cdef struct Item:
    int kind
    Py_ssize_t start, count, step

cdef struct Parsed:
    Item items[2 * MAX_DIMS]
    int length
    bint copies  # NumPy gives a copy: one element picked by integers, or an array among the indices
    bint has_array
    bint immutable  # parsing the key again later gives the same


cdef inline bint is_plain(void* bound):
    return <object>bound is None or type(<object>bound) is int


cdef inline bint is_advanced(entry) except -1:
    if type(entry) is int or type(entry) is slice or entry is None or entry is Ellipsis:
        return False
    if isinstance(entry, (ndarray, numpy.ndarray)):
        # Reading a 0-d array here would end a trace.
        return entry.ndim > 0 or entry.dtype == bool or tracer_of(current_state()) is not None
    if number_code(entry) >= 0:
        return number_code(entry) == WEAK_BOOL
    return isinstance(entry, (list, tuple, range)) or hasattr(entry, "__array__")


cdef int parse(ndarray array, key, Parsed* parsed) except -1:
    """Returns whether the key is basic. Any other is left unparsed."""
    cdef tuple entries = <tuple>key if isinstance(key, tuple) else (key,)
    cdef int axis = 0, consumed = 0, ellipses = 0, integers = 0
    cdef Py_ssize_t stop
    cdef Item* item = parsed.items
    cdef PySliceObject* bounds
    for entry in entries:
        if is_advanced(entry):
            return False
        ellipses += entry is Ellipsis
        consumed += entry is not Ellipsis and entry is not None
    if ellipses > 1:
        raise IndexError("an index can hold only one ellipsis ('...')")
    if len(entries) - consumed - ellipses > MAX_DIMS:
        raise IndexError(f"the index would give more than {MAX_DIMS} axes")
    if consumed > array.ndim:
        for entry in entries:
            if entry is not Ellipsis and entry is not None and not isinstance(entry, slice):
                whole_number(entry)
        raise IndexError(f"{consumed} indices are too many for an array of shape {array.shape}")
    parsed.has_array = False
    parsed.immutable = True
    for entry in entries:
        if entry is Ellipsis:
            for _ in range(array.ndim - consumed):
                item[0] = Item(SLICE, 0, array.dims[axis], 1)
                item += 1
                axis += 1
            continue
        if entry is None:
            item.kind = NEW_AXIS
        elif isinstance(entry, slice):
            item.kind = SLICE
            PySlice_GetIndicesEx(entry, array.dims[axis], &item.start, &stop, &item.step, &item.count)
            if item.count <= 1:
                item[0] = Item(SLICE, item.start if item.count else 0, item.count, 1)
            bounds = <PySliceObject*><void*>entry
            parsed.immutable &= is_plain(bounds.start) and is_plain(bounds.stop) and is_plain(bounds.step)
            axis += 1
        else:
            if type(entry) is not int:
                parsed.has_array |= isinstance(entry, (ndarray, numpy.ndarray))
                parsed.immutable = False
                entry = whole_number(entry)
            item[0] = Item(INTEGER, position(entry, axis, array.dims[axis]), 1, 1)
            integers += 1
            axis += 1
        item += 1
    while axis < array.ndim:
        item[0] = Item(SLICE, 0, array.dims[axis], 1)
        item += 1
        axis += 1
    parsed.length = item - parsed.items
    if parsed.length - integers > MAX_DIMS:
        raise IndexError(f"the index would give more than {MAX_DIMS} axes")
    parsed.copies = parsed.has_array or (integers == parsed.length and not ellipses)
    return True


cdef inline Py_ssize_t position(index, int axis, Py_ssize_t size) except -1:
    cdef Py_ssize_t value
    try:
        value = index
    except OverflowError:
        value = size
    if not -size <= value < size:
        raise range_error(index, axis, size)
    return value + size if value < 0 else value


cdef whole_number(entry):
    if isinstance(entry, (ndarray, numpy.ndarray)):
        value = entry.item()
        if isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
            return int(value)
        raise IndexError(f"an array used as an index must hold a whole number, not {value!r}")
    if not PyIndex_Check(entry):
        raise IndexError(f"{entry!r} is not an index; use integers, slices, '...', None, index arrays or masks")
    return entry.__index__()


cdef tuple items_of(Parsed* parsed):
    cdef Item item
    items = []
    for item in parsed.items[:parsed.length]:
        if item.kind == SLICE:
            items.append((item.start, item.count, item.step))
        else:
            items.append(None if item.kind == NEW_AXIS else <object>item.start)
    return tuple(items)


cdef inline bint is_symbolic(ndarray array, key) except -1:
    return tracing and (array._symbolic is not None or sizes.holds_sizes(key))


cdef tuple symbolic_items(ndarray array, key):
    """For a basic key that fits in the example. The rules are those of `parse`."""
    entries = list(key) if isinstance(key, tuple) else [key]
    shape, items, axis = array.shape, [], 0
    rest = [slice(None)] * (array.ndim - sum([entry is not None and entry is not Ellipsis for entry in entries]))
    gap = next(iter([place for place, entry in enumerate(entries) if entry is Ellipsis]), len(entries))
    entries[gap:gap + 1] = rest
    for entry in entries:
        if entry is None:
            items.append(None)
            continue
        if isinstance(entry, slice):
            bounds = [None if x is None else sizes.index(x) for x in (entry.start, entry.stop, entry.step)]
            items.append(slice_in(shape[axis], *bounds))
        else:
            items.append(position_in(shape[axis], entry if type(entry) is sizes.Size else whole_number(entry)))
        axis += 1
    return tuple(items)


def parse_index(ndarray array not None, key):
    """The parsed index, or None if the key is not basic. One with a 0-d array is not, as in a trace."""
    cdef Parsed parsed
    cdef bint symbolic = is_symbolic(array, key)
    if not parse(array, sizes.example(key) if symbolic else key, &parsed) or parsed.has_array:
        return None
    return symbolic_items(array, key) if symbolic else items_of(&parsed)


def getitem(ndarray array not None, key):
    return indexed(array, key)


indexer = indexed


cdef indexed(ndarray array, key):
    cdef Parsed parsed
    cdef State state = current_state()
    interceptor = interceptor_of(state)
    if interceptor is not None and (result := interceptor.intercept(getitem, (array, key), {})) is not NotImplemented:
        return result
    cdef bint symbolic = is_symbolic(array, key)
    if not parse(array, sizes.example(key) if symbolic else key, &parsed):
        return hooks["read_advanced"](array, key)
    if symbolic:
        view = hooks["index"](array, attrs=symbolic_items(array, key))
    elif state.recording or tracer_of(state) is not None or not parsed.immutable:
        view = hooks["index"](array, attrs=items_of(&parsed))
    else:
        view = direct_view(array, key, &parsed)
    return hooks["copy"](view) if parsed.copies else view


cdef ndarray direct_view(ndarray array, key, Parsed* parsed):
    """Keeps the unparsed key, with no step, since few views are ever asked how they were made."""
    cdef int64_t dims[MAX_DIMS]
    cdef int64_t steps[MAX_DIMS]
    cdef int64_t offset = 0
    cdef int ndim = 0, axis = 0
    cdef Item item
    for item in parsed.items[:parsed.length]:
        if item.kind != INTEGER:
            dims[ndim] = item.count if item.kind == SLICE else 1
            steps[ndim] = item.step * array.steps[axis] if item.kind == SLICE else 0
            ndim += 1
        if item.kind != NEW_AXIS:
            offset += item.start * array.steps[axis]
            axis += 1
    return new_view(array, ndim, dims, steps, offset, None, key)
