"""Expands an exported graph into pure operators, so that ONNX needs converters for those alone.

The tracer of `hybridize` does it, and thereby turns writes and views into plain functions of values.
"""

import contextlib
import functools
import inspect
import itertools
import string
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

from glueball.backends.device import cpu
from glueball.formats.graph.batch_axes import shapes_at
from glueball.formats.graph.fitting import UnfitError, fit
from glueball.formats.graph.functions import stored_functions
from glueball.formats.graph.model import Batch, Exported, ExportError, Host, resolved
from glueball.formats.graph.recorder import without_values
from glueball.formats.graph.replay import Replay
from glueball.formats.onnx.writer import CHECKS, CONVERTERS, WHOLE, Type
from glueball.graph.ir.graph import Value
from glueball.graph.ir.sites import Site
from glueball.graph.trace.base import UnrepeatableError
from glueball.graph.trace.tracer import GraphTracer
from glueball.nd.core.asarray import Literal
from glueball.nd.core.modes import pause
from glueball.pyx import pytree

_LARGE = 1021
_BEYOND_ANY_BATCH = 1 << 20
UNFIT = "depends on the batch size in a way that is not supported; to fix the size, pass batch_axis=[None, ...]"


class Primitive(NamedTuple):
    """An operator, or a stored function that is converted whole. Values go by their numbers."""

    name: str
    attrs: Any
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    site: Site
    may_fail: bool = False  # on some values, so that it counts even if nothing uses its results

    def refusal(self, reason: str) -> ExportError:
        place = ", ".join(filter(None, [self.site.path, self.site.line]))
        return ExportError(f"cannot export to ONNX: '{self.name}' (in {place}) {reason}")


class Expanded(NamedTuple):
    """The graph's inputs and parameters are the first values. The last outputs are what the `written` inputs end as."""

    primitives: list[Primitive]
    outputs: list[int]
    types: list[Type]
    written: list[int]


