# The kernels for embedding tables and their gradients; a part of kernels.pyx.

BAG_ENTRY_BYTES = native.BAG_ENTRY_BYTES
ROW_RULES = ("sgd", "momentum", "adagrad", "adam")  # as RowRule in cpu/rows.hpp


def id_error(name, value, position, shape, rows):
    place = tuple(map(int, numpy.unravel_index(position, shape))) if len(shape) > 1 else position
    if value % 1:
        return IndexError(f"{name}: id {value!r} at position {place} is not a whole number")
    return IndexError(
        f"{name}: id {int(value)} at position {place} is out of range; the table has {rows} rows, counted from 0"
    )


def rows_error():
    return RuntimeError("the indices of a RowSparse were overwritten, and no longer name its rows in order")


cdef class CheckIds(Locate):
    """Copies ids as int64, refusing all that are not whole numbers from 0 to `rows` - 1."""

    cdef str name
    cdef tuple shape

    def __init__(self, str name, dtype, tuple shape, rows):
        self.spec = native.IndexAxis(dtype_code(dtype), False, False, numpy.prod(shape, dtype=int), rows, 1)
        self.name = name
        self.shape = shape

    cdef error(self, value, position):
        return id_error(self.name, value, position, self.shape, self.spec.size)


cdef class Bags(Kernel):
    cdef native.Bags spec

    def __init__(self, str mode, dtype, bint bounded, bint weighted, bags, rows, width, stride, count):
        # The `count` of entries is for a GPU. This kernel reads it from the bounds.
        self.spec = native.Bags(BAGS_MODES.index(mode), dtype_code(dtype), bounded, weighted, bags, rows, width, stride)

    cdef int run(self, char** data) except -1 nogil:
        active.bags(self.spec, data)


cdef class RowUpdate(Kernel):
    cdef native.RowUpdate spec

    def __init__(self, str rule, dtype, count, rows, width, bint decays, numbers):
        self.spec.rule = ROW_RULES.index(rule)
        self.spec.dtype = dtype_code(dtype)
        self.spec.count = count
        self.spec.rows = rows
        self.spec.width = width
        self.spec.decays = decays
        self.spec.numbers = [*numbers, *[0] * (9 - len(numbers))]

    cdef int run(self, char** data) except -1 nogil:
        if not active.update_rows(self.spec, data):
            with gil:
                raise rows_error()


cdef class Scaling(Kernel):
    cdef native.Scaling spec

    def __init__(self, dtype, bint summed, count, double factor):
        self.spec = native.Scaling(dtype_code(dtype), summed, count, factor)

    cdef int run(self, char** data) except -1 nogil:
        active.scale(self.spec, data)
