"""Notes the outermost calls of stored functions that a `forward` makes, and what it does with sizes between them.

Each call runs on the example's plain sizes, and its results get new symbols. So nothing that the library decides inside
a call becomes a condition: a replay decides it again.
"""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from glueball.backends.device import Device
from glueball.backends.dtypes import as_dtype, is_numeric
from glueball.formats.graph.expressions import Expression
from glueball.formats.graph.functions import EQUIVALENTS, stored_names
from glueball.formats.graph.model import Body, Host, Mode, Range, Ref, Scalar, Slice, StoredCall, with_plain_containers
from glueball.formats.graph.recorded_sizes import Moment, RecordedSymbols
from glueball.formats.graph.shape_tracer import ShapeTracer
from glueball.graph.guards.guard import Guard
from glueball.graph.trace import symbolic_sizes
from glueball.graph.trace.base import UnrepeatableError
from glueball.nd.core.callsite import user_line
from glueball.nd.core.modes import is_recording, unrecorded
from glueball.nd.core.operator import Operator
from glueball.pyx import pytree, sizes
from glueball.pyx.array import ndarray
from glueball.pyx.memory import Storage
from glueball.pyx.state import Scope, Tracing, current_state


class NeedsPlainSizesError(Exception):
    """The function may behave otherwise with Sizes than with ints."""


class Recording(NamedTuple):
    """Each step has the modes that it ran in. Unless it `is_proved`, another call might make other steps."""

    body: Body
    is_proved: bool
    fixings: set[Expression]  # what Python has needed as a plain number


class _Draft:
    """A body whose conditions are not known yet."""

    def __init__(self, start: Moment, arguments: int = 0) -> None:
        self.start, self.arguments = start, arguments
        self.steps: list[tuple[StoredCall, Moment, list[_Draft]]] = []
        self.result: Any = None

    def finished(self) -> Body:
        steps = tuple(
            step._replace(conditions=tuple(end.conditions), bodies=tuple(draft.finished() for draft in drafts))
            for step, end, drafts in self.steps
        )
        return Body(steps, self.result, tuple(self.start.conditions), arguments=self.arguments)


