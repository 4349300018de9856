"""Operands as a program under construction sees them: a layout on a block of memory that has no address yet.

It is compiled because a graph is lowered for each new size, which takes thousands of these.
"""

cimport cython
from libc.stdint cimport int64_t

from glueball.backends.strides cimport broadcast_strides, dense_strides

from glueball.backends.shapes import reshaped_strides
from glueball.pyx.array import describe


@cython.final
cdef class Block:
    """An input or a constant, which the program does not place, has 0 bytes. Nor is a claimed output scratch."""

    def __init__(self, int64_t nbytes, bint is_scratch):
        self.nbytes, self.is_scratch = nbytes, is_scratch


cdef inline Buffer new_buffer(Block block, int64_t offset, tuple shape, tuple strides, dtype):
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.block, buffer.offset, buffer.shape, buffer.strides, buffer.dtype = block, offset, shape, strides, dtype
    return buffer


@cython.final
cdef class Buffer:
    """The offset counts elements, like the strides."""

    def __init__(self, Block block not None, int64_t offset, shape, strides, dtype):
        self.block, self.offset, self.dtype = block, offset, dtype
        self.shape, self.strides = tuple(shape), tuple(strides)

    def __eq__(self, other):
        if not isinstance(other, Buffer):
            return NotImplemented
        return self.block is (<Buffer>other).block and self.geometry == other.geometry

    def __hash__(self):
        return hash((self.block, self.offset, self.shape))

    def __repr__(self):
        return f"Buffer{self.geometry}"

    @property
    def geometry(self):
        """All but the block."""
        return self.offset, self.shape, self.strides, self.dtype

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        count = 1
        for size in self.shape:
            count *= size
        return count

    @property
    def order(self):
        """The axes from the slowest in memory to the fastest. Broadcast axes count as slowest."""
        cdef Py_ssize_t axis, place
        cdef list axes = []
        for axis in range(len(self.strides)):
            place = axis
            while place and is_slower(self.strides[axis], self.strides[axes[place - 1]]):
                place -= 1
            axes.insert(place, axis)
        return tuple(axes)

    @property
    def is_broadcast(self):
        for size, stride in zip(self.shape, self.strides):
            if stride == 0 and size > 1:
                return True
        return False

    cpdef bint is_dense(self, order=None) except -1:
        """Whether it has no gaps and its axes lie in this order, by default C order."""
        return 0 in self.shape or are_alike(self.shape, self.strides, dense_strides(self.shape, order))

    def has_layout_of(self, Buffer other not None):
        return self.shape == other.shape and are_alike(self.shape, self.strides, other.strides)

    cpdef bint fills_scratch(self) except -1:
        if not self.block.is_scratch or self.offset:
            return False
        return self.size * self.dtype.itemsize == self.block.nbytes and self.is_dense(self.order)

    def layout(self):
        return describe(self.shape, self.dtype, self.strides)

    cpdef Buffer on(self, Block block):
        return new_buffer(block, self.offset, self.shape, self.strides, self.dtype)

    cpdef Buffer view(self, shape, strides, int64_t offset=0):
        if len(shape) != len(strides):
            raise ValueError(f"the strides {strides} are not those of shape {shape}")
        return new_buffer(self.block, self.offset + offset, tuple(shape), tuple(strides), self.dtype)

    @cython.wraparound(True)
    @cython.boundscheck(True)
    def transposed(self, axes):
        return self.view([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def broadcast(self, shape):
        return self.view(shape, broadcast_strides(self.shape, self.strides, shape))

    @cython.wraparound(True)
    @cython.boundscheck(True)
    def sliced(self, axis, start, count, step=1):
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = count, strides[axis] * step
        return self.view(shape, strides, start * self.strides[axis])

    def reshaped(self, shape):
        """For a reshape that is known to need no copy."""
        strides = reshaped_strides(self.shape, self.strides, shape)
        if strides is None:
            raise ValueError(f"shape {self.shape} with strides {self.strides} cannot be seen as {shape}")
        return self.view(shape, strides)


cdef inline bint is_slower(int64_t stride, int64_t other) noexcept:
    return other != 0 and (stride == 0 or abs(stride) > abs(other))


cdef bint are_alike(tuple shape, tuple strides, tuple others) except -1:
    cdef Py_ssize_t axis
    for axis in range(len(shape)):
        if strides[axis] != others[axis] and shape[axis] != 1:
            return False
    return True
