"""The CPU kernels as immutable objects, each made for operands of known layouts.

Kernels trust their descriptions; the lowerings in `backends/` that write them have checked the shapes.
"""

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libcpp.vector cimport vector

from glueball.pyx cimport native
from glueball.pyx.dtypes cimport INT64, UINT64, dtype_code

import numpy

from glueball.pyx.cores import default_thread_count

cnp.import_array()

MAX_TILE_SLOTS = native.MAX_TILE_SLOTS
MOST_STREAMED = native.MOST_STREAMED
LAYER_NORM_ROWS = native.LAYER_NORM_ROWS

# Each is in the order of its enum in cpu/kernels.hpp.
REDUCERS = ("sum", "prod", "max", "min", "argmax", "argmin")
POOL_MODES = ("max", "sum", "mean", "mean_of_padded")
RESAMPLE_MODES = ("mean", "weighted", "weighted_in_double", "max", "max_again", "to_winners")
SOFTMAX_MODES = ("softmax", "log_softmax", "cross_entropy", "cross_entropy_backward")
INDEXED_MODES = ("gather", "scatter", "scatter_add")
MASKED_MODES = ("select", "assign", "positions")
BAGS_MODES = ("pool", "dot", "winners", "spread", "transpose")
WINOGRAD_MODES = ("survey", "weights", "convolve", "few_tiles", "weight_gradient")

cdef vector[native.KernelsPointer] supported = native.supported_kernels()
cdef native.KernelsPointer active = supported.back()
cdef const native.LoopEntry* active_loops = active.loops.const_data()
native.set_thread_count(default_thread_count())


def instruction_sets():
    """The instruction sets that this processor can run; the last is chosen at import."""
    return [supported[index].name.decode() for index in range(supported.size())]


def instruction_set():
    return active.name.decode()


def set_instruction_set(name):
    global active, active_loops
    active = supported[instruction_sets().index(name)]
    active_loops = active.loops.const_data()


def thread_count():
    return native.thread_count()


def set_thread_count(int count):
    native.set_thread_count(count)


def list_loops():
    """(name, codes of the input dtypes, code of the output's) of each elementwise loop, which is known by its place."""
    loops = []
    for index in range(active.loops.size()):
        inputs = tuple(list(active_loops[index].inputs))
        loops.append((active_loops[index].name.decode(), inputs, active_loops[index].output))
    return loops


cdef int borrowed_count = 0


def borrow_loop(ufunc, tuple inputs not None, output):
    """A number for the inner loop that one of NumPy's ufuncs has for these dtypes, or None. Ask once for each."""
    global borrowed_count
    cdef native.BorrowedLoop loop
    if not isinstance(ufunc, numpy.ufunc) or ufunc.signature is not None or (ufunc.nin, ufunc.nout) != (len(inputs), 1):
        return None
    dtypes = [*inputs, output]
    for index, letters in enumerate(ufunc.types):
        loop.function = <native.UfuncLoop><void*>(<cnp.ufunc>ufunc).functions[<int>index]
        if loop.function == NULL or list(map(numpy.dtype, letters.replace("->", ""))) != dtypes:
            continue
        if borrowed_count == native.MAX_BORROWED:
            raise MemoryError(f"more than {native.MAX_BORROWED} of NumPy's loops are in use")
        loop.data = NULL if (<cnp.ufunc>ufunc).data == NULL else (<cnp.ufunc>ufunc).data[<int>index]
        loop.inputs = len(inputs)
        loop.steps = [dtype.itemsize for dtype in (dtypes * 2)[:4]]
        native.borrowed_loops[borrowed_count] = loop
        borrowed_count += 1
        return native.FIRST_BORROWED + borrowed_count - 1
    return None


cdef void run_loop(int loop, void* out, const void* a, const void* b, const void* c, int64_t count) noexcept nogil:
    native.run_loop(active_loops, loop, out, a, b, c, count)


cdef class Kernel:
    cdef int run(self, char** data) except -1 nogil:  # the result only tells Cython of an exception
        with gil:
            raise NotImplementedError


