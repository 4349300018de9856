"""The tape: what recording leaves behind for `backward`.

Code outside `core/` and `autograd/` finds an array's place on it with `edge_of` and `leaf_of`, and puts an array there
with `set_edge` or `set_outputs`. The array's own fields may lag behind writes through its views.
"""

import copy
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

from glueball.backends.dtypes import DType, is_inexact
from glueball.backends.shapes import Shape
from glueball.nd.core.conversion import CAST
from glueball.nd.core.modes import stop_tracing
from glueball.nd.core.operator import Constant, Kind, Operator, Update, View
from glueball.nd.core.versions import Saved, save
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call, edge_of
from glueball.pyx.sizes import Size, Valuation
from glueball.pyx.state import current_state

Edge: TypeAlias = tuple["Node", int]
Steps: TypeAlias = tuple[tuple[View, Any], ...]  # the view operators, with their attributes, that lead to a view


class Selection(NamedTuple):
    """The elements that index arrays or a mask pick, and how a write changes them."""

    update: Update
    attrs: Any
    indices: Sequence[ndarray]


class Patch(NamedTuple):
    """A gradient that is zero but for `values`, in the view that `steps` give or in a selection from that.

    Patches are added into one buffer, which keeps the backward pass of a loop over rows linear.
    """

    layout: ndarray
    steps: Steps
    values: ndarray
    selection: Selection | None = None


class Rows(NamedTuple):
    """A table's gradient that `SPREAD(*arrays, attrs=table)` would give, where `table` is its shape and dtype.

    It travels like this, so that a row-sparse variable never sees the dense form and a dense one needs no temporary.
    """

    table: tuple[Shape, DType]
    arrays: tuple[ndarray, ...]


class Owned(NamedTuple):
    """A gradient that nothing else refers to, so that it may be changed in place."""

    array: ndarray


# None is a gradient known to be zero. It still travels, so that the variables it reaches are set to zero.
Flow: TypeAlias = Iterable[tuple[Edge, ndarray | Patch | Rows | Owned | None]]


_sequence = itertools.count()
# `autograd.backward.propagate`, for gradient rules that go back through a tape of their own. `nd/methods.py` sets it.
propagate: Callable[..., dict[Edge, ndarray | None]]


class Node:
    """Something recorded. An edge (node, i) is its output i; only the first `differentiable_outputs` can vary.

    `saved` holds the values that backward reads: input i under i, output i under ~i, and others beyond the inputs.
    """

    __slots__ = ("__weakref__", "differentiable_outputs", "origin", "released", "saved", "sequence", "sources")

    changes_gradient = False  # in place, so that it needs one of its own

    def __init__(self, sources: Sequence[Edge | None], differentiable_outputs: int) -> None:
        self.sequence = next(_sequence)
        self.sources = sources
        self.differentiable_outputs = differentiable_outputs
        self.saved: Mapping[int, Any] = {}
        self.released = False
        state = current_state()
        # Where it was recorded, if something is looking on that reports errors by line.
        if state.tracer is not None:
            self.origin = state.tracer.origin
        else:
            self.origin = None if state.inspector is None else state.inspector.origin()

    @property
    def name(self) -> str:
        return type(self).__name__

    def backward(self, gradients: dict[int, ndarray | None]) -> Flow:
        """From the gradients of the outputs that were reached, those of the sources that they depend on."""
        raise NotImplementedError

    def backward_to(self, gradients: dict[int, ndarray | None], wanted: Collection[Edge] | None) -> Flow:
        """As `backward`, where only these sources matter. A node that stands for many can then skip some of them."""
        return self.backward(gradients)

    def zero_flow(self) -> Flow:
        return [(edge, None) for edge in self.sources if edge is not None]

    def sources_of(self, output: int) -> Sequence[Edge | None]:
        return self.sources

    def view_step(self) -> tuple[View, Any, ndarray] | None:
        """If the output is a writable view of the one source: its operator, attributes and the source's layout."""
        return None

    def release(self, outputs: Collection[int]) -> None:
        """Free what is no longer needed, now that backward has come through these outputs."""
        self.released = True
        self.sources = ()
        self.saved = {}

    def has_released(self, output: int) -> bool:
        return self.released

    def clone(self, sources: Sequence[Edge | None], saved: Mapping[int, Any]) -> Self:
        node = copy.copy(self)
        node.sequence, node.sources, node.saved = next(_sequence), sources, saved
        return node

    def resize(self, valuation: Valuation) -> None:
        """Put numbers in place of the Sizes that a clone of a traced node holds."""

    def saved_value(self, place: int, role: str) -> ndarray:
        """While backward is itself recorded, an input or output comes back with its place on the tape."""
        saved: Saved = self.saved[place]
        value = saved.check(role)
        if not current_state().recording or place >= len(self.sources):
            return value
        return linked(value, self.sources[place] if place >= 0 else (self, ~place))


