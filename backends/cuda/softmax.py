"""Softmax, its logarithm, and cross-entropy, whose labels are checked."""

from collections.abc import Callable

from glueball.backends.cuda import transfers
from glueball.backends.cuda.launch import BLOCK, Checked, Kernel, Launch, c_type, power_of_two
from glueball.backends.dtypes import FLOAT64, DType
from glueball.pyx.kernels import label_error

_CLASSES_PER_THREAD = 4


def _bad_label(operand: int, classes: int) -> Callable[..., Exception]:
    return lambda row, *addresses: label_error(transfers.read(addresses[operand], FLOAT64, row), row, classes)


def Softmax(mode: str, dtype: DType, rows: int, classes: int) -> Kernel:
    team = power_of_two(classes // _CLASSES_PER_THREAD, BLOCK)

    def launch(function: str) -> Launch:
        return Launch("softmax.cuh", function, rows * team, rows, classes, team, block=power_of_two(rows * team, BLOCK))

    if mode.startswith("cross_entropy"):
        return Checked(launch(f"{mode}<{c_type(dtype)}>"), _bad_label(1, classes))
    return launch(f"softmax<{c_type(dtype)}, {int(mode == 'log_softmax')}>")


def LabelMask(rows: int, classes: int) -> Kernel:
    return Checked(Launch("softmax.cuh", "label_mask", rows * classes, rows, classes), _bad_label(0, classes))
