from collections.abc import Hashable
from typing import Any, TypeAlias

from glueball.pyx.array import ndarray
from glueball.pyx.memory import Storage
from glueball.pyx.state import TracerBase

_Slots: TypeAlias = tuple[int, ...]

class LazyTracer(TracerBase):
    steps: list[Any]
    arrays: list[ndarray]
    frozen: set[Storage]
    constants: set[Storage]
    subgraph_constants: list[ndarray] | None
    place: Any
    def __init__(self, place: Any, index: Any, identity: Any) -> None: ...
    def add(
        self, action: Hashable, inputs: tuple[ndarray, ...], outputs: tuple[ndarray, ...], may_fail: bool
    ) -> None: ...
    def add_subgraph(self, subgraph: Any, arguments: tuple[ndarray, ...]) -> tuple[ndarray, ...]: ...
    def slot_of(self, array: ndarray) -> int: ...
    def truncate(self, steps: int, slots: int) -> None: ...
    def take(self) -> tuple[tuple[Any, ...], list[Any], _Slots, _Slots]: ...
    def fulfil(self, promise: ndarray, real: ndarray, edge: Any) -> None: ...
