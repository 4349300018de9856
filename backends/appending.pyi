from collections.abc import Sequence
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.interface import PlacedKernel
from glueball.pyx.array import ndarray
from glueball.pyx.program import Program

TOO_FULL: str
NEGATIVE: str

class TokenCopy:
    def __init__(
        self, result: Buffer, source: Buffer, lengths: Buffer, new: Buffer | None, reorders: bool, clears: bool
    ) -> None: ...

class AppendingProgram(Program):
    def __init__(self, handovers: Sequence[tuple[int, int, int]], *parts: Any) -> None: ...

def has_undefined_places(array: ndarray) -> bool: ...
def handovers_of(steps: Sequence[PlacedKernel], input_count: int, output_count: int) -> list[tuple[int, int, int]]: ...
