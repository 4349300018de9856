from collections.abc import Hashable, Sequence

from glueball.pyx.array import ndarray
from glueball.pyx.program import Program

class Packing:
    def __init__(self, positions: Sequence[int], key: Hashable, program: Program) -> None: ...

def with_packed_weights(inputs: Sequence[ndarray], packings: Sequence[Packing]) -> list[ndarray]: ...
