"""Runs an exported graph by making its calls again."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from glueball.backends.device import current_device
from glueball.formats.graph import document
from glueball.formats.graph.expressions import Condition, SizeOf, sizes_in
from glueball.formats.graph.functions import CONTROL_FLOW, stored_functions
from glueball.formats.graph.model import MODES, Body, Exported, StoredCall, arrays_read, resolved
from glueball.graph.ir.sites import Site
from glueball.graph.trace.base import current_tracer
from glueball.nd.core.modes import is_recording, is_training
from glueball.pyx import pytree, sizes
from glueball.pyx.array import ndarray
from glueball.pyx.state import Scope

_MODE_NAMES: dict[tuple[bool, bool], str] = {mode: name for name, mode in MODES.items()}


class ConditionError(ValueError):
    """The sizes of a call break one of the graph's conditions."""

    condition: Condition
    demand: str  # the condition in words


class _Plan:
    """A body that starts with so many arrays `given`, with what only has to be worked out once."""

    def __init__(self, body: Body, given: int) -> None:
        self.body, self.given = body, given
        self.measured = {size.array for leaf in pytree.leaves(body) for size in sizes_in(leaf)}
        self.dying: list[set[int]] = []  # for each step, the arrays that nothing needs after it
        self.inner: list[list[_Plan]] = []
        live, end = set(arrays_read(body.result)), given + sum(step.results for step in body.steps)
        for step in reversed(body.steps):
            start = end - step.results
            self.dying.append({*(x for x in arrays_read(step) if x < start), *range(start, end)} - live)
            self.inner.append([_Plan(inner, start + inner.arguments) for inner in step.bodies])
            live, end = live | self.dying[-1], start
        self.dying.reverse()
        self.inner.reverse()


class Frame:
    """The arrays in scope, and the shapes that formulas need, which outlive their arrays."""

    __glueball_unguarded__ = True  # a branch or a loop works on a copy

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.shapes: dict[int, tuple[Any, ...]] = {}
        self.makers: dict[int, StoredCall] = {}

    def copy(self) -> "Frame":
        other = Frame()
        other.arrays, other.shapes, other.makers = list(self.arrays), dict(self.shapes), dict(self.makers)
        return other

    def add(self, arrays: Sequence[ndarray], measured: set[int], maker: StoredCall | None = None) -> None:
        for number, array in enumerate(arrays, len(self.arrays)):
            if number in measured:
                self.shapes[number] = array.shape
                self.makers.update({number: maker} if maker else {})
        self.arrays += arrays

    def size(self, source: SizeOf) -> Any:
        if source.axis >= len(shape := self.shapes[source.array]):
            raise IndexError(f"the graph asks for axis {source.axis} of an array that has only {len(shape)}")
        return shape[source.axis]

    def resolved(self, tree: Any) -> Any:
        return resolved(tree, self.arrays.__getitem__, self.size)


class _Function:
    """Stands for one of the functions that a branch or a loop was given."""

    __glueball_unguarded__ = True  # it never changes

    def __init__(self, run: Callable[[_Plan, Frame], Any], plan: _Plan, frame: Frame) -> None:
        self._run, self._plan, self._frame = run, plan, frame

    def __call__(self, *args: Any) -> Any:
        frame = self._frame.copy()
        frame.add(pytree.array_leaves(args), self._plan.measured)
        if len(frame.arrays) != self._plan.given:
            raise ValueError(f"a body of the graph takes {self._plan.body.arguments} arrays, but is given others")
        return self._run(self._plan, frame)


