"""Tells a reader that takes a while, such as a save, which arrays were written meanwhile.

A storage's version cannot, since it moves before the write, which may then run for any time without the GIL.
"""

cimport cython
from cpython.object cimport PyObject
from libcpp.vector cimport vector

from glueball.pyx.array cimport ndarray
from glueball.pyx.program cimport Program

import os

cdef struct Run:
    PyObject* program
    PyObject* inputs

cdef vector[Run] running
cdef list watches = []


@cython.final
cdef class WritingProgram(Program):
    """Runs a program that writes into its inputs at these positions."""

    cdef Program program
    cdef tuple written

    def __init__(self, Program program not None, written):
        self.program, self.written = program, tuple(written)
        self.outputs, self.kernels, self.scratch_bytes = program.outputs, program.kernels, program.scratch_bytes

    cdef list targets(self, tuple inputs):
        return [(<ndarray?>array)._storage for array in map(inputs.__getitem__, self.written)]

    cdef int fill(self, tuple inputs, tuple outputs) except -1:
        cdef Run run = Run(<PyObject*>self, <PyObject*>inputs)
        running.push_back(run)
        try:
            if watches:
                targets = self.targets(inputs)
                for unwritten in watches.copy():
                    unwritten.difference_update(targets)
            return self.program.fill(inputs, outputs)
        finally:
            forget(run)
            # Another thread may have packed these weights while they were half written.
            for position in self.written:
                (<ndarray>inputs[position])._storage.serial = 0


cdef void forget(Run run) noexcept:
    cdef size_t place
    for place in range(running.size()):
        if running[place].program == run.program and running[place].inputs == run.inputs:
            running.erase(running.begin() + place)
            return


@cython.final
cdef class Watch:
    """A context that gives a set of these storages. Each leaves the set as soon as any write to it is under way."""

    cdef set unwritten

    def __init__(self, storages):
        self.unwritten = set(storages)

    def __enter__(self):
        cdef size_t place
        cdef list runs = []
        watches.append(self.unwritten)
        for place in range(running.size()):  # nothing in this loop lets another thread run
            runs.append(<object>running[place].program)
            runs.append(<object>running[place].inputs)
        for program, inputs in zip(runs[::2], runs[1::2]):
            self.unwritten.difference_update((<WritingProgram>program).targets(inputs))
        return self.unwritten

    def __exit__(self, *error):
        cdef Py_ssize_t place
        for place in range(len(watches)):
            if watches[place] is self.unwritten:
                del watches[place]
                return


def _forget_other_threads():
    running.clear()


os.register_at_fork(after_in_child=_forget_other_threads)
