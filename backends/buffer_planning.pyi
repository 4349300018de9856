from collections.abc import Iterable, Sequence
from typing import Any

from glueball.backends.buffer import Block, Buffer
from glueball.backends.interface import Kernel, PlacedKernel

class KernelCall:
    kernel: Kernel
    label: Any
    reads: list[Buffer]
    writes: list[Buffer]
    in_place: list[tuple[Buffer, Buffer]]
    is_idle_in_place: bool
    def __init__(
        self,
        kernel: Kernel,
        label: Any,
        reads: Iterable[Buffer],
        writes: Iterable[Buffer],
        in_place: Iterable[tuple[Buffer, Buffer]],
        is_idle_in_place: bool,
    ) -> None: ...

def note_uses(uses: dict[Block, list[int]], step: KernelCall, position: int) -> None: ...
def place(
    steps: list[KernelCall],
    uses: dict[Block, list[int]],
    fixed: Sequence[Block],
    redirected: dict[Block, Block],
    alignment: int,
) -> tuple[list[PlacedKernel], int]: ...
def count_elements(steps: list[KernelCall]) -> int: ...
def can_redirect(steps: list[KernelCall], uses: dict[Block, list[int]], value: Buffer, target: Buffer) -> bool: ...
def plan_scratch(lifetimes: Iterable[tuple[int, int, int]]) -> tuple[list[int], int]: ...
