"""Holds back Python's signal handlers, Ctrl-C's among them, while state is half changed.

It is compiled because a handler can strike within a Python `__enter__` or `__exit__`.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from posix.signal cimport sigaction, sigaction_t

import os
import signal
import threading
import time
from _signal import getsignal, signal as set_handler  # without the enums, which cost more than a small step

cdef double SECONDS_TO_INSIST = 5  # after which another Ctrl-C gets through, in case the block never ends
cdef tuple NUMBERS = tuple(map(int, signal.valid_signals()))
cdef bint is_holding = False
cdef dict handlers = {}  # the program's own, by signal
cdef dict arrivals = {}  # the time and frame of each signal that waits
cdef sigaction_t actions[256]  # setting a Python handler replaces what a C library has installed
cdef unsigned long main_thread = threading.main_thread().ident  # the one that runs handlers


def _become_main_thread():
    global main_thread
    main_thread = PyThread_get_thread_ident()


os.register_at_fork(after_in_child=_become_main_thread)


def hold(number, frame):
    since, _ = arrivals.setdefault(number, (time.monotonic(), frame))
    if number == signal.SIGINT and time.monotonic() - since > SECONDS_TO_INSIST:
        del arrivals[number]
        handlers[number](number, frame)


cdef start_holding():
    for number in NUMBERS:
        handler = getsignal(number)
        if callable(handler):
            sigaction(number, NULL, &actions[<int>number])
            set_handler(number, hold)  # first runs the handlers of signals that have arrived, which may raise
            handlers[number] = handler


cdef stop_holding():
    if not handlers:
        return
    number, handler = handlers.popitem()
    try:
        if getsignal(number) is hold:
            try:
                set_handler(number, handler)
            except BaseException:  # from a handler that is back already
                handlers[number] = handler
                raise
            sigaction(number, &actions[<int>number], NULL)
    finally:
        stop_holding()


cdef run_held_handlers():
    if not arrivals:
        return
    number = next(iter(arrivals))
    _, frame = arrivals.pop(number)
    try:
        if callable(handler := getsignal(number)):
            handler(number, frame)
    finally:
        run_held_handlers()


@cython.final
cdef class Uninterrupted:
    """A scope that takes `lock`, if there is one, and after which the handlers of the signals that came in it run."""

    cdef object lock
    cdef bint is_outermost

    def __init__(self, lock=None):
        self.lock = lock

    def __enter__(self):
        global is_holding
        if self.lock is not None:
            self.lock.acquire()
        self.is_outermost = <unsigned long>PyThread_get_thread_ident() == main_thread and not is_holding
        if self.is_outermost:
            is_holding = True
            try:
                start_holding()
            except BaseException:
                self.__exit__(None, None, None)
                raise

    def __exit__(self, kind, error, traceback):
        global is_holding
        if self.lock is not None:
            self.lock.release()
        if self.is_outermost:
            try:
                stop_holding()
            finally:
                is_holding = False
                run_held_handlers()
