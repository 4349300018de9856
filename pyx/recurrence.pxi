# The kernel of a recurrent layer; a part of kernels.pyx.
# With packed weights, it keeps to the instruction set that it was made for, whose panels those have.

CELL_ROWS = native.CELL_ROWS
CELL_AREAS = ("constants", "record", "work", "gradients")  # in the order of their enum


def length_error(name, length, steps):
    shown = f"{length:.0f}" if length % 1 == 0 else length
    return ValueError(f"{name}: length {shown} is not a whole number from 0 to {steps}, the number of steps")


cdef class RecurrentCell:
    """`tiles` is for `CELL_ROWS` rows, and each of its operands lies at an (area, offset in elements)."""

    cdef native.RecurrentCell spec

    def __init__(self, Tiles tiles not None, operands, constants):
        self.spec.program = tiles.program
        for area, offset in operands:
            self.spec.operands.push_back(native.CellOperand(CELL_AREAS.index(area), offset))
        self.spec.constants = constants


cdef class Recurrence(Kernel):
    """`spec` has the members of the struct in cpu/recurrence.hpp but the dtype. `name` is for the error."""

    cdef native.Recurrence spec
    cdef native.KernelsPointer made_for
    cdef RecurrentCell cell
    cdef bint backward
    cdef str name

    def __init__(self, str name, dtype, bint backward, RecurrentCell cell not None, **spec):
        self.spec = {"dtype": dtype_code(dtype), **spec}
        self.made_for = active
        self.cell = cell
        self.backward = backward
        self.name = name

    cdef int run(self, char** data) except -1 nogil:
        cdef bint has_panels = self.spec.i2h.is_packed or self.spec.h2h.is_packed
        cdef native.KernelsPointer kernels = self.made_for if has_panels else active
        cdef int64_t sample
        if self.backward:
            sample = native.run_recurrence_gradient(kernels[0], self.spec, self.cell.spec, data)
        else:
            sample = native.run_recurrence(kernels[0], self.spec, self.cell.spec, data)
        if sample >= 0:
            with gil:
                raise length_error(self.name, (<double*>data[0])[sample], self.spec.steps)
