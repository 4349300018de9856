"""Lowerings that place values among edges."""

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.checks import on_host, run_checked
from glueball.backends.cuda.launch import Launch, c_type
from glueball.backends.cuda.ops import scans, sorting
from glueball.backends.dtypes import FLOAT64, INT64, promote
from glueball.backends.lowering import pointwise
from glueball.pyx.dispatch import Call

_HEADERS = f"{sorting.HEADERS} reduction.cuh binning.cuh"


def _placed(function: str, builder: Builder, call: Call, x: Buffer, edges: Buffer, *options: int) -> Buffer:
    given = edges.dtype
    x, edges = sorting.comparable(builder, x, edges)
    out = builder.new(x.shape, INT64)
    kernel = Launch(_HEADERS, f"{function}<{c_type(x.dtype)}>", max(x.size, edges.size), x.size, edges.size, *options)
    run_checked(builder, kernel, [x, edges], [out], lambda x, edges: on_host(call)(x, edges.real.astype(given)))
    return out


def digitize(builder: Builder, call: Call, x: Buffer, edges: Buffer) -> Buffer:
    return _placed("digitize", builder, call, x, edges, call.attrs)


def find_bins(builder: Builder, call: Call, x: Buffer, edges: Buffer) -> Buffer:
    return _placed("find_bins", builder, call, x, edges)


def even_edges(builder: Builder, call: Call, limits: Buffer) -> Buffer:
    edges = builder.new(call.outputs[0].shape, call.outputs[0].dtype)
    kernel = Launch(_HEADERS, f"even_edges<{c_type(edges.dtype)}>", edges.size, edges.size - 1)
    run_checked(builder, kernel, [pointwise.dense(builder, limits, dtype=FLOAT64)], [edges], on_host(call))
    return edges


def _counts(builder: Builder, index: Buffer, bins: int) -> Buffer:
    ordered, _ = sorting.sorted_with_positions(builder, index, 0)
    return builder.compute(Launch(_HEADERS, "count_in_bins", bins, bins, index.size), [ordered], (bins,), INT64)


def count_between(builder: Builder, call: Call, x: Buffer, edges: Buffer) -> Buffer:
    return _counts(builder, find_bins(builder, call, x, edges), edges.size).sliced(0, 1, edges.size - 1)


def tally(builder: Builder, call: Call, index: Buffer, weights: Buffer | None = None) -> Buffer:
    bins, dtype = call.attrs
    if weights is None:
        return _counts(builder, index, bins)
    index, positions = sorting.sorted_with_positions(builder, index, 0)
    weights = pointwise.cast(builder, weights, dtype if dtype == INT64 else promote([dtype, FLOAT64]))
    weights = sorting.taken(builder, scans.widened(builder, weights), 0, positions)
    kernel = Launch(_HEADERS, f"sum_in_bins<{c_type(weights.dtype)}>", bins, bins, index.size)
    return pointwise.cast(builder, builder.compute(kernel, [index, weights], (bins,), weights.dtype), dtype)


def locate_weighted(builder: Builder, call: Call, weights: Buffer, q: Buffer, is_empty: Buffer) -> Buffer:
    """The weights add up in the CPU's order, since the last bit can decide which value is picked."""
    weights, out = pointwise.dense(builder, weights, dtype=FLOAT64), builder.new(call.outputs[0].shape, INT64)
    sums = scans.in_order(builder, weights, 1)
    function = f"locate_weighted<{c_type(q.dtype)}>"
    kernel = Launch(_HEADERS, function, max(weights.size, out.size), *weights.shape, q.size)
    reads = [weights, pointwise.dense(builder, q), pointwise.dense(builder, is_empty), sums]
    run_checked(builder, kernel, reads, [out], lambda *copies: on_host(call)(*copies[:-1]))
    return out


def interp(builder: Builder, call: Call, x: Buffer, knots: Buffer, values: Buffer) -> Buffer:
    reads = [pointwise.dense(builder, each, dtype=promote([each.dtype, FLOAT64])) for each in (x, knots, values)]
    out, parts = builder.new(x.shape, reads[-1].dtype), 2 if values.dtype.kind == "c" else 1
    builder.run(Launch(_HEADERS, "interpolate", x.size * parts, x.size, knots.size, parts), reads, [out])
    return pointwise.cast(builder, out, call.outputs[0].dtype)
