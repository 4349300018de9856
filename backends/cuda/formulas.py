"""Lets a lowering be written as a formula in existing operators. Elementwise steps fuse until values are needed."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import FLOAT64, DType, promote, real_dtype
from glueball.backends.lowering import matmul, pointwise
from glueball.backends.lowering.reduction import reduce
from glueball.backends.shapes import Shape, broadcast_shapes
from glueball.nd.core.operator import Elementwise, operator_named
from glueball.pyx.dispatch import Call

Operand: TypeAlias = "Term | float"


def _method(name: str) -> Callable[..., "Term"]:
    return lambda *operands: apply(name, *operands)


class Term:
    """An array in a program under construction."""

    def __init__(
        self,
        builder: Builder,
        shape: Shape,
        dtype: DType,
        emit: Callable[[pointwise.PointwiseWriter], pointwise.Register],
    ) -> None:
        self.builder, self.shape, self.dtype, self._emit = builder, shape, dtype, emit
        self._buffer: Buffer | None = None

    @staticmethod
    def of(builder: Builder, buffer: Buffer) -> "Term":
        term = Term(builder, buffer.shape, buffer.dtype, lambda writer: writer.load(buffer))
        term._buffer = buffer
        return term

    def register(self, writer: pointwise.PointwiseWriter) -> pointwise.Register:
        return self._emit(writer) if self._buffer is None else writer.load(self._buffer)

    def stored(self) -> Buffer:
        if self._buffer is None:
            writer = pointwise.PointwiseWriter(self.builder, self.shape, tuple(range(len(self.shape))))
            (self._buffer,) = writer.finish([self._emit(writer)])
        return self._buffer

    def dense(self) -> Buffer:
        return pointwise.dense(self.builder, self.stored())

    def beside(self, buffer: Buffer) -> "Term":
        """Another buffer of the same program."""
        return Term.of(self.builder, buffer)

    def new(self, shape: Shape, dtype: DType) -> "Term":
        return self.beside(self.builder.new(shape, dtype))

    def constant(self, value: float, dtype: DType = FLOAT64) -> "Term":
        return self.beside(self.builder.constant(numpy.array(value, dtype)))

    def astype(self, dtype: DType) -> "Term":
        if dtype == self.dtype:
            return self
        return Term(self.builder, self.shape, dtype, lambda writer: writer.cast(self.register(writer), dtype))

    def in_double(self) -> "Term":
        return self.astype(promote([self.dtype, FLOAT64]))

    def real(self) -> "Term":
        return self.astype(real_dtype(self.dtype))

    def conj(self) -> "Term":
        return apply("conjugate", self) if self.dtype.kind == "c" else self

    def squared_magnitude(self) -> "Term":
        square = apply("square", self.real())
        return square + apply("square", apply("imag", self)) if self.dtype.kind == "c" else square

    def broadcast(self, shape: Shape) -> "Term":
        return self.beside(self.stored().broadcast(shape))

    def expanded(self, *axes: int) -> "Term":
        """With new axes of length 1 at these places of the result."""
        buffer, ndim = self.stored(), len(self.shape) + len(axes)
        lengths, places = iter(self.shape), {axis % ndim for axis in axes}
        return self.beside(buffer.reshaped(tuple(1 if axis in places else next(lengths) for axis in range(ndim))))

    def first(self) -> "Term":
        """`self[..., :1]`"""
        return self.beside(self.stored().sliced(-1, 0, min(self.shape[-1], 1)))

    def transposed(self) -> "Term":
        *stack, rows, columns = range(len(self.shape))
        return self.beside(self.stored().transposed([*stack, columns, rows]))

    def adjoint(self) -> "Term":
        return self.conj().transposed()

    def reduced(self, reducer: str, axes: Collection[int] | None = None) -> "Term":
        """Over all axes by default. An extreme of nothing is zero."""
        ndim = len(self.shape)
        chosen = range(ndim) if axes is None else [axis % ndim for axis in axes]
        return self.beside(reduce(self.builder, reducer, self.stored(), chosen))

    def __matmul__(self, other: "Term") -> "Term":
        shape = (*broadcast_shapes("matmul", self.shape[:-2], other.shape[:-2]), self.shape[-2], other.shape[-1])
        dtype = promote([self.dtype, other.dtype])
        return self.beside(matmul.matmul(self.builder, shape, dtype, self.stored(), other.stored()))

    __add__, __sub__, __mul__, __truediv__ = map(_method, ("add", "subtract", "multiply", "divide"))
    __gt__, __abs__, __invert__, __or__ = map(_method, ("greater", "absolute", "invert", "bitwise_or"))


def apply(name: str, *operands: Operand) -> Term:
    """The elementwise operator of this name. A number counts as float64."""
    op, some = operator_named(name), next(x for x in operands if isinstance(x, Term))
    assert isinstance(op, Elementwise)
    terms = [x if isinstance(x, Term) else some.constant(x) for x in operands]
    shape, dtype = broadcast_shapes(name, *(x.shape for x in terms)), op.resolve([x.dtype for x in terms], None)[1]
    return Term(some.builder, shape, dtype, lambda writer: op.emit(writer, None, [x.register(writer) for x in terms]))


def with_cupy(function: Callable[..., object], reads: Sequence[Term], writes: Sequence[Term] = ()) -> None:
    """`function` gets them all as CuPy's C-ordered arrays."""
    reads[0].builder.run_with_cupy(function, [x.dense() for x in reads], [x.stored() for x in writes])


def refuse(is_bad: Term, error: Callable[[], Exception]) -> None:
    """The program waits here for one flag."""

    def check(flag: Any) -> None:
        if flag:
            raise error()

    if 0 not in is_bad.shape:
        with_cupy(check, [is_bad.reduced("max")])


def lowering(formula: Callable[..., Term | Sequence[Term]]) -> Callable[..., list[Buffer]]:
    """From `formula(call, *inputs)`, whose results are cast to the dtypes of the call's outputs."""

    def lower(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
        results = formula(call, *map(Term.of, itertools.repeat(builder), inputs))
        pairs = zip([results] if isinstance(results, Term) else results, call.outputs, strict=True)
        return [result.astype(output.dtype).stored() for result, output in pairs]

    return lower
