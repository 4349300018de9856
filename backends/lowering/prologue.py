"""What a kernel can do to its first operand as it reads it, on a back end that fuses "prologue"."""

from typing import NamedTuple

from glueball.backends.buffer import Buffer


class Prologue(NamedTuple):
    """`where(gate > 0, operand + addend, 0)`, without the parts that are None. If it `is_kept`, it is a last result."""

    gate: Buffer | None = None
    addend: Buffer | None = None
    is_kept: bool = False

    @property
    def operands(self) -> list[Buffer]:
        return [x for x in (self.gate, self.addend) if x is not None]


NO_PROLOGUE = Prologue()
