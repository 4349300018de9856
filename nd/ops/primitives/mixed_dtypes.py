"""Elementwise operators whose operands' common dtype is too narrow for a whole number among them.

Dispatch sends only such calls here. They are made of ordinary operators, so the tape and graphs need nothing more.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from glueball.backends.device import Device
from glueball.backends.dtypes import BOOL, FLOAT64, DType, is_inexact, kind_of, promote
from glueball.nd.core.asarray import as_array
from glueball.nd.core.operator import SELECTING, Elementwise
from glueball.nd.core.value_checks import checked, not_held
from glueball.nd.ops.primitives.arguments import device_among
from glueball.pyx.array import ndarray


def apply_widened(op: Elementwise, operands: Sequence[Any]) -> ndarray:
    inputs, output = op.dtypes(list(map(kind_of, operands)), None)
    if not any(map(is_inexact, inputs)):
        return _of_typed_integers(op, operands, inputs)
    if op.loop == "where":
        return selected(
            op.name, lambda *choices: op(operands[0], *choices), operands[1:], output, device_among(operands)
        )
    if op.loop in SELECTING:
        return selected(op.name, op, operands, output, device_among(operands))
    result = op(*(_widened(x, device_among(operands)) for x in operands))
    return result.astype(output, copy=False)


def selected(
    name: str, choose: Callable[..., ndarray], choices: Sequence[Any], dtype: DType, device: Device | None
) -> ndarray:
    """What `choose` picks from the choices, in `dtype`. To pick an integer that this would round is an error."""
    # Floats take the dtype first, so that only integers can change afterwards.
    floats_rounded = [as_array(x, dtype, device) if kind_of(x) in (float, complex) else x for x in choices]
    if all(isinstance(x, ndarray) and is_inexact(x.dtype) for x in floats_rounded):
        return choose(*floats_rounded)
    wide = choose(*(_widened(x, device) for x in floats_rounded))
    is_changed = (wide.astype(dtype) != wide) & (wide == wide)
    return checked(wide, is_changed, not_held(name, dtype)).astype(dtype)


def _widened(operand: Any, device: Device | None) -> ndarray:
    if isinstance(operand, ndarray):
        return operand.astype(promote([operand.dtype, FLOAT64]), copy=False)
    return as_array(numpy.asarray(complex(operand) if kind_of(operand) is complex else float(operand)), None, device)


def _of_typed_integers(op: Elementwise, operands: Sequence[Any], inputs: Sequence[DType]) -> ndarray:
    """Among integers, NumPy's scalars bring their own dtype."""

    def typed(operand: Any, dtype: DType) -> Any:
        if not isinstance(operand, numpy.integer):
            return operand
        if dtype == BOOL or is_inexact(promote([dtype, operand.dtype])):  # as uint64 would with a signed integer
            return int(operand)
        return as_array(operand, None, device_among(operands))

    return op(*map(typed, operands, inputs))
