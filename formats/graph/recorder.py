"""Notes the outermost calls of stored functions that a `forward` makes. It computes only what Python reads."""

import functools
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy

from glueball.backends.device import Device
from glueball.backends.dtypes import DType, as_dtype
from glueball.backends.shapes import Shape
from glueball.formats.graph.functions import EQUIVALENTS, stored_names
from glueball.formats.graph.model import Host, Mode, Range, Ref, Scalar, Slice, StoredCall, with_plain_containers
from glueball.graph.guards.guard import Guard
from glueball.graph.trace.abstract_evaluation import AbstractEvaluation
from glueball.graph.trace.base import UnrepeatableError
from glueball.nd.core import writes
from glueball.nd.core.callsite import user_line
from glueball.nd.core.modes import is_recording, unrecorded
from glueball.nd.core.operator import Operator
from glueball.nd.core.tape import Selection
from glueball.nd.ops.primitives.filling import zeros
from glueball.pyx import pytree
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.memory import Storage
from glueball.pyx.state import Scope, State, Tracing, current_state

_VARYING = "it has a size or a branch that depends on an array's values"


def without_values(shape: Shape, dtype: DType, device: Device) -> ndarray:
    with Scope(False, False, inspector=None), Tracing(AbstractEvaluation(None)):
        return zeros(shape, dtype, device=device)


class Trace(NamedTuple):
    """Each step has the modes that it ran in."""

    steps: tuple[StoredCall, ...]
    result: Any
    shapes: tuple[Shape, ...]  # of the arrays, by number


class _Recorder(AbstractEvaluation):
    """It `intercepts` between the calls, and not inside one."""

    def __init__(self, inputs: Sequence[ndarray], parameters: Sequence[Sequence[ndarray]], mode: Mode) -> None:
        super().__init__(None)
        self.intercepts, self._mode = True, mode
        self.calls: list[StoredCall] = []
        self.arrays: list[ndarray] = []  # kept, so that their ids stay their own
        self._numbers: dict[int, int] = {}
        for copies in (*([x] for x in inputs), *parameters):
            self._numbers.update(dict.fromkeys(map(id, copies), len(self.arrays)))
            self.arrays.append(copies[0])
        self._variable = {x._storage for copies in (inputs, *parameters) for x in copies}
        self._captured: set[Storage] = set()
        self._fresh: set[Storage] = set()
        self._uncomputed: deque[Callable[[], object]] = deque()
        self._reading: list[Callable[..., Any]] = []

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
        args, kwargs = _listed((args, kwargs))
        named = {} if isinstance(function, Operator) else kwargs
        stored_args, stored_kwargs = self.stored((args, named), f"it gives {name}")
        state = current_state()
        self.intercepts = False
        try:
            with unrecorded():
                result = function(*args, **kwargs)
        finally:
            self.intercepts = True
        self._add(name, stored_args, stored_kwargs, pytree.array_leaves(result), state)
        return result

    def _add(self, name: str, args: Any, kwargs: Any, results: Sequence[ndarray], state: State) -> None:
        line = os.path.basename(self.place.line or user_line())
        self.calls.append(
            StoredCall(name, args, kwargs, len(results), self.place.path, line, state.recording, state.training)
        )
        for result in results:
            self._numbers[id(result)] = len(self.arrays)
            self.arrays.append(result)

    def stored(self, value: Any, role: str) -> Any:
        if isinstance(value, ndarray):
            return self._ref(value)
        if isinstance(value, dict):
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
        if isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biufc":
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
            if array._storage in self._variable or not array._has_data:
                self.fall_back("it uses a view of a parameter or an input that was made elsewhere; make it in forward")
            if array._storage not in self._fresh:
                self._captured.add(array._storage)
            self._add("np.array", (Host.of(array._fetch()), array.dtype), {}, [array], current_state())
        return Ref(self._numbers[id(array)])

    def constant(self, array: ndarray) -> None:
        self._fresh.add(array._storage)

    def is_constant(self, array: ndarray) -> bool:
        return array._storage not in self._variable

    def trace(self, call: Call, inputs: Sequence[ndarray], outputs: Sequence[ndarray]) -> None:
        if all(map(self.is_constant, inputs)):
            self._uncomputed.append(functools.partial(call.fill, tuple(inputs), tuple(outputs)))
        else:
            self._variable.update(output._storage for output in outputs)

    def write(self, target: ndarray, value: ndarray, selection: Selection | None, what: str) -> None:
        if self.intercepts:
            self.fall_back(f"it makes an internal write ({what})")
        if target._storage in self._captured:
            self.fall_back("it writes into an array from outside; make that array a Parameter")
        if all(map(self.is_constant, [target, value, *(selection.indices if selection else ())])):
            self._uncomputed.append(functools.partial(writes.perform, target, value, selection))
        else:
            self._variable.add(target._storage)

    def read(self, array: ndarray) -> None:
        if not self.is_constant(array):
            self.fall_back(_VARYING if self._reading else "Python reads an array's value")
        while self._uncomputed:
            self._uncomputed.popleft()()

    def call_whole(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function in self._reading:
            self.fall_back(_VARYING)
        self._reading.append(function)
        try:
            return function(*args, **kwargs)
        finally:
            self._reading.pop()

    def random_key(self, array: ndarray) -> bool:
        self._variable.add(array._storage)
        return False


def _listed(tree: Any) -> Any:
    """A generator runs the user's code, which has to happen before the call that takes it."""
    return pytree.map_leaves(lambda leaf: _listed(list(leaf)) if isinstance(leaf, Iterator) else leaf, tree)


def record(
    function: Callable[..., Any],
    arguments: tuple[Sequence[Any], Mapping[str, Any]],
    parameters: Sequence[Sequence[ndarray]],
    mode: Mode,
) -> Trace:
    """`parameters` has each one's copies. Raises UnrepeatableError if no graph can stand for the call."""
    recorder = _Recorder(pytree.array_leaves(with_plain_containers(arguments)), parameters, mode)
    recorder.guard = Guard(thorough=True)
    args, kwargs = arguments
    try:
        with Scope(*mode, inspector=None), Tracing(recorder):
            result = recorder.stored(function(*args, **kwargs), "it returns")
    finally:
        recorder.active = False
        change = recorder.guard.undo()
    if recorder.refusal or change:
        raise UnrepeatableError(recorder.refusal or f"it changes {change and change.what}")
    return Trace(tuple(recorder.calls), result, tuple(x.shape for x in recorder.arrays))
