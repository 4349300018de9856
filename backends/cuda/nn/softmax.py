"""Softmax, its logarithm, and cross-entropy, whose labels are checked. Operands and results keep their own dtypes."""

from collections.abc import Sequence

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.faults import Explanation
from glueball.backends.cuda.launch import BLOCK, WARP, ByAlignment, Kernel, Launch, c_type, pack_width, power_of_two
from glueball.backends.dtypes import BOOL, FLOAT64, DType
from glueball.backends.lowering import pointwise
from glueball.backends.shapes import moved_last
from glueball.pyx.dispatch import Call
from glueball.pyx.kernels import label_error

_HEADERS = "teams.cuh softmax.cuh"
_PACKS_PER_THREAD = 4
# Large blocks keep few rows under way, so that a long one is still in the cache for the second pass.
_LARGEST_TEAM = 512
_THREADS_AT_ONCE = 1024  # on a multiprocessor, which leaves each 64 registers


def _kernel(
    name: str, dtype: DType, rows: int, classes: int, options: Sequence[object], error: Explanation | None = None
) -> Kernel:
    widest = pack_width(dtype.itemsize)
    team = power_of_two(-(-classes // (widest * _PACKS_PER_THREAD)), _LARGEST_TEAM)
    block = max(team, WARP, power_of_two(rows * team, BLOCK))
    resident = _THREADS_AT_ONCE // max(block, BLOCK)

    def launch(width: int) -> Launch:
        function = f"{name}<{', '.join(map(str, (c_type(dtype), width, *options)))}>"
        return Launch(_HEADERS, function, rows * team, rows, classes, team, block=block, error=error, resident=resident)

    # Labels, which are often a slice, are read one by one. That leaves the logits and, going back, their gradient.
    return ByAlignment(launch, widest, slice(None, None, 3 if error else 1))


def Softmax(mode: str, dtype: DType, rows: int, classes: int) -> Kernel:
    """The mode is "softmax" or "log_softmax", with "_gradient" for the backward pass."""
    name = "softmax_backward" if mode.endswith("_gradient") else "softmax"
    return _kernel(name, dtype, rows, classes, [int(mode.startswith("log"))])


def softmax(builder: Builder, call: Call, *operands: Buffer) -> Buffer:
    """Of the logits, or the gradient from a cotangent and the result."""
    x, order = operands[0], moved_last(call.attrs, operands[0].ndim)
    kernel = Softmax(call.op.name, x.dtype, x.size // x.shape[call.attrs], x.shape[call.attrs])
    return builder.compute(
        kernel, [pointwise.dense(builder, each, order) for each in operands], x.shape, x.dtype, order
    )


def cross_entropy(builder: Builder, call: Call, x: Buffer, *per_row: Buffer) -> Buffer:
    """With labels, or the gradient with labels and a cotangent."""
    (out,), order = call.outputs, moved_last(call.attrs, x.ndim)
    name, out_order = ("cross_entropy", None) if len(per_row) == 1 else ("cross_entropy_backward", order)
    classes, types = x.shape[call.attrs], [*(c_type(each.dtype) for each in per_row), c_type(out.dtype)]
    kernel = _kernel(name, x.dtype, x.size // classes, classes, types, bad_label(classes))
    reads = [pointwise.dense(builder, x, order), *(pointwise.dense(builder, each) for each in per_row)]
    return builder.compute(kernel, reads, out.shape, out.dtype, out_order)


def bad_label(classes: int) -> Explanation:
    return lambda row, words: label_error(words.view(FLOAT64)[0], row, classes)


def label_mask(builder: Builder, call: Call, labels: Buffer) -> Buffer:
    rows, classes = labels.size, call.attrs
    kernel = Launch(_HEADERS, "label_mask", rows * classes, rows, classes, error=bad_label(classes))
    return builder.compute(kernel, [pointwise.dense(builder, labels, None, FLOAT64)], call.outputs[0].shape, BOOL)
