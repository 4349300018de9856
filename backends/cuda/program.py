"""Replay on a GPU."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy

from glueball.backends.cuda import runtime, transfers
from glueball.backends.cuda.launch import Kernel
from glueball.backends.device import Device
from glueball.backends.dtypes import BOOL, INT64
from glueball.backends.interface import ControlFlowParts, IfParts, LoopParts, ProgramParts, RoundTripParts, Subprogram
from glueball.pyx.array import ndarray
from glueball.pyx.program import PythonProgram
from glueball.pyx.state import current_state


class GpuProgram(PythonProgram):
    """Queues kernels as `Program` runs them. Its scratch space is one block from CuPy's pool, given back at once:
    whatever takes it next is behind these kernels in the stream."""

    def __init__(self, device: Device, parts: ProgramParts) -> None:
        super().__init__(parts.outputs, [step.kernel for step in parts.steps], parts.scratch_bytes)
        self.device, self._constants = device, parts.constants
        self._stages = []  # the kernels of each operator, with its label
        for _, group in itertools.groupby(parts.steps, lambda step: id(step.label)):
            steps = list(group)
            self._stages.append((steps[0].label, [(step.kernel, [*step.reads, *step.writes]) for step in steps]))

    def run(self, inputs: tuple[ndarray, ...], outputs: tuple[ndarray, ...]) -> None:
        inspector = current_state().inspector
        timeline = None if inspector is None else inspector.timeline
        with runtime.WorkingOn(self.device):
            self.queue([array._address for array in (*inputs, *outputs)], timeline)

    def queue(self, addresses: Sequence[int], timeline: list[Any] | None = None) -> None:
        """While working on its device. The addresses are those of the inputs and the outputs."""
        scratch = runtime.allocate_here(self.device, self.scratch_bytes)
        bases = [*addresses, *(array._address for array in self._constants), scratch.ptr]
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


class NumpyKernel(CupyKernel):
    """Hands the function copies in main memory, and takes back the last."""

    def __call__(self, *addresses: int) -> None:
        *reads, out = self._layouts
        result = numpy.empty(out.shape, out.dtype)
        copies = [transfers.read_all(address, x.shape, x.dtype) for address, x in zip(addresses, reads, strict=False)]
        self._function(*copies, result)
        transfers.write_all(addresses[-1], result)


def _queue(subprogram: Subprogram, operands: Sequence[int]) -> None:
    cast(GpuProgram, subprogram.program).queue([operands[position] for position in subprogram.positions])


def _branch(parts: IfParts, operands: Sequence[int]) -> None:
    _queue(parts.then if transfers.read(operands[parts.predicate], BOOL) else parts.otherwise, operands)


def _loop(parts: LoopParts, operands: Sequence[int]) -> None:
    limit = parts.limit if parts.trips is None else transfers.read(operands[parts.trips], INT64)
    now, done = list(operands), 0  # the operands as this iteration sees them
    while done < limit:
        if parts.condition is not None:
            _queue(parts.condition, now)
            if not transfers.read(operands[parts.verdict], BOOL):
                break
        row = limit - 1 - done if parts.is_reversed else done
        for position, stride in parts.sliced:
            now[position] = operands[position] + row * stride
        _queue(parts.body, now)
        for initial, final, spare, _ in parts.carried:
            now[initial], now[final] = now[final], operands[final if done % 2 else spare]
        done += 1
    for initial, final, _, nbytes in parts.carried:
        if now[initial] != operands[final]:
            transfers.copy_bytes(operands[final], now[initial], nbytes)
    transfers.write_all(operands[parts.done], numpy.array(done, INT64))


def _round_trip(parts: RoundTripParts, operands: Sequence[int]) -> None:
    assert parts.there.trips is not None
    trips = transfers.read(operands[parts.there.trips], INT64)
    device = cast(GpuProgram, parts.there.body.program).device
    blocks = {position: runtime.allocate_here(device, trips * stride) for position, stride in parts.history}
    operands = [blocks[position].ptr if position in blocks else x for position, x in enumerate(operands)]
    _loop(parts.there, operands)
    _loop(parts.back, operands)


class ControlFlow(Kernel):
    """A loop or a branch. The host queues each iteration's kernels, and waits only to read a condition."""

    def __init__(self, parts: ControlFlowParts, operand_count: int) -> None:
        self._parts = parts

    def __call__(self, *addresses: int) -> None:
        if isinstance(self._parts, IfParts):
            _branch(self._parts, addresses)
        elif isinstance(self._parts, LoopParts):
            _loop(self._parts, addresses)
        else:
            _round_trip(self._parts, addresses)