cdef class Tiles(Kernel):
    """`operands` are (itemsize, is_output, strides), and `instructions` are slots: (loop, out, a, b, c)."""

    cdef native.TileProgram program

    def __init__(self, shape, operands, instructions, int slots, int widest_itemsize):
        cdef native.TileOperand operand
        if slots > native.MAX_TILE_SLOTS:
            raise ValueError(f"a fused group needs {slots} slots, but only {MAX_TILE_SLOTS} exist")
        self.program.shape = shape
        self.program.slots = slots
        self.program.slot_itemsize = max(widest_itemsize, 8)
        for itemsize, is_output, strides in operands:
            operand.itemsize = itemsize
            operand.is_output = is_output
            operand.strides = strides
            self.program.operands.push_back(operand)
        for loop, out, a, b, c in instructions:
            self.program.instructions.push_back(native.TileInstruction(loop, out, a, b, c))
        native.plan_chain(self.program, active_loops)

    cdef int run(self, char** data) except -1 nogil:
        active.tiles(self.program, active_loops, data)


cdef class Placement(Kernel):
    """`axes` are (size, start, step, count, stride in the source), with positive steps."""

    cdef native.Placement spec

    def __init__(self, int itemsize, axes):
        self.spec.itemsize = itemsize
        for size, start, step, count, stride in axes:
            self.spec.axes.push_back(native.PlacedAxis(size, start, step, count, stride))

    cdef int run(self, char** data) except -1 nogil:
        active.place(self.spec, data)


cdef native.Axis to_axis(axis) except *:
    """From a size and up to four strides."""
    size, a, b, c, bias = (*axis, 0, 0, 0)[:5]
    return native.Axis(size, a, b, c, bias)


cdef vector[native.Axis] to_axes(axes) except *:
    cdef vector[native.Axis] result
    for axis in axes or [(1, 0)]:
        result.push_back(to_axis(axis))
    return result


cdef class Transposition(Kernel):
    cdef native.Transposition spec

    def __init__(self, int itemsize, batch, rows, columns):
        self.spec.itemsize = itemsize
        self.spec.batch = to_axes(batch)
        self.spec.rows = to_axis(rows)
        self.spec.columns = to_axis(columns)

    cdef int run(self, char** data) except -1 nogil:
        active.transpose(self.spec, data)


cdef class Reduction(Kernel):
    cdef native.Reduction spec

    def __init__(self, str reducer, dtype, outer, size, inner, chunks):
        self.spec = native.Reduction(REDUCERS.index(reducer), dtype_code(dtype), outer, size, inner, chunks)

    cdef int run(self, char** data) except -1 nogil:
        active.reduce(self.spec, NULL, NULL, data)


cdef class TilesReduction(Kernel):
    """Reduces the last output of `tiles` without storing it. The result takes its place among the operands."""

    cdef Tiles tiles
    cdef Reduction reduction

    def __init__(self, Tiles tiles not None, Reduction reduction not None):
        self.tiles = tiles
        self.reduction = reduction

    cdef int run(self, char** data) except -1 nogil:
        active.reduce(self.reduction.spec, &self.tiles.program, active_loops, data)


cdef class Pooling(Kernel):
    """`axes` are three of (inputs, outputs, window, stride, pad)."""

    cdef native.Pooling spec

    def __init__(self, str mode, dtype, bint backward, batch, channels, axes):
        depth, height, width = [(*axis, 1) for axis in axes]
        self.spec = native.Pooling(
            dtype_code(dtype), POOL_MODES.index(mode), backward, batch, channels,
            to_window_axis(depth), to_window_axis(height), to_window_axis(width),
        )

    cdef int run(self, char** data) except -1 nogil:
        active.pool(self.spec, data)


cdef class Resampling(Kernel):
    cdef native.Resampling spec

    def __init__(self, str mode, dtype, outer, inputs, outputs, inner, step=0):
        code = RESAMPLE_MODES.index(mode)
        self.spec = native.Resampling(dtype_code(dtype), code, outer, inputs, outputs, inner, step)

    cdef int run(self, char** data) except -1 nogil:
        active.resample(self.spec, data)


cdef class BatchNorm(Kernel):
    cdef native.BatchNorm spec

    def __init__(self, dtype, bint backward, bint batch_statistics, shape, chunks, epsilon, momentum, epilogue):
        outer, channels, inner = shape
        self.spec = native.BatchNorm(
            dtype_code(dtype), backward, batch_statistics, outer, channels, inner, chunks, epsilon, momentum,
            to_epilogue(epilogue),
        )

    cdef int run(self, char** data) except -1 nogil:
        active.batch_norm(self.spec, data)


