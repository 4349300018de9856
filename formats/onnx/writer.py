"""Collects the nodes of an ONNX graph, and holds the table of converters."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from glueball.formats.onnx.kernels import KERNELS, RESULTS, held_as, needs_offset, widened
from glueball.formats.onnx.runtime_sizes import InputSize, MaskCount, RuntimeSizes, SlicePart
from glueball.graph.ir.graph import Value
from glueball.pyx import formulas, sizes
from glueball.pyx.formulas import Condition, Formula

OPSET = 18
_TOP_BIT = -(2**63)
_RELATIONS = {"==": "Equal", "<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual"}
_ARITHMETIC = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "**": "Pow",
    "sqrt": "Sqrt",
    "floor": "Floor",
    "ceil": "Ceil",
}


class UnsupportedError(Exception):
    """Says what of an operator's call ONNX cannot compute."""


class Type(NamedTuple):
    """A size is an integer, or a Size if only the running model knows it."""

    dtype: DType
    shape: tuple[Any, ...]


class Tensor(str):
    """The name of an operator's input, with its type."""

    dtype: DType
    shape: tuple[Any, ...]
    ndim: int

    def __new__(cls, name: str, kind: Type) -> Self:
        tensor = super().__new__(cls, name)
        tensor.dtype, tensor.shape, tensor.ndim = kind.dtype, kind.shape, len(kind.shape)
        return tensor


# `converter(writer, attrs, type of the first result, *inputs)` gives the name of that result, or those of all.
Converter: TypeAlias = Callable[..., str | Sequence[str]]
Function = TypeVar("Function", bound=Callable[..., Any])

# By an operator's name, or by a stored function's if that is in `WHOLE` too.
CONVERTERS: dict[str, Converter] = {}
# By the same names. `check(writer, attrs, *inputs)` gives the inputs for the converter, behind `Writer.require`.
# It is called even where the result is empty or unused.
CHECKS: dict[str, Callable[..., Sequence[str]]] = {}
# From a stored function's arguments, its converter's attributes and inputs; or None to have the function expanded.
WHOLE: dict[str, Callable[..., tuple[Any, Sequence[Any]] | None]] = {}


def converts(*names: str) -> Callable[[Function], Function]:
    def register(converter: Function) -> Function:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def static(tree: Any) -> Any:
    """For what ONNX needs as plain numbers. The inputs' sizes that these follow from are then no longer free."""
    return sizes.fixed(tree)


def without_dead_nodes(nodes: Sequence[Any], outputs: Sequence[str]) -> tuple[list[Any], set[str]]:
    """With the names that the others read, also from within their bodies."""
    used, kept = set(outputs), []
    for node in reversed(nodes):
        if not used.isdisjoint(node.output):
            used.update(node.input)
            for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
                used |= without_dead_nodes(body.node, [x.name for x in body.output])[1]
            kept.append(node)
    return kept[::-1], used


def _within_int64(bound: Formula) -> Formula:
    """For a number that sizes are only compared with."""
    return max(-(2**62), min(bound, 2**62)) if type(bound) is int else bound


def load_onnx() -> Any:
    try:
        import onnx
    except ImportError:
        raise ImportError("ONNX needs the onnx package: in Glueball's folder, pip install '.[onnx]'") from None
    return onnx