class Replay:
    """A function of a graph's inputs and parameters, which follows the modes."""

    __glueball_unguarded__ = True  # it never changes

    def __init__(self, graph: Exported, replaced: Mapping[str, Callable[..., Any]] | None = None) -> None:
        self.graph, self._replaced = graph, replaced or {}
        given = len(graph.inputs) + len(graph.parameters)
        self._plans = {body.modes: _Plan(body, given) for body in graph.bodies}

    def __reduce__(self) -> tuple[Callable[[str], "Replay"], tuple[str]]:
        """As the file's content, whose format is permanent."""
        return replay_of, (json.dumps(document.content_of(self.graph)),)

    def _check_inputs(self, inputs: Sequence[ndarray]) -> None:
        graph, named = self.graph, dict[str, Any]()
        for wanted, x in zip(graph.inputs, inputs, strict=True):
            if x.dtype != wanted.dtype:
                raise TypeError(f"the exported {graph.name} takes '{wanted.name}' as {wanted.dtype}, not {x.dtype}")
            known = [name for name in dict.fromkeys(wanted.shape) if name in named]
            fits = x.ndim == len(wanted.shape)
            for size, actual in zip(wanted.shape, x.shape, strict=False):
                fits = fits and actual == (named.setdefault(size, actual) if isinstance(size, str) else size)
            if not fits:
                where = " and ".join(f"{name} is {named[str(name)]}" for name in known)
                raise ValueError(
                    f"the exported {graph.name} takes '{wanted.name}' of shape ({', '.join(map(str, wanted.shape))})"
                    f"{where and f', where {where}'}, not {x.shape}; for other sizes, export the model again"
                )

    def require(self, condition: Condition, frame: Frame) -> None:
        if not condition.holds(frame.size):
            demand = f"relies on {condition.text(self.name_of)}{condition.line and f' (at {condition.line})'}"
            error = ConditionError(f"the exported {self.graph.name} {demand}, but {self._complaint(condition, frame)}")
            error.condition, error.demand = condition, demand
            raise error

    def name_of(self, source: SizeOf) -> str:
        if source.array >= len(self.graph.inputs):
            return f"%{source.array - len(self.graph.inputs) - len(self.graph.parameters)}.shape[{source.axis}]"
        given = self.graph.inputs[source.array]
        size = given.shape[source.axis] if source.axis < len(given.shape) else 0
        return size if isinstance(size, str) else f"{given.name}.shape[{source.axis}]"

    def _complaint(self, condition: Condition, frame: Frame) -> str:
        inputs, values = self.graph.inputs, []
        for source in dict.fromkeys(sizes_in(condition)):
            if source.array < len(inputs):
                what = f"axis {source.axis} of '{inputs[source.array].name}'"
            elif maker := frame.makers.get(source.array):
                what = f"axis {source.axis} of what {maker.function} gives at {maker.line}"
            else:
                what = f"axis {source.axis} of a loop's argument"
            values.append(f"{self.name_of(source)}, {what}, is {sizes.example(frame.size(source))}")
        shapes = ", ".join(str(sizes.example(frame.shapes[number])) for number in range(len(inputs)))
        found = " and ".join(values) or "that is not so"
        return f"{found}; export the model again with an example like these inputs, of the shapes {shapes}"

    def __call__(self, inputs: Sequence[ndarray], parameters: Sequence[ndarray]) -> Any:
        plan = self._plans[self.graph.body_for(_MODE_NAMES[is_recording(), is_training()]).modes]
        self._check_inputs(inputs)
        frame = Frame()
        frame.add([*inputs, *parameters], {*plan.measured, *range(len(inputs))})
        with next((x.device for x in (*inputs, *parameters)), current_device()):
            return self._run(plan, frame)

    def _run(self, plan: _Plan, frame: Frame) -> Any:
        tracer = current_tracer()
        for condition in plan.body.conditions:
            self.require(condition, frame)
        for step, dying, inner in zip(plan.body.steps, plan.dying, plan.inner, strict=True):
            here = tracer.at(tracer.place._replace(path=step.block, line=step.line)) if tracer else None
            try:
                with here or contextlib.nullcontext(), Scope(step.recording, step.training):
                    frame.add(self._call(step, inner, frame), plan.measured, step)
            except Exception as error:
                Site(step.block, step.line).explain(error)
                raise
            for condition in step.conditions:
                self.require(condition, frame)
            for number in dying:
                frame.arrays[number] = None
        return frame.resolved(plan.body.result)

    def _call(self, step: StoredCall, inner: Sequence[_Plan], frame: Frame) -> list[ndarray]:
        args, kwargs = frame.resolved((step.args, step.kwargs))
        if inner:
            functions = [_Function(self._run, plan, frame) for plan in inner]
            returned = CONTROL_FLOW[step.function][0](*functions, *args)
        else:
            returned = (self._replaced.get(step.function) or stored_functions()[step.function])(*args, **kwargs)
        results: list[ndarray] = pytree.array_leaves(returned)
        if len(results) != step.results:
            raise ValueError(f"{step.function} gave {len(results)} arrays, not the graph's {step.results}")
        return results


def replay_of(text: str) -> Replay:
    return Replay(document.from_content(json.loads(text)))
