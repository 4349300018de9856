from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

from glueball.pyx.array import ndarray
from glueball.pyx.memory import Storage
from glueball.pyx.state import TracerBase

_Slots: TypeAlias = tuple[int, ...]

def configure(*given: Any) -> None: ...
def deferred(like: ndarray, function: Callable[..., ndarray], *arguments: Any) -> ndarray: ...
def take_storage(traced: ndarray, original: ndarray) -> None: ...
def are_untouched(arrays: tuple[ndarray, ...]) -> bool: ...

class Child:
    block: Callable[[], Any]
    backoff: Any
    proofs: dict[tuple[Hashable, ...], tuple[Any, Any, Hashable]]
    is_provable: bool
    may_store: bool
    def __init__(self, block: Any, site: Any, backoff: Any) -> None: ...

class LazyTracer(TracerBase):
    steps: list[Any]
    arrays: list[ndarray]
    frozen: set[Storage]
    written: set[Storage]
    constants: set[Storage]
    subgraph_constants: list[ndarray] | None
    place: Any
    cuts: bool
    defers: bool
    has_deferred: bool
    paths: dict[int, str]
    unremembered: dict[int, object]
    def __init__(
        self, place: Any, paths: dict[int, str], children: dict[int, Child], owner: object, cuts: bool
    ) -> None: ...
    def run_block(
        self, block: Any, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any: ...
    def add(
        self, action: Hashable, inputs: tuple[ndarray, ...], outputs: tuple[ndarray, ...], may_fail: bool
    ) -> None: ...
    def add_subgraph(self, subgraph: Any, arguments: tuple[ndarray, ...]) -> tuple[ndarray, ...]: ...
    def slot_of(self, array: ndarray) -> int: ...
    def truncate(self, steps: int, slots: int) -> None: ...
    def take(self) -> tuple[tuple[Any, ...], list[Any], _Slots, _Slots]: ...
    def fulfil(self, promise: ndarray, real: ndarray, edge: Any) -> None: ...
