"""Convolution and its two gradients on cuDNN. Operands have their channels last, as in the shared lowerings."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda import runtime
from glueball.backends.cuda.libraries import compared, cudnn
from glueball.backends.dtypes import FLOAT32, DType, computing
from glueball.backends.lowering import convolution as shared
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.convolution import Convolution
from glueball.backends.lowering.epilogue import NO_EPILOGUE, Epilogue
from glueball.backends.lowering.matmul import contract
from glueball.backends.shapes import Shape, dense_strides, moved_last

_WHAT = "cuDNN's convolution"
_MOST_WORKSPACE = 1 << 30
# The transforms would also spread a NaN to results whose windows do not hold it.
_INEXACT = ("DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION", "FFT", "WINOGRAD")
# The front end's method for each pass, with the names of its operands.
_OPERATIONS = {
    shared.forward: ("conv_fprop", "image", "weight"),
    shared.input_gradient: ("conv_dgrad", "loss", "filter"),
    shared.weight_gradient: ("conv_wgrad", "loss", "image"),
}


def forward(
    builder: Builder, spec: Convolution, shape: Shape, x: Buffer, weight: Buffer, epilogue: Epilogue = NO_EPILOGUE
) -> Any:
    if _is_matmul(spec, weight.shape):
        out = builder.new(shape, x.dtype)
        contract(builder, out, x, _matrix(weight).transposed((1, 0)), epilogue)
        return out
    out = _on_cudnn(builder, shared.forward, spec, shape, x, weight)
    if out is not NotImplemented and epilogue != NO_EPILOGUE:
        sums, out = out, builder.new(shape, out.dtype)
        epilogue.finish_apart(builder, out, sums)
    return out


def input_gradient(builder: Builder, spec: Convolution, shape: Shape, gradient: Buffer, weight: Buffer) -> Any:
    if _is_matmul(spec, weight.shape):
        out = builder.new(shape, gradient.dtype)
        contract(builder, out, gradient, _matrix(weight))
        return out
    return _on_cudnn(builder, shared.input_gradient, spec, shape, gradient, weight)


def weight_gradient(builder: Builder, spec: Convolution, shape: Shape, gradient: Buffer, x: Buffer) -> Any:
    if _is_matmul(spec, shape):
        out, gradient = builder.new(shape, x.dtype), pointwise.dense(builder, gradient)
        contract(
            builder, _matrix(out), gradient.transposed([x.ndim - 1, *range(x.ndim - 1)]), pointwise.dense(builder, x)
        )
        return out
    return _on_cudnn(builder, shared.weight_gradient, spec, shape, gradient, x)


def _is_matmul(spec: Convolution, weight: Shape) -> bool:
    return math.prod((*weight[1:-1], *spec.stride, spec.groups)) == 1 and not any(spec.pad)


def _matrix(weight: Buffer) -> Buffer:
    return weight.reshaped((weight.shape[0], weight.shape[-1]))


def _on_cudnn(
    builder: Builder, lowering: Callable[..., Buffer], spec: Convolution, shape: Shape, *operands: Buffer
) -> Any:
    dtype, shapes = operands[0].dtype, (*(x.shape for x in operands), shape)
    if computing(dtype) != FLOAT32 or not all(map(math.prod, shapes)) or cudnn.front_end() is None:
        return NotImplemented

    def find() -> cudnn.Plan | None:
        # For float32, tensor cores mean TF32.
        barred = _INEXACT if dtype != FLOAT32 or runtime.allows_tf32 else (*_INEXACT, "TENSOR_CORE")
        settings = (_OPERATIONS[lowering], spec, dtype, *shapes)
        return cudnn.plan(_describe, *settings, barred=barred, most_workspace=_MOST_WORKSPACE)

    def own(builder: Builder, first: Buffer, second: Buffer, out: Buffer) -> None:
        pointwise.copy(builder, out, inspect.unwrap(lowering)(builder, spec, shape, first, second))

    out, reads = builder.new(shape, dtype), [_laid_out(builder, x) for x in operands]
    kind = (lowering, spec, dtype, len(shape))
    return out if compared.run(builder, _WHAT, kind, find, own, reads, [out]) else NotImplemented


def _laid_out(builder: Builder, x: Buffer) -> Buffer:
    if x.block in builder.frozen and not x.is_dense():
        return builder.packed(x, pointwise.dense)
    return pointwise.dense(builder, x)


def _describe(graph: Any, operation: tuple[str, ...], spec: Convolution, dtype: DType, *shapes: Shape) -> list[Any]:
    """cuDNN lists the channels second wherever they lie, and takes one dimension as two."""
    (method, *names), extra = operation, [1] * (len(spec.stride) == 1)
    layouts = []
    for first, *space, channels in shapes:
        shape = (first, channels, *extra, *space)
        layouts.append((shape, dense_strides(shape, moved_last(1, len(shape))), dtype))
    inputs = {name: cudnn.tensor(graph, *layout) for name, layout in zip(names, layouts, strict=False)}
    result = getattr(graph, method)(
        **inputs, padding=[*[0] * len(extra), *spec.pad], stride=[*extra, *spec.stride], dilation=[*extra, *spec.dilate]
    )
    return [*inputs.values(), cudnn.output(result, *layouts[-1])]
