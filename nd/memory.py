"""Giving memory back on request."""

import gc

from glueball.backends.cuda import runtime
from glueball.pyx import memory


def empty_cache() -> None:
    """Give the memory that no array uses back to the system, and that of CuPy's pools back to the GPUs' driver.

    Arrays that only reference cycles hold are freed first. The next operators are slower, as they take memory anew.
    """
    gc.collect()
    runtime.empty_pools()
    memory.give_back(memory.cached_bytes())
