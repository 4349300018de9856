"""The quick half of the tracer that runs on every call; `graph.runtime.retracing` is the other.

It only lists steps. Their results are promises: arrays that know their layout, and get values and a place on the tape
when the list is flushed. Whatever needs either of those flushes first, from any thread. `deferred` makes such a promise
without a tracer.
"""

cimport cython
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject
from cpython.weakref cimport PyWeakref_NewRef

from glueball.pyx.array cimport ndarray, new_header, new_like
from glueball.pyx.dtypes cimport ITEMSIZES
from glueball.pyx.memory cimport Storage, new_storage
from glueball.pyx.state cimport State, TracerBase, current_state, tracer_of

import weakref

from glueball.pyx.dispatch import edge_of, layout_key
from glueball.pyx.pytree import flatten, unflatten


cdef extern from "Python.h":
    Py_ssize_t count_references "Py_REFCNT"(PyObject*)

    ctypedef struct PyFrameObject
    PyFrameObject* PyEval_GetFrame()
    int PyFrame_GetLasti(PyFrameObject*)

# The functions that a call of a block passes through.
cdef frozenset ON_THE_WAY = frozenset(["__glueball_run__", "call", "__glueball_call__", "__call__"])
cdef object INDEX, IDENTITY, describe_leaf, OpaqueValueError, entered_devices, END_OF_SEGMENT


def configure(*given):
    """Supply what this module needs from the folders above."""
    global INDEX, IDENTITY, describe_leaf, OpaqueValueError, entered_devices, END_OF_SEGMENT
    INDEX, IDENTITY, describe_leaf, OpaqueValueError, entered_devices, END_OF_SEGMENT = given


@cython.final
cdef class Deferral:
    cdef object function, promise
    cdef tuple arguments

    def flush(self):
        cdef ndarray real = self.function(*self.arguments)
        cdef ndarray promise = self.promise()
        if promise is not None and promise._promiser is self:  # another thread may have been quicker
            # The storage stays, since a write that is about to happen has been counted on it.
            promise._storage.data, promise._storage.owner = real._storage.data, real._storage
            promise._promiser = None


def deferred(ndarray like not None, function, *arguments):
    """`function(*arguments)`, which gives a new C-ordered array like this one, but only once its values are needed."""
    cdef ndarray promise = new_header(like.code, like.ndim, like.dims, NULL)
    cdef Deferral deferral = Deferral.__new__(Deferral)
    promise._storage = new_storage(like.count * ITEMSIZES[like.code], like._storage.device)
    deferral.function, deferral.arguments, deferral.promise = function, arguments, PyWeakref_NewRef(promise, None)
    promise._promiser = deferral
    return promise


def take_storage(ndarray traced not None, ndarray original not None):
    """Gives an array that has no values yet the original's storage. Unlike `_alias`, it keeps a promise open."""
    traced._storage = original._storage


def are_untouched(tuple arrays not None):
    """Whether these new arrays are still off the tape, and no write has reached them or is listed to."""
    cdef TracerBase tracer = tracer_of(current_state())
    cdef Storage storage
    for array in arrays:
        storage = (<ndarray?>array)._storage
        if storage.version or storage.exposed or (<ndarray>array)._edge is not None:
            return False
        if isinstance(tracer, LazyTracer) and storage in (<LazyTracer>tracer).written:
            return False
    return True


@cython.final
cdef class Child:
    """What is known of a block that a retraced `forward` calls.

    A proof is a guard, the subgraph that stands for the block while that holds, and the description of its result.
    """

    cdef readonly object block, backoff
    cdef readonly dict proofs
    cdef public bint is_provable, may_store
    cdef object site
    cdef bint has_matrices

    def __init__(self, block, site, backoff):
        self.block, self.site, self.backoff, self.proofs = weakref.ref(block), site, backoff, {}
        self.has_matrices = block.__glueball_has_matrices__()


