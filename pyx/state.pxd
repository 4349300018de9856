cimport cython


cdef class TracerBase:
    cdef public bint active
    cdef public bint intercepts
    cdef readonly bint is_lazy  # what it traces comes onto the tape only when that is run


@cython.final
cdef class State:
    cdef readonly bint recording, training
    cdef readonly object inspector
    cdef TracerBase last_tracer


cpdef State current_state()


cdef inline TracerBase tracer_of(State state):
    return state.last_tracer if state.last_tracer is not None and state.last_tracer.active else None


cdef inline object interceptor_of(State state):
    """Who wants to be handed whole calls of operators and operations, if anyone."""
    if state.last_tracer is not None and state.last_tracer.active:
        return state.last_tracer if state.last_tracer.intercepts else None
    return state.inspector
