"""Operators that do in one kernel what other operators do in several.

The composed form stays the definition. It serves where the kernel does not, and gives the higher derivatives.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from glueball.backends.dtypes import DType, DTypeOrWeak
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import LOOPS, Term
from glueball.nd.autograd.backward import propagate
from glueball.nd.core.modes import is_recording
from glueball.nd.core.operator import Elementwise, Gradient
from glueball.nd.core.views import IDENTITY
from glueball.nd.ops.primitives import elementwise
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import edge_of
from glueball.pyx.state import current_state

# Takes a namespace of elementwise functions, then operands: either `elementwise` and arrays, or `LOOPS` and terms.
Formula: TypeAlias = Callable[..., Any]


def takes_shortcuts() -> bool:
    tracer = current_state().tracer
    return tracer is None or tracer.takes_shortcuts


def takes_cpu_shortcuts(x: ndarray) -> bool:
    return x.size > 0 and x.device.device_type != "gpu" and takes_shortcuts()


def composed_gradients(
    composed: Callable[..., Sequence[ndarray]], inputs: Sequence[ndarray], heads: Sequence[ndarray | None]
) -> list[ndarray | None]:
    """For a backward pass that is itself recorded: does the work again on the tape, and goes back through that."""
    apart = [IDENTITY(x) for x in inputs]  # one input may depend on another
    edges = list(map(edge_of, apart))
    start = [(edge, head) for out, head in zip(composed(*apart), heads, strict=True) if (edge := edge_of(out))]
    reached = propagate(start, release=False, boundary=set(filter(None, edges)))
    return [edge and reached.get(edge) for edge in edges]


class _FormulaOperator(Elementwise):
    def __init__(self, name: str, formula: Formula, inputs: str, gradient: Gradient) -> None:
        super().__init__(name, name, elementwise.as_floating, inputs, gradient)
        self._formula = formula

    def resolve(self, kinds: Sequence[DTypeOrWeak], attrs: Any) -> tuple[Sequence[DType], DType, int | None]:
        return *self.dtypes(kinds, attrs), None

    def emit(
        self, writer: pointwise.PointwiseWriter, attrs: Any, operands: Sequence[pointwise.Register]
    ) -> pointwise.Register:
        dtype = self.dtypes([operand.dtype for operand in operands], attrs)[1]
        result: Term = self._formula(LOOPS, *(Term(writer, writer.cast(operand, dtype)) for operand in operands))
        return result.register


def with_slope(name: str, formula: Formula, slope: Formula) -> Callable[[ndarray], ndarray]:
    """A function of a real array that is one kernel each way in any mode, and keeps only its input for backward."""
    backward = _FormulaOperator(f"{name}_gradient", lambda xp, g, x: slope(xp, x) * g, "y x", None)
    forward = _FormulaOperator(
        name, formula, "x", (lambda g, x: slope(elementwise, x) * g if is_recording() else backward(g, x),)
    )
    return lambda x: forward(x) if takes_shortcuts() else formula(elementwise, x)