def set_edge(array: ndarray, edge: Edge | None) -> None:
    """Put the array at this place on the tape. Earlier writes to its memory no longer move it."""
    array._edge, array._epoch = edge, array._storage.tape_epoch


def set_outputs(node: Node, outputs: Iterable[ndarray]) -> None:
    """Make new arrays the outputs of a node."""
    for index, output in enumerate(outputs):
        output._edge = (node, index)


def linked(array: ndarray, edge: Edge | None) -> ndarray:
    """The same memory at this place on the tape."""
    alias = array._alias()
    alias._edge = edge
    tracer = current_state().tracer
    if tracer is not None:
        tracer.alias(alias, array)
    return alias


def is_differentiable(edge: Edge | None) -> bool:
    return edge is not None and edge[1] < edge[0].differentiable_outputs


class Leaf(Node):
    """A variable: where gradients end up. `fresh` says that backward has reached it since it was last cleared."""

    __slots__ = ("accumulates", "epoch", "fresh", "gradient")

    def __init__(self, gradient: Any, accumulates: bool) -> None:
        """`gradient` is an array, or a `RowSparse`."""
        super().__init__((), 1)
        self.gradient, self.accumulates, self.fresh = gradient, accumulates, False
        self.epoch = 0  # of its storage, when it last became a plain variable again


def is_variable(array: ndarray) -> bool:
    return array._leaf is not None


leaf_of: Callable[[ndarray], Leaf] = operator.attrgetter("_leaf")  # of a variable


class Flat(Node):
    """A value that is on the tape although its derivative is zero: it passes no gradient to its sources."""

    __slots__ = ()

    def __init__(self, sources: Sequence[Edge | None] = ()) -> None:
        super().__init__(sources, 1)

    def backward(self, gradients: dict[int, ndarray | None]) -> Flow:
        return self.zero_flow()

    def release(self, outputs: Collection[int]) -> None:
        """It holds no values, so it can serve any number of backward passes."""


class Opaque(Node):
    """A value that depends on its sources in a way that was not recorded."""

    __slots__ = ("reason",)

    def __init__(self, sources: Sequence[Edge | None], reason: str) -> None:
        super().__init__(sources, 1)
        self.reason = reason

    def backward(self, gradients: dict[int, ndarray | None]) -> Flow:
        if gradients[0] is not None:
            raise NotImplementedError(self.reason)
        return self.zero_flow()


