"""Refuses the ways off the tape that would lose a gradient without the user having asked for that."""

import dis
import sys

from glueball.nd.core.tape import is_differentiable
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.state import current_state

_PERCENT = {
    (instruction.opcode, instruction.arg)
    for instruction in dis.get_instructions(compile("a %= b % c", "", "exec"))
    if instruction.argrepr.startswith("%")
}


def carries_gradient(array: ndarray) -> bool:
    """Whether what is computed from it now has a gradient to lose."""
    return current_state().recording and is_differentiable(edge_of(array))


def require_no_gradient(array: ndarray, conversion: str, instead: str = "asnumpy()") -> None:
    if carries_gradient(array):
        raise TypeError(
            f"{conversion} would lose the gradient of a recorded array of shape {array.shape}; compute with "
            f"glueball.np to keep it, or use {instead}, detach() or autograd.pause() if the value is a constant here"
        )


def before_becoming_numpy(array: ndarray) -> None:
    """Called from `__array__`. NumPy's assertions come that way too, and only compare."""
    if not str(sys._getframe(1).f_globals.get("__name__")).startswith("numpy.testing"):
        require_no_gradient(array, "converting to a NumPy array")


def before_becoming_number(array: ndarray) -> None:
    """Called from `__float__` and `__complex__`. `'%.3f' % loss` comes that way too, and only makes text."""
    caller = sys._getframe(1)
    if tuple(caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2]) not in _PERCENT:
        require_no_gradient(array, "converting to a Python number, as float() and math do,", "item()")
