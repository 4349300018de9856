"""Collects the nodes of an ONNX graph, and holds the table of converters."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import numpy

from glueball.backends.dtypes import FLOAT64, INT64, DType
from glueball.formats.graph.fitting import UnfitError
from glueball.formats.graph.model import Batch
from glueball.pyx import pytree

OPSET = 18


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
        self.initializers: list[Any] = []
        self.scope = ""
        self._taken, self._batch_source = set(taken), batch_source
        self._numbers = itertools.count()
        self._known: dict[Any, str] = {}

    def _fresh(self, kind: str) -> str:
        while (name := f"{self.scope}/{kind}_{next(self._numbers)}") in self._taken:
            pass
        return name

    def several(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self._fresh(kind) for _ in range(count)]
        operands = list(map(str, inputs))
        self.nodes.append(self.onnx.helper.make_node(kind, operands, outputs, outputs[0], **static(attributes)))
        return outputs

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
            self._known[key] = self._fresh("constant")
            self.initializers.append(self.onnx.numpy_helper.from_array(array, self._known[key]))
        return self._known[key]

    def cast(self, x: str, dtype: DType, source: DType | None = None) -> str:
        """`source` is the dtype of `x`, if that is known and `x` is no Tensor."""
        known = x.dtype if source is None and isinstance(x, Tensor) else source
        return x if known is not None and known == dtype else self("Cast", x, to=self.code(dtype))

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
        x = self.cast(self.number(Batch(1)), wide, INT64)
        for kind, operand, idle in (("Pow", value.power, 1), ("Mul", value.scale, 1), ("Add", value.offset, 0)):
            x = x if operand == idle else self(kind, x, self.constant(operand, wide))
        return self.cast(x, dtype, wide)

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

    def where(self, condition: str, x: str, y: str, dtype: DType) -> str:
        """Runtimes have `Where` for few dtypes."""
        if dtype.kind == "f" or (dtype.kind == "i" and dtype.itemsize >= 4):
            return self("Where", condition, x, y)
        return self.cast(self("Where", condition, self.cast(x, INT64), self.cast(y, INT64)), dtype)
