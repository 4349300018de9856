"""Operators that do in one kernel what other operators do in several.

The composed form stays the definition. It serves where the kernel does not, and gives the higher derivatives.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from glueball.backends.device import Device
from glueball.backends.dtypes import DType, DTypeOrWeak, computing, floating
from glueball.backends.instructions import Register
from glueball.backends.interface import backend_of
from glueball.backends.lowering import expressions, pointwise
from glueball.backends.lowering.expressions import FUNCTIONS, Expression
from glueball.nd.core import tape
from glueball.nd.core.modes import is_recording, keeps_fused_operators
from glueball.nd.core.operator import Elementwise, Gradient
from glueball.nd.core.views import IDENTITY
from glueball.nd.ops.primitives import elementwise
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of

# Takes a namespace of elementwise functions, then operands: `elementwise` and arrays, or `FUNCTIONS` and expressions.
Formula: TypeAlias = Callable[..., Any]


def has_fused(name: str, device: Device) -> bool:
    return name in backend_of(device).fused_operators


def runs_fused(name: str, x: ndarray) -> bool:
    """Whether to use the fused operator of this name on `x`, and not the operators that define it."""
    return x.size > 0 and has_fused(name, x.device) and keeps_fused_operators()


def composed_gradients(
    composed: Callable[..., Sequence[ndarray]], inputs: Sequence[ndarray], cotangents: Sequence[ndarray | None]
) -> list[ndarray | None]:
    """For a backward pass that is itself recorded: does the work again on the tape, and goes back through that."""
    apart = [IDENTITY(x) for x in inputs]  # one input may depend on another
    edges = list(map(edge_of, apart))
    start = [(edge, g) for out, g in zip(composed(*apart), cotangents, strict=True) if (edge := edge_of(out))]
    reached = tape.propagate(start, release=False, boundary=set(filter(None, edges)))
    return [edge and reached.get(edge) for edge in edges]


class _FormulaOperator(Elementwise):
    def __init__(self, name: str, formula: Formula, inputs: str, gradient: Gradient) -> None:
        super().__init__(name, name, elementwise.as_floating, inputs, gradient)
        self._formula = formula

    def resolve(self, kinds: Sequence[DTypeOrWeak], attrs: Any) -> tuple[Sequence[DType], DType, int | None]:
        return *self.dtypes(kinds, attrs), None

    def emit(self, writer: pointwise.PointwiseWriter, attrs: Any, operands: Sequence[Register]) -> Register:
        dtype = self.dtypes([operand.dtype for operand in operands], attrs)[1]
        wide = computing(dtype)
        known = {Expression(writer.builder, writer.shape, wide): writer.cast(operand, wide) for operand in operands}
        return writer.cast(expressions.emit(writer, [self._formula(FUNCTIONS, *known)], known)[0], dtype)


def _widely(formula: Formula, x: ndarray) -> ndarray:
    dtype = floating(x.dtype)
    result: ndarray = formula(elementwise, x.astype(computing(dtype), copy=False))
    return result.astype(dtype, copy=False)


def with_derivative(name: str, formula: Formula, derivative: Formula) -> Callable[[ndarray], ndarray]:
    """A function of a real array that is one kernel each way in any mode, and keeps only its input for backward.

    It works in at least float32, and rounds once.
    """
    backward = _FormulaOperator(f"{name}_gradient", lambda xp, g, x: derivative(xp, x) * g, "y x", None)

    def gradient(g: ndarray, x: ndarray) -> Any:
        return _widely(lambda xp, wide: derivative(xp, wide) * g, x) if is_recording() else backward(g, x)

    forward = _FormulaOperator(name, formula, "x", (gradient,))
    return lambda x: forward(x) if keeps_fused_operators() else _widely(formula, x)
