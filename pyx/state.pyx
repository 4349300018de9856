"""What operators do in the current thread or task: record, train, trace, be inspected.

The scopes are compiled because Ctrl-C can strike within a Python `__enter__` or `__exit__`, and leave one set for good.
"""

cimport cython
from cpython.contextvars cimport get_value_no_default

from contextvars import ContextVar


cdef class TracerBase:
    """What dispatch knows of a tracer. One that has fallen back is no longer `active`, and is passed over."""


@cython.final
cdef class State:
    def __init__(self, bint recording, bint training, TracerBase tracer, inspector=None):
        self.recording = recording
        self.training = training
        self.last_tracer = tracer
        self.inspector = inspector

    @property
    def tracer(self):
        return tracer_of(self)


cdef object variable = ContextVar("glueball_state")
cdef State initial = State(False, False, None)


cpdef State current_state():
    return <State>get_value_no_default(variable, initial)


def set_state(State state not None):
    """Make `state` current, and return the one that it replaces."""
    previous = current_state()
    variable.set(state)
    return previous


cdef class Scope:
    """Sets the modes that are not None for the duration of a `with` block."""

    cdef object recording, training, inspector
    cdef bint hides_tracer
    cdef list outer

    def __init__(self, recording, training, bint hides_tracer=False, inspector=...):
        self.recording, self.training, self.hides_tracer, self.inspector = recording, training, hides_tracer, inspector
        self.outer = []

    cpdef _prepare(self):
        """Runs before anything is set, and gives the value of the `with`."""

    def __enter__(self):
        prepared = self._prepare()
        cdef State outer = current_state()
        inner = State(
            outer.recording if self.recording is None else self.recording,
            outer.training if self.training is None else self.training,
            None if self.hides_tracer else tracer_of(outer),
            outer.inspector if self.inspector is ... else self.inspector,
        )
        self.outer.append(outer)
        variable.set(inner)
        return prepared

    def __exit__(self, kind, error, traceback):
        variable.set(self.outer.pop())


@cython.final
cdef class Tracing:
    """A scope with this tracer. Modes that are set in it stay set, as they would imperatively."""

    cdef TracerBase tracer
    cdef object inspector

    def __init__(self, TracerBase tracer):
        self.tracer = tracer

    def __enter__(self):
        cdef State outer = current_state()
        self.inspector = outer.inspector
        variable.set(State(outer.recording, outer.training, self.tracer, outer.inspector))

    def __exit__(self, kind, error, traceback):
        cdef State inner = current_state()
        variable.set(State(inner.recording, inner.training, None, self.inspector))


@cython.final
cdef class Setting:
    """A scope in which a context variable has this value."""

    cdef object variable, value
    cdef list tokens

    def __init__(self, variable, value):
        self.variable, self.value, self.tokens = variable, value, []

    def __enter__(self):
        self.tokens.append(self.variable.set(self.value))

    def __exit__(self, kind, error, traceback):
        self.variable.reset(self.tokens.pop())


cdef class Stacked:
    """An object that is a scope: within it, it ends the tuple in the context variable `_stack`."""

    def __enter__(self):
        self._prepare()
        self._stack.set((*self._stack.get(), self))
        return self

    def __exit__(self, *exception):
        self._stack.set(self._stack.get()[:-1])
