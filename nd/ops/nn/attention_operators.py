"""The fused operator of attention, which never holds the scores, and the CPU's lowering: one kernel each way."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.dtypes import INT64, computing
from glueball.backends.interface import backend_of
from glueball.backends.lowering import pointwise
from glueball.backends.lowering.expressions import FUNCTIONS, Expression
from glueball.backends.lowering.reduction import reduce
from glueball.backends.shapes import Shape, Spec
from glueball.nd.core.modes import is_recording
from glueball.nd.core.operator import Kind, Operator
from glueball.nd.core.views import TRANSPOSE
from glueball.nd.ops.nn.attention_definition import Operands, composed_attention
from glueball.nd.ops.nn.fused import composed_gradients
from glueball.pyx import kernels
from glueball.pyx.array import ndarray
from glueball.pyx.dispatch import Call

_X = TypeVar("_X")
_SWAPPED = (0, 2, 1, 3)  # results have the tokens before the heads, so that merging the heads needs no copy
_ROW_STATISTICS = 2  # which a back end lays out as it likes
# Fewer rows are not worth a copy of the keys' and values' gradients.
_ROWS_PER_PART = 256


class Attention(NamedTuple):
    """`given` names the inputs, which are those of the `Operands` that are not None.

    If it is `causal`, a query sees no key after its own either, where the last query goes with the last key.
    """

    given: tuple[str, ...]
    scale: float | None
    rate: float
    causal: bool
    needs_bias: bool = False

    def named(self, inputs: Sequence[_X]) -> dict[str, _X]:
        return dict(zip(self.given, inputs, strict=True))


def _causal_stops(builder: Builder, stops: Buffer | None, queries: int, keys: int) -> Buffer:
    nexts = builder.constant(numpy.arange(keys - queries + 1, keys + 1, dtype=INT64)[None])
    return nexts if stops is None else FUNCTIONS.minimum(*(Expression.of(builder, x) for x in (stops, nexts))).stored()


def _run(
    builder: Builder,
    mode: str,
    spec: Attention,
    given: dict[str, Buffer],
    strides: dict[str, Shape],
    reads: Sequence[Buffer],
    writes: Sequence[Buffer],
    parts: Shape = (1, 1, 1),
) -> None:
    query, key, value = given["query"], given["key"], given["value"]
    (batch, heads, queries, width), (_, key_heads, keys, value_width) = query.shape, value.shape
    if spec.causal:
        given = {**given, "stops": _causal_stops(builder, given.get("stops"), queries, keys)}
    strides = {**strides, "query": query.strides, "key": key.strides, "value": value.strides}
    for name in given.keys() & {"starts", "stops"}:
        of_samples, of_queries = given[name].broadcast((batch, queries)).strides
        strides[name] = (of_samples, 0, of_queries, 0)
    for name in given.keys() & {"mask", "bias"}:
        strides[name] = given[name].broadcast((batch, heads, queries, keys)).strides
    dtypes = query.dtype, key.dtype, given.get("bias", query).dtype
    sizes = batch, heads, key_heads, queries, keys, width, value_width
    scale = width**-0.5 if spec.scale is None else spec.scale
    if "random_key" in given:
        given = {**given, "random_key": pointwise.dense(builder, given["random_key"])}
    kernel = kernels.Attention(mode, dtypes, sizes, scale, spec.rate, strides, parts)
    builder.run(kernel, [*(given.get(name, query) for name in Operands._fields), *reads], writes)


def _rows(given: dict[str, Buffer]) -> int:
    """For each key head of a sample."""
    return math.prod(given["query"].shape[1:3]) // given["key"].shape[1]


def _forward_mode(spec: Attention, given: dict[str, Buffer]) -> str:
    return "decoding" if _rows(given) <= kernels.FEW_ATTENTION_ROWS and not spec.rate else "forward"


def _results(spec: Attention, query: ndarray | Buffer, key: object, value: ndarray | Buffer, *_: object) -> list[Spec]:
    batch, heads, queries, _width = query.shape
    statistics = Spec((batch, heads, queries, _ROW_STATISTICS), computing(query.dtype))
    return [Spec((batch, queries, heads, value.shape[3]), query.dtype), statistics]


def _forward(builder: Builder, mode: str, spec: Attention, given: dict[str, Buffer]) -> list[Buffer]:
    results = [builder.new(*result) for result in _results(spec, *given.values())]
    _run(builder, mode, spec, given, {"out": results[0].transposed(_SWAPPED).strides}, [], results)
    return results


def _lower(builder: Builder, call: Call, *inputs: Buffer) -> list[Buffer]:
    given = call.attrs.named(inputs)
    return _forward(builder, _forward_mode(call.attrs, given), call.attrs, given)


def _parts(given: dict[str, Buffer], is_shared: Sequence[bool]) -> Shape:
    """Into how many parts to deal the samples, the key heads and the rows.

    Where the bias's gradient `is_shared` along an axis, each part needs a copy of it, so there are only enough to keep
    the threads busy.
    """
    batch, key_heads = given["key"].shape[:2]
    heads = 1 if is_shared[1] else key_heads
    samples = min(batch, math.ceil(kernels.ATTENTION_TASKS / heads)) if is_shared[0] else batch
    heads = min(key_heads, math.ceil(kernels.ATTENTION_TASKS / samples)) if is_shared[1] else key_heads
    rows = min(math.ceil(kernels.ATTENTION_TASKS / (samples * heads)), _rows(given) // _ROWS_PER_PART)
    return samples, heads, max(rows, 1)


def _summed(builder: Builder, copies: Buffer, like: ndarray) -> Buffer:
    """Over the leading axes."""
    copies = copies.reshaped((copies.size // like.size, *like.shape))
    total = copies if copies.shape[0] == 1 else reduce(builder, "sum", copies, [0])
    return pointwise.cast(builder, total, like.dtype).reshaped(like.shape)


def _lower_gradient(
    builder: Builder, call: Call, g: Buffer, out: Buffer, statistics: Buffer, *inputs: Buffer
) -> list[Buffer]:
    spec, given = call.attrs, call.attrs.named(inputs)
    if _forward_mode(spec, given) == "decoding":  # whose scores are rounded in another way, which large ones would show
        out, statistics = _forward(builder, "forward", spec, given)
    out, statistics = pointwise.dense(builder, out), pointwise.dense(builder, statistics)
    strides = {"out": out.transposed(_SWAPPED).strides, "cotangent": g.transposed(_SWAPPED).strides}
    is_shared = [size == 1 for size in given["bias"].shape[:3]] if spec.needs_bias else [False] * 3
    parts = _parts(given, is_shared)
    of_query, of_key, of_value, *_ = call.outputs
    writes = [builder.new(of_query.shape, g.dtype)]
    writes += [builder.new((parts[2], *x.shape), g.dtype) for x in (of_key, of_value)]
    if spec.needs_bias:
        counts = tuple(count if shares else 1 for count, shares in zip(parts, is_shared, strict=True))
        copies = pointwise.fill(builder, builder.new((*counts, *given["bias"].shape), g.dtype), 0)
        steps = tuple(0 if size == 1 else stride for size, stride in zip(copies.shape, copies.strides, strict=True))
        strides |= {"bias_parts": (*steps[:3], 0), "bias_gradient": steps[3:]}
        writes.append(copies)
    _run(builder, "backward", spec, given, strides, [out, statistics, g], writes, parts)
    return [_summed(builder, copies, like) for copies, like in zip(writes, call.outputs, strict=True)]


def _gradients(spec: Attention, g: ndarray, out: ndarray, statistics: ndarray, *inputs: ndarray) -> list[Spec]:
    specs = [Spec(tuple(x.shape[axis] for axis in _SWAPPED), x.dtype) for x in inputs[:3]]
    return [*specs, Spec((bias := spec.named(inputs)["bias"]).shape, bias.dtype)] if spec.needs_bias else specs


def _gradient(
    g: ndarray, inputs: Sequence[ndarray], out: ndarray, statistics: ndarray, needs: Sequence[bool], call: Call
) -> list[ndarray | None]:
    spec, given = call.attrs, call.attrs.named(inputs)
    needs_bias = bool(spec.named(needs).get("bias"))
    names = ["query", "key", "value", *["bias"] * needs_bias]

    def composed(*varied: ndarray) -> list[ndarray]:
        operands = Operands(**{**given, **dict(zip(names, varied, strict=True))})
        return [composed_attention(operands, spec.scale, spec.rate, spec.causal).transpose(_SWAPPED)]

    if is_recording():
        gradients = composed_gradients(composed, [given[name] for name in names], [g])
    else:
        results = ATTENTION_GRADIENT.all_outputs(
            g, out, statistics, *inputs, attrs=spec._replace(needs_bias=needs_bias)
        )
        gradients = [*(TRANSPOSE(x, attrs=_SWAPPED) for x in results[:3]), *results[3:]]
    return list(map(dict(zip(names, gradients, strict=True)).get, spec.given))


ATTENTION = Operator(
    "attention",
    Kind.OPAQUE,
    inputs="*inputs",
    outputs="out statistics",
    infer=_results,
    lowering=_lower,
    gradient=_gradient,
)
ATTENTION_GRADIENT = Operator(
    "attention_gradient", Kind.OPAQUE, infer=_gradients, lowering=_lower_gradient, gradient=None
)


def fused_attention(operands: Operands, scale: float | None, rate: float, causal: bool) -> ndarray:
    query = operands.query
    taken = operands._replace(query=query.astype(backend_of(query.device).operand_dtype(query.dtype), copy=False))
    given = {name: x for name, x in taken._asdict().items() if x is not None}
    out, _ = ATTENTION.all_outputs(*given.values(), attrs=Attention(tuple(given), scale, rate, causal))
    return TRANSPOSE(out, attrs=_SWAPPED).astype(query.dtype, copy=False)
