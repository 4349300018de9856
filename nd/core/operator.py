"""The record that describes an operator to dispatch, autograd, the graph passes and the back end."""

import enum
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.device import Device, current_device
from glueball.backends.dtypes import FLOAT32, DType, DTypeOrWeak, computing, is_16_bit_float, real_dtype
from glueball.backends.instructions import Register, can_compute, find_loop
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import Shape, Spec, broadcast_shapes, dense_strides, merged_axes
from glueball.nd.core.on_demand import namespaces
from glueball.nd.core.whole_numbers import gapless_range, holds_all
from glueball.pyx.array import describe, ndarray
from glueball.pyx.dispatch import Call, Dispatcher
from glueball.pyx.program import Program


class Kind(enum.Enum):
    ELEMENTWISE = enum.auto()
    REDUCTION = enum.auto()
    VIEW = enum.auto()
    RANDOM = enum.auto()  # a pure function of a key, which is its last input
    UPDATE = enum.auto()
    OPAQUE = enum.auto()


class Geometry(NamedTuple):
    shape: Shape
    strides: Shape
    offset: int = 0
    read_only: bool = False


class Constant(enum.Enum):
    """Stands for the gradient rule of an operator whose derivative is zero wherever it exists."""

    ZERO = enum.auto()


Rule: TypeAlias = Callable[..., Any]
Gradient: TypeAlias = Rule | tuple[Rule | Constant, ...] | Constant | None
DTypeRule: TypeAlias = Callable[[Sequence[DTypeOrWeak], Any], tuple[Sequence[DType], DType]]

OPERATORS: dict[str, "Operator"] = {}

