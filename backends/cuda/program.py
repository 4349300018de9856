"""Replay on a GPU."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

from glueball.backends.cuda import runtime
from glueball.backends.cuda.launch import Kernel
from glueball.backends.device import Device
from glueball.backends.interface import ProgramParts
from glueball.pyx.array import ndarray
from glueball.pyx.program import PythonProgram
from glueball.pyx.state import current_state


class GpuProgram(PythonProgram):
    """Queues kernels as `Program` runs them. Its scratch space is one block from CuPy's pool, given back at once:
    whatever takes it next is behind these kernels in the stream."""

    def __init__(self, device: Device, parts: ProgramParts) -> None:
        super().__init__(parts.outputs, [step.kernel for step in parts.steps], parts.scratch_bytes)
        self._device, self._constants = device, parts.constants
        self._stages = []  # the kernels of each operator, with its label
        for _, group in itertools.groupby(parts.steps, lambda step: id(step.label)):
            steps = list(group)
            self._stages.append((steps[0].label, [(step.kernel, [*step.reads, *step.writes]) for step in steps]))

    def run(self, inputs: tuple[ndarray, ...], outputs: tuple[ndarray, ...]) -> None:
        inspector = current_state().inspector
        timeline = None if inspector is None else inspector.timeline
        with runtime.WorkingOn(self._device):
            scratch = runtime.allocate_here(self._device, self.scratch_bytes)
            bases = [*(array._address for array in (*inputs, *outputs, *self._constants)), scratch.ptr]
            for label, kernels in self._stages:
                start = 0 if timeline is None else _time_when_idle()
                try:
                    for kernel, operands in kernels:
                        kernel(*[bases[base] + offset for base, offset in operands])
                except Exception as error:
                    if label.site is not None:
                        label.site.explain(error)
                    raise
                if timeline is not None:
                    timeline.append((label, start, _time_when_idle()))


def _time_when_idle() -> int:
    runtime.stream().synchronize()
    return time.perf_counter_ns()


def cupy_view(layout: ndarray, address: int) -> Any:
    """CuPy's array on the current GPU's memory, whose first element is at `address`."""
    cupy = runtime.cupy()
    if layout.size == 0:
        return cupy.ndarray(layout.shape, layout.dtype)
    reaches = [(size - 1) * stride for size, stride in zip(layout.shape, layout.strides, strict=True)]
    before, after = -sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    nbytes = before + after + layout.itemsize
    memory = cupy.cuda.UnownedMemory(address - before, nbytes, None, cupy.cuda.runtime.getDevice())
    return cupy.ndarray(layout.shape, layout.dtype, cupy.cuda.MemoryPointer(memory, before), layout.strides)


class CupyKernel(Kernel):
    """Hands its operands to a Python function as CuPy's arrays, which the function must not keep."""

    def __init__(self, function: Callable[..., object], layouts: Sequence[ndarray]) -> None:
        self._function, self._layouts = function, layouts

    def __call__(self, *addresses: int) -> None:
        self._function(*map(cupy_view, self._layouts, addresses))
