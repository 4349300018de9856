"""Softmax, its logarithm, and cross-entropy, whose labels are checked."""

from glueball.backends.cuda import transfers
from glueball.backends.cuda.launch import BLOCK, Checked, Kernel, Launch, c_type, power_of_two
from glueball.backends.dtypes import FLOAT64, DType
from glueball.pyx.kernels import label_error

_CLASSES_PER_THREAD = 4


def Softmax(mode: str, dtype: DType, rows: int, classes: int) -> Kernel:
    team = power_of_two(classes // _CLASSES_PER_THREAD, BLOCK)
    has_labels = mode.startswith("cross_entropy")
    function = f"{mode}<{c_type(dtype)}>" if has_labels else f"softmax<{c_type(dtype)}, {int(mode == 'log_softmax')}>"
    kernel = Launch("softmax.cuh", function, rows * team, rows, classes, team, block=power_of_two(rows * team, BLOCK))
    return checking_labels(kernel, 1, classes) if has_labels else kernel


def checking_labels(kernel: Kernel, operand: int, classes: int) -> Kernel:
    def error(row: int, *addresses: int) -> Exception:
        return label_error(transfers.read(addresses[operand], FLOAT64, row), row, classes)

    return Checked(kernel, error)
