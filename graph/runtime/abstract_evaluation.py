"""Traces a function that may never run, such as a branch, and leaves no mark of it."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, NoReturn

from glueball.graph.guards.guard import Guard
from glueball.graph.guards.watches import Change
from glueball.graph.ir import descriptions
from glueball.graph.trace.base import Step, Tracer, UnrepeatableError, current_tracer
from glueball.graph.trace.graph_breaks import captured_by
from glueball.nd.core.callsite import user_line
from glueball.nd.core.tape import Selection
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.memory import Storage
from glueball.pyx.state import State, current_state, set_state

_VARYING = "it has a length that depends on an array's values"
_GIVEN = "a list or dict that it was given"


class AbstractEvaluation(Tracer):
    """No operator is computed, no write happens and no random number is drawn."""

    def __init__(self, outer: Tracer | None) -> None:
        super().__init__(outer)
        self._constants: set[Storage] = set()

    def trace(self, call: Call, inputs: Sequence[ndarray], outputs: Sequence[ndarray]) -> None:
        self.require_fixed(inputs)
        self.note_operator(call, inputs, outputs)

    def write(self, target: ndarray, value: ndarray, selection: Selection | None, what: str) -> None:
        self.require_fixed(self.note_write(target, value, selection, what))
        self._constants.discard(target._storage)

    def require_fixed(self, arrays: Sequence[ndarray]) -> None:
        if not self.varying.isdisjoint(map(id, arrays)):
            self.fall_back(_VARYING)

    def constant(self, array: ndarray) -> None:
        self.note_constant(array)
        self._constants.add(array._storage)

    def is_constant(self, array: ndarray) -> bool:
        return array._storage in self._constants

    def random_key(self, array: ndarray) -> bool:
        self.note_key(array)
        return False

    def alias(self, copy: ndarray, original: ndarray) -> None:
        """Only the tape takes aliases, and the one that is left here is thrown away."""

    def read(self, array: ndarray) -> None:
        if not self.is_constant(array):
            self.fall_back("Python reads an array's value")

    def need_fixed_lengths(self, reason: str) -> None:
        self.fall_back(reason)

    def call_whole(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        self.fall_back(_VARYING)

    def before_initialization(self) -> None:
        self.fall_back("it uses a parameter that has no values yet")

    def fall_back(self, reason: str, with_line: bool = True) -> NoReturn:
        self.refuse(f"{reason} (at {user_line()})" if with_line else reason)


class AbstractResult(NamedTuple):
    steps: Sequence[Step]
    arguments: Sequence[ndarray]  # one for each distinct array that was given
    captured: Sequence[ndarray]
    description: Hashable
    results: Sequence[ndarray]
    change: Change | None  # the first that it made to Python's state; they have all been undone

    @property
    def returned(self) -> Any:
        return pytree.unflatten(self.description, self.results)


def guard_of(functions: Sequence[Callable[..., Any]], args: Sequence[Any]) -> Guard:
    """Unlike a tracer's own guard, it sees the locals of the `forward` that made the functions."""
    guard = Guard(thorough=True)
    guard.watch(tuple(functions))
    guard.watch(tuple(args), _GIVEN)
    return guard


def abstract_eval(function: Callable[..., Any], args: Sequence[Any]) -> AbstractResult:
    """Raises UnrepeatableError if the function cannot be traced."""
    state, outer = current_state(), current_tracer()
    rehearsal = AbstractEvaluation(None if outer is None or outer.is_lazy else outer)
    guard = guard_of([function], ())
    try:
        set_state(State(state.recording, state.training, rehearsal))
        arrays, description = descriptions.flatten(tuple(args))
        rehearsal.require_fixed(arrays)
        stand_ins = [array._alias() for array in arrays]
        guard.watch(copies := pytree.unflatten(description, stand_ins), _GIVEN)
        results, returned = descriptions.flatten(function(*copies))
        rehearsal.require_fixed(results)
    except descriptions.OpaqueValueError as error:
        raise UnrepeatableError(f"it takes or returns a {error}") from None
    except Exception as error:
        raise UnrepeatableError(f"it would fail: {error}") from None
    finally:
        rehearsal.active = False
        set_state(state)
        change = guard.undo()
    if rehearsal.refusal:
        raise UnrepeatableError(rehearsal.refusal)
    captured = captured_by(rehearsal.steps, stand_ins, results)
    return AbstractResult(rehearsal.steps, stand_ins, captured, returned, results, change)
