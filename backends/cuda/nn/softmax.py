"""Softmax, its logarithm, and cross-entropy, whose labels are checked."""

from glueball.backends.buffer import Buffer
from glueball.backends.builder import Builder
from glueball.backends.cuda.faults import Explanation
from glueball.backends.cuda.launch import BLOCK, Kernel, Launch, c_type, power_of_two
from glueball.backends.dtypes import BOOL, FLOAT64, DType
from glueball.backends.lowering import pointwise
from glueball.pyx.dispatch import Call
from glueball.pyx.kernels import label_error

_CLASSES_PER_THREAD = 4


def Softmax(mode: str, dtype: DType, rows: int, classes: int) -> Kernel:
    team = power_of_two(classes // _CLASSES_PER_THREAD, BLOCK)
    has_labels = mode.startswith("cross_entropy")
    function = f"{mode}<{c_type(dtype)}>" if has_labels else f"softmax<{c_type(dtype)}, {int(mode == 'log_softmax')}>"
    block, error = power_of_two(rows * team, BLOCK), bad_label(classes) if has_labels else None
    return Launch("softmax.cuh", function, rows * team, rows, classes, team, block=block, error=error)


def bad_label(classes: int) -> Explanation:
    return lambda row, words: label_error(words.view(FLOAT64)[0], row, classes)


def label_mask(builder: Builder, call: Call, labels: Buffer) -> Buffer:
    rows, classes = labels.size, call.attrs
    kernel = Launch("softmax.cuh", "label_mask", rows * classes, rows, classes, error=bad_label(classes))
    return builder.compute(kernel, [pointwise.dense(builder, labels, None, FLOAT64)], call.outputs[0].shape, BOOL)
