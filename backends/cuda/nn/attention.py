"""The lowerings of attention. cuDNN takes what it does faster, and Glueball's kernels redo what is doubtful."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.libraries import compared, cudnn_attention
from glueball.backends.cuda.nn import attention_kernels as kernels
from glueball.backends.cuda.nn.attention_kernels import Operands, Results
from glueball.backends.dtypes import FLOAT32, INT32, INT64
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import FUNCTIONS, Expression
from glueball.backends.lowering.reduction import reduce
from glueball.pyx.dispatch import Call

# cuDNN builds a plan for each new size. Small calls would not repay that, nor would sizes that seldom come again.
FEWEST_SCORES_FOR_CUDNN, TOKEN_UNIT_FOR_CUDNN = 1 << 24, 64
_WHAT = "cuDNN's attention"
_SWAPPED = (0, 2, 1, 3)


def _by_sample_and_query(bounds: Buffer, batch: int, queries: int) -> Buffer:
    of_samples, of_queries = bounds.broadcast((batch, queries)).strides
    return bounds.view((batch, 1, bounds.shape[1], 1), (of_samples, 0, of_queries * (bounds.shape[1] > 1), 0))


def _operands(builder: Builder, spec: Any, inputs: Sequence[Buffer]) -> Operands:
    given = spec.named(inputs)
    (batch, heads, queries, width), keys = given["query"].shape, given["key"].shape[2]
    for name in given.keys() & {"starts", "stops"}:
        given[name] = _by_sample_and_query(given[name], batch, queries)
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
    (batch, heads, queries, _), keys, stops = given.query.shape, given.key.shape[2], given.stops
    if any(x is not None for x in (given.starts, given.mask, given.bias, given.random_key)):
        return False
    if (stops is not None and stops.shape[2] > 1) or (given.causal and queries != keys):
        return False
    if batch * heads * queries * keys < FEWEST_SCORES_FOR_CUDNN or math.gcd(queries, keys) % TOKEN_UNIT_FOR_CUDNN:
        return False
    return given.scale > 0 and all(map(cudnn_attention.can_read, (given.query, given.key, given.value)))


def _by_cudnn(builder: Builder, given: Operands, more: Sequence[Buffer], writes: Sequence[Buffer]) -> bool:
    """Backward, the `more` that it reads are the output, its cotangent and the peaks. All have the heads first."""
    if not _suits_cudnn(given):
        return False
    reads, is_backward, has_lengths = [given.query, given.key, given.value, *more], bool(more), given.stops is not None
    if given.stops is not None:  # a sample without keys is left to the doubts
        stops, shape = Expression.of(builder, given.stops), (given.query.shape[0], 1, 1, 1)
        lengths = FUNCTIONS.minimum(FUNCTIONS.maximum(stops, 1), given.key.shape[2]).astype(INT32).stored()
        counts = builder.constant(numpy.full(shape, given.query.shape[2], INT32))
        reads += [counts, lengths]
    scale, causal = given.scale, given.causal
    layouts = tuple((x.shape, x.strides, x.dtype) for x in (*reads, *writes))

    def own(builder: Builder, query: Buffer, key: Buffer, value: Buffer, *rest: Buffer) -> None:
        same = Operands(query, key, value, scale=scale, causal=causal)
        if has_lengths:
            same = replace(same, stops=_by_sample(pointwise.cast(builder, rest[3 * is_backward + 1], INT64)))
        if is_backward:
            kernels.backward(builder, same, Results(rest[0], rest[2]), rest[1], rest[-3:])
        else:
            kernels.forward(builder, same, Results(*rest[-2:]))

    def find() -> compared.Plan | None:
        return cudnn_attention.plan(is_backward, layouts, scale, causal, has_lengths)

    query, value = given.query, given.value
    is_grouped = query.shape[1] != value.shape[1]
    kind = is_backward, query.dtype, query.shape[3], value.shape[3], is_grouped, causal, has_lengths
    return compared.run(builder, _WHAT, kind, find, own, reads, writes, spreads_nan=True)


def _by_sample(lengths: Buffer) -> Buffer:
    return lengths.view(lengths.shape, (1, 0, 0, 0))