cdef class LayerNorm(Kernel):
    cdef native.LayerNorm spec

    def __init__(self, dtype, bint backward, bint centred, rows, size, epsilon):
        self.spec = native.LayerNorm(dtype_code(dtype), backward, centred, rows, size, epsilon)

    cdef int run(self, char** data) except -1 nogil:
        active.layer_norm(self.spec, data)


def label_error(label, position, classes):
    return IndexError(
        f"softmax_cross_entropy: label {float(label):.15g} at position {position} is not one of the {classes} classes; "
        f"labels must be whole numbers from 0 to {classes - 1}"
    )


cdef class Softmax(Kernel):
    cdef native.Softmax spec

    def __init__(self, str mode, dtype, rows, classes):
        self.spec = native.Softmax(dtype_code(dtype), SOFTMAX_MODES.index(mode), rows, classes)

    cdef int run(self, char** data) except -1 nogil:
        cdef int64_t row = active.softmax(self.spec, data)
        if row >= 0:
            with gil:
                raise label_error((<double*>data[1])[row], row, self.spec.classes)


cdef class Bernoulli(Kernel):
    """If it draws a part of the values, an int64 with the position of the first comes before the other operands."""

    cdef int64_t count
    cdef double probability
    cdef bint is_part

    def __init__(self, int64_t count, double probability, bint is_part=False):
        self.count = count
        self.probability = probability
        self.is_part = is_part

    cdef int run(self, char** data) except -1 nogil:
        cdef int64_t first = (<int64_t*>data[0])[0] if self.is_part else 0
        active.bernoulli(first, self.count, self.probability, data + self.is_part)


def range_error(index, axis, size):
    return IndexError(f"index {index} is out of range for axis {axis}, whose size is {size}")


def index_error(value, position, axis, size):
    if value % 1:
        return IndexError(f"an array used as an index must hold whole numbers, not {value!r} (at position {position})")
    return range_error(int(value), axis, size)


def mask_error(count):
    return RuntimeError(f"the mask no longer picks {count} elements; it was changed while in use")


cdef class Locate(Kernel):
    """`axis` is only for the error."""

    cdef native.IndexAxis spec
    cdef int axis

    def __init__(self, dtype, bint adds, count, int axis, size, stride):
        self.spec = native.IndexAxis(dtype_code(dtype), adds, True, count, size, stride)
        self.axis = axis

    cdef int run(self, char** data) except -1 nogil:
        cdef int64_t position = active.locate(self.spec, data)
        if position >= 0:
            with gil:
                raise self.error(self.value_at(data[0], position), position)

    cdef value_at(self, char* indices, int64_t position):
        if self.spec.dtype == INT64:
            return (<int64_t*>indices)[position]
        if self.spec.dtype == UINT64:
            return (<uint64_t*>indices)[position]
        return (<double*>indices)[position]

    cdef error(self, value, position):
        return index_error(value, position, self.axis, self.spec.size)


cdef class Indexed(Kernel):
    """`outer` and `inner` are axes of (size, stride in the array, stride in the values)."""

    cdef native.Indexed spec

    def __init__(self, str mode, dtype, outer, inner, count, step, lowest, highest):
        self.spec.mode = INDEXED_MODES.index(mode)
        self.spec.dtype = dtype_code(dtype)
        self.spec.itemsize = dtype.itemsize
        self.spec.outer = to_axes(outer)
        self.spec.inner = to_axes(inner)
        self.spec.count = count
        self.spec.step = step
        self.spec.lowest = lowest
        self.spec.highest = highest

    cdef int run(self, char** data) except -1 nogil:
        active.move_indexed(self.spec, data)


cdef class Masked(Kernel):
    cdef native.Masked spec

    def __init__(self, str mode, int itemsize, size, count):
        self.spec = native.Masked(MASKED_MODES.index(mode), itemsize, size, count)

    cdef int run(self, char** data) except -1 nogil:
        if not active.move_masked(self.spec, data):
            with gil:
                raise mask_error(self.spec.count)


include "attention.pxi"
include "loop_kernels.pxi"
include "matmul.pxi"
include "quantized.pxi"
include "recurrence.pxi"
include "rows.pxi"