class Writer:
    """Calling it adds a node. It computes the `symbols` from the shapes of the model's inputs and masks."""

    def __init__(self, taken: Iterable[str], symbols: RuntimeSizes) -> None:
        self.onnx = load_onnx()
        self.nodes: list[Any] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.dtypes: dict[str, DType] = {}  # of every name; whoever makes one of their own enters it
        self.scope = ""
        self.names: dict[Value, str] = {}
        self._taken, self.symbols = set(taken), symbols
        self._numbers = itertools.count()
        self._known: dict[Any, str] = {}
        self._computed: dict[Any, str] = {}  # in the graph at hand or one around it
        self._passed: list[str] = []  # for each check, a zero that exists only once it has passed

    def _fresh(self, kind: str) -> str:
        while (name := f"{self.scope}/{kind}_{next(self._numbers)}") in self._taken:
            pass
        return name

    def _node(self, kind: str, inputs: Sequence[str], dtypes: Sequence[DType], **attributes: Any) -> list[str]:
        outputs = [self._fresh(kind) for _ in dtypes]
        operands = list(map(str, inputs))
        settings = {name: static(value) for name, value in attributes.items()}
        self.nodes.append(self.onnx.helper.make_node(kind, operands, outputs, outputs[0], **settings))
        self.dtypes.update(zip(outputs, dtypes, strict=True))
        return outputs

    def several(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        """Where onnxruntime lacks the operator for a dtype, it runs in a wider one, or is refused."""
        kernels = KERNELS.get(kind)
        dtype = self.dtypes[inputs[kernels.operands[0] if kernels else 0]]
        if kernels is None or dtype in kernels.dtypes:
            dtypes = [RESULTS.get(kind, dtype), *[INT64 if kind == "TopK" else dtype] * (count - 1)]
            return self._node(kind, inputs, dtypes, **attributes)
        if (wide := widened(dtype)) not in kernels.dtypes:
            raise UnsupportedError(f"needs {kind} in {dtype}, which onnxruntime lacks; cast to float32 first")

        def offset(x: str) -> str:
            return self("BitwiseXor", x, self.constant(_TOP_BIT)) if needs_offset(kernels, dtype) else x

        operands = [offset(self.cast(x, wide)) if place in kernels.operands else x for place, x in enumerate(inputs)]
        first, *others = self.several(kind, count, *operands, **attributes)
        return [first if kind in RESULTS else self.cast(offset(first), dtype), *others]

    def __call__(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.several(kind, 1, *inputs, **attributes)[0]

    def code(self, dtype: DType) -> int:
        if dtype.kind == "c":
            raise UnsupportedError(f"computes with {dtype}, which ONNX cannot")
        return int(self.onnx.helper.np_dtype_to_tensor_dtype(dtype))

    def constant(self, values: Any, dtype: DType = INT64) -> str:
        with numpy.errstate(over="ignore"):
            array = numpy.asarray(values, dtype := held_as(dtype))
        if (key := (self.code(dtype), array.shape, array.tobytes())) not in self._known:
            name = self._known[key] = self._fresh("constant")
            self.constants[name], self.dtypes[name] = array, dtype
        return self._known[key]

    def cast(self, x: str, dtype: DType) -> str:
        return self.stored(x, held_as(dtype))

    def stored(self, x: str, dtype: DType) -> str:
        """In just that dtype, be it bfloat16."""
        return x if self.dtypes[x] == dtype else self._node("Cast", [x], [dtype], to=self.code(dtype))[0]

    def require(self, holds: str, reason: str, *values: str) -> list[str]:
        """Makes the model fail, in a node named after `reason`, unless all of the booleans `holds` are true.

        It gives the values again, under names that exist only once the check has passed.
        """
        # ONNX has no assertion, but an index out of range is an error. The zero gives an empty array a maximum.
        are_bad = self("Concat", self.constant([0], INT32), self.flat(self.cast(self("Not", holds), INT32)), axis=0)
        passed = self("Gather", self.constant([0], INT32), self("ReduceMax", are_bad, keepdims=0))
        self.nodes[-1].name = f"{self._fresh('check')}: {reason}"
        self._passed.append(passed)
        return [self._after(passed, x) for x in values]

    def check(self, condition: Condition) -> None:
        left, relation, right, line, _ = condition
        dtype = FLOAT64 if formulas.is_float(left) or formulas.is_float(right) else INT64
        sides = [self.cast(self.formula(_within_int64(side)), dtype) for side in (left, right)]
        holds = self("Not", self("Equal", *sides)) if relation == "!=" else self(_RELATIONS[relation], *sides)
        self.require(holds, f"the model relies on {condition.text(self.symbols.names)}{line and f' (at {line})'}")

    def _after(self, zero: str, x: str) -> str:
        """No optimizer can see through this, and shape inference can."""
        return self("Gather", self.unsqueezed(x, [0]), zero)

    def after_all_checks(self, outputs: Sequence[str]) -> list[str]:
        """So that a runtime cannot drop a check whose values nothing uses."""
        if not self._passed:
            return list(outputs)
        zero = self._all_passed()
        return [self._after(zero, x) for x in outputs]

    def _all_passed(self) -> str:
        return functools.reduce(functools.partial(self, "Add"), self._passed or [self.constant(0, INT32)])

    def _subgraph(
        self, dtypes: Sequence[DType], compute: Callable[..., Sequence[str]], place: int
    ) -> tuple[Any, list[DType], bool]:
        """With the dtypes of its outputs, and whether it has checks. At `place`, one more output waits for those."""
        outer, helper = (self.nodes, self._computed, self._passed), self.onnx.helper
        self.nodes, self._computed, self._passed = [], dict(self._computed), []
        inputs = [self._fresh("argument") for _ in dtypes]
        self.dtypes.update(zip(inputs, dtypes, strict=True))
        with self.symbols.requiring_apart() as conditions:
            results = list(compute(*inputs))
            for condition in conditions:
                self.check(condition)
        results.insert(place, self._all_passed())
        outputs = [self("Identity", x) for x in results]
        declared = [
            [helper.make_tensor_value_info(x, self.code(self.dtypes[x]), None) for x in names]
            for names in (inputs, outputs)
        ]
        for scalar in declared[0][:3]:
            scalar.type.tensor_type.shape.SetInParent()
        graph = helper.make_graph(without_dead_nodes(self.nodes, outputs)[0], self._fresh("body"), *declared)
        has_checks = bool(self._passed)
        self.nodes, self._computed, self._passed = outer
        return graph, [self.dtypes[x] for x in outputs], has_checks

    def branch(self, flag: str, then: Callable[[], Sequence[str]], otherwise: Callable[[], Sequence[str]]) -> list[str]:
        (first, dtypes, checks), (second, _, other_checks) = (self._subgraph((), x, 0) for x in (then, otherwise))
        passed, *results = self._node("If", [flag], dtypes, then_branch=first, else_branch=second)
        self._passed += [passed] * (checks or other_checks)
        return results

    def loop(self, limit: str, goes_on: str, carried: Sequence[str], step: Callable[..., Sequence[str]]) -> list[str]:
        """The last carried values, then the stacks. `step(index, *carried)` gives whether to go on, those, and rows."""
        dtypes = [INT64, BOOL, INT32, *(self.dtypes[x] for x in carried)]
        body, dtypes, has_checks = self._subgraph(dtypes, lambda index, _, zero, *rest: step(index, *rest), 1)
        passed, *results = self._node(
            "Loop", [limit, goes_on, self.constant(0, INT32), *carried], dtypes[1:], body=body
        )
        self._passed += [passed] * has_checks
        return results

    def number(self, value: Any, dtype: DType = INT64) -> str:
        """A scalar, which may be a Size."""
        if type(value := sizes.settled(value)) is not sizes.Size:
            return self.constant(value, dtype)
        return self.cast(self.formula(value.formula), dtype)

    def divisor(self, size: Any) -> str:
        """A size, or 1 for 0, on which the processor would trap."""
        return self("Max", self.number(size), self.constant(1))

    def _once(self, key: Any, compute: Callable[[], str]) -> str:
        if key not in self._computed:
            self._computed[key] = compute()
        return self._computed[key]

    def formula(self, formula: Formula) -> str:
        """In int64 or float64, as Python computes it."""
        if formulas.is_constant(formula):
            return self.constant(formulas.evaluate(formula, ()), FLOAT64 if formulas.is_float(formula) else INT64)
        return self._once(formula, lambda: self._computed_formula(*formula))

    def _computed_formula(self, kind: str, *operands: Any) -> str:
        if kind == "symbol":
            return self._symbol(self.symbols.definitions[operands[0]])
        if kind == "sum":
            terms = ([*factors, *[count] * (count != 1 or not factors)] for factors, count in operands[0])
            products = (functools.reduce(functools.partial(self, "Mul"), map(self.formula, term)) for term in terms)
            return functools.reduce(functools.partial(self, "Add"), products)
        values = list(map(self.formula, operands))
        if kind in _ARITHMETIC:
            result = self(_ARITHMETIC[kind], *(self.cast(x, FLOAT64) for x in values))
            return self.cast(result, INT64) if kind in ("floor", "ceil") else result
        a, b = values
        if type(operands[1]) is not int:  # a check refuses a divisor of 0, but perhaps later than this
            self.symbols.require(sizes.Size(self.symbols, operands[1]), "!=", 0)
            b = self("Where", self("Equal", b, self.constant(0)), self.constant(1), b)
        rest = self("Mod", a, b)
        return rest if kind == "%" else self("Div", self("Sub", a, rest), b)

    def _symbol(self, definition: InputSize | MaskCount | SlicePart) -> str:
        if isinstance(definition, InputSize):
            return self.size(*definition)
        if isinstance(definition, MaskCount):
            return self("Size", self.true_positions(self.names[definition.mask]))
        size, zero, one = self.formula(definition.size), self.constant(0), self.constant(1)
        low, high = (self.constant(-1), self("Sub", size, one)) if definition.is_backwards else (zero, size)

        def position(bound: Formula | None, default: str) -> str:
            if bound is None:
                return default
            given = self.formula(_within_int64(bound))
            counted = self("Where", self("Less", given, zero), self("Add", given, size), given)
            return self("Min", self("Max", counted, low), high)

        first = position(definition.start, high if definition.is_backwards else low)
        if not definition.is_count:
            return self("Max", first, zero)
        end = position(definition.stop, low if definition.is_backwards else high)
        span = self("Max", self("Sub", first, end) if definition.is_backwards else self("Sub", end, first), zero)
        stride = self("Max", self("Abs", self.formula(definition.step)), one)
        return self("Div", self("Add", span, self("Sub", stride, one)), stride)

    def true_positions(self, mask: str) -> str:
        """In the flattened mask."""
        return self._once(("NonZero", str(mask)), lambda: self.flat(self("NonZero", self.flat(mask))))

    def vector(self, values: Sequence[Any], dtype: DType = INT64) -> str:
        """Of numbers, and of the names of scalars."""
        values = sizes.mapped(sizes.settled, list(values))
        if not any(type(value) is sizes.Size or isinstance(value, str) for value in values):
            return self.constant(values, dtype)
        scalars = [value if isinstance(value, str) else self.number(value, dtype) for value in values]
        return self("Concat", *(self.unsqueezed(scalar, [0]) for scalar in scalars), axis=0)

    def size(self, x: str, axis: int) -> str:
        return self("Gather", self("Shape", x), self.constant(axis))

    def count_to(self, end: str) -> str:
        return self("Range", self.constant(0), end, self.constant(1))

    def unsqueezed(self, x: str, axes: Iterable[int]) -> str:
        return self("Unsqueeze", x, self.constant(listed)) if (listed := list(axes)) else x

    def transposed(self, x: str, order: Sequence[int]) -> str:
        return x if list(order) == sorted(order) else self("Transpose", x, perm=list(order))

    def sliced(self, x: str, axis: int, start: Any, stop: Any) -> str:
        return self("Slice", x, self.vector([start]), self.vector([stop]), self.constant([axis]))

    def flat(self, x: str) -> str:
        return self("Reshape", x, self.constant([-1]))

    def reshaped(self, x: str, shape: Sequence[Any]) -> str:
        if sum(type(size) is not int for size in shape) == 1 and 0 not in shape:
            return self("Reshape", x, self.constant([size if type(size) is int else -1 for size in shape]))
        return self("Reshape", x, self.vector(shape), allowzero=1)