class _Recorder(ShapeTracer):
    """It `intercepts` between the calls, and not inside one."""

    allows_autocast = False

    def __init__(
        self, inputs: Sequence[ndarray], parameters: Sequence[Sequence[ndarray]], mode: Mode, is_symbolic: bool
    ) -> None:
        super().__init__(x for copies in (inputs, *parameters) for x in copies)
        self.intercepts, self._mode, self._is_symbolic = True, mode, is_symbolic
        self.symbols = RecordedSymbols(lambda: self.intercepts and self.active)
        self._moments = map(Moment, itertools.count())
        self.draft = _Draft(next(self._moments))
        self.arrays: list[ndarray] = []  # kept, so that their ids stay their own
        self._numbers: dict[int, int] = {}
        self._count = 0  # of the arrays in scope
        self._number(inputs, self.draft.start)
        for copies in parameters:
            self._numbers.update(dict.fromkeys(map(id, copies), self._count))
            self._count += 1
        self._captured: set[Storage] = set()
        self._fresh: set[Storage] = set()
        self._targets: list[ndarray] = []  # of all writes
        self._reads = 0  # by Python
        self._made_from: dict[Storage, list[Any]] = {}  # for a constant, the arrays and Sizes that decide its values
        self._bodies: list[_Draft] = []  # of the branch or loop that is being recorded

    def _number(self, arrays: Sequence[ndarray], moment: Moment) -> None:
        for x in arrays:
            if self._is_symbolic and id(x) not in self._numbers:
                self.symbols.attach(x, self._count, moment)
            self._numbers.setdefault(id(x), self._count)
            self._count += 1
        self.arrays += arrays

    def intercept(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function in EQUIVALENTS:
            return EQUIVALENTS[function](*args, **kwargs)
        name = stored_names().get(function)
        if name is None:
            if isinstance(function, Operator):
                self.fall_back(f"it uses the internal operator '{function.name}'")
            return NotImplemented
        if is_recording() and not self._mode.recording:
            self.fall_back("it records for a backward pass of its own")
        args, kwargs = given = _listed((args, kwargs))
        named = {} if isinstance(function, Operator) else kwargs
        stored_args, stored_kwargs = self.stored((args, named), f"it gives {name}")
        first_target = len(self._targets)
        try:
            result = self._on_example(function, given, name == "in_place")
        except Exception:
            self._fix(given)  # since `forward` may catch it
            raise
        if any(not isinstance(leaf, ndarray | None) for leaf in pytree.leaves(result)):
            self._fix(given)  # since no step gives a Python value
        self._add(name, stored_args, stored_kwargs, results := pytree.array_leaves(result))
        for x in filter(self.is_constant, (*results, *self._targets[first_target:])):
            self._made_from.setdefault(x._storage, []).append(given)
        return result

    def _on_example(self, function: Callable[..., Any], given: Any, gives_its_target: bool) -> Any:
        first_target = len(self._targets)

        def distinct(result: ndarray) -> ndarray:
            """That a function gives back an argument that it has not written to may be so only in the example."""
            is_target = gives_its_target or any(x._storage is result._storage for x in self._targets[first_target:])
            return result._alias() if id(result) in self._numbers and not is_target else result

        with self._inside(), unrecorded():
            args, kwargs = pytree.map_leaves(sizes.example, given)
            return pytree.map_arrays(distinct, function(*args, **kwargs))

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        was_intercepting, self.intercepts = self.intercepts, False
        try:
            yield
        finally:
            self.intercepts = was_intercepting

    def _fix(self, tree: Any) -> None:
        """All the sizes in it, those of its arrays, and those that its constants follow from."""
        pending = list(pytree.leaves(tree))
        while pending:
            if isinstance(source := pending.pop(), ndarray):
                pending += [*source.shape, *pytree.leaves(self._made_from.pop(source._storage, []))]
            else:
                sizes.fixed(source)

    def _add(
        self, name: str, args: Any, kwargs: Any, results: Sequence[ndarray], bodies: Sequence[_Draft] = ()
    ) -> None:
        line, state, end = os.path.basename(self.place.line or user_line()), current_state(), next(self._moments)
        step = StoredCall(name, args, kwargs, len(results), self.place.path, line)
        self.draft.steps.append((step._replace(recording=state.recording, training=state.training), end, list(bodies)))
        self._number(results, end)

    def stored(self, value: Any, role: str) -> Any:
        if isinstance(value, ndarray):
            return self._ref(value)
        if type(value) is sizes.Size:
            if (
                expression := self.symbols.expression(value) if value.symbols is self.symbols else sizes.fixed(value)
            ) is None:
                self.fall_back("it takes a size out of a branch or a loop")
            return expression
        if isinstance(value, dict):
            value = {sizes.fixed(key): item for key, item in value.items()}
            if not all(type(key) in (str, int) for key in value):
                self.fall_back(f"{role} a dict whose keys are not strings or integers")
            return {key: self.stored(item, role) for key, item in value.items()}
        if isinstance(value, tuple | list):
            items = [self.stored(item, role) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, slice):
            return Slice(*self.stored([value.start, value.stop, value.step], role))
        if value is None or value is ... or type(value) in (bool, int, float, complex, str):
            return value
        if isinstance(value, numpy.ndarray | numpy.generic) and is_numeric(value.dtype):
            dtype = as_dtype(value.dtype)
            return Host.of(value.astype(dtype)) if isinstance(value, numpy.ndarray) else Scalar(dtype, value.item())
        if isinstance(value, range):
            return Range(value.start, value.stop, value.step)
        if isinstance(value, Device):
            return None  # a graph runs with the device of its inputs as the default
        if isinstance(value, numpy.dtype) or (
            isinstance(value, type) and issubclass(value, numpy.generic | int | float | complex)
        ):
            return as_dtype(value)
        self.fall_back(f"{role} a {type(value).__name__}, which a file cannot hold")

    def _ref(self, array: ndarray) -> Ref:
        if id(array) not in self._numbers:
            if array._storage in self._variable or not (array._has_data or array._promiser):
                self.fall_back("it uses a view of a parameter or an input that was made elsewhere; make it in forward")
            if array._storage not in self._fresh:
                self._captured.add(array._storage)
            values = Host.of(array._fetch())
            self._numbers[id(array)] = self._count  # so that it keeps its plain sizes
            self._add("np.array", (values, array.dtype), {}, [array])
        return Ref(self._numbers[id(array)])

    def constant(self, array: ndarray) -> None:
        self._fresh.add(array._storage)

    def note_target(self, target: ndarray) -> None:
        if self.intercepts:
            self.fall_back("it makes an internal write")
        if target._storage in self._captured:
            self.fall_back("it writes into an array from outside; make that array a Parameter")
        self._targets.append(target)

    def read(self, array: ndarray) -> None:
        with self._inside():
            super().read(array)
        if self.intercepts:
            self._reads += 1
            self._fix(array)

    def call_whole(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.intercepts:  # no stored call stands for it
            return function(*args, **kwargs)
        result = super().call_whole(function, args, kwargs)
        if self.has_made_up_sizes and not self._is_symbolic:
            self.fall_back("it has a size that depends on an array's values, and could tell that from an int")
        return result

    def control_flow(self, name: str, functions: Sequence[Callable[..., Any]], *operands: Any) -> Any:
        if not self.intercepts:
            return super().control_flow(name, functions, *operands)
        args = self.stored(operands, f"it gives {name}")
        outer, self._bodies, self.intercepts = self._bodies, [], False
        reads, writes = self._reads, len(self._targets)
        try:
            given = pytree.map_leaves(sizes.example, operands) if name == "while_loop" else operands
            result = super().control_flow(name, functions, *given)
            if name != "cond" and self._reads > reads and len(self._targets) > writes:
                self.fall_back(f"a function given to {name} both writes into arrays and reads values in Python")
            if result is not NotImplemented:
                if not self._is_symbolic:
                    self.fall_back(f"it calls {name}, and could tell a size that depends on that from an int")
                if any(type(leaf) is sizes.Size for leaf in pytree.leaves((result, operands[:1]))):
                    self.fall_back(f"it passes a size through {name}; make that an array")
                self._add(name, args, {}, pytree.array_leaves(result), self._bodies)
        finally:
            self._bodies, self.intercepts = outer, True
        return result

    def run_body(self, function: Callable[..., Any], *args: Any) -> Any:
        arguments = pytree.array_leaves(args)
        draft, outer = _Draft(next(self._moments), len(arguments)), (self.draft, dict(self._numbers), self._count)
        guard = Guard(thorough=True)  # unlike the recorder's, it sees the locals of the `forward`
        guard.watch((function,))
        self.draft = draft
        self._number(arguments, draft.start)
        self.intercepts = True
        try:
            returned = with_plain_containers(super().run_body(function, *args))
            draft.result = self.stored(returned, "a branch or a loop returns")
        finally:
            change = guard.undo()
            self.intercepts = False
            self.draft, self._numbers, self._count = outer
        if change is not None:
            self.fall_back(f"a branch or a loop changes {change.what}")
        for moment in (draft.start, *(end for _, end, _ in draft.steps)):
            moment.is_in_scope = False
        self._bodies.append(draft)
        return returned


def _listed(tree: Any) -> Any:
    """A generator runs the user's code, which has to happen before the call that takes it."""
    return pytree.map_leaves(lambda leaf: _listed(list(leaf)) if isinstance(leaf, Iterator) else leaf, tree)


def record(
    function: Callable[..., Any],
    arguments: tuple[Sequence[Any], Mapping[str, Any]],
    parameters: Sequence[Sequence[ndarray]],
    mode: Mode,
    is_symbolic: bool,
) -> Recording:
    """`parameters` has each one's copies. Raises UnrepeatableError if no graph can stand for the call."""
    inputs = pytree.array_leaves(with_plain_containers(arguments))
    recorder = _Recorder(inputs, parameters, mode, is_symbolic)
    guard = recorder.guard = Guard(thorough=True)
    args, kwargs = arguments
    failure: BaseException | None = None
    try:
        with symbolic_sizes.using(recorder.symbols, is_symbolic), Scope(*mode, inspector=None), Tracing(recorder):
            recorder.draft.result = recorder.stored(function(*args, **kwargs), "it returns")
    except (Exception, UnrepeatableError) as error:
        failure = error
    finally:
        recorder.active = False
        change = guard.undo()
        for array in recorder.arrays:
            array._symbolic = None
    if recorder.refusal or change:
        failure = UnrepeatableError(recorder.refusal or f"it changes {change and change.what}")
    if is_symbolic and (guard.can_tell_sizes or change or (isinstance(failure, TypeError) and "Size" in str(failure))):
        raise NeedsPlainSizesError("it could tell a symbolic size from an int, by `type`, or keep one")
    if failure is not None:
        raise failure
    recorder.symbols.hand_out_conditions()
    return Recording(recorder.draft.finished(), guard.obstacle is None, recorder.symbols.fixings)
