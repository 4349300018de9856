"""Keeps other threads and signal handlers from seeing state that is half changed."""

import os
import threading

from glueball.pyx.interrupts import Uninterrupted

# Steps, loads and the adding of gradients hold it to write, and saves to read.
training_state = threading.RLock()
os.register_at_fork(after_in_child=training_state._at_fork_reinit)  # type: ignore[attr-defined]


def uninterrupted() -> Uninterrupted:
    """A scope that Ctrl-C and other signal handlers wait for."""
    return Uninterrupted()


def atomically() -> Uninterrupted:
    """A scope for changing parameters, gradients or optimizer states. Saves see all of the change or none."""
    return Uninterrupted(training_state)