cdef class LazyTracer(TracerBase):
    """A step is (action, its inputs' slots, its outputs' slots, recording, training, site).

    Arrays get their slots in the order in which they turn up, so calls that do the same have equal lists of steps.
    """

    cdef readonly list steps, arrays
    cdef readonly list frozen_slots  # of the inputs whose storage is among the `frozen`
    cdef readonly set frozen  # the storages of parameters
    cdef readonly set written  # the storages that listed steps write to
    cdef readonly set constants  # the storages whose values depend on no input
    cdef public list subgraph_constants  # the arrays made from host values, while a subgraph is being recorded
    cdef public object place
    cdef public bint cuts
    cdef public bint defers  # whether a step that may fail can wait, since the Python around it leaves nothing behind
    cdef public bint has_deferred
    cdef readonly dict paths, unremembered  # by the ids of blocks
    cdef dict slots, children
    cdef set call_sites  # of the blocks with weights in the present segment

    def __init__(self, place, dict paths, dict children, owner, bint cuts):
        self.active = self.is_lazy = True
        self.place, self.paths, self.children, self.cuts = place, paths, children, cuts
        self.steps, self.arrays, self.frozen_slots, self.slots = [], [], [], {}
        self.frozen, self.constants, self.call_sites, self.unremembered = set(), set(), set(), {id(owner): owner}
        self.written = set()

    def run_block(self, block, forward, tuple args, dict kwargs):
        cdef tuple outer = <tuple>self.place
        cdef Child child = None
        number = <size_t><void*>block
        if self.subgraph_constants is None and number not in self.unremembered:
            child = self.children.get(number)
            if child is None or child.block() is not block:
                child = self.meet(block)
        if child is not None and not (outer[1] or outer[2] or outer[3]):
            self.place = child.site
        else:
            self.place = type(outer)(self.paths[number], *outer[1:])
        try:
            return forward(args, kwargs) if child is None else self.run_child(child, block, forward, args, kwargs)
        finally:
            self.place = outer

    cdef run_child(self, Child child, block, forward, tuple args, dict kwargs):
        cdef State state = current_state()
        if self.cuts and child.has_matrices:
            self.cut_if_repeated()
        try:
            found, description = flatten((args, kwargs), describe_leaf)
        except OpaqueValueError:
            found = None
        if found is None:
            return forward(args, kwargs)
        arrays = tuple(found)
        devices = entered_devices.get()
        modes = state.recording, state.training, devices[len(devices) - 1]
        key = description, layout_key(arrays, False), modes, self.place
        proof = child.proofs.get(key)
        if proof is not None:
            guard, subgraph, result = proof
            if guard.snapshot.holds(block, arrays) or guard.holds(block, arrays):
                if subgraph.rooms and not self.has_room(subgraph.rooms, arrays):
                    return forward(args, kwargs)
                return unflatten(result, self.add_subgraph(subgraph, arrays))
        return self.run_unproved(child, key, arrays, forward, args, kwargs)

    cdef cut_if_repeated(self):
        """The steps before a segment's first block are cut off too, since they may differ on every call."""
        frame = <object>PyEval_GetFrame()
        while frame.f_code.co_name in ON_THE_WAY and frame.f_back is not None:
            frame = frame.f_back
        site = id(frame.f_code), PyFrame_GetLasti(<PyFrameObject*><void*>frame)
        if site in self.call_sites or not self.call_sites:
            self.steps.append(END_OF_SEGMENT)
            self.call_sites.clear()
        self.call_sites.add(site)

    def trace(self, call, tuple inputs, tuple outputs):
        """True for a part of a real array off the tape, which is taken at once, so that no plan has its position."""
        op = call.op
        if op is INDEX and self.subgraph_constants is None and (<ndarray>inputs[0])._promiser is None:
            is_recorded = current_state().recording and edge_of(inputs[0]) is not None
            if (<ndarray>outputs[0]).count < (<ndarray>inputs[0]).count and not is_recorded:
                # A view joins the tape at a later write, so it must not seem older than one that came before it.
                if not current_state().recording and (<ndarray>inputs[0])._storage in self.written:
                    self.flush()
                    (<ndarray>outputs[0])._epoch = (<ndarray>inputs[0])._storage.tape_epoch
                return True
        if self.constants or not inputs:
            for array in inputs:
                if (<ndarray>array)._storage not in self.constants:
                    break
            else:
                self.constants.update([(<ndarray>array)._storage for array in outputs])
        self.add(call, inputs, outputs, op.may_fail and op.may_fail_with(call.attrs))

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
            if type(array._promiser) is Deferral:  # which may need the steps so far
                array._promiser.flush()
            is_shared |= array._storage.exposed
        read = tuple([self.slot_of(array) for array in inputs])
        made = tuple([self.slot_of(array) for array in outputs])
        for array in outputs:
            array._promiser = self
        if may_fail and self.defers:
            may_fail, self.has_deferred = False, True
        if may_fail:  # what came before gets its values in any case
            self.steps.append(END_OF_SEGMENT)
        self.steps.append((action, read, made, state.recording, state.training, site))
        # Python may go on to change shared memory unseen, to catch the error, or to do what the error would prevent.
        if is_shared or may_fail:
            self.flush()

    cpdef tuple add_subgraph(self, subgraph, tuple arguments):
        """Gives its arguments, and after them its results."""
        results = tuple([new_like(<ndarray>layout, (<ndarray>layout).code, device) for layout, device in subgraph.made])
        if subgraph.written:
            self.written.update(subgraph.written)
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
        self.call_sites.clear()
        self.written.clear()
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
        promise._parent, promise._step, promise._step_attrs = real, IDENTITY, None
        promise._edge, promise._epoch, promise._promiser = edge, real._storage.tape_epoch, None