class _Expander(GraphTracer):
    keeps_fused_operators = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.wholes: list[tuple[int, Primitive]] = []  # with the number of nodes before each
        self._replaced: set[int] = set()  # the positions of the nodes that those stand for
        self._reading: object = None

    def call_whole(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """It may read constants, as the sizes of a pooling can be."""
        if self._reading is function:
            self.fall_back("it has a size that depends on an array's values")
        outer, self._reading = self._reading, function
        try:
            return function(*args, **kwargs)
        finally:
            self._reading = outer

    def fall_back(self, reason: str, with_line: bool = True) -> NoReturn:
        self.refuse(f"{reason} (at {self.place.line})")

    def as_one(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """The function's own operators are traced too, and die unless its converter declines."""
        function, start = stored_functions()[name], len(self.nodes)
        result = function(*args, **kwargs)
        arguments = inspect.signature(function).bind(*args, **kwargs)
        arguments.apply_defaults()
        if (described := WHOLE[name](**arguments.arguments)) is not None:
            attrs, inputs = described
            self._replaced.update(range(start, len(self.nodes)))
            results = pytree.array_leaves(result)
            whole = Primitive(name, attrs, [*map(self.value_of, inputs)], [*map(Value.like, results)], self.place)
            self.wholes.append((len(self.nodes), whole))
            for x, value in zip(results, whole.outputs, strict=True):
                self.bind(x, value)
        return result

    def primitives(self) -> list[Primitive]:
        plain = [
            Primitive(x.name, x.call.attrs, x.inputs, x.outputs, x.site, x.call.op.may_fail and n not in self._replaced)
            for n, x in enumerate(self.nodes)
        ]
        return [primitive for _, primitive in sorted([*self.wholes, *enumerate(plain)], key=lambda pair: pair[0])]


def _needed(primitives: Sequence[Primitive], outputs: Sequence[Value]) -> list[Primitive]:
    live, kept = set(outputs), []
    for primitive in reversed(primitives):
        if primitive.may_fail or primitive.name in CHECKS or not live.isdisjoint(primitive.outputs):
            live.update(primitive.inputs)
            kept.append(primitive)
    return kept[::-1]


def _essential(primitive: Primitive) -> Any:
    """Its attributes, without the sizes that the values' types have too, since those may be free."""
    name, attrs = primitive[:2]
    if name not in CONVERTERS:
        is_random = name in ("draw", "multinomial", "choice") or name.startswith("random")
        raise primitive.refusal("draws random numbers" if is_random else "has no counterpart in ONNX")
    if name in ("index", "index_set"):
        sizes = iter(primitive.inputs[0].shape)
        return tuple(... if item is not None and item == (0, next(sizes), 1) else item for item in attrs)
    if isinstance(attrs, Literal):
        return Host.of(attrs.values())
    if name == "checked":  # a node's name cannot show the value
        shown = {None: "", "limit": str(attrs.limit)}
        parts = string.Formatter().parse(attrs.message)
        return "".join(text + shown.get(field, "<value>") for text, field, _, _ in parts)
    if name == "bag_bounds":
        return attrs.name
    return None if name in ("reshape", "broadcast_to", "fill") else attrs


def _at(graph: Exported, batch: int) -> Expanded:
    shapes = [*shapes_at(tuple(x.shape for x in graph.inputs), batch), *(x.shape for x in graph.parameters)]
    dtypes = [*(x.dtype for x in graph.inputs), *(x.dtype for x in graph.parameters)]
    tracer = _Expander(list(map(without_values, shapes, dtypes, itertools.repeat(cpu()))), draws=False)
    replay = Replay(graph, {name: functools.partial(tracer.as_one, name) for name in WHOLE})
    arrays, count = [argument.array for argument in tracer.arguments], len(graph.inputs)
    try:
        with pause(), tracer.current():
            outputs = list(map(tracer.value_of, pytree.array_leaves(replay(arrays[:count], arrays[count:]))))
            written = [number for number in range(count) if arrays[number]._storage in tracer.written]
            outputs += [tracer.value_of(arrays[number]) for number in written]
    except UnrepeatableError as error:
        raise ExportError(f"cannot export {graph.name} to ONNX, because {error}") from None
    finally:
        tracer.active = False
    for weight, array in zip(graph.parameters, arrays[count:], strict=True):
        if array._storage in tracer.written:
            raise ExportError(f"cannot export {graph.name} to ONNX, because it writes into '{weight.paths[0]}'")
    numbers = {argument.value: number for number, argument in enumerate(tracer.arguments)}
    primitives = []
    for primitive in _needed(tracer.primitives(), outputs):
        if not all(value in numbers for value in primitive.inputs):
            raise primitive.refusal("draws random numbers")
        made = [numbers.setdefault(value, len(numbers)) for value in primitive.outputs]
        read = [numbers[value] for value in primitive.inputs]
        primitives.append(primitive._replace(attrs=_essential(primitive), inputs=read, outputs=made))
    types = [Type(x.dtype, x.shape) for x in numbers]
    return Expanded(primitives, [numbers[value] for value in outputs], types, written)


def _size(batches: Sequence[int], samples: Sequence[int]) -> Any:
    try:
        return fit(batches, samples)
    except UnfitError:
        return None


def expanded(graph: Exported) -> Expanded:
    """Its numbers depend on the batch size where they have to."""
    # One size lies beyond each bound in the graph, or `x[:2000]` would pass for all of x.
    numbers = [x for step in graph.body_for("predict").steps for x in pytree.leaves(step[1:3]) if type(x) is int]
    largest = _LARGE + max((abs(x) for x in numbers if abs(x) < _BEYOND_ANY_BATCH), default=0)
    large = _at(graph, largest)
    if all(type(size) is int for given in graph.inputs for size in given.shape):
        return large
    samples = {largest: large} | {batch: _at(graph, batch) for batch in _unremarkable_sizes(graph, large)}
    for batch in range(2, 6):  # where a bound or a shift meets the batch size
        with contextlib.suppress(Exception):  # the model itself may refuse this size
            if _wiring(small := _at(graph, batch)) == _wiring(large):
                samples[batch] = small
    program = _fitted(list(samples), list(samples.values()))
    for primitive in program.primitives:
        if primitive.name in ("index", "index_set"):
            _require_within(primitive, program.types[primitive.inputs[0]], max(graph.least_batch, 1))
    return program


def _require_within(primitive: Primitive, indexed: Type, batch: int) -> None:
    """A slice that leaves its axis for the smallest batch was worked out in another way there."""
    index, shape = resolved((primitive.attrs, indexed.shape), int, batch)
    for item, size in zip((item for item in index if item is not None), shape, strict=True):
        if isinstance(item, tuple) and size is not None and item[1]:
            start, count, step = item
            if count < 0 or not (0 <= start < size and 0 <= start + (count - 1) * step < size):
                raise primitive.refusal(f"{UNFIT} (a batch of {batch} is special)")


def _unremarkable_sizes(graph: Exported, large: Expanded) -> list[int]:
    """An even one, an odd one and a larger one. The library skips steps where two sizes happen to be equal."""
    taken = {size for each in large.types for size in each.shape}
    factors = {1, *(x.scale for given in graph.inputs for x in given.shape if isinstance(x, Batch))}
    free = (n for n in itertools.count(6) if taken.isdisjoint(n * factor for factor in factors))
    first = next(free)
    return [first, next(n for n in free if (n - first) % 2), next(n for n in free if n > 500)]


def _wiring(program: Expanded) -> list[Any]:
    return [(x.name, x.inputs, x.outputs) for x in program.primitives]


def _common(messages: Sequence[str]) -> str:
    words = zip(*(message.split(" ") for message in messages), strict=False)
    return " ".join(same[0] if len(set(same)) == 1 else "<size>" for same in words)


def _fitted(batches: Sequence[int], samples: Sequence[Expanded]) -> Expanded:
    primitives = []
    for calls in itertools.zip_longest(*(sample.primitives for sample in samples)):
        shown: Primitive = next(filter(None, calls))
        try:
            if any(call is None or (call.name, *call[2:4]) != (shown.name, *shown[2:4]) for call in calls):
                raise UnfitError("other operators are needed")
            attrs = [call.attrs for call in calls]
            primitives.append(shown._replace(attrs=_common(attrs) if shown.name == "checked" else fit(batches, attrs)))
        except UnfitError as error:
            raise shown.refusal(f"{UNFIT} ({error})") from None
    types = [
        Type(each[0].dtype, tuple(_size(batches, sizes) for sizes in zip(*(x.shape for x in each), strict=True)))
        for each in zip(*(sample.types for sample in samples), strict=True)
    ]
    return Expanded(primitives, samples[0].outputs, types, samples[0].written)
