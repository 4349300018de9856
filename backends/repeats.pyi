from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder

class Repeats:
    def __init__(self, builder: Builder) -> None: ...
    def lower(
        self, signature: Hashable, operands: Iterable[Buffer], lowering: Callable[..., Sequence[Buffer]], *args: Any
    ) -> list[Buffer]: ...
