"""Keeps other threads and signal handlers from seeing state that is half changed."""

import contextlib
import inspect
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

from glueball.nd.core.modes import stop_tracing, unrecorded, untraced
from glueball.pyx.interrupts import Uninterrupted
from glueball.pyx.state import current_state

# Steps, loads and the adding of gradients hold it to write, and saves to read.
training_state = threading.RLock()
os.register_at_fork(after_in_child=training_state._at_fork_reinit)  # type: ignore[attr-defined]
updates = 0


def uninterrupted() -> Uninterrupted:
    """A scope that Ctrl-C and other signal handlers wait for."""
    return Uninterrupted()


def atomically() -> Uninterrupted:
    """A scope for changing parameters, gradients or optimizer states. Saves see all of the change or none."""
    return Uninterrupted(training_state)


def count_update() -> None:
    """Call when a batch has had its effect: in a step, or in a backward pass that adds to the gradients."""
    global updates
    updates += 1


def in_signal_handler() -> bool:
    """Python gives a handler a signal's number and a frame, and marks it in no other way."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        names, starred, _, values = inspect.getargvalues(frame)
        arguments = [*map(values.get, names), *(values.get(starred or "") or ())]
        if any(isinstance(a, int) and isinstance(b, FrameType) for a, b in itertools.pairwise(arguments)):
            return True
    return False


@contextlib.contextmanager
def saving(what: str) -> Iterator[None]:
    """A scope for reading the training state. A handler's save is no part of a `forward` that it has interrupted."""
    interrupts_trace = current_state().tracer is not None and in_signal_handler()
    with training_state, untraced() if interrupts_trace else unrecorded():
        stop_tracing(f"it saves {what}")
        yield
