"""Replay: a fixed sequence of kernels, for one operator or for a whole graph."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from libcpp.vector cimport vector
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from glueball.pyx.array cimport data_of, host_view, ndarray, new_like
from glueball.pyx.kernels cimport Kernel
from glueball.pyx.memory cimport allocate, release
from glueball.pyx.state cimport current_state

import time
import traceback

cdef enum:
    BETWEEN_SIGNAL_CHECKS = 50  # milliseconds


cdef inline int64_t milliseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec * 1000 + now.tv_nsec // 1000000


cdef class Program:
    """Immutable, so threads may share it: every run takes its own scratch space from the pool.

    A step is a kernel, the (base, byte offset) of each of its operands, and a label. The bases are numbered through
    the inputs, the outputs, the constants and last the scratch space. `outputs` describe dense layouts.
    """

    def __init__(self, steps, int input_count, outputs, constants, int64_t scratch_bytes, bint releases_gil):
        cdef Kernel kernel
        self.kernels = tuple([step[0] for step in steps])
        self.labels = tuple([step[2] for step in steps])
        for kernel, operands, _ in steps:
            self.steps.push_back(KernelCall(<PyObject*>kernel, self.operands.size()))
            for base, offset in operands:
                self.operands.push_back(Address(base, offset))
        self.input_count = input_count
        self.outputs = tuple(outputs)
        self.constants = tuple(constants)
        self.scratch_bytes = scratch_bytes
        self.releases_gil = releases_gil

    def __call__(self, inputs, tuple devices not None):
        """Run on inputs of the layouts that the program was made for, giving each output its device."""
        outputs = tuple([
            new_like(<ndarray>layout, (<ndarray>layout).code, device)
            for layout, device in zip(self.outputs, devices, strict=True)
        ])
        self.fill(tuple(inputs), outputs)
        return outputs

    cdef int fill(self, tuple inputs, tuple outputs) except -1:
        if len(inputs) != self.input_count:
            raise ValueError(f"the program takes {self.input_count} inputs, not {len(inputs)}")
        cdef Py_ssize_t base = 0, base_count = len(inputs) + len(outputs) + len(self.constants) + 1
        cdef size_t operand, step = 0
        cdef int64_t table_bytes = ((base_count + self.operands.size()) * sizeof(char*) + 63) // 64 * 64
        cdef char* scratch = allocate(table_bytes + self.scratch_bytes)
        cdef char** bases = <char**>scratch
        cdef char** data = bases + base_count
        try:
            for array in outputs:
                if (<ndarray>array)._storage.owner is None:  # or else a subclass has given it memory
                    (<ndarray>array)._storage.allocate()
            for arrays in (inputs, outputs, self.constants):
                for array in <tuple>arrays:
                    bases[base] = data_of(<ndarray?>array)
                    base += 1
            bases[base] = scratch + table_bytes
            for operand in range(self.operands.size()):
                data[operand] = bases[self.operands[operand].base] + self.operands[operand].offset
            inspector = current_state().inspector
            try:
                if inspector is not None and inspector.timeline is not None:
                    self.replay_timed(data, &step, inspector.timeline)
                elif self.releases_gil:
                    with nogil:
                        self.replay_interruptibly(data, &step)
                else:
                    self.replay(data, &step, self.steps.size())
            except Exception as error:
                self.explain(error, step)
                raise
        finally:
            release(scratch)
        return 0

    cdef explain(self, error, size_t step):
        if step < self.steps.size() and self.labels[step].site is not None:
            self.labels[step].site.explain(error)

    cdef int replay(self, char** data, size_t* step, size_t stop) except -1 nogil:
        """Advances `step`, which after an error is the one that failed."""
        while step[0] < stop:
            (<Kernel>self.steps[step[0]].kernel).run(data + self.steps[step[0]].first_operand)
            step[0] += 1
        return 0

    cdef int replay_interruptibly(self, char** data, size_t* step) except -1 nogil:
        """Lets Python's signal handlers run between kernels, though not so often that taking the GIL would show."""
        cdef int64_t due = milliseconds() + BETWEEN_SIGNAL_CHECKS if self.steps.size() > 1 else 0
        while step[0] < self.steps.size():
            self.replay(data, step, step[0] + 1)
            if step[0] < self.steps.size() and milliseconds() >= due:
                with gil:
                    PyErr_CheckSignals()
                due = milliseconds() + BETWEEN_SIGNAL_CHECKS
        return 0

    cdef int replay_timed(self, char** data, size_t* step, list timeline) except -1:
        cdef size_t stop = 0
        while stop < self.steps.size():
            label = self.labels[stop]
            while stop < self.steps.size() and self.labels[stop] is label:
                stop += 1
            start = time.perf_counter_ns()
            with nogil:
                self.replay(data, step, stop)
            timeline.append((label, start, time.perf_counter_ns()))
        return 0


cdef class PythonProgram(Program):
    """A program whose subclass fills the allocated outputs in `run(inputs, outputs)`."""

    def __init__(self, outputs, kernels=(), int64_t scratch_bytes=0):
        self.outputs = tuple(outputs)
        self.kernels = tuple(kernels)
        self.scratch_bytes = scratch_bytes

    cdef int fill(self, tuple inputs, tuple outputs) except -1:
        for array in outputs:
            (<ndarray>array)._storage.allocate()
        self.run(inputs, outputs)
        return 0


cdef tuple promise(tuple layouts, device):
    """Arrays of these layouts whose storage is not allocated yet."""
    cdef ndarray layout
    if len(layouts) == 1:
        layout = <ndarray>layouts[0]
        return (new_like(layout, layout.code, device),)
    return tuple([new_like(layout, layout.code, device) for layout in layouts])


cdef class HostKernel(Kernel):
    """Hands its operands to a Python function as NumPy arrays, which the function must not keep."""

    cdef object function
    cdef tuple layouts

    def __init__(self, function, layouts):
        self.function = function
        self.layouts = tuple(layouts)

    cdef int run(self, char** data) except -1 nogil:
        with gil:
            try:
                self.function(*[
                    host_view(<ndarray?>self.layouts[index], data[index], None) for index in range(len(self.layouts))
                ])
            except BaseException as error:
                traceback.clear_frames(error.__traceback__)  # their locals look into memory that is about to be freed
                raise
        return 0


include "control_flow.pxi"
