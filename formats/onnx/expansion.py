"""Expands an exported graph into pure operators, so that ONNX needs converters for those alone.

The tracer of `hybridize` does it, once and with symbolic sizes, and thereby turns writes and views into plain functions
of values.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from glueball.backends.device import cpu
from glueball.backends.shapes import Shape, Spec
from glueball.formats.graph.expressions import Condition, evaluate
from glueball.formats.graph.functions import stored_functions
from glueball.formats.graph.masks import by_positions
from glueball.formats.graph.model import Exported, ExportError
from glueball.formats.graph.replay import Frame, Replay
from glueball.formats.graph.shape_tracer import without_values
from glueball.formats.onnx.runtime_sizes import InputSize, MaskCount, RuntimeSizes, formula_of
from glueball.formats.onnx.writer import WHOLE
from glueball.graph.ir.graph import OpNode, Value
from glueball.graph.trace import symbolic_sizes
from glueball.graph.trace.base import UnrepeatableError
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.core.modes import pause
from glueball.nd.core.operator import OPERATORS, Kind, Operator
from glueball.pyx import pytree, sizes
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call
from glueball.pyx.symbolic_layout import SymbolicLayout


class Expanded(NamedTuple):
    """The graph's inputs and parameters are `given`. The last outputs are what the `written` inputs end as."""

    given: list[Value]
    nodes: list[OpNode]
    outputs: list[Value]
    written: list[int]
    symbols: RuntimeSizes


class _Expander(GraphTracer):
    """In its example, a mask leaves out so many elements."""

    keeps_fused_operators = False
    symbols: RuntimeSizes

    def __init__(self, arguments: Sequence[ndarray], symbols: RuntimeSizes, left_out: int) -> None:
        super().__init__(arguments, draws=False)
        self.symbols, self._left_out = symbols, left_out
        self._reading: object = None
        self._sized: set[Value] = set()

    def is_constant(self, array: ndarray) -> bool:
        """What varies with the sizes is left to the model, unless something has to read it."""
        return super().is_constant(array) and (self._reading is not None or not self._varies(array))

    def _varies(self, array: ndarray) -> bool:
        return self.knows(array) and self.value_of(array) in self._sized

    def _add_node(self, call: Call, inputs: list[Value]) -> Value:
        result = super()._add_node(call, inputs)
        if sizes.symbols_of((call.attrs, result.shape)) or not self._sized.isdisjoint(inputs):
            self._sized.update(self.nodes[-1].outputs)
        return result

    def call_whole(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """It may read constants, as the sizes of a pooling can be."""
        if (result := by_positions(function, args, self._count)) is not NotImplemented:
            return result
        if self._reading is function:
            self.fall_back("it has a size that depends on an array's values")
        outer, self._reading = self._reading, function
        try:
            return function(*args, **kwargs)
        finally:
            self._reading = outer

    def _count(self, mask: ndarray, likely: Any) -> Any:
        self.admit([mask])
        is_all = formula_of(likely) == formula_of(mask.size)
        example = sizes.example(likely) - self._left_out * is_all
        name = f"picked{len(self.symbols.names)}"
        return mask.size and sizes.settled(self.symbols.size(MaskCount(self.value_of(mask)), name, max(example, 1)))

    def fall_back(self, reason: str, with_line: bool = True) -> NoReturn:
        if self._reading is not None:
            reason = "it has a size that depends on an array's values, and not through a mask"
        self.refuse(f"{reason} (at {self.place.line})" if with_line or self._reading else reason)


class _CheckedReplay(Replay):
    """Hands the graph's own conditions on to the model."""

    def __init__(self, graph: Exported, symbols: RuntimeSizes) -> None:
        super().__init__(graph, {name: functools.partial(_as_one, name) for name in WHOLE})
        self._symbols = symbols

    def require(self, condition: Condition, frame: Frame) -> None:
        left, right = (sizes.settled(evaluate(side, frame.size)) for side in (condition.left, condition.right))
        self._symbols.require(left, condition.relation, right, condition.line)
        super().require(condition, frame)


@functools.cache
def _whole_operator(name: str) -> Operator:
    """Its result is like its first input."""

    def refuse(*args: Any) -> NoReturn:
        raise UnrepeatableError(f"it needs the values that {name} gives")

    Operator(name, Kind.OPAQUE, infer=lambda attrs, x, *rest: Spec(x.shape, x.dtype), lowering=refuse, gradient=None)
    return OPERATORS.pop(name)  # no back end has it


def _as_one(name: str, *args: Any, **kwargs: Any) -> Any:
    """The function's own operators are traced too, for its checks, and die unless its converter declines."""
    function = stored_functions()[name]
    result = function(*args, **kwargs)
    arguments = inspect.signature(function).bind(*args, **kwargs)
    arguments.apply_defaults()
    described = WHOLE[name](**arguments.arguments)
    return result if described is None else _whole_operator(name)(*described[1], attrs=described[0])


def _arguments(
    graph: Exported, shapes: Sequence[Shape], free: Mapping[str, bool], symbols: RuntimeSizes
) -> list[ndarray]:
    arrays, named = [], dict[Any, Any]()
    for given, example in zip(graph.inputs, shapes, strict=True):
        for axis, (name, size) in enumerate(zip(given.shape, example, strict=True)):
            if isinstance(name, str) and name not in named and free[name] and size:
                named[name] = symbols.size(InputSize(given.name, axis), name, size)
        arrays.append(without_values(example, given.dtype, cpu()))
        if sizes.holds_sizes(shape := tuple(map(named.get, given.shape, example))):
            arrays[-1]._symbolic = SymbolicLayout(symbols, shape)
    return arrays + [without_values(x.shape, x.dtype, cpu()) for x in graph.parameters]


def expanded(graph: Exported, shapes: Sequence[Shape], free: Mapping[str, bool], left_out: int) -> Expanded:
    """For inputs like these `shapes`, of whose named sizes only the `free` ones vary."""
    symbols = RuntimeSizes()
    tracer = _Expander(_arguments(graph, shapes, free, symbols), symbols, left_out)
    arrays, count = [argument.array for argument in tracer.arguments], len(graph.inputs)
    try:
        with symbolic_sizes.using(symbols, always=True), pause(), tracer.current():
            results = pytree.array_leaves(_CheckedReplay(graph, symbols)(arrays[:count], arrays[count:]))
            written = [number for number in range(count) if arrays[number]._storage in tracer.written]
            outputs = list(map(tracer.value_of, [*results, *(arrays[number] for number in written)]))
    except UnrepeatableError as error:
        raise ExportError(f"cannot export {graph.name} to ONNX, because {error}") from None
    finally:
        tracer.active = False
    for weight, array in zip(graph.parameters, arrays[count:], strict=True):
        if array._storage in tracer.written:
            raise ExportError(f"cannot export {graph.name} to ONNX, because it writes into '{weight.paths[0]}'")
    return Expanded([argument.value for argument in tracer.arguments], tracer.nodes, outputs, written, symbols)
