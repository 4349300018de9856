"""The quick half of the tracer that runs on every call; `graph.retracing` is the other.

It only lists steps. Their results are promises: arrays that know their layout, and get values and a place on the tape
when the list is flushed. Whatever needs either of those flushes first, from any thread.
"""

from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject

from glueball.pyx.array cimport ndarray, new_like
from glueball.pyx.state cimport State, TracerBase, current_state

from glueball.pyx.dispatch import edge_of


cdef extern from "Python.h":
    Py_ssize_t count_references "Py_REFCNT"(PyObject*)


cdef class LazyTracer(TracerBase):
    """A step is (action, its inputs' slots, its outputs' slots, recording, training, site).

    Arrays get their slots in the order in which they turn up, so calls that do the same have equal lists of steps.
    """

    cdef readonly list steps, arrays
    cdef readonly list frozen_slots  # of the inputs whose storage is among the `frozen`
    cdef readonly set frozen  # the storages of parameters
    cdef readonly set constants  # the storages whose values depend on no input
    cdef public list subgraph_constants  # the arrays made from host values, while a subgraph is being recorded
    cdef public object place
    cdef dict slots
    cdef object index, identity

    def __init__(self, place, index, identity):
        """`index` and `identity` are those two view operators."""
        self.active = self.is_lazy = True
        self.place, self.index, self.identity = place, index, identity
        self.steps, self.arrays, self.frozen_slots, self.slots = [], [], [], {}
        self.frozen, self.constants = set(), set()

    def trace(self, call, tuple inputs, tuple outputs):
        """True for a part of a real array off the tape, which is taken at once, so that no plan has its position."""
        op = call.op
        if op is self.index and self.subgraph_constants is None and (<ndarray>inputs[0])._promiser is None:
            is_recorded = current_state().recording and edge_of(inputs[0]) is not None
            if (<ndarray>outputs[0]).count < (<ndarray>inputs[0]).count and not is_recorded:
                return True
        if self.constants or not inputs:
            for array in inputs:
                if (<ndarray>array)._storage not in self.constants:
                    break
            else:
                self.constants.update([(<ndarray>array)._storage for array in outputs])
        self.add(call, inputs, outputs, op.may_fail)

    def constant(self, ndarray array):
        self.constants.add(array._storage)
        if self.subgraph_constants is not None:
            self.subgraph_constants.append(array)

    cpdef add(self, action, tuple inputs, tuple outputs, bint may_fail):
        cdef State state = current_state()
        cdef ndarray array
        cdef bint is_shared = False
        site = self.place_with_line() if may_fail or self.subgraph_constants is not None else self.place
        for array in inputs:
            is_shared |= array._storage.exposed
        read = tuple([self.slot_of(array) for array in inputs])
        made = tuple([self.slot_of(array) for array in outputs])
        for array in outputs:
            array._promiser = self
        self.steps.append((action, read, made, state.recording, state.training, site))
        # Python may go on to change shared memory unseen, or to catch the error.
        if is_shared or (may_fail and self.is_within_try()):
            self.flush()

    def add_subgraph(self, subgraph, tuple arguments):
        """Gives its arguments, and after them its results."""
        results = tuple([new_like(<ndarray>layout, (<ndarray>layout).code, device) for layout, device in subgraph.made])
        self.add(subgraph, arguments + subgraph.captured, results, subgraph.may_fail)
        return arguments + results

    cpdef slot_of(self, ndarray array):
        slot = self.slots.setdefault(<size_t><void*>array, len(self.arrays))
        if slot == len(self.arrays):
            self.arrays.append(array)
            if self.frozen and array._storage in self.frozen:
                self.frozen_slots.append(slot)
        return slot

    def truncate(self, Py_ssize_t steps, Py_ssize_t slots):
        """Forget all but this many steps and slots."""
        for array in self.arrays[slots:]:
            del self.slots[<size_t><void*>array]
        del self.steps[steps:], self.arrays[slots:]
        self.frozen_slots = [slot for slot in self.frozen_slots if slot < slots]

    def take(self):
        """The steps, the arrays by slot, the frozen slots and those of the promises that Python still refers to."""
        cdef list arrays = self.arrays, wanted = []
        cdef Py_ssize_t slot
        taken = tuple(self.steps), arrays, tuple(self.frozen_slots)
        self.steps, self.arrays, self.frozen_slots, self.slots = [], [], [], {}
        for slot in range(len(arrays) - 1, -1, -1):  # a view that is dropped lets go of its parent
            if (<ndarray>PyList_GET_ITEM(arrays, slot))._promiser is self:
                if count_references(PyList_GET_ITEM(arrays, slot)) > 1:
                    wanted.append(slot)
                else:
                    arrays[slot] = None
        return *taken, tuple(wanted)

    def fulfil(self, ndarray promise not None, ndarray real not None, tuple edge):
        """Make the promise a view of all of `real`, at its place on the tape."""
        if promise._strides != real._strides and promise.count:
            raise AssertionError(f"an array with strides {promise._strides} was promised, not {real._strides}")
        if promise._storage in self.constants:
            self.constants.add(real._storage)
        promise._storage, promise.offset, promise._read_only = real._storage, real.offset, real._read_only
        promise._parent, promise._step, promise._step_attrs = real, self.identity, None
        promise._edge, promise._epoch, promise._promiser = edge, real._storage.tape_epoch, None
