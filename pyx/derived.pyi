from collections.abc import Hashable, Sequence

from glueball.pyx.array import ndarray
from glueball.pyx.program import Program

class Derivation:
    def __init__(self, positions: Sequence[int], key: Hashable, program: Program) -> None: ...

def with_derived(inputs: Sequence[ndarray], derivations: Sequence[Derivation]) -> list[ndarray]: ...
