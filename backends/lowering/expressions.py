"""Lets a lowering be written as a formula in Python's operators. Elementwise steps fuse until values are needed."""

import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeAlias

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import BOOL, FLOAT64, DType, kind_of, promote, real_dtype
from glueball.backends.instructions import Register, can_compute
from glueball.backends.lowering import matmul, pointwise
from glueball.backends.lowering.reduction import reduce
from glueball.backends.shapes import Shape, broadcast_shapes
from glueball.pyx.dispatch import Call

Operand: TypeAlias = "Expression | float"

_GIVE_REALS = {"absolute", "imag"}
_sequence = itertools.count()


def _method(loop: str, is_reflected: bool = False) -> Callable[..., "Expression"]:
    return lambda *operands: apply(loop, *(operands[::-1] if is_reflected else operands))


class Expression:
    """An array in a program under construction: a buffer, or an elementwise `loop` that has yet to run."""

    def __init__(self, builder: Builder, shape: Shape, dtype: DType) -> None:
        self.builder, self.shape, self.dtype = builder, shape, dtype
        self.sequence = next(_sequence)
        self.buffer: Buffer | None = None
        self.loop = ""
        self.operands: Sequence[tuple[Operand, DType]] = ()  # with the dtypes that the loop takes them in

    @staticmethod
    def of(builder: Builder, buffer: Buffer) -> "Expression":
        expression = Expression(builder, buffer.shape, buffer.dtype)
        expression.buffer = buffer
        return expression

    def stored(self) -> Buffer:
        if self.buffer is None:
            writer = pointwise.PointwiseWriter(self.builder, self.shape, tuple(range(len(self.shape))))
            (self.buffer,) = writer.finish(emit(writer, [self]))
        return self.buffer

    def new(self, shape: Shape, dtype: DType) -> "Expression":
        """An uninitialised array in the same program."""
        return Expression.of(self.builder, self.builder.new(shape, dtype))

    def astype(self, dtype: DType) -> "Expression":
        if dtype == self.dtype:
            return self
        result = Expression(self.builder, self.shape, dtype)
        result.loop, result.operands = "cast", [(self, self.dtype)]
        return result

    def in_double(self) -> "Expression":
        return self.astype(promote([self.dtype, FLOAT64]))

    def real(self) -> "Expression":
        return self.astype(real_dtype(self.dtype))

    def conj(self) -> "Expression":
        return apply("conjugate", self) if self.dtype.kind == "c" else self

    def squared_magnitude(self) -> "Expression":
        square = apply("square", self.real())
        return square + apply("square", apply("imag", self)) if self.dtype.kind == "c" else square

    def broadcast(self, shape: Shape) -> "Expression":
        return Expression.of(self.builder, self.stored().broadcast(shape))

    def expanded(self, *axes: int) -> "Expression":
        """With new axes of size 1 at these places of the result."""
        ndim = len(self.shape) + len(axes)
        sizes, places = iter(self.shape), {axis % ndim for axis in axes}
        shape = tuple(1 if axis in places else next(sizes) for axis in range(ndim))
        return Expression.of(self.builder, self.stored().reshaped(shape))

    def first(self) -> "Expression":
        """`self[..., :1]`"""
        return Expression.of(self.builder, self.stored().sliced(-1, 0, min(self.shape[-1], 1)))

    def transposed(self) -> "Expression":
        *stack, rows, columns = range(len(self.shape))
        return Expression.of(self.builder, self.stored().transposed([*stack, columns, rows]))

    def adjoint(self) -> "Expression":
        return self.conj().transposed()

    def reduced(self, reducer: str, axes: Collection[int] | None = None) -> "Expression":
        """Over all axes by default. An extreme of nothing is zero."""
        ndim = len(self.shape)
        chosen = range(ndim) if axes is None else [axis % ndim for axis in axes]
        return Expression.of(self.builder, reduce(self.builder, reducer, self.stored(), chosen))

    def __matmul__(self, other: "Expression") -> "Expression":
        shape = (*broadcast_shapes("matmul", self.shape[:-2], other.shape[:-2]), self.shape[-2], other.shape[-1])
        dtype = promote([self.dtype, other.dtype])
        return Expression.of(self.builder, matmul.matmul(self.builder, shape, dtype, self.stored(), other.stored()))

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", True)
    __truediv__, __gt__, __abs__ = _method("divide"), _method("greater"), _method("absolute")
    __invert__, __or__ = _method("invert"), _method("bitwise_or")


def apply(loop: str, *operands: Operand) -> Expression:
    """The elementwise loop of this name, in the operands' common dtype. A loop that can give bools is a predicate."""
    arrays = [x for x in operands if isinstance(x, Expression)]
    conditions = [BOOL] if loop == "where" else []
    values = operands[len(conditions) :]
    common = promote(map(kind_of, values))
    taken = [*conditions, *[common] * len(values)]
    dtype = BOOL if can_compute(loop, taken, BOOL) else common
    shape = broadcast_shapes(loop, *(x.shape for x in arrays))
    result = Expression(arrays[0].builder, shape, real_dtype(dtype) if loop in _GIVE_REALS else dtype)
    result.loop = loop
    result.operands = list(zip(operands, taken, strict=True))
    return result


class _Functions:
    """Has a function for each loop, as `np` has for arrays, so that one formula can serve both."""

    def __getattr__(self, loop: str) -> Callable[..., Expression]:
        return functools.partial(apply, loop)


FUNCTIONS = _Functions()


def emit(
    writer: pointwise.PointwiseWriter, results: Sequence[Expression], known: Mapping[Expression, Register] = {}
) -> list[Register]:
    """Adds the steps that the results need to a kernel, once each and in the order in which they were written."""
    needed, pending = set(), list(results)
    while pending:
        expression = pending.pop()
        if expression not in needed and expression not in known:
            needed.add(expression)
            if expression.buffer is None:
                pending += (x for x, _ in expression.operands if isinstance(x, Expression))
    registers = dict(known)
    for expression in sorted(needed, key=lambda expression: expression.sequence):
        if expression.buffer is not None:
            registers[expression] = writer.load(expression.buffer)
            continue
        operands = [
            writer.cast(registers[x], dtype) if isinstance(x, Expression) else writer.number(x, dtype)
            for x, dtype in expression.operands
        ]
        registers[expression] = writer.apply(expression.loop, operands, expression.dtype)
    return [registers[result] for result in results]


def store(results: Sequence[Expression], targets: Sequence[Buffer]) -> None:
    """Computes the results into buffers of their common shape, in one kernel."""
    writer = pointwise.PointwiseWriter(results[0].builder, targets[0].shape)
    writer.finish(emit(writer, results), targets)


def lowering(formula: Callable[..., Expression | Sequence[Expression]]) -> Callable[..., list[Buffer]]:
    """From `formula(call, *inputs)`, whose results are cast to the dtypes of the call's outputs."""

    def lower(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
        results = formula(call, *(Expression.of(builder, x) for x in inputs))
        pairs = zip([results] if isinstance(results, Expression) else results, call.outputs, strict=True)
        return [result.astype(output.dtype).stored() for result, output in pairs]

    return lower
