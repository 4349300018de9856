"""Refuses other libraries' shuffles of rows. They swap with `x[i], x[j] = x[j], x[i]`, which repeats a view."""

import dis
import random
import sys


def refuse_foreign_shuffle() -> None:
    """Called from `setitem`, before a view is assigned to a position of its own array."""
    frame = sys._getframe(2)
    code = frame.f_code
    # NumPy's is compiled and has no frame. It shows as an assignment that comes from a call, in code that names it.
    is_numpys = "shuffle" in code.co_names and dis.opname[code.co_code[frame.f_lasti]] != "STORE_SUBSCR"
    if is_numpys or code is random.Random.shuffle.__code__:
        raise TypeError(
            "random.shuffle and numpy.random.shuffle would repeat some of this array's rows and lose others; "
            "use glueball.np.random.shuffle"
        )
