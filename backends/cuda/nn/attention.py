"""The lowerings of attention. cuDNN takes what it does faster, and Glueball's kernels redo what is doubtful."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.libraries import compared, cudnn_attention
from glueball.backends.cuda.nn import attention_kernels as kernels
from glueball.backends.cuda.nn.attention_kernels import Operands, Results
from glueball.backends.dtypes import FLOAT32
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.reduction import reduce
from glueball.pyx.dispatch import Call

# cuDNN builds a plan for each new size. Small calls would not repay that, nor would sizes that seldom come again.
FEWEST_SCORES_FOR_CUDNN, TOKEN_UNIT_FOR_CUDNN = 1 << 24, 64
_WHAT = "cuDNN's attention"
_SWAPPED = (0, 2, 1, 3)


def _operands(builder: Builder, spec: Any, inputs: Sequence[Buffer]) -> Operands:
    given = spec.named(inputs)
    (batch, heads, queries, width), keys = given["query"].shape, given["key"].shape[2]
    for name in given.keys() & {"starts", "stops"}:
        of_samples, of_queries = given[name].broadcast((batch, queries)).strides
        given[name] = given[name].view((batch, 1, queries, 1), (of_samples, 0, of_queries, 0))
    for name in given.keys() & {"mask", "bias"}:
        given[name] = given[name].broadcast((batch, heads, queries, keys))
    if "random_key" in given:
        given["random_key"] = pointwise.dense(builder, given["random_key"])
    scale = width**-0.5 if spec.scale is None else spec.scale
    return Operands(**given, scale=scale, rate=spec.rate, causal=spec.causal)


def _results(out: Buffer, statistics: Buffer) -> Results:
    """All the peaks come first, as cuDNN wants them."""
    planes = statistics.reshaped((2, *statistics.shape[:3]))
    return Results(out, *(planes.sliced(0, plane, 1).reshaped((*statistics.shape[:3], 1)) for plane in (0, 1)))


def forward(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
    given = _operands(builder, call.attrs, inputs)
    out, statistics = (builder.new(x.shape, x.dtype) for x in call.outputs)
    results, doubts = _results(out, statistics), None
    if _by_cudnn(builder, given, [], [out.transposed(_SWAPPED), results.peaks]):
        doubts = kernels.find_doubts(builder, given, results)
    kernels.forward(builder, given, results, doubts)
    return [out, statistics]


def backward(builder: Builder, call: Call, g: Buffer, out: Buffer, statistics: Buffer, *inputs: Buffer) -> list[Buffer]:
    given, cotangent = _operands(builder, call.attrs, inputs), g.transposed(_SWAPPED)
    results, doubts = _results(pointwise.dense(builder, out), pointwise.dense(builder, statistics)), None
    gradients = [builder.new(x.shape, x.dtype) for x in call.outputs[:3]]
    if call.attrs.needs_bias:
        shape, bias = (*given.query.shape[:3], given.key.shape[2]), call.outputs[3]
        of_scores = pointwise.fill(builder, builder.new(shape, FLOAT32), 0)
        kernels.backward(builder, given, results, cotangent, gradients, of_scores)
        axes = [axis for axis, size in enumerate(bias.shape) if size < shape[axis]]
        total = reduce(builder, "sum", of_scores, axes) if axes else of_scores
        return [*gradients, pointwise.cast(builder, total, bias.dtype).reshaped(bias.shape)]
    if _suits_cudnn(given) and not cudnn_attention.can_read(cotangent):  # as when it is that of a sum
        cotangent = pointwise.dense(builder, g).transposed(_SWAPPED)
    reads = [results.out.transposed(_SWAPPED), cotangent, results.peaks]
    if _by_cudnn(builder, given, reads, [x.transposed(_SWAPPED) for x in gradients]):
        doubts = kernels.find_doubts(builder, given, results, gradients[0])
    kernels.backward(builder, given, results, cotangent, gradients, doubts=doubts)
    return gradients


def _suits_cudnn(given: Operands) -> bool:
    (batch, heads, queries, _), keys = given.query.shape, given.key.shape[2]
    if any(x is not None for x in (given.starts, given.stops, given.mask, given.bias, given.random_key)):
        return False
    if batch * heads * queries * keys < FEWEST_SCORES_FOR_CUDNN or math.gcd(queries, keys) % TOKEN_UNIT_FOR_CUDNN:
        return False
    is_square_if_causal = queries == keys or not given.causal
    is_readable = all(map(cudnn_attention.can_read, (given.query, given.key, given.value)))
    return is_square_if_causal and is_readable and given.scale > 0


def _by_cudnn(builder: Builder, given: Operands, more: Sequence[Buffer], writes: Sequence[Buffer]) -> bool:
    """Backward, the `more` that it reads are the output, its cotangent and the peaks. All have the heads first."""
    if not _suits_cudnn(given):
        return False
    reads, is_backward = [given.query, given.key, given.value, *more], bool(more)
    scale, causal = given.scale, given.causal
    layouts = tuple((x.shape, x.strides, x.dtype) for x in (*reads, *writes))

    def own(builder: Builder, query: Buffer, key: Buffer, value: Buffer, *rest: Buffer) -> None:
        same = Operands(query, key, value, scale=scale, causal=causal)
        if is_backward:
            out, cotangent, peaks, *gradients = rest
            kernels.backward(builder, same, Results(out, peaks), cotangent, gradients)
        else:
            kernels.forward(builder, same, Results(*rest))

    find = functools.partial(cudnn_attention.plan, is_backward, layouts, scale, causal)
    query, value = given.query, given.value
    kind = is_backward, query.dtype, query.shape[3], value.shape[3], query.shape[1] == value.shape[1], causal
    return compared.run(builder, _WHAT, kind, find, own, reads, writes, spreads_nan=True)