# The loops whose result may be an operand itself.
SELECTING = {"where", "maximum", "minimum", "fmax", "fmin", "rint", "absolute"}
# Those in which the last digit of a large operand can decide the first digit of the result.
_SENSITIVE = {"add", "subtract", "remainder", "fmod", "floor_divide", "power", "sin", "cos", "tan"}
_SENSITIVE |= {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


class BoundRule(NamedTuple):
    function: Rule
    reads: tuple[str, ...]


class Operator(Dispatcher):
    """One primitive. Call it with its inputs and `attrs=`, a hashable value that holds its settings.

    `infer(attrs, *inputs)` checks the inputs' shapes and dtypes and gives the `Spec` of each output.
    `lowering(builder, call, *buffers)` emits kernels and gives a buffer for each output, in any layout. A back end
    may override it by the operator's name.

    `gradient` is a rule for each input, or one rule that gives all their gradients. A rule takes the first output's
    gradient or, if more outputs are `differentiable`, a list with None for those that have none. Then it takes by name
    what it reads: inputs, outputs, `call` (attributes and shapes) or `needs` (which inputs want a gradient). The tape
    keeps only the values so named. An optional input that was left out is None, and a last one with a star, as in
    '*indices', stands for a list of the rest. Without a rule, asking for the gradient is an error.

    Complex gradients travel unconjugated, so a holomorphic function has the rule that it has for reals.

    An operator that `checks_values` runs even if its results are empty. One that `may_fail` on some values, as those
    do, runs even if nothing uses them. One that `repeats` only broadcasts its input, and one that `streams` is a
    reduction that can take its input from a fused group.

    If it `takes_epilogue`, the lowering may be given the back end's `epilogue_parts` for its first output by that
    keyword. That has a scale only if `channel_axis(call)` names an axis. An operator that just scales and shifts
    the channels on that axis gives its factors as `channel_scale(builder, call, gamma, variance)`.
    """

    repeats = streams = False
    has_bodies = False  # graphs among its attributes, as a loop has
    record: Callable[..., object] | None = None  # puts a call's outputs on the tape, if rules cannot say how

    def __init__(
        self,
        name: str,
        kind: Kind,
        *,
        infer: Callable[..., Spec | list[Spec]],
        lowering: Callable[..., Buffer | list[Buffer]],
        gradient: Gradient,
        inputs: str = "x",
        outputs: str = "out",
        differentiable: int = 1,
        checks_values: bool = False,
        takes_epilogue: bool = False,
        channel_axis: Callable[[Call], int | None] = lambda call: None,
        channel_scale: Callable[..., Buffer] | None = None,
    ) -> None:
        super().__init__(kind is Kind.ELEMENTWISE)
        self.name, self.kind, self.infer, self.lowering, self.gradient = name, kind, infer, lowering, gradient
        self.differentiable = differentiable
        self.checks_values = self.may_fail = checks_values
        self.takes_epilogue, self.channel_axis, self.channel_scale = takes_epilogue, channel_axis, channel_scale
        # Where each name's values stand among the inputs, or with a negative position among the outputs.
        self.places: dict[str, int | slice] = {name: ~position for position, name in enumerate(outputs.split())}
        for position, input_name in enumerate(inputs.split()):
            self.places[input_name.lstrip("*")] = slice(position, None) if input_name.startswith("*") else position
        rules = gradient if isinstance(gradient, tuple) else (gradient,)
        self.rules = [
            BoundRule(rule, tuple(inspect.signature(rule).parameters)[1:]) if callable(rule) else None for rule in rules
        ]
        OPERATORS[name] = self  # a module whose import was interrupted runs again; a test keeps names apart

    def __repr__(self) -> str:
        return f"<operator {self.name}>"

    def __reduce__(self) -> tuple[Callable[[str], "Operator"], tuple[str]]:
        return operator_named, (self.name,)

    def all_outputs(self, *inputs: object, attrs: Any = None) -> tuple[ndarray, ...]:
        """Calls an operator that has several outputs."""
        return cast(tuple[ndarray, ...], self(*inputs, attrs=attrs))

    def make_call(self, inputs: Sequence[ndarray], attrs: Any) -> Call:
        specs = self.infer(attrs, *inputs)
        outputs = [describe(*spec) for spec in (specs if isinstance(specs, list) else [specs])]
        return Call(self, attrs, [layout_of(x) for x in inputs], outputs, self.result_device(inputs, attrs))

    def result_device(self, inputs: Sequence[ndarray], attrs: Any) -> Device:
        """Attributes that have a `device` decide; otherwise the inputs must agree."""
        devices: list[Device] = list(dict.fromkeys(x.device for x in inputs))
        if len(devices) > 1:
            raise ValueError(
                f"{self.name}: the operands are on different devices, {' and '.join(map(str, devices))}; "
                "move them to one with to_device"
            )
        return getattr(attrs, "device", devices[0] if devices else current_device())

    def may_fail_with(self, attrs: Any) -> bool:
        return self.may_fail and not getattr(attrs, "is_in_range", False)

    def changes_nothing(self, call: Call) -> bool:
        """Whether the result has just the values of the first input, so that a graph can do without it."""
        return False

    def lower(self, builder: Builder, call: Call, inputs: Sequence[Buffer]) -> list[Buffer]:
        if call.outputs and not self.checks_values and not any(output.size for output in call.outputs):
            return [builder.new(output.shape, output.dtype) for output in call.outputs]
        results = builder.backend.overrides.get(self.name, self.lowering)(builder, call, *inputs)
        return results if isinstance(results, list) else [results]

    def compile(self, call: Call) -> Program:
        builder = Builder(call.device, self.name)
        inputs = [builder.input(layout) for layout in call.inputs]
        return builder.finish([pointwise.claim(builder, result) for result in self.lower(builder, call, inputs)])


class Elementwise(Operator):
    """An operator whose operands broadcast, may be Python numbers, and go through the vector loop named `loop`.

    `dtypes(kinds, attrs)` gives the dtypes that the operands are converted to, and that of the result.
    """

    def __init__(self, name: str, loop: str, dtypes: DTypeRule, inputs: str, gradient: Gradient) -> None:
        super().__init__(
            name, Kind.ELEMENTWISE, infer=self._infer, lowering=self._lowering, gradient=gradient, inputs=inputs
        )
        self.loop, self.dtypes = loop, dtypes

    def resolve(self, kinds: Sequence[DTypeOrWeak], attrs: Any) -> tuple[Sequence[DType], DType, int | None]:
        inputs, output = self.dtypes(kinds, attrs)
        if not can_compute(self.loop, inputs, output):
            shown = " and ".join(f"a Python {k.__name__}" if isinstance(k, type) else str(k) for k in kinds)
            raise TypeError(f"{self.name}: not defined for {shown}; cast with astype")
        return inputs, output, find_loop(self.loop, tuple(inputs), output)

    def rounding(self, kinds: Sequence[DTypeOrWeak], inputs: Sequence[DType]) -> tuple[bool, float]:
        """Whether `inputs` would round an array's integers to the result's harm, and up to where a number is safe."""
        dtype = real_dtype(inputs[-1])
        is_scaled_coarsely = is_16_bit_float(dtype) and self.loop in ("multiply", "divide")
        if computing(dtype) != FLOAT32 or not (self.loop in SELECTING | _SENSITIVE or is_scaled_coarsely):
            return False, math.inf
        rounds_arrays = any(
            not isinstance(kind, type) and kind.kind in "iu" and not holds_all(wanted, kind)
            for kind, wanted in zip(kinds, inputs, strict=True)
        )
        return rounds_arrays, gapless_range(dtype)[1]

    def changes_nothing(self, call: Call) -> bool:
        return self.loop == "cast" and call.inputs[0].dtype == call.outputs[0].dtype

    def emit(self, writer: pointwise.PointwiseWriter, attrs: Any, operands: Sequence[Register]) -> Register:
        inputs, output = self.dtypes([operand.dtype for operand in operands], attrs)
        return writer.apply(self.loop, list(map(writer.cast, operands, inputs)), output)

    def _infer(self, attrs: Any, *inputs: ndarray) -> Spec:
        shape = broadcast_shapes(self.name, *(x.shape for x in inputs))
        return Spec(shape, self.resolve([x.dtype for x in inputs], attrs)[1])

    def _lowering(self, builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
        writer = pointwise.PointwiseWriter(builder, call.outputs[0].shape)
        return writer.finish([self.emit(writer, call.attrs, [writer.load(x) for x in inputs])])


class Update(Operator):
    """Gives its first input with a part changed. It is how a graph holds a write, and is never on the tape.

    `change(builder, attrs, x, value, *indices)` emits the kernels that change `x` in place. `picks(attrs, x, *indices)`
    computes what of a gradient `x` goes to the value. Unless the update `adds`, the old contents get the rest.
    """

    def __init__(
        self, name: str, change: Callable[..., object], picks: Callable[..., ndarray] | None, adds: bool = False
    ) -> None:
        super().__init__(
            name, Kind.UPDATE, infer=self._infer, lowering=self._lowering, gradient=None, checks_values=True
        )
        self.change, self.picks, self.adds = change, picks, adds

    def _infer(self, attrs: Any, x: ndarray, *rest: ndarray) -> Spec:
        return Spec(x.shape, x.dtype)

    def _lowering(self, builder: Builder, call: Call, x: Buffer, *rest: Buffer) -> Buffer:
        # The copy takes x's place and costs nothing if x is dead by now, so nothing after it may read x.
        apart = [pointwise.copy(builder, builder.new(y.shape, y.dtype), y) if y.block is x.block else y for y in rest]
        out = pointwise.copy(builder, builder.new(x.shape, x.dtype, None if x.is_broadcast else x.order), x)
        self.change(builder, call.attrs, out, *apart)
        return out


class Inverse(NamedTuple):
    """How a view's new contents give its parent's: `op(parent, view)` if `takes_parent`, else `op(view)`."""

    op: Operator
    attrs: Any
    takes_parent: bool = False


class View(Operator):
    """An operator that shows its input's memory in another way.

    `geometry(attrs, shape, strides)` gives the view, or None if these strides allow none.
    `inverse(attrs, parent)` carries a write back; a view without one must be read-only.
    """

    def __init__(
        self,
        name: str,
        geometry: Callable[[Any, Shape, Shape], Geometry | None],
        inverse: Callable[[Any, ndarray], Inverse] | None,
        gradient: Rule | Constant,
    ) -> None:
        super().__init__(name, Kind.VIEW, infer=self._infer, lowering=self._lowering, gradient=(gradient,))
        self.geometry, self.inverse = geometry, inverse

    def make_call(self, inputs: Sequence[ndarray], attrs: Any) -> Call:
        (x,) = inputs
        view = self._view(attrs, x.shape, x._strides)
        layout = describe(view.shape, x.dtype, view.strides)
        layout._read_only = view.read_only
        return Call(self, attrs, [layout_of(x)], [layout], x.device, view.offset)

    def changes_nothing(self, call: Call) -> bool:
        shape = call.inputs[0].shape
        if call.outputs[0].shape != shape:
            return False
        strides = dense_strides(shape)
        view = self._view(call.attrs, shape, strides)
        return merged_axes(shape, view.strides) == merged_axes(shape, strides)

    def _view(self, attrs: Any, shape: Shape, strides: Shape) -> Geometry:
        view = self.geometry(attrs, shape, strides)
        if view is None:
            raise ValueError(f"{self.name}: an array of shape {shape} and strides {strides} has no such view")
        return view

    def _infer(self, attrs: Any, x: ndarray) -> Spec:
        return Spec(self._view(attrs, x.shape, dense_strides(x.shape)).shape, x.dtype)

    def _lowering(self, builder: Builder, call: Call, x: Buffer) -> Buffer:
        return self.view_of(builder, call.attrs, x)

    def view_of(self, builder: Builder, attrs: Any, x: Buffer) -> Buffer:
        if (view := self.geometry(attrs, x.shape, x.strides)) is None:  # a graph may have chosen another layout for x
            x = pointwise.dense(builder, x)
            view = self._view(attrs, x.shape, x.strides)
        return x.view(view.shape, view.strides, view.offset)


def layout_of(array: ndarray) -> ndarray:
    """The array's shape, strides and dtype, without holding on to its memory."""
    return describe(array.shape, array.dtype, array._strides)


def operator_named(name: str) -> Operator:
    if name not in OPERATORS:
        namespaces()  # whose import defines the rest
    return OPERATORS[name]
