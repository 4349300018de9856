"""Where the CPU has a better way than the shared lowerings, or leaves a dtype to NumPy."""

from typing import Any

import numpy
from numpy.typing import NDArray

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cpu import depthwise, padding, winograd
from glueball.backends.dtypes import FLOAT32
from glueball.backends.interface import Lowering
from glueball.backends.lowering import convolution, matmul, pointwise, reduction
from glueball.backends.lowering.epilogue import Epilogue


def _convolution(builder: Builder, *args: Any, **kwargs: Any) -> Any:
    result = winograd.forward(builder, *args, **kwargs)
    return depthwise.forward(builder, *args, **kwargs) if result is NotImplemented else result


def _matmul_by_numpy(a: NDArray[Any], b: NDArray[Any], *rest: NDArray[Any]) -> None:
    *bias, out = rest
    numpy.matmul(a, b, out=out)
    if bias:
        out += bias[0]


def _multiply_stacks(builder: Builder, out: Buffer, a: Buffer, b: Buffer, epilogue: Epilogue) -> Any:
    if out.dtype == FLOAT32:
        return NotImplemented
    return builder.run_function(_matmul_by_numpy, [a, b, *epilogue.operands], [out])


def _reduce_middle(builder: Builder, reducer: str, values: Buffer, outer: int, size: int, inner: int) -> Any:
    if values.dtype.kind != "c":
        return NotImplemented

    def with_numpy(x: NDArray[Any], out: NDArray[Any]) -> None:
        widened = {"dtype": out.dtype} if reducer in ("sum", "prod") else {}
        getattr(numpy, reducer)(x.reshape(outer, size, inner), 1, out=out, keepdims=True, **widened)

    result = builder.new((outer, 1, inner), reduction.result_dtype(reducer, values.dtype))
    builder.run_function(with_numpy, [values.view((values.size,), (1,))], [result])
    return result


OVERRIDES: dict[str | Lowering, Lowering] = {
    convolution.forward: _convolution,
    convolution.input_gradient: winograd.input_gradient,
    convolution.weight_gradient: winograd.weight_gradient,
    matmul.multiply_stacks: _multiply_stacks,
    pointwise.placed: padding.placed,
    reduction.reduce_middle: _reduce_middle,
}
