"""Marks the functions that a trace or an inspector may treat as one step."""

from cpython.object cimport PyObject_Call

from glueball.pyx.state cimport current_state, interceptor_of

import functools
from types import MethodType


cdef class operation:
    """A decorator for a function of arrays whose results' structure, ranks and dtypes don't depend on any size.

    Where a size depends on values, a graph cannot hold what such a function worked out from it, so the graph calls
    the whole function again. Without the decorator, reading that size makes the block run imperatively.
    """

    cdef object function
    cdef dict __dict__
    cdef object __weakref__

    def __init__(self, function):
        self.function = function
        functools.update_wrapper(self, function)

    def __call__(self, /, *args, **kwargs):
        interceptor = interceptor_of(current_state())
        if interceptor is not None and (result := interceptor.intercept(self, args, kwargs)) is not NotImplemented:
            return result
        return PyObject_Call(self.function, args, kwargs)

    def __get__(self, instance, owner):
        return self if instance is None else MethodType(self, instance)

    def __repr__(self):
        return f"<function {self.__name__}>"

    def __reduce__(self):
        return self.__qualname__
