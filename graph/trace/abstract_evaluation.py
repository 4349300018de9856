"""A tracer that only follows shapes, on which export's recorder builds."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from glueball.graph.trace.base import VARYING, Tracer
from glueball.nd.core.callsite import user_line
from glueball.nd.core.tape import Selection
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.memory import Storage


class AbstractEvaluation(Tracer):
    """No operator is computed, no write happens and no random number is drawn."""

    def __init__(self, outer: Tracer | None) -> None:
        super().__init__(outer.guard if outer else None)
        if outer is not None:
            self.paths, self.new_blocks, self.varying = outer.paths, outer.new_blocks, outer.varying
            self.place, self.marks, self.compiler = outer.place, outer.marks, outer.compiler
        self._constants: set[Storage] = set()

    def trace(self, call: Call, inputs: Sequence[ndarray], outputs: Sequence[ndarray]) -> None:
        self.require_fixed(inputs)
        self.note_operator(call, inputs, outputs)

    def write(self, target: ndarray, value: ndarray, selection: Selection | None, what: str) -> None:
        self.require_fixed(self.note_write(target, value, selection, what))
        self._constants.discard(target._storage)

    def require_fixed(self, arrays: Sequence[ndarray]) -> None:
        if not self.varying.isdisjoint(map(id, arrays)):
            self.fall_back(VARYING)

    def constant(self, array: ndarray) -> None:
        self.note_constant(array)
        self._constants.add(array._storage)

    def is_constant(self, array: ndarray) -> bool:
        return array._storage in self._constants

    def random_key(self, array: ndarray) -> bool:
        self.note_key(array)
        return False

    def read(self, array: ndarray) -> None:
        if not self.is_constant(array):
            self.fall_back("Python reads an array's value")

    def need_fixed_sizes(self, reason: str) -> None:
        self.fall_back(reason)

    def call_whole(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        self.fall_back(VARYING)

    def before_initialization(self) -> None:
        self.fall_back("it uses a parameter that has no values yet")

    def fall_back(self, reason: str, with_line: bool = True) -> NoReturn:
        self.refuse(f"{reason} (at {user_line()})" if with_line else reason)
