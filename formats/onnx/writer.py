"""Collects the nodes of an ONNX graph, and holds the table of converters."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy
from numpy.typing import NDArray

from glueball.backends.dtypes import FLOAT64, INT32, INT64, DType
from glueball.formats.graph.fitting import UnfitError
from glueball.formats.graph.model import Batch
from glueball.formats.onnx.kernels import KERNELS, RESULTS, needs_offset, widened
from glueball.pyx import pytree

OPSET = 18
_TOP_BIT = -(2**63)


class UnsupportedError(Exception):
    """Says what of an operator's call ONNX cannot compute."""


class Type(NamedTuple):
    """A size is an integer, a `Batch`, or None if only the running model knows it."""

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
    if any(isinstance(leaf, Batch) for leaf in pytree.leaves(tree)):
        raise UnfitError("a setting must be a fixed number")
    return tree


def load_onnx() -> Any:
    try:
        import onnx
    except ImportError:
        raise ImportError("writing ONNX needs the onnx package: in Glueball's folder, pip install '.[onnx]'") from None
    return onnx


class Writer:
    """Calling it adds a node. The input `batch_source[0]` has `batch_source[2]` times the batch along that axis."""

    def __init__(self, taken: Iterable[str], batch_source: tuple[str, int, int] | None) -> None:
        self.onnx = load_onnx()
        self.nodes: list[Any] = []
        self.constants: dict[str, NDArray[Any]] = {}
        self.dtypes: dict[str, DType] = {}  # of every name; whoever makes one of their own enters it
        self.scope = ""
        self._taken, self._batch_source = set(taken), batch_source
        self._numbers = itertools.count()
        self._known: dict[Any, str] = {}
        self._passed: list[str] = []  # for each check, a zero that exists only once it has passed

    def _fresh(self, kind: str) -> str:
        while (name := f"{self.scope}/{kind}_{next(self._numbers)}") in self._taken:
            pass
        return name

    def _node(self, kind: str, inputs: Sequence[str], dtypes: Sequence[DType], **attributes: Any) -> list[str]:
        outputs = [self._fresh(kind) for _ in dtypes]
        operands = list(map(str, inputs))
        self.nodes.append(self.onnx.helper.make_node(kind, operands, outputs, outputs[0], **static(attributes)))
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
            array = numpy.asarray(values, dtype)
        if (key := (self.code(dtype), array.shape, array.tobytes())) not in self._known:
            name = self._known[key] = self._fresh("constant")
            self.constants[name], self.dtypes[name] = array, dtype
        return self._known[key]

    def cast(self, x: str, dtype: DType) -> str:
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

    def _after(self, zero: str, x: str) -> str:
        """No optimizer can see through this, and shape inference can."""
        return self("Gather", self.unsqueezed(x, [0]), zero)

    def after_all_checks(self, outputs: Sequence[str]) -> list[str]:
        """So that a runtime cannot drop a check whose values nothing uses."""
        if not self._passed:
            return list(outputs)
        zero = functools.reduce(functools.partial(self, "Add"), self._passed)
        return [self._after(zero, x) for x in outputs]

    def number(self, value: Any, dtype: DType = INT64) -> str:
        """A scalar, which may depend on the batch size."""
        if value is None:
            raise UnfitError("a size follows no formula")
        if not isinstance(value, Batch):
            return self.constant(value, dtype)
        if (key := (repr(value), dtype)) not in self._known:
            self._known[key] = self._formula(value, dtype)
        return self._known[key]

    def _formula(self, value: Batch, dtype: DType) -> str:
        if repr(value) == "batch" and dtype == INT64:
            assert self._batch_source is not None
            name, axis, factor = self._batch_source
            size = self.size(name, axis)
            return size if factor == 1 else self("Div", size, self.constant(factor))
        wide = FLOAT64 if dtype.kind == "f" else INT64
        x = self.cast(self.number(Batch(1)), wide)
        for kind, operand, idle in (("Pow", value.power, 1), ("Mul", value.scale, 1), ("Add", value.offset, 0)):
            x = x if operand == idle else self(kind, x, self.constant(operand, wide))
        return self.cast(x, dtype)

    def vector(self, values: Sequence[Any], dtype: DType = INT64) -> str:
        """Of numbers, and of the names of scalars."""
        if all(isinstance(value, int | float) for value in values):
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
