"""Lets a formula in Python's operators write an elementwise kernel."""

from collections.abc import Callable
from typing import TypeAlias

from glueball.backends.buffer import Buffer
from glueball.backends.lowering.pointwise import PointwiseWriter, Register

_Operand: TypeAlias = "Term | float"


def _operator(loop: str, is_reflected: bool = False) -> Callable[["Term", _Operand], "Term"]:
    return lambda own, other: own.applied(loop, *((other, own) if is_reflected else (own, other)))


class Term:
    """A register. All the terms of a formula have one floating dtype, which Python's numbers take too."""

    def __init__(self, writer: PointwiseWriter, register: Register) -> None:
        self._writer, self.register = writer, register

    @classmethod
    def of(cls, writer: PointwiseWriter, buffer: Buffer) -> "Term":
        return cls(writer, writer.load(buffer))

    def applied(self, loop: str, *operands: _Operand) -> "Term":
        writer, dtype = self._writer, self.register.dtype
        registers = [x.register if isinstance(x, Term) else writer.number(x, dtype) for x in operands]
        return Term(writer, writer.apply(loop, registers, dtype))

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)


class _Loops:
    """Has a function for each loop, as `nd.ops.elementwise` has for arrays."""

    def __getattr__(self, loop: str) -> Callable[..., Term]:
        return lambda first, *others: first.applied(loop, first, *others)


LOOPS = _Loops()