class OperatorNode(Node):
    __slots__ = ("call", "needs")

    def __init__(self, call: Call, sources: Sequence[Edge | None]) -> None:
        op: Operator = call.op
        rules = op.gradient if isinstance(op.gradient, tuple) else itertools.repeat(op.gradient)
        self.call = call
        self.needs = [
            rule is not Constant.ZERO and is_differentiable(x) for x, rule in zip(sources, rules, strict=False)
        ]
        super().__init__(sources, op.differentiable if any(self.needs) else 0)

    @property
    def name(self) -> str:
        return str(self.call.op.name)

    def resize(self, valuation: Valuation) -> None:
        self.call = self.call.at(valuation)

    def view_step(self) -> tuple[View, Any, ndarray] | None:
        op = self.call.op
        return (op, self.call.attrs, self.call.inputs[0]) if op.kind is Kind.VIEW and op.inverse else None

    def save_values(self, inputs: Sequence[ndarray], outputs: Sequence[ndarray]) -> None:
        op: Operator = self.call.op
        saved: dict[int, Saved] = {}
        rules = itertools.compress(op.rules, self.needs) if isinstance(op.gradient, tuple) else op.rules
        for rule in filter(None, rules):
            for name in rule.reads:
                found = op.places.get(name, len(inputs))  # beyond the inputs for `call` and `needs`
                places = range(len(inputs))[found] if isinstance(found, slice) else (found,)
                for place in places:
                    if place < len(inputs) and place not in saved:
                        saved[place] = save(inputs[place] if place >= 0 else outputs[~place])
        self.saved = saved

    def backward(self, gradients: dict[int, ndarray | None]) -> Flow:
        op: Operator = self.call.op
        cotangents = [gradients.get(output) for output in range(op.differentiable)]
        if all(cotangent is None for cotangent in cotangents):
            return self.zero_flow()
        if op.gradient is None:
            raise NotImplementedError(f"{op.name} has no gradient; use it on detached arrays or under autograd.pause()")

        given = cotangents if len(cotangents) > 1 else cotangents[0]
        if isinstance(op.gradient, tuple):  # a rule for each input
            results = [
                rule.function(given, *map(self._known, rule.reads)) if rule and need else None
                for rule, need in zip(op.rules, self.needs, strict=False)
            ]
        else:
            (rule,) = filter(None, op.rules)
            results = rule.function(given, *map(self._known, rule.reads))

        was_broadcast = op.kind is Kind.ELEMENTWISE
        return [
            (edge, _fit(result, edge, layout, was_broadcast) if need else None)
            for edge, result, layout, need in zip(self.sources, results, self.call.inputs, self.needs, strict=True)
            if edge is not None
        ]

    def _known(self, name: str) -> Any:
        if name in ("call", "needs"):
            return getattr(self, name)
        place, role = self.call.op.places[name], f"'{name}' of {self.name}"
        if isinstance(place, slice):
            return [self.saved_value(each, role) for each in range(len(self.sources))[place]]
        return self.saved_value(place, role) if place in self.saved else None


def _fit(
    gradient: ndarray | Patch | Rows | None, edge: Edge, layout: ndarray, was_broadcast: bool
) -> ndarray | Patch | Rows | None:
    if gradient is None or isinstance(gradient, Patch | Rows):
        return gradient
    if was_broadcast:
        gradient = sum_to(gradient, layout.shape)
    return gradient if gradient.dtype == layout.dtype else gradient_in(layout.dtype, gradient, edge)


def gradient_in(dtype: DType, gradient: ndarray, edge: Edge) -> ndarray | None:
    """The gradient for the value at `edge`, in that value's dtype."""
    if dtype.kind not in "iu" or not is_inexact(gradient.dtype):
        return gradient.astype(dtype, copy=False)
    stop_tracing("it differentiates floats with respect to integers")  # what lies behind an argument may differ
    return exact_integers(gradient, dtype) if _comes_from_integer_variable(edge) else None


def exact_integers(gradient: ndarray, dtype: DType) -> ndarray:
    integers = CAST(gradient, attrs=dtype)
    if (is_changed := integers != gradient).any():
        raise TypeError(
            f"backward: a gradient of {gradient[is_changed][0]} does not fit an array of {dtype}; convert the variable "
            "with astype('float32') before attach_grad()"
        )
    return integers


def _comes_from_integer_variable(edge: Edge) -> bool:
    """As opposed to from floats that were assigned to integers, where the derivative is zero."""
    pending, seen = [edge[0]], set()
    while pending:
        node = pending.pop()
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node, OperatorNode) and node.call.op is CAST and is_inexact(node.call.inputs[0].dtype):
            continue
        if not node.sources:
            return True
        pending += (source[0] for source in node.sources if source and is_differentiable(source))
    return False


def _was_repeated(size: int, given: Any) -> bool:
    return (type(size) is int and size == 1 and type(given) is Size) or size != given


def sum_to(gradient: ndarray, shape: tuple[int, ...]) -> ndarray:
    """Undoes broadcasting from `shape`."""
    # A sum over one element changes nothing, so a trace need not ask whether a size is 1.
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    pairs = enumerate(zip(padded, gradient.shape, strict=True))
    axes = tuple(axis for axis, (size, given) in pairs if _was_repeated(size, given))
    if not axes and gradient.ndim == len(shape):
        return gradient
    return (gradient.sum(axes) if axes else gradient).reshape(shape)


def record(call: Call, inputs: Sequence[ndarray], outputs: Sequence[ndarray]) -> None:
    if call.op.record is not None:
        call.op.record(call, inputs, outputs)
        return
    node = OperatorNode(call, [edge_of(x) for x in inputs])
    if node.differentiable_outputs:
        node.save_values(inputs, outputs)
    for index, output in enumerate(outputs):
        output._edge = (node, index)
