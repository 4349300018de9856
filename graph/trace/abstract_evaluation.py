"""Traces a function that may never run, such as a branch, and leaves no mark of it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

from glueball.graph.ir import descriptions
from glueball.graph.trace.base import VARYING, TracedStep, Tracer, UnrepeatableError, current_tracer
from glueball.graph.trace.base_guard import BaseGuard, Change
from glueball.graph.trace.graph_breaks import captured_by
from glueball.nd.core.callsite import user_line
from glueball.nd.core.tape import Selection
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.memory import Storage
from glueball.pyx.state import State, current_state, set_state

GIVEN = "a list or dict that it was given"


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


class AbstractResult(NamedTuple):
    steps: Sequence[TracedStep]
    arguments: Sequence[ndarray]  # one for each distinct array that was given
    captured: Sequence[ndarray]
    description: Hashable
    results: Sequence[ndarray]
    change: Change | None  # the first that it made to Python's state; they have all been undone

    @property
    def returned(self) -> Any:
        return pytree.unflatten(self.description, self.results)


def abstract_eval(function: Callable[..., Any], args: Sequence[Any], guard: BaseGuard) -> AbstractResult:
    """The new `guard` serves to undo what the function changes. Raises UnrepeatableError if it cannot be traced."""
    state, outer = current_state(), current_tracer()
    tracer = AbstractEvaluation(None if outer is None or outer.is_lazy else outer)
    guard.watch((function,))
    try:
        set_state(State(state.recording, state.training, tracer))
        arrays, description = descriptions.flatten(tuple(args))
        tracer.require_fixed(arrays)
        traced = [array._alias() for array in arrays]
        guard.watch(copies := pytree.unflatten(description, traced), GIVEN)
        results, returned = descriptions.flatten(function(*copies))
        tracer.require_fixed(results)
    except descriptions.OpaqueValueError as error:
        raise UnrepeatableError(f"it takes or returns a {error}") from None
    except Exception as error:
        raise UnrepeatableError(f"it would fail: {error}") from None
    finally:
        tracer.active = False
        set_state(state)
        change = guard.undo()
    if tracer.refusal:
        raise UnrepeatableError(tracer.refusal)
    captured = captured_by(tracer.steps, traced, results)
    return AbstractResult(tracer.steps, traced, captured, returned, results, change)
